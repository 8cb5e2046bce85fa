"""Plugins that are defined with the decorators of tensorrt.plugin."""

import numpy as np
import numpy.typing as npt
import pytest
from onnx import helper

import burnish.tensorrt as trt
import burnish.tensorrt.plugin as trtp
from support import model_from_nodes
from tensorrt_plugin_support import built, fetch, fresh_and_loaded, mark_outputs, new_network, store


def read(tensor, stream):
    described = tensor.__cuda_array_interface__
    flat = fetch(described["data"][0], [tensor.numel()], described["typestr"], stream)
    return np.lib.stride_tricks.as_strided(flat, described["shape"], described["strides"])


@trtp.register("tests::pad")
def describe_pad(
    x: trtp.TensorDesc, pads: npt.NDArray[np.int32], mode: str, gain: float = 1.0
) -> trtp.TensorDesc:
    y = x.like()
    y.shape_expr[-1] += int(pads.sum())
    return y


@trtp.autotune("tests::pad")
def tune_pad(x, outputs):
    return [trtp.AutoTuneCombination("FP32|FP16, FP32|FP16", "HWC, LINEAR", [4, 5])]


@trtp.impl("tests::pad")
def run_pad(x, pads, mode, gain, outputs, stream, tactic):
    assert (x.format, x.dtype, tactic) == (trt.TensorFormat.HWC, outputs[0].dtype, 4)
    store(outputs[0].data_ptr, gain * np.pad(read(x, stream), [(0, 0), (0, 0), pads], mode), stream)


@trtp.register("tests::nonzero")
def describe_nonzero(x: trtp.TensorDesc) -> tuple[trtp.TensorDesc, trtp.TensorDesc]:
    most = x.shape_expr.numel()
    count = trtp.size_tensor(trtp.cdiv(most, 2), most)
    return trtp.from_shape_expr((count.expr(), x.ndim), trt.int32), count


@trtp.impl("tests::nonzero")
def run_nonzero(x, outputs, stream):
    found = np.argwhere(read(x, stream)).astype(np.int32)
    store(outputs[0].aliased(found.shape).data_ptr, found, stream)
    store(outputs[1].data_ptr, np.int32(len(found)), stream)


@trtp.register("tests::add_")
def describe_add(x: trtp.TensorDesc, delta: int) -> trtp.TensorDesc:
    return x.aliased()


@trtp.impl("tests::add_")
def run_add(x, delta, stream):
    store(x.data_ptr, read(x, stream) + delta, stream)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_node_finds_the_functions(dtype):
    attributes = {"pads": [1, 2], "mode": "wrap", "gain": 2.0, "plugin_namespace": "tests"}
    node = helper.make_node("pad", ["x"], ["y"], **attributes)
    model = model_from_nodes([node], {"x": (dtype, [2, 3, "n"])}, ["y"])
    x = np.arange(24, dtype=dtype).reshape(2, 3, 4)
    for engine in fresh_and_loaded(model, shapes={"x": ((2, 3, 2), (2, 3, 3), (2, 3, 5))}):
        want = 2 * np.pad(x, [(0, 0), (0, 0), (1, 2)], "wrap")
        np.testing.assert_array_equal(engine.run({"x": x})["y"], want, strict=True)


def test_layers_work_in_place_and_write_sizes():
    builder, network, config = new_network()
    x = network.add_input("x", trt.int32, (-1, 2))
    shifted = network.add_plugin(trtp.op.tests.add_(x, delta=-1)).get_output(0)
    mark_outputs(network, network.add_plugin(trtp.op.tests.nonzero(shifted)))
    engine = built(builder, network, config, x=((1, 2), (2, 2), (4, 2)))
    got = engine.run({"x": np.int32([[1, 0], [1, 1], [5, 1]])})
    assert (got["y0"].tolist(), got["y1"].item()) == ([[0, 1], [2, 0]], 2)


def test_mistakes_are_explained():
    x = new_network()[1].add_input("x", trt.int32, (2,))
    with pytest.raises(TypeError, match=r"lacks the attributes \['delta'\]"):
        trtp.op.tests.add_(x)
    with pytest.raises(TypeError, match="takes 1 tensors, and these attributes: delta"):
        trtp.op.tests.add_(x, delta=1, other=2)
    with pytest.raises(ValueError, match="already registered"):
        trtp.register("tests::add_")(describe_add)
    with pytest.raises(ValueError, match="has not been registered"):
        trtp.impl("tests::absent")
