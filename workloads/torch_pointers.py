"""Runs an engine on PyTorch's pointers and streams through TensorRT's interface, and checks it.

    burnish as-tensorrt -- python -m workloads.torch_pointers

It needs a GPU.
"""

import io
import sys
from typing import Any

import tensorrt as trt
import torch
from torch import Tensor, nn

from workloads.weights import randomize

TOLERANCE = 1e-4
IMAGE = (3, 32, 32)


def make_model() -> nn.Module:
    model = nn.Sequential(
        *(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3, 2), nn.GELU(), nn.Flatten()),
        *(nn.Linear(32 * 14 * 14, 64), nn.LayerNorm(64), nn.Linear(64, 10)),
    )
    randomize(model, {})
    return model.eval().cuda()


def build(model: nn.Module) -> Any:
    exported = io.BytesIO()
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "batch"}}}
    torch.onnx.export(model, (torch.zeros(1, *IMAGE).cuda(),), exported, dynamo=False, **names)
    logger = trt.Logger(trt.Logger.WARNING)
    builder = trt.Builder(logger)
    network, config = builder.create_network(), builder.create_builder_config()
    assert trt.OnnxParser(network, logger).parse(exported.getvalue())
    config.clear_flag(trt.BuilderFlag.TF32)
    profile = builder.create_optimization_profile()
    profile.set_shape("x", (1, *IMAGE), (4, *IMAGE), (8, *IMAGE))
    config.add_optimization_profile(profile)
    serialized = builder.build_serialized_network(network, config)
    return trt.Runtime(logger).deserialize_cuda_engine(serialized)


def bind(context: Any, batch: int) -> tuple[Tensor, Tensor]:
    x = torch.zeros(batch, *IMAGE, device="cuda")
    assert context.set_input_shape("x", x.shape)
    y = torch.empty(tuple(context.get_tensor_shape("y")), device="cuda")
    assert context.set_tensor_address("x", x.data_ptr())
    assert context.set_tensor_address("y", y.data_ptr())
    return x, y


def fill_late(x: Tensor) -> None:
    """Keeps the current stream busy first, so that a run which does not wait reads old values."""
    torch.cuda._sleep(20_000_000)
    x.normal_()


def error_of(y: Tensor, want: Tensor) -> float:
    return float((y - want).norm() / want.norm())


def on_current_stream(context: Any, model: nn.Module) -> list[float]:
    errors = []
    for batch in 3, 8:
        x, y = bind(context, batch)
        # The first run launches directly, and later ones replay burnish's own graph.
        for _ in range(3):
            fill_late(x)
            assert context.execute_async_v3(torch.cuda.current_stream().cuda_stream)
            errors.append(error_of(y.clone(), model(x)))
    return errors


def on_side_stream(context: Any, model: nn.Module) -> list[float]:
    with torch.cuda.stream(torch.cuda.Stream()):
        return on_current_stream(context, model)


def synchronously(context: Any, model: nn.Module) -> list[float]:
    x, y = bind(context, 2)
    fill_late(x)
    assert context.execute_v2([x.data_ptr(), y.data_ptr()])
    return [error_of(y, model(x))]


def in_callers_graph(context: Any, model: nn.Module) -> list[float]:
    x, y = bind(context, 4)
    source = torch.zeros_like(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        torch.mul(source, 2, out=x)
        assert context.execute_async_v3(torch.cuda.current_stream().cuda_stream)
        result = y + 1
    errors = []
    for _ in range(3):
        source.normal_()
        graph.replay()
        errors.append(error_of(result, model(source * 2) + 1))
    return errors


def in_callers_arenas(context: Any, model: nn.Module) -> list[float]:
    """A graph that was captured with one arena must not write to it once another is given."""
    context = context.engine.create_execution_context_without_device_memory()
    size = context.engine.device_memory_size
    arenas = torch.empty(2, size + -size % 256, dtype=torch.uint8, device="cuda")
    x, y = bind(context, 4)
    errors = []
    for used in 0, 0, 0, 1, 1, 1, 0:
        arenas.fill_(255)
        x.normal_()
        context.device_memory = arenas[used].data_ptr()
        assert context.execute_async_v3(0)
        assert (arenas[1 - used] == 255).all()
        assert (arenas[used] != 255).any()
        errors.append(error_of(y, model(x)))
    return errors


@torch.no_grad()
def main() -> int:
    torch.backends.cudnn.allow_tf32 = False
    model = make_model()
    engine = build(model)
    failures = 0
    for way in (
        on_current_stream,
        on_side_stream,
        synchronously,
        in_callers_graph,
        in_callers_arenas,
    ):
        errors = way(engine.create_execution_context(), model)
        passed = all(error <= TOLERANCE for error in errors)
        print("PASS" if passed else "FAIL", way.__name__, f"error {max(errors):.1e}", flush=True)
        failures += not passed
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
