"""A YOLO-style detector: a backbone of split blocks, a feature pyramid and an anchor-free head."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from workloads import samples, weights

_STRIDES = (8, 16, 32)
# A box's distance to each side is predicted as a distribution over this many cells.
_BINS = 16


@dataclass(frozen=True)
class DetectorConfig:
    image_size: int
    stem_width: int
    classes: int
    # Enough to give the coarsest level's batch norms a fair sample.
    fitting_images: int


FULL = DetectorConfig(image_size=640, stem_width=32, classes=80, fitting_images=3)
TINY = DetectorConfig(image_size=96, stem_width=8, classes=10, fitting_images=16)


def _conv(source: int, target: int, kernel: int = 1, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(source, target, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(target), nn.SiLU())


class _SplitBlock(nn.Module):
    """Refines half of the channels in steps, then mixes both halves and every step's result."""

    def __init__(self, source: int, target: int, depth: int = 1, residual: bool = False) -> None:
        super().__init__()
        self.half_width = half = target // 2
        self.residual = residual
        self.enter = _conv(source, target)
        self.steps = nn.ModuleList(
            nn.Sequential(_conv(half, half, 3), _conv(half, half, 3)) for _ in range(depth)
        )
        self.leave = _conv((2 + depth) * half, target)

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.enter(x).split([self.half_width] * 2, dim=1))
        for step in self.steps:
            refined = step(parts[-1])
            parts.append(parts[-1] + refined if self.residual else refined)
        return self.leave(torch.cat(parts, dim=1))


class _PoolingPyramid(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.enter = _conv(width, width // 2)
        self.leave = _conv(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.enter(x)]
        for _ in range(3):
            parts.append(F.max_pool2d(parts[-1], 5, stride=1, padding=2))
        return self.leave(torch.cat(parts, dim=1))


def _stage(source: int, depth: int) -> nn.Sequential:
    width = 2 * source
    return nn.Sequential(_conv(source, width, 3, 2), _SplitBlock(width, width, depth, True))


def _branch(source: int, hidden: int, target: int) -> nn.Sequential:
    last = nn.Conv2d(hidden, target, 1)
    return nn.Sequential(_conv(source, hidden, 3), _conv(hidden, hidden, 3), last)


class _Head(nn.Module):
    """Gives boxes (centre and size in pixels) and class scores, with the cells on the last axis."""

    def __init__(self, widths: tuple[int, ...], config: DetectorConfig) -> None:
        super().__init__()
        self.classes = config.classes
        self.box = nn.ModuleList(_branch(width, 4 * _BINS, 4 * _BINS) for width in widths)
        self.score = nn.ModuleList(_branch(width, widths[0], config.classes) for width in widths)
        centres, strides = [], []
        for stride in _STRIDES:
            steps = torch.arange(config.image_size // stride) + 0.5
            centres.append(torch.cartesian_prod(steps, steps).flip(1).T)
            strides.append(torch.full((len(steps) ** 2,), float(stride)))
        self.register_buffer("centres", torch.cat(centres, dim=1))
        self.register_buffer("strides", torch.cat(strides))
        self.register_buffer("bins", torch.arange(float(_BINS)).view(1, _BINS, 1, 1))

    def forward(self, levels: list[Tensor]) -> tuple[Tensor, Tensor]:
        cells = [
            torch.cat([box(x), score(x)], dim=1).flatten(2)
            for x, box, score in zip(levels, self.box, self.score, strict=True)
        ]
        sides, logits = torch.cat(cells, dim=2).split([4 * _BINS, self.classes], dim=1)
        chances = sides.view(sides.shape[0], 4, _BINS, -1).transpose(1, 2).softmax(1)
        before, after = F.conv2d(chances, self.bins).flatten(1, 2).split([2, 2], dim=1)
        low, high = self.centres - before, self.centres + after
        return torch.cat([(low + high) / 2, high - low], dim=1) * self.strides, logits.sigmoid()


class Detector(nn.Module):
    def __init__(self, config: DetectorConfig) -> None:
        super().__init__()
        stem = config.stem_width
        fine, middle, coarse = 4 * stem, 8 * stem, 16 * stem
        self.to_fine = nn.Sequential(_conv(3, stem, 3, 2), _stage(stem, 1), _stage(2 * stem, 2))
        self.to_middle = _stage(fine, 2)
        self.to_coarse = nn.Sequential(_stage(middle, 1), _PoolingPyramid(coarse))
        self.up_middle = _SplitBlock(coarse + middle, middle)
        self.up_fine = _SplitBlock(middle + fine, fine)
        self.shrink_fine = _conv(fine, fine, 3, 2)
        self.down_middle = _SplitBlock(fine + middle, middle)
        self.shrink_middle = _conv(middle, middle, 3, 2)
        self.down_coarse = _SplitBlock(middle + coarse, coarse)
        self.head = _Head((fine, middle, coarse), config)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        fine = self.to_fine(images)
        middle = self.to_middle(fine)
        coarse = self.to_coarse(middle)
        middle = self.up_middle(torch.cat([F.interpolate(coarse, scale_factor=2.0), middle], 1))
        fine = self.up_fine(torch.cat([F.interpolate(middle, scale_factor=2.0), fine], 1))
        middle = self.down_middle(torch.cat([self.shrink_fine(fine), middle], 1))
        coarse = self.down_coarse(torch.cat([self.shrink_middle(middle), coarse], 1))
        return self.head([fine, middle, coarse])


def build(config: DetectorConfig, fitting_seed: int) -> nn.Module:
    model = Detector(config)
    # Few layers have a skip connection, so SiLU on a wide input would amplify rounding errors.
    weights.randomize(model, {"*.1.weight": 0.3, "*.1.bias": 2.0, "head.*.2.weight": 3.0})
    weights.fit_batch_norms(
        model, [samples.images(config.fitting_images, config.image_size, fitting_seed)]
    )
    return model
