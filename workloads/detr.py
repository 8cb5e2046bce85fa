"""DETR: ResNet-50, a transformer encoder over its cells, and a decoder of object queries."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from workloads import samples, weights
from workloads.attention import Attention

_LAYERS = 6
_HEAD_SIZE = 32
_BACKBONE_STRIDE = 32
_BACKBONE_WIDTH = 2048
_CLASSES = 92


@dataclass(frozen=True)
class DetrConfig:
    image_size: int
    bottleneck_width: int
    width: int
    queries: int


FULL = DetrConfig(image_size=800, bottleneck_width=64, width=256, queries=100)
TINY = DetrConfig(image_size=160, bottleneck_width=8, width=64, queries=10)


def _grid_positions(side: int, width: int) -> Tensor:
    """Sines and cosines of each cell's row and column, as [cells, width]."""
    steps = torch.arange(1, side + 1) * (2 * math.pi / side)
    frequencies = 10000 ** -(torch.arange(width // 4) / (width // 4))
    angles = torch.cartesian_prod(steps, steps).unsqueeze(-1) * frequencies
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)


def _feed_forward(width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, 8 * width), nn.ReLU(), nn.Linear(8 * width, width))


class _EncoderLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.self_attention = Attention(width, _HEAD_SIZE)
        self.feed_forward = _feed_forward(width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

    def forward(self, x: Tensor, position: Tensor) -> Tensor:
        located = x + position
        x = self.norms[0](x + self.self_attention(located, located, x))
        return self.norms[1](x + self.feed_forward(x))


class _DecoderLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.self_attention = Attention(width, _HEAD_SIZE)
        self.cross_attention = Attention(width, _HEAD_SIZE)
        self.feed_forward = _feed_forward(width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))

    def forward(self, x: Tensor, queries: Tensor, cells: Tensor, position: Tensor) -> Tensor:
        located = x + queries
        x = self.norms[0](x + self.self_attention(located, located, x))
        x = self.norms[1](x + self.cross_attention(x + queries, cells + position, cells))
        return self.norms[2](x + self.feed_forward(x))


class Detr(nn.Module):
    """Takes square images of one size, so nothing is padded or masked."""

    def __init__(self, config: DetrConfig) -> None:
        from torchvision.models import resnet50

        super().__init__()
        width = config.width
        resnet = resnet50(width_per_group=config.bottleneck_width)
        self.backbone = nn.Sequential(*list(resnet.children())[:-2])
        self.project = nn.Conv2d(_BACKBONE_WIDTH, width, 1)
        side = config.image_size // _BACKBONE_STRIDE
        self.register_buffer("position", _grid_positions(side, width))
        self.queries = nn.Parameter(torch.empty(config.queries, width))
        self.encoder = nn.ModuleList(_EncoderLayer(width) for _ in range(_LAYERS))
        self.decoder = nn.ModuleList(_DecoderLayer(width) for _ in range(_LAYERS))
        self.final_norm = nn.LayerNorm(width)
        self.class_head = nn.Linear(width, _CLASSES)
        hidden = [layer for _ in range(2) for layer in (nn.Linear(width, width), nn.ReLU())]
        self.box_head = nn.Sequential(*hidden, nn.Linear(width, 4), nn.Sigmoid())

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        cells = self.project(self.backbone(images)).flatten(2).transpose(1, 2)
        for layer in self.encoder:
            cells = layer(cells, self.position)
        queries = self.queries.unsqueeze(0).repeat(images.shape[0], 1, 1)
        x = torch.zeros_like(queries)
        for layer in self.decoder:
            x = layer(x, queries, cells, self.position)
        x = self.final_norm(x)
        return self.class_head(x), self.box_head(x)


def build(config: DetrConfig, fitting_seed: int) -> nn.Module:
    model = Detr(config)
    gains = {"*.bn3.weight": 0.3, "*.feed_forward.2.weight": 0.5, "*coder.*.bias": 0.5}
    weights.randomize(model, gains | {"*.self_attention.out.weight": 0.35})
    weights.fit_batch_norms(model.backbone, [samples.images(8, 128, fitting_seed)])
    return model
