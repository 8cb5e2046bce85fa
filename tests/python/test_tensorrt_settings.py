"""A setting of burnish.tensorrt takes effect, is only a hint, or fails."""

import ast
from pathlib import Path

import numpy as np
import pytest

import burnish
import burnish.tensorrt as trt
import lookup_model
from support import assert_outputs_match, model_from_text
from test_tensorrt_module import Buffer, Job, run


def test_members_are_on_the_class_and_those_that_are_lacking_are_absent():
    for owner, present, absent in (
        (trt.ICudaEngine, "num_io_tensors device_memory_size_v2", "num_bindings max_batch_size"),
        (trt.IBuilderConfig, "builder_optimization_level progress_monitor", "algorithm_selector"),
        (trt.IExecutionContext, "execute_async_v3 profiler", "execute_async_v2 set_debug_listener"),
        (trt.Builder, "build_serialized_network", "max_batch_size int8_mode"),
        (trt.BuilderFlag, "FP4 WEIGHTLESS STRICT_NANS", "STRICT_TYPES"),
    ):
        assert all(hasattr(owner, name) for name in present.split())
        assert not any(hasattr(owner, name) for name in absent.split())


def test_the_stub_parses_and_declares_the_bound_classes():
    stub = ast.parse(Path(trt.__file__).with_name("_bindings.pyi").read_text())
    declared = {node.name for node in stub.body if isinstance(node, ast.ClassDef)}
    bound = {name for name, value in vars(trt._bindings).items() if isinstance(value, type)}
    assert {"Builder", "ICudaEngine", "IScaleLayer"} <= declared <= bound


def test_an_unknown_setting_raises():
    job = Job(lookup_model.model())
    engine = job.build()
    for target in job.builder, job.config, engine, engine.create_execution_context():
        with pytest.raises(AttributeError):
            target.fp16_mode = True
    with pytest.raises(RuntimeError, match="DLA"):
        trt.Runtime(job.log).DLA_core = 0


def test_hints_are_kept_and_change_no_answer():
    job = Job(lookup_model.model())
    config = job.config
    hints = {
        "tiling_optimization_level": trt.TilingOptimizationLevel.FULL,
        "l2_limit_for_tiling": 1 << 20,
        "max_aux_streams": 2,
        "DLA_core": 0,
        "max_num_tactics": 3,
        "avg_timing_iterations": 8,
        "hardware_compatibility_level": trt.HardwareCompatibilityLevel.AMPERE_PLUS,
        "builder_optimization_level": 9,
    }
    for name, value in hints.items():
        setattr(config, name, value)
    config.set_preview_feature(trt.PreviewFeature.FASTER_DYNAMIC_SHAPES_0805, 1)
    config.set_flag(trt.BuilderFlag.DIRECT_IO)
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, 0.5 * 2**31)
    config.set_memory_pool_limit(trt.MemoryPoolType.DLA_MANAGED_SRAM, 1 << 10)
    assert {name: getattr(config, name) for name in hints} == hints
    assert config.get_memory_pool_limit(trt.MemoryPoolType.WORKSPACE) == 1 << 30
    feed = lookup_model.inputs()
    got = run(job.build().create_execution_context(), feed)
    assert_outputs_match(got, lookup_model.expected(feed))
    assert "INFO [burnish] the flag DIRECT_IO has no effect" in job.log.text
    config.reset()
    assert (config.max_aux_streams, config.flags) == (-1, 1 << int(trt.BuilderFlag.TF32))


@pytest.mark.parametrize(
    ("alter", "message"),
    [
        (lambda job: setattr(job.config, "runtime_platform", trt.RuntimePlatform(1)), "WINDOWS"),
        (lambda job: setattr(job.config, "engine_capability", trt.EngineCapability(1)), "SAFETY"),
        (lambda job: job.config.set_device_type(job.network[0], trt.DeviceType.DLA), "DLA"),
        (lambda job: job.config.set_flag(trt.BuilderFlag.WEIGHT_STREAMING), "weight streaming"),
    ],
)
def test_a_target_that_is_lacking_fails_the_build(alter, message):
    job = Job(lookup_model.model())
    assert job.builder.is_network_supported(job.network, job.config)
    alter(job)
    assert not job.builder.is_network_supported(job.network, job.config)
    assert job.serialize() is None
    assert message in job.log.text.partition("ERROR")[2]


