"""A Llama with random weights: as ONNX in the form that Optimum exports, and in PyTorch."""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch.nn import functional

from burnish._caches import fix_caches

_EPSILON = 1e-5
_THETA = 500000.0
# Every matrix is a window on one file of noise, this far from the one before.
_WINDOW_STEP = 4096 + 64
_NOISE_PERIOD = 4194301


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    heads: int
    key_heads: int
    inner: int
    vocabulary: int

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    def matrices(self) -> Iterator[tuple[str, tuple[int, int]]]:
        width, keys = self.width, self.key_heads * self.head_size
        yield "embedding", (self.vocabulary, width)
        yield "head", (self.vocabulary, width)
        for layer in range(self.layers):
            for name, rows in {"q": width, "k": keys, "v": keys, "o": width}.items():
                yield f"{layer}.{name}", (rows, width)
            yield f"{layer}.gate", (self.inner, width)
            yield f"{layer}.up", (self.inner, width)
            yield f"{layer}.down", (width, self.inner)

    @property
    def embedding_scale(self) -> float:
        """Large, or each layer would outweigh the last, and rounding errors grow without end."""
        return float(round(6 * math.sqrt(self.width)))

    def gain(self, name: str) -> np.ndarray[Any, Any]:
        """A norm's weights. Those before attention are large, so that it picks out a few keys."""
        noise = np.random.default_rng(list(name.encode())).uniform(0.9, 1.1, self.width)
        return (noise * (2 if name.endswith("attention") else 1)).astype(np.float16)

    def frequencies(self) -> np.ndarray[Any, Any]:
        return (_THETA ** -(np.arange(0, self.head_size, 2) / self.head_size)).astype(np.float32)


SHAPES = {
    "tiny": Shape(2, 256, 4, 2, 512, 1000),
    "1b": Shape(16, 2048, 32, 8, 8192, 128256),
    "8b": Shape(32, 4096, 32, 8, 14336, 128256),
}


