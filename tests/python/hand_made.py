"""Making a network of TensorRT's layers, and checking what it computes."""

import re
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import burnish
import burnish.tensorrt as trt
from support import assert_outputs_match, run_onnxruntime

TYPES = {
    np.dtype(trt.nptype(each)): each
    for each in (trt.float32, trt.float16, trt.int8, trt.int32, trt.int64, trt.uint8, trt.bool)
}
NO_WEIGHTS = trt.Weights()


def normal(*shape):
    return np.random.default_rng([len(shape), *shape]).standard_normal(shape).astype(np.float32)


class Log(trt.ILogger):
    def __init__(self):
        trt.ILogger.__init__(self)
        self.errors = ""

    def log(self, severity, msg):
        if severity <= trt.ILogger.ERROR:
            self.errors += msg + "\n"


class Net:
    """A network, whose own methods show through. Its inputs remember the arrays for a run."""

    def __init__(self, model=None, **feed):
        self.log = Log()
        self.builder = trt.Builder(self.log)
        self.network = self.builder.create_network(1)
        self.config = self.builder.create_builder_config()
        self.config.builder_optimization_level = 0
        self.config.clear_flag(trt.BuilderFlag.TF32)
        self.feed = feed
        if model is not None:
            self.parser = trt.OnnxParser(self.network, self.log)
            assert self.parser.parse(model.SerializeToString()), self.log.errors

    def __getattr__(self, name):
        return getattr(self.network, name)

    def input(self, array, open_axes=()):
        array, name = np.asarray(array), f"x{len(self.feed)}"
        self.feed[name] = array
        shape = [-1 if axis in open_axes else size for axis, size in enumerate(array.shape)]
        return self.add_input(name, TYPES[array.dtype], shape)

    def constant(self, values, dtype=None):
        array = np.array(values, dtype)
        return self.add_constant(array.shape, array).get_output(0)

    def combine(self, operation, left, right):
        operation = getattr(trt.ElementWiseOperation, operation)
        return self.add_elementwise(left, right, operation).get_output(0)

    def mark(self, *results):
        """Each is a tensor, or a layer for all of its outputs."""
        for result in results:
            is_tensor = isinstance(result, trt.ITensor)
            for i in range(1 if is_tensor else result.num_outputs):
                tensor = result if is_tensor else result.get_output(i)
                tensor.name = f"y{self.num_outputs}"
                self.mark_output(tensor)

    def outputs(self):
        return [self.get_output(i) for i in range(self.num_outputs)]

    def build(self, device):
        plan = self.builder.build_serialized_network(self.network, self.config)
        assert plan is not None, self.log.errors
        return burnish.load(bytes(plan), device=device)

    def saved(self):
        with tempfile.TemporaryDirectory() as folder:
            self.save_as_onnx(Path(folder, "network.onnx"))
            return onnx.load(Path(folder, "network.onnx"))

    def check(self, device, *cases, portable=True, exact_shapes=True, **tolerances):
        """Each case is a result and its arrays. A `portable` network must suit onnxruntime too."""
        self.mark(*(case[0] for case in cases))
        arrays = [np.asarray(array) for case in cases for array in case[1:]]
        arrays = [each.astype(np.float32) if each.dtype == np.float64 else each for each in arrays]
        want = {tensor.name: array for tensor, array in zip(self.outputs(), arrays, strict=True)}
        inputs = [self.get_input(i) for i in range(self.num_inputs)]
        exact_shapes &= not any(-1 in tensor.shape for tensor in inputs)
        for tensor, array in zip(self.outputs(), arrays, strict=True):
            assert tensor.dtype == TYPES[array.dtype], tensor.name
            for said, size in zip(tensor.shape, array.shape, strict=True):
                assert said == size or (said == -1 and not exact_shapes), (
                    tensor.name,
                    tensor.shape,
                )
        engine = self.build(device)
        assert_outputs_match(engine.run(self.feed), want, **tolerances)
        if portable:
            assert_outputs_match(run_onnxruntime(self.saved(), self.feed), want, **tolerances)
        return engine

    def check_refused(self, result, message):
        """Both asking for the result's shape and building say what is wrong."""
        with pytest.raises(burnish.Error, match=re.escape(message)):
            result.get_output(0).shape  # noqa: B018
        self.mark(result)
        self.log.errors = ""
        assert self.builder.build_serialized_network(self.network, self.config) is None
        assert message in self.log.errors


def changed(layer, **settings):
    for name, value in settings.items():
        setattr(layer, name, value)
    return layer


def with_inputs(layer, tensors):
    for index, tensor in tensors.items():
        layer.set_input(index, tensor)
    return layer
