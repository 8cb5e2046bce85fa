"""What the tests of TensorRT's plugins share. They use the GPU if there is one."""

import ctypes
import functools

import numpy as np

import burnish
import burnish.tensorrt as trt
from burnish import _as_tensorrt, _native

DEVICE = _native.current_device()
LOGGER = trt.Logger(trt.Logger.INTERNAL_ERROR)


@functools.cache
def cuda_runtime():
    """NVIDIA's, or the host stand-in, which is also what lets a plugin run on the CPU."""
    return ctypes.CDLL(_as_tensorrt._runtime_links(DEVICE != "cpu")["lib/libcudart.so"])


def copy(to, source, size, stream):
    any_direction = 4
    to, source, stream = map(ctypes.c_void_p, (to, source, stream))
    assert not cuda_runtime().cudaMemcpyAsync(
        to, source, ctypes.c_size_t(size), any_direction, stream
    )
    assert not cuda_runtime().cudaStreamSynchronize(stream)


def fetch(address, shape, dtype, stream):
    x = np.empty(tuple(shape), dtype)
    copy(x.ctypes.data, address, x.nbytes, stream)
    return x


def store(address, x, stream):
    x = np.ascontiguousarray(x)
    copy(address, x.ctypes.data, x.nbytes, stream)


def run_context(context, x, shape):
    """For an engine whose input is x and whose output, of the same type, is y."""
    y = np.empty(shape, x.dtype)
    memory = [ctypes.c_void_p(), ctypes.c_void_p()]
    for address, each in zip(memory, (x, y), strict=True):
        assert not cuda_runtime().cudaMalloc(ctypes.byref(address), ctypes.c_size_t(each.nbytes))
    store(memory[0].value, x, None)
    assert context.execute_v2([address.value for address in memory])
    y = fetch(memory[1].value, shape, x.dtype, None)
    assert not any(map(cuda_runtime().cudaFree, memory))
    return y


def deserialized(model, **options):
    plan = fresh_and_loaded(model, **options)[0].serialize()
    return trt.Runtime(LOGGER).deserialize_cuda_engine(plan)


def fields(**values):
    return trt.PluginFieldCollection([trt.PluginField(name, x) for name, x in values.items()])


def new_network():
    cuda_runtime()
    builder = trt.Builder(LOGGER)
    return builder, builder.create_network(0), builder.create_builder_config()


def mark_outputs(network, layer):
    for i in range(layer.num_outputs):
        layer.get_output(i).name = f"y{i}"
        network.mark_output(layer.get_output(i))


def built(builder, network, config, **ranges):
    """An engine that has been through its file."""
    if ranges:
        profile = builder.create_optimization_profile()
        for name, shapes in ranges.items():
            profile.set_shape(name, *shapes)
        config.add_optimization_profile(profile)
    plan = builder.build_serialized_network(network, config)
    assert plan is not None
    return burnish.load(bytes(plan), device=DEVICE, allow_replan=False)


def fresh_and_loaded(model, **options):
    cuda_runtime()
    engine = burnish.build(model, device=DEVICE, **options)
    return engine, burnish.load(engine.serialize(), device=DEVICE, allow_replan=False)
