"""Formats and int8 at the boundary, through TensorRT's interface."""

import numpy as np
import pytest

import burnish.tensorrt as trt
from io_formats import FORMATS, laid_out
from support import model_from_text
from test_tensorrt_module import Buffer, Job


def job_in(name, x, dtype):
    sizes = ",".join(map(str, x.shape[1:]))
    job = Job(model_from_text(f"g (float[n,{sizes}] x) => (y) {{ y = Neg(x) }}"))
    job.add_profile("x", (1, *x.shape[1:]), x.shape, x.shape)
    for tensor in (job.network.get_input(0), job.network.get_output(0)):
        tensor.dtype = dtype
        tensor.allowed_formats = 1 << int(getattr(trt.TensorFormat, name.upper()))
    return job


def run_on(context, shape, given):
    source, result = Buffer(given), Buffer(np.ones_like(given))
    assert context.set_input_shape("x", shape)
    assert context.get_tensor_shape("y") == shape
    assert context.get_max_output_size("y") >= given.nbytes
    assert context.execute_v2([source.address, result.address])
    return result.read(given.shape, given.dtype)


@pytest.mark.parametrize("name", FORMATS)
def test_shapes_stay_the_models_and_strides_find_each_element(rng, name):
    spatial, lanes, _ = FORMATS[name]
    x = rng.standard_normal((2, 9, *(2, 3, 4)[-spatial:])).astype("e")
    engine = job_in(name, x, trt.float16).build()
    assert engine.get_tensor_format("y").name == name.upper()
    assert engine.get_tensor_format_desc("x").endswith(f"(k{name.upper()})")
    assert engine.get_tensor_shape("x") == (-1, *x.shape[1:])
    assert engine.get_tensor_profile_shape("x", 0)[2] == x.shape
    vectors = [
        engine.get_tensor_vectorized_dim("y"),
        engine.get_tensor_components_per_element("y"),
        engine.get_tensor_bytes_per_component("y"),
    ]
    assert vectors == ([1, lanes, 2] if lanes > 1 else [-1, -1, -1])

    context = engine.create_execution_context()
    got = run_on(context, x.shape, laid_out(x, name, padding=np.nan))
    np.testing.assert_array_equal(got, laid_out(-x, name))
    index = np.indices(x.shape)
    index[1], lane = np.divmod(index[1], lanes)
    offsets = np.tensordot(tuple(context.get_tensor_strides("y")), index, 1) * lanes + lane
    np.testing.assert_array_equal(got.ravel()[offsets], -x)


def test_int8_takes_its_scales_from_dynamic_ranges():
    x = np.arange(-128, 128, 4).astype("b").reshape(2, 2, 4, 4)
    job = job_in("chw32", x, trt.int8)
    job.config.set_flag(trt.BuilderFlag.INT8)
    job.network.get_input(0).dynamic_range = (-2, 2)
    assert job.serialize() is None
    assert "output 'y' is to be int8, but has no scale" in job.log.text
    job.network.get_output(0).dynamic_range = (-1, 1)
    got = run_on(job.build().create_execution_context(), x.shape, laid_out(x, "chw32"))
    want = np.clip(-2 * x.astype(int), -128, 127).astype("b")
    np.testing.assert_array_equal(got, laid_out(want, "chw32"))


def test_linear_is_chosen_where_it_is_allowed():
    job = job_in("hwc8", np.zeros((1, 3, 2, 2)), trt.float16)
    job.network.get_input(0).allowed_formats |= 1 << int(trt.TensorFormat.LINEAR)
    engine = job.build()
    assert [engine.get_tensor_format(name).name for name in "xy"] == ["LINEAR", "HWC8"]
