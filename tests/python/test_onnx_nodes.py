"""The node tests that come with the onnx package, through burnish.backend."""

import re
from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import burnish
from burnish import backend
from node_cases import node_cases
from random_nodes.formulas import attention
from support import run_onnxruntime

# Their expected outputs are draws from NumPy's generator.
NUMPY_RANDOM = {
    "bernoulli",
    "bernoulli_double",
    "bernoulli_seed",
    "training_dropout",
    "training_dropout_default",
    "training_dropout_default_mask",
    "training_dropout_mask",
}
# It puts tensors of two ranks in one sequence, whose length only the run knows.
MIXED_RANKS = "loop16_seq_none"


def holds_strings(declared):
    kind = declared.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return holds_strings(getattr(declared, kind).elem_type)
    return declared.tensor_type.elem_type == onnx.TensorProto.STRING


def is_out_of_scope(model):
    graph = model.graph
    return any("preview" in n.domain or n.op_type == "ImageDecoder" for n in graph.node) or any(
        holds_strings(info.type) for info in (*graph.input, *graph.output)
    )


def classify():
    supported, refused = [], []
    for name, case in node_cases().items():
        if name.removesuffix("_expanded") not in {*NUMPY_RANDOM, MIXED_RANKS}:
            out = is_out_of_scope(case.model)
            (refused if out else supported).append(pytest.param(case, id=name))
    return supported, refused


SUPPORTED, REFUSED = classify()


def assert_same(got, want, case):
    """With the tolerances of onnx.backend.test."""
    if want is None:
        assert got is None
    elif isinstance(want, list):
        for got_item, want_item in zip(got, want, strict=True):
            assert_same(got_item, want_item, case)
    else:
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if "float" not in want.dtype.name:
            np.testing.assert_array_equal(got, want)
            return
        rtol = max(2**-6, case.rtol) if want.dtype.name == "bfloat16" else case.rtol
        np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol, case.atol)


def exact_inverse_dft(case):
    """ONNX expects 1.9e-7 of NumPy's f32 rounding where the true value is 0."""
    signal = case.inputs[0].astype(np.float64)
    y = np.fft.ifft(signal[..., 0] + 1j * signal[..., 1], axis=1)
    return replace(case, outputs=[np.stack([y.real, y.imag], -1).astype(np.float32)])


def exact_causal_attention(case):
    """ONNX rounds each step to f16, which leaves its result two units from the true one."""
    y, *_ = attention(None, *case.inputs, is_causal=1, qk_matmul_output_mode=0)
    return replace(case, outputs=[y])


def pooled_by_onnxruntime(case):
    """ONNX's test counts what a window overhangs as padding. Its text and PyTorch do not."""
    outputs = run_onnxruntime(case.model, {"x": case.inputs[0]})
    return replace(case, outputs=list(outputs.values()))


def cast_within_range(case):
    """The specification leaves the rest undefined, and ONNX expects whatever ml_dtypes gives."""
    x, y = case.inputs[0], case.outputs[0]
    limits = ml_dtypes.iinfo(y.dtype)
    defined = (x >= limits.min) & (x <= limits.max)
    x, y = (np.where(defined, each, np.zeros_like(each)) for each in (x, y))
    return replace(case, inputs=[x, *case.inputs[1:]], outputs=[y])


def evaluated_step_by_step(case):
    """The expanded graph takes the logarithm of a sum that rounds to 1, so ONNX itself gives 0."""
    feed = {case.model.graph.input[0].name: case.inputs[0]}
    return replace(case, outputs=ReferenceEvaluator(case.model).run(None, feed))


CORRECTIONS = {
    "attention_4d_causal_fp16(_expanded)?": exact_causal_attention,
    "dft_inverse(_opset19)?": exact_inverse_dft,
    "averagepool_3d_dilations_large_.*_is_1_ceil_mode_is_True": pooled_by_onnxruntime,
    "cast(like)?_FLOAT(16)?_to_U?INT[24](_expanded)?": cast_within_range,
    "logsoftmax_small_log_probability_.*_expanded(_ver18)?": evaluated_step_by_step,
}
# A kernel does not round between its 16-bit nodes, so it gives what these expect.
EXACT_IN_A_KERNEL = "logsoftmax_small_log_probability_float16"


def corrected(case, device):
    as_given = device != "reference" and case.name.startswith(EXACT_IN_A_KERNEL)
    for pattern, correct in CORRECTIONS.items():
        case = correct(case) if re.fullmatch(pattern, case.name) and not as_given else case
    return case


@pytest.mark.parametrize("case", SUPPORTED)
def test_node(case, device):
    case = corrected(case, device)
    assert_same(list(backend.run_model(case.model, case.inputs, device)), case.outputs, case)


def test_a_sequence_of_mixed_ranks_and_unknown_length_is_refused():
    case = node_cases()[MIXED_RANKS]
    with pytest.raises(burnish.Error, match=r"(?s)node '.*differ in rank"):
        backend.run_model(case.model, case.inputs)


@pytest.mark.parametrize("case", REFUSED)
def test_strings_images_and_preview_domains_are_refused_by_name(case):
    with pytest.raises(burnish.Error, match=rf"string|{case.model.graph.node[0].op_type}"):
        backend.run_model(case.model, case.inputs)