class _Graph:
    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        for number, (name, dims) in enumerate(shape.matrices()):
            tensor = TensorProto(name=name, dims=dims, data_type=TensorProto.FLOAT16)
            tensor.data_location = TensorProto.EXTERNAL
            place = {"offset": 2 * number * _WINDOW_STEP, "length": 2 * math.prod(dims)}
            for key, value in {"location": "noise.bin", **place}.items():
                tensor.external_data.add(key=key, value=str(value))
            self.weights.append(tensor)

    def __call__(self, kind: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """An input that is no string is a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        name = name or f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def _constant(self, value: Any) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.weights)}"))
        return self.weights[-1].name

    def linear(self, x: str, name: str) -> str:
        return self("MatMul", x, self("Transpose", name))

    def norm(self, x: str, name: str) -> str:
        wide = self("Cast", x, to=TensorProto.FLOAT)
        squares = self("ReduceMean", self("Pow", wide, np.float32(2)), [-1])
        scale = self("Reciprocal", self("Sqrt", self("Add", squares, np.float32(_EPSILON))))
        plain = self("Cast", self("Mul", wide, scale), to=TensorProto.FLOAT16)
        return self("Mul", self.shape.gain(name), plain)

    def heads(self, x: str, name: str, count: int) -> str:
        split = self("Reshape", self.linear(x, name), [0, 0, count, self.shape.head_size])
        return self("Transpose", split, perm=[0, 2, 1, 3])

    def rotated(self, x: str) -> str:
        half = self.shape.head_size // 2
        low, high = (self("Slice", x, [start], [start + half], [3]) for start in (0, half))
        turned = self("Concat", self("Neg", high), low, axis=3)
        return self("Add", self("Mul", x, "cos"), self("Mul", turned, "sin"))

    def cached(self, rows: str, name: str) -> str:
        shape = self.shape
        whole = self("Concat", f"past_key_values.{name}", rows, name=f"present.{name}", axis=2)
        group = [1, 1, shape.heads // shape.key_heads, 1, 1]
        repeated = self("Expand", self("Unsqueeze", whole, [2]), group)
        length = self("Shape", whole, start=2)
        merged = self("Concat", self("Shape", whole, end=1), [shape.heads], length, axis=0)
        return self("Reshape", repeated, merged)

    def tables(self) -> None:
        positions = self("Cast", self("Unsqueeze", "position_ids", [1, 3]), to=TensorProto.FLOAT)
        angles = self("Mul", positions, np.tile(self.shape.frequencies(), 2))
        for kind in ("Cos", "Sin"):
            self("Cast", self(kind, angles), to=TensorProto.FLOAT16, name=kind.lower())
        past = self("Gather", self("Shape", "past_key_values.0.key"), 2)
        total = self("Add", past, self("Gather", self("Shape", "input_ids"), 1))
        queries = self("Unsqueeze", self("Range", past, total, 1), [1])
        causal = self("LessOrEqual", self("Range", 0, total, 1), queries)
        real = self("Cast", self("Unsqueeze", "attention_mask", [1, 2]), to=TensorProto.BOOL)
        lowest = np.finfo(np.float16).min
        self("Where", self("And", causal, real), np.float16(0), lowest, name="mask")

    def layer(self, x: str, i: int) -> str:
        shape, normed = self.shape, self.norm(x, f"{i}.attention")
        q = self.rotated(self.heads(normed, f"{i}.q", shape.heads))
        k = self.cached(self.rotated(self.heads(normed, f"{i}.k", shape.key_heads)), f"{i}.key")
        v = self.cached(self.heads(normed, f"{i}.v", shape.key_heads), f"{i}.value")
        products = self("MatMul", q, self("Transpose", k, perm=[0, 1, 3, 2]))
        scores = self("Add", self("Mul", products, np.float16(shape.head_size**-0.5)), "mask")
        mixed = self("Transpose", self("MatMul", self("Softmax", scores), v), perm=[0, 2, 1, 3])
        x = self("Add", x, self.linear(self("Reshape", mixed, [0, 0, shape.width]), f"{i}.o"))
        normed = self.norm(x, f"{i}.mlp")
        gate = self.linear(normed, f"{i}.gate")
        inner = self(
            "Mul", self("Mul", gate, self("Sigmoid", gate)), self.linear(normed, f"{i}.up")
        )
        return self("Add", x, self.linear(inner, f"{i}.down"))


def _model(shape: Shape) -> onnx.ModelProto:
    graph = _Graph(shape)
    graph.tables()
    x = graph("Mul", graph("Gather", "embedding", "input_ids"), np.float16(shape.embedding_scale))
    for layer in range(shape.layers):
        x = graph.layer(x, layer)
    last = graph.norm(graph("Slice", x, [-1], [2**62], [1]), "final")
    graph("Cast", graph.linear(last, "head"), to=TensorProto.FLOAT, name="logits")

    declare = helper.make_tensor_value_info
    lengths = {"input_ids": "new", "attention_mask": "total", "position_ids": "new"}
    inputs = [declare(name, TensorProto.INT64, ["batch", n]) for name, n in lengths.items()]
    outputs = [declare("logits", TensorProto.FLOAT, ["batch", 1, shape.vocabulary])]
    kinds = [f"{layer}.{kind}" for layer in range(shape.layers) for kind in ("key", "value")]
    caches = {f"past_key_values.{kind}": f"present.{kind}" for kind in kinds}
    for past, present in caches.items():
        for group, name, length in ((inputs, past, "past"), (outputs, present, "total")):
            dims: list[str | int] = ["batch", shape.key_heads, length, shape.head_size]
            group.append(declare(name, TensorProto.FLOAT16, dims))
    whole = helper.make_graph(graph.nodes, "llama", inputs, outputs, graph.weights)
    model = helper.make_model(whole, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    fix_caches(model, caches, ["attention_mask"])
    return model


def write(shape: Shape, folder: Path) -> None:
    """model.onnx, its weights and its config.json. They take the room of the largest matrix."""
    folder.mkdir(parents=True, exist_ok=True)
    sizes = [math.prod(dims) for _, dims in shape.matrices()]
    noise = np.random.default_rng(0).normal(0, shape.width**-0.5, _NOISE_PERIOD).astype(np.float16)
    np.resize(noise, max(sizes) + len(sizes) * _WINDOW_STEP).tofile(folder / "noise.bin")
    config = {
        "model_type": "llama",
        "dtype": "float16",
        "head_dim": shape.head_size,
        "vocab_size": shape.vocabulary,
        "max_position_embeddings": 131072,
    }
    (folder / "config.json").write_text(json.dumps(config))
    onnx.save(_model(shape), folder / "model.onnx")


def _norm(x: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
    wide = x.float()
    return gain * (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + _EPSILON)).to(x.dtype)


def torch_layer(
    x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, weights: dict[str, torch.Tensor]
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Its result, keys and values."""

    def rotated(heads: torch.Tensor) -> torch.Tensor:
        low, high = heads.chunk(2, -1)
        return heads * cos + torch.cat([-high, low], -1) * sin

    normed = _norm(x, weights["attention"])
    q, k, v = (
        functional.linear(normed, weights[name]).unflatten(-1, (-1, cos.shape[-1])).transpose(1, 2)
        for name in "qkv"
    )
    q, k = rotated(q), rotated(k)
    mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    x = x + functional.linear(mixed.transpose(1, 2).flatten(2), weights["o"])
    normed = _norm(x, weights["mlp"])
    gate, up = (functional.linear(normed, weights[name]) for name in ("gate", "up"))
    return x + functional.linear(functional.silu(gate) * up, weights["down"]), k, v


def _quantized(matrix: torch.Tensor, bits: int) -> torch.Tensor:
    """As `weight_bits` rounds it."""
    blocks, middle = matrix.float().unflatten(1, (-1, 32)), 2 ** (bits - 1)
    low, high = blocks.aminmax(dim=2, keepdim=True)
    on_gpu = matrix.dtype == torch.float16
    step = torch.maximum(high, -low) / middle + (2**-24 if on_gpu else 0)
    scales = torch.where(high > -low, -step, step).to(torch.float16 if on_gpu else torch.bfloat16)
    steps = (blocks / scales).round().clamp(-middle, middle - 1)
    return (steps * scales).flatten(1).to(matrix.dtype)


class TorchLlama:
    """The model in `folder`, with no cache to read."""

    def __init__(
        self, shape: Shape, folder: Path, device: str, dtype: torch.dtype, weight_bits: int = 0
    ) -> None:
        def moved(array: np.ndarray[Any, Any]) -> torch.Tensor:
            return torch.from_numpy(array).to(device, dtype)

        noise = moved(np.fromfile(folder / "noise.bin", np.float16))
        # Copies, so that one layer does not find another's weights in the cache.
        matrices = {
            name: noise[number * _WINDOW_STEP :][: math.prod(dims)].view(dims).clone()
            for number, (name, dims) in enumerate(shape.matrices())
        }
        for name, matrix in matrices.items():
            if weight_bits and name != "embedding":
                matrices[name] = _quantized(matrix, weight_bits)
        self._embedding, self._head = (
            matrices["embedding"] * shape.embedding_scale,
            matrices["head"],
        )
        self._final = moved(shape.gain("final"))
        self._frequencies = torch.from_numpy(np.tile(shape.frequencies(), 2)).to(device)
        self._layers = [
            {name: matrices[f"{i}.{name}"] for name in ("q", "k", "v", "o", "gate", "up", "down")}
            | {name: moved(shape.gain(f"{i}.{name}")) for name in ("attention", "mlp")}
            for i in range(shape.layers)
        ]

    def logits(
        self, ids: torch.Tensor, last: int, layer: Callable[..., Any] = torch_layer
    ) -> torch.Tensor:
        """Those that follow each of the `last` tokens of one sequence."""
        x = self._embedding[ids][None]
        angles = torch.arange(len(ids), device=ids.device)[:, None] * self._frequencies
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        for weights in self._layers:
            x = layer(x, cos, sin, weights)[0]
        return functional.linear(_norm(x[0, -last:], self._final), self._head).float()
