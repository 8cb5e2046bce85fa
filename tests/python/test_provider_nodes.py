"""ONNX's node tests, through onnxruntime and the provider.

One in 24 is run, or all with BURNISH_TEST_ALL_NODES=1.
"""

import ctypes
import os
import re

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

from provider_support import open_session
from test_onnx_nodes import SUPPORTED, assert_same, corrected

# What onnxruntime says of a model that is newer than it is.
TOO_NEW = "Unsupported model IR version|official support for domain|is under development"


def can_be_exchanged(case):
    """onnxruntime keeps sequences and optionals to itself, and packs types under a byte."""
    declared = [*case.model.graph.input, *case.model.graph.output]
    names = [onnx.TensorProto.DataType.Name(each.type.tensor_type.elem_type) for each in declared]
    return not any(re.match(r"UNDEFINED|U?INT[24]$|FLOAT[46]", name) for name in names)


CASES = [each for each in SUPPORTED if can_be_exchanged(each.values[0])]


def to_value(array):
    """By its bits, since onnxruntime's Python knows only NumPy's own types."""
    bits = np.array(array, order="C").view(f"u{array.itemsize}")
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, kind)


def to_array(value):
    assert value.device_name() == "cpu"
    raw = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    dtype = helper.tensor_dtype_to_np_dtype(value.element_type())
    return np.frombuffer(raw, dtype).reshape(value.shape())


@pytest.mark.parametrize("case", CASES[:: 1 if os.environ.get("BURNISH_TEST_ALL_NODES") else 24])
def test_node(case, planned_device):
    case = corrected(case, planned_device)
    options = onnxruntime.SessionOptions()
    # Its own rewrites fold some of these graphs away, and are not what is tested.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    try:
        session = open_session(case.model, planned_device, options, whole_graph=True)
    except Exception as error:
        if re.search(TOO_NEW, str(error)):
            pytest.skip(f"onnxruntime {onnxruntime.__version__} is too old to read the model")
        raise
    names = [each.name for each in case.model.graph.input]
    feed = dict(zip(names, map(to_value, case.inputs), strict=True))
    results = session.run_with_ort_values(None, feed)
    assert_same([to_array(each) for each in results], case.outputs, case)
