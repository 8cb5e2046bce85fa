"""A PETR-style 3D detection decoder: object queries attend to image tokens, then feed box heads."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from workloads import weights

_LAYERS = 6
_HEAD_DIM = 32
_BOX_FIELDS = 11
_CLASSES = 17
_SCENE_METRES = 4.0

INPUTS = ("image_tokens", "reference_points", "ego_pose", "memory_poses")
OUTPUTS = ("poses", "embeddings", "scores", "boxes", "class_logits")
# The products that a deployment keeps out of int8: geometry, final layers, and diffuse attention.
SENSITIVE_NODES = ("/MatMul", "/locate/*", "/*_head.2/*", "*/cross_attention/MatMul_1")


@dataclass(frozen=True)
class DecoderConfig:
    width: int
    queries: int
    image_tokens: int
    memory: int


FULL = DecoderConfig(width=256, queries=428, image_tokens=1056, memory=512)
TINY = DecoderConfig(width=64, queries=43, image_tokens=66, memory=32)


def _mlp(source: int, hidden: int, target: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(source, hidden), nn.ReLU(), nn.Linear(hidden, target))


class _Attention(nn.Module):
    """Multi-head attention on sequence-first tensors, [length, 1, width]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = width // _HEAD_DIM
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        q = self.query(queries).reshape(-1, self.heads, _HEAD_DIM).transpose(0, 1)
        k = self.key(keys).reshape(-1, self.heads, _HEAD_DIM).permute(1, 2, 0)
        v = self.value(values).reshape(-1, self.heads, _HEAD_DIM).transpose(0, 1)
        mixed = ((q * _HEAD_DIM**-0.5) @ k).softmax(-1) @ v
        return self.out(mixed.transpose(0, 1).reshape(-1, 1, self.heads * _HEAD_DIM))


class _Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.self_attention = _Attention(width)
        self.cross_attention = _Attention(width)
        self.feed_forward = _mlp(width, 8 * width, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))

    def forward(self, x: Tensor, position: Tensor, image: Tensor) -> Tensor:
        located = x + position
        x = self.norms[0](x + self.self_attention(located, located, x))
        x = self.norms[1](x + self.cross_attention(x + position, image, image))
        return self.norms[2](x + self.feed_forward(x))


class QueryDecoder(nn.Module):
    def __init__(self, config: DecoderConfig) -> None:
        super().__init__()
        width = config.width
        self.fresh_poses = config.memory // 4
        self.content = nn.Parameter(torch.empty(config.queries, 1, width))
        self.register_buffer("frequencies", torch.logspace(0.0, 1.2, width // 4))
        self.locate = _mlp(6 * (width // 4), width, width)
        self.layers = nn.ModuleList(_Layer(width) for _ in range(_LAYERS))
        self.final_norm = nn.LayerNorm(width)
        self.box_head = _mlp(width, width, _BOX_FIELDS)
        self.class_head = _mlp(width, width, _CLASSES)

    def forward(
        self, image_tokens: Tensor, reference_points: Tensor, ego_pose: Tensor, memory_poses: Tensor
    ) -> tuple[Tensor, ...]:
        angles = reference_points.unsqueeze(-1) * self.frequencies
        waves = torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(2)
        position = self.locate(waves).transpose(0, 1)

        x = self.content + position
        states = []
        for layer in self.layers:
            x = layer(x, position, image_tokens)
            states.append(self.final_norm(x))
        last = torch.stack(states).transpose(1, 2)[-1:]

        raw = self.box_head(last)
        anchor = (reference_points / (1.0 - reference_points)).log()
        centre = ((raw[..., :3] + anchor).sigmoid() - 0.5) * _SCENE_METRES
        size = (0.5 * raw[..., 3:6]).exp()
        boxes = torch.cat([centre, size, raw[..., 6:8].tanh(), raw[..., 8:]], dim=-1)
        class_logits = self.class_head(last)
        scores = class_logits.sigmoid().amax(-1, keepdim=True)

        fresh = torch.eye(4).repeat(1, self.fresh_poses, 1, 1)
        poses = ego_pose @ torch.cat([fresh, memory_poses], dim=1)[:, : -self.fresh_poses]
        return poses, last[0], scores, boxes, class_logits


def build(config: DecoderConfig) -> nn.Module:
    model = QueryDecoder(config)
    gains = {"*.query.weight": 1.2, "*.key.weight": 1.2, "*.feed_forward.2.weight": 0.5}
    weights.randomize(model, gains | {"*.self_attention.out.weight": 0.35, "*.bias": 0.5})
    return model.eval().requires_grad_(False)


def make_inputs(config: DecoderConfig, seed: int) -> tuple[Tensor, ...]:
    rng = torch.Generator().manual_seed(seed)
    return (
        torch.randn(config.image_tokens, 1, config.width, generator=rng),
        0.05 + 0.9 * torch.rand(1, config.queries, 3, generator=rng),
        torch.eye(4) + 0.3 * torch.randn(1, 1, 4, 4, generator=rng),
        torch.eye(4) + 0.3 * torch.randn(1, config.memory, 4, 4, generator=rng),
    )
