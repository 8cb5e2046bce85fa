"""Times a ResNet-50 made of TensorRT's layers beside the same one parsed from ONNX.

Run it under `burnish as-tensorrt`. The layers are those that programs such as tensorrtx use:
each batch norm is a scale layer.
"""

import argparse
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
import tensorrt as trt
import torch
from torch import nn

from workloads import models, to_onnx

_KINDS = ("parsed", "by hand")
_ROUNDS = 9
_RUNS = 20


def _convolve(network: Any, x: Any, conv: nn.Conv2d, norm: nn.BatchNorm2d) -> Any:
    layer = network.add_convolution_nd(x, conv.out_channels, conv.kernel_size, conv.weight.numpy())
    layer.stride_nd, layer.padding_nd = conv.stride, conv.padding
    scale = (norm.weight / (norm.running_var + norm.eps).sqrt()).numpy()
    shift = norm.bias.numpy() - norm.running_mean.numpy() * scale
    weights = shift, scale, np.ones_like(scale)
    return network.add_scale(layer.get_output(0), trt.ScaleMode.CHANNEL, *weights).get_output(0)


def _add_resnet(network: Any, model: nn.Module, shape: tuple[int, ...]) -> None:
    def relu(x: Any) -> Any:
        return network.add_activation(x, trt.ActivationType.RELU).get_output(0)

    def added(a: Any, b: Any) -> Any:
        return network.add_elementwise(a, b, trt.ElementWiseOperation.SUM).get_output(0)

    def constant(weights: torch.Tensor) -> Any:
        return network.add_constant(weights.shape, weights.numpy()).get_output(0)

    x = relu(_convolve(network, network.add_input("x", trt.float32, shape), model.conv1, model.bn1))
    pooling = network.add_pooling_nd(x, trt.PoolingType.MAX, (3, 3))
    pooling.stride_nd, pooling.padding_nd = (2, 2), (1, 1)
    x = pooling.get_output(0)
    for block in (*model.layer1, *model.layer2, *model.layer3, *model.layer4):
        y = relu(_convolve(network, x, block.conv1, block.bn1))
        y = relu(_convolve(network, y, block.conv2, block.bn2))
        y = _convolve(network, y, block.conv3, block.bn3)
        x = relu(added(y, _convolve(network, x, *block.downsample) if block.downsample else x))
    means = network.add_pooling_nd(x, trt.PoolingType.AVERAGE, x.shape[2:])
    rows = network.add_shuffle(means.get_output(0))
    rows.reshape_dims = (0, -1)
    plain, turned = trt.MatrixOperation.NONE, trt.MatrixOperation.TRANSPOSE
    dense = network.add_matrix_multiply(
        rows.get_output(0), plain, constant(model.fc.weight), turned
    )
    y = added(dense.get_output(0), constant(model.fc.bias[None]))
    y.name = "y"
    network.mark_output(y)


def _build(paths: dict[str, Path], x: torch.Tensor, tiny: bool, level: int) -> None:
    """They share a timing cache, so that layers which are alike get the same kernel."""
    model, _ = models.build("resnet50", tiny)
    logger = trt.Logger()
    builder = trt.Builder(logger)
    config = builder.create_builder_config()
    config.set_flag(trt.BuilderFlag.FP16)
    config.builder_optimization_level = level
    config.set_timing_cache(config.create_timing_cache(b""), False)
    for kind, path in paths.items():
        network = builder.create_network()
        if kind == "parsed":
            exported = to_onnx.with_torchscript(model, (x,), {"x": ()}, {"y": ()})
            trt.OnnxParser(network, logger).parse(exported)
        else:
            _add_resnet(network, model, x.shape)
        plan = builder.build_serialized_network(network, config)
        if plan is None:
            raise SystemExit(f"the network {kind} was not built")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(plan))


def _run_ms(context: Any, x: torch.Tensor, y: torch.Tensor) -> float:
    start = time.perf_counter()
    for _ in range(_RUNS - 1):
        context.execute_async_v3(0)
    context.execute_v2([x.data_ptr(), y.data_ptr()])
    return 1000 * (time.perf_counter() - start) / _RUNS


def _compare(paths: dict[str, Path], x: torch.Tensor) -> None:
    runtime = trt.Runtime(trt.Logger())
    runs = {}
    for kind, path in paths.items():
        engine = runtime.deserialize_cuda_engine(path.read_bytes())
        if engine is None or (context := engine.create_execution_context()) is None:
            raise SystemExit(f"{path} cannot be run")
        y = x.new_empty(tuple(engine.get_tensor_shape("y")))
        context.execute_v2([x.data_ptr(), y.data_ptr()])
        runs[kind] = context, x, y
    rounds = [[_run_ms(*run) for run in runs.values()] for _ in range(_ROUNDS)]
    parsed, by_hand = map(statistics.median, zip(*rounds, strict=True))
    first, second = (run[2] for run in runs.values())
    print(
        f"batch {len(x)}: parsed {parsed:.3f} ms, by hand {by_hand:.3f} ms, "
        f"ratio {by_hand / parsed:.3f}; they differ by {(first - second).norm() / first.norm():.1e}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("batches", nargs="*", type=int, default=[1, 32])
    parser.add_argument("--tiny", action="store_true", help="the same layers at a small size")
    parser.add_argument("--level", type=int, default=3, help="the optimization level")
    parser.add_argument("--work", type=Path, default=Path("build/hand_made"), help="keeps engines")
    args = parser.parse_args()
    for batch in args.batches:
        (x,) = models.input_maker("resnet50", args.tiny)(batch)
        size = "tiny" if args.tiny else "full"
        paths = {kind: args.work / f"{size} {batch} {args.level} {kind}.engine" for kind in _KINDS}
        if not all(path.exists() for path in paths.values()):
            _build(paths, x, args.tiny, args.level)
        _compare(paths, x.cuda() if torch.cuda.is_available() else x)


if __name__ == "__main__":
    main()