def test_a_miss_in_the_timing_cache_can_be_made_an_error():
    job = Job(lookup_model.model())
    job.config.set_timing_cache(job.config.create_timing_cache(b""), False)
    job.config.set_flag(trt.BuilderFlag.ERROR_ON_TIMING_CACHE_MISS)
    assert job.serialize() is None
    assert "the timing cache lacked" in job.log.text
    job.config.clear_flag(trt.BuilderFlag.ERROR_ON_TIMING_CACHE_MISS)
    assert job.serialize()
    job.config.set_flag(trt.BuilderFlag.ERROR_ON_TIMING_CACHE_MISS)
    assert job.serialize()


def test_failures_are_raised_where_tensorrt_raises_them():
    graph = "g (float[n, 2] a, float[m, 3] b) => (y) { both = Concat<axis = 1>(a, b) "
    job = Job(model_from_text(graph + "y = ReduceSum<keepdims = 0>(both) }"))
    profile = job.builder.create_optimization_profile()
    for shapes in ((3, 2), (2, 2), (4, 2)), ((1,), (1, 2), (1, 2)), ((-1, 2), (1, 2), (1, 2)):
        with pytest.raises(RuntimeError, match="a profile gives 'a'"):
            profile.set_shape("a", *shapes)
    engine = job.build()
    context = engine.create_execution_context()
    with pytest.raises(RuntimeError, match="no profile 1"):
        context.set_optimization_profile_async(1, 0)
    with pytest.raises(burnish.Error, match="its tensors are 'a', 'b', 'y'"):
        engine.get_tensor_shape("z")
    assert context.get_max_output_size("y") == -1
    assert context.set_input_shape("a", (2, 2)) and context.set_input_shape("b", (4, 3))
    with pytest.raises(RuntimeError, match="Concat"):
        context.infer_shapes()
    assert context.set_input_shape("b", (2, 3))
    assert (context.infer_shapes(), context.get_max_output_size("y")) == ([], 4)
    assert context.get_tensor_strides("b") == (3, 1)
    assert engine.get_tensor_bytes_per_component("a") == -1
    assert engine.get_tensor_components_per_element("a") == -1

    ones, y = Buffer(np.ones(6, "f")), Buffer(np.zeros(1, "f"))
    assert not context.execute_v2([ones.address] * 2)
    assert "output 'y' has no address" in job.log.text
    assert context.execute_v2([ones.address, ones.address, y.address, 0, 0])
    assert y.read((), "f") == 10


def test_a_profile_keeps_a_shape_tensors_values_apart_from_its_shape():
    job = Job(model_from_text("g (float[6] x, int64[2] size) => (y) { y = Reshape(x, size) }"))
    profile = job.builder.create_optimization_profile()
    job.config.add_optimization_profile(profile)
    profile.set_shape_input("size", (1, 1), (2, 3), (6, 6))
    profile.set_shape("size", (2,), (2,), (2,))
    assert profile.get_shape_input("size") == [[1, 1], [2, 3], [6, 6]]
    assert (profile.get_shape("size"), profile.get_shape("x")) == ([(2,)] * 3, [])
    engine = job.build()
    assert engine.get_tensor_profile_values("size", 0) == profile.get_shape_input("size")
    assert engine.get_profile_shape(0, 1) == engine.get_profile_shape(0, "size") == [(2,)] * 3


def test_weights_and_dims():
    array = np.arange(6, dtype=np.float16).reshape(2, 3)
    weights = trt.Weights(array)
    assert (weights.dtype, len(weights), weights.nbytes) == (trt.float16, 6, 12)
    borrowed = trt.Weights(trt.float16, array.ctypes.data, 4)
    assert borrowed.numpy().tolist() == weights.numpy()[:4].tolist() == [0, 1, 2, 3]
    for bad, message in (array.T, "contiguous"), (np.zeros(2), "float64"):
        with pytest.raises(ValueError, match=message):
            trt.Weights(bad)
    size = trt.DimsHW(h=3, w=5)
    size.w = 7
    assert (size, size.h, trt.Dims3()) == ((3, 7), 3, (0, 0, 0))
    with pytest.raises(ValueError, match="takes 2 sizes"):
        trt.Dims2((1, 2, 3))
