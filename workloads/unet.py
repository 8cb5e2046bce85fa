"""A small latent-diffusion UNet, conditioned on a time step and on text."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from workloads import weights
from workloads.attention import Attention

_LATENT_CHANNELS = 4
_TEXT_LENGTH = 77
_TIME_STEPS = 1000


@dataclass(frozen=True)
class UNetConfig:
    latent_size: int
    # One entry for each level, from the finest.
    widths: tuple[int, ...]
    head_sizes: tuple[int, ...]
    groups: int
    text_width: int

    @property
    def time_width(self) -> int:
        return 4 * self.widths[0]


FULL = UNetConfig(64, widths=(320, 640, 512), head_sizes=(40, 160, 512), groups=32, text_width=768)
TINY = UNetConfig(16, widths=(80, 160, 64), head_sizes=(40, 160, 64), groups=8, text_width=48)


def _norm_conv(source: int, target: int, groups: int) -> nn.Sequential:
    conv = nn.Conv2d(source, target, 3, padding=1)
    return nn.Sequential(nn.GroupNorm(groups, source), nn.SiLU(), conv)


class _Residual(nn.Module):
    def __init__(self, source: int, width: int, config: UNetConfig) -> None:
        super().__init__()
        self.first = _norm_conv(source, width, config.groups)
        self.time = nn.Linear(config.time_width, width)
        self.second = _norm_conv(width, width, config.groups)
        self.skip = nn.Identity() if source == width else nn.Conv2d(source, width, 1)

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        timed = self.first(x) + self.time(F.silu(time))[:, :, None, None]
        return self.skip(x) + self.second(timed)


class _Transformer(nn.Module):
    """Self-attention over the pixels, attention to the text, and a gated feed-forward layer."""

    def __init__(self, width: int, head_size: int, config: UNetConfig) -> None:
        super().__init__()
        self.enter = nn.Sequential(nn.GroupNorm(config.groups, width), nn.Conv2d(width, width, 1))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.self_attention = Attention(width, head_size, bias=False)
        self.cross_attention = Attention(width, head_size, config.text_width, bias=False)
        self.expand = nn.Linear(width, 8 * width)
        self.contract = nn.Linear(4 * width, width)
        self.leave = nn.Conv2d(width, width, 1)

    def forward(self, image: Tensor, text: Tensor) -> Tensor:
        batch, width, rows, columns = image.shape
        x = self.enter(image).permute(0, 2, 3, 1).reshape(batch, rows * columns, width)
        normed = self.norms[0](x)
        x = x + self.self_attention(normed, normed, normed)
        x = x + self.cross_attention(self.norms[1](x), text, text)
        value, gate = self.expand(self.norms[2](x)).chunk(2, dim=-1)
        x = x + self.contract(value * F.gelu(gate))
        return image + self.leave(x.reshape(batch, rows, columns, width).permute(0, 3, 1, 2))


class _Block(nn.Module):
    def __init__(self, source: int, level: int, config: UNetConfig) -> None:
        super().__init__()
        self.residual = _Residual(source, config.widths[level], config)
        self.transformer = _Transformer(config.widths[level], config.head_sizes[level], config)

    def forward(self, x: Tensor, time: Tensor, text: Tensor) -> Tensor:
        return self.transformer(self.residual(x, time), text)


class UNet(nn.Module):
    def __init__(self, config: UNetConfig) -> None:
        super().__init__()
        widths, time_width = config.widths, config.time_width
        levels = range(len(widths))
        self.waves = widths[0] // 2
        self.time = nn.Sequential(
            nn.Linear(widths[0], time_width), nn.SiLU(), nn.Linear(time_width, time_width)
        )
        self.enter = nn.Conv2d(_LATENT_CHANNELS, widths[0], 3, padding=1)
        self.down = nn.ModuleList(_Block(widths[max(i - 1, 0)], i, config) for i in levels)
        self.shrink = nn.ModuleList(nn.Conv2d(w, w, 3, stride=2, padding=1) for w in widths[:-1])
        self.middle = _Block(widths[-1], levels[-1], config)
        below = (*widths[1:], widths[-1])
        self.up = nn.ModuleList(_Block(below[i] + widths[i], i, config) for i in levels)
        self.grow = nn.ModuleList(nn.Conv2d(w, w, 3, padding=1) for w in widths[1:])
        self.leave = _norm_conv(widths[0], _LATENT_CHANNELS, config.groups)

    def forward(self, latents: Tensor, time_steps: Tensor, text: Tensor) -> Tensor:
        # The angles reach 1,000, so they stay in fp32 whatever the model's type.
        exponents = torch.arange(self.waves, device=latents.device) / self.waves
        angles = time_steps.float().unsqueeze(1) * 10000**-exponents
        time = self.time(torch.cat([angles.cos(), angles.sin()], dim=1).to(latents.dtype))

        x = self.enter(latents)
        skips = []
        for level, block in enumerate(self.down):
            x = block(self.shrink[level - 1](x) if level else x, time, text)
            skips.append(x)
        x = self.middle(x, time, text)
        for level in reversed(range(len(self.up))):
            x = self.up[level](torch.cat([x, skips[level]], dim=1), time, text)
            if level:
                x = self.grow[level - 1](F.interpolate(x, scale_factor=2.0))
        return self.leave(x)


def build(config: UNetConfig) -> nn.Module:
    model = UNet(config)
    gains = {"*.query.weight": 1.3, "*.key.weight": 1.3, "*.transformer.leave.weight": 0.5}
    weights.randomize(model, gains)
    return model


def make_inputs(config: UNetConfig, batch: int, seed: int) -> tuple[Tensor, ...]:
    rng = torch.Generator().manual_seed(seed)
    size = config.latent_size
    return (
        torch.randn(batch, _LATENT_CHANNELS, size, size, generator=rng),
        torch.randint(_TIME_STEPS, (batch,), generator=rng),
        torch.randn(batch, _TEXT_LENGTH, config.text_width, generator=rng),
    )
