"""BART as three traceable pieces: the encoder, a first decoding step and a cached one."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from workloads import weights

PAD_ID = 1
END_ID = 2

_LAYERS = 6
_HEAD_DIM = 64
_POSITION_OFFSET = 2
_CACHED_PER_LAYER = 4  # Keys and values of self-attention, then of cross-attention.
_LOGIT_STD = 5.0


@dataclass(frozen=True)
class BartConfig:
    vocabulary: int
    width: int
    positions: int


BASE = BartConfig(vocabulary=50265, width=768, positions=1024)
TINY = BartConfig(vocabulary=1000, width=128, positions=128)


def _additive_mask(visible: Tensor) -> Tensor:
    hidden = 1.0 - visible.float()
    return hidden.masked_fill(hidden.bool(), torch.finfo(torch.float32).min)


class _Attention(nn.Module):
    """Attention with its residual and norm. Heads fold into the batch axis for the products."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = width // _HEAD_DIM
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.norm = nn.LayerNorm(width)

    def _split(self, x: Tensor) -> Tensor:
        return x.view(x.size(0), -1, self.heads, _HEAD_DIM).transpose(1, 2)

    def keys_and_values(self, source: Tensor) -> list[Tensor]:
        return [self._split(self.key(source)), self._split(self.value(source))]

    def forward(self, x: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
        rows, length, width = x.shape
        folded = (rows * self.heads, -1, _HEAD_DIM)
        queries = self._split(self.query(x) * _HEAD_DIM**-0.5)
        scores = queries.reshape(folded) @ keys.reshape(folded).transpose(1, 2)
        if mask is not None:
            scores = (scores.view(rows, self.heads, length, -1) + mask).view(scores.shape)
        mixed = (scores.softmax(-1) @ values.reshape(folded)).view(rows, self.heads, -1, _HEAD_DIM)
        return self.norm(x + self.out(mixed.transpose(1, 2).reshape(rows, length, width)))


class _FeedForward(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x + self.down(nn.functional.gelu(self.up(x))))


class _Stack(nn.Module):
    """What the encoder and the decoder have in common."""

    def __init__(self, config: BartConfig, tokens: nn.Embedding) -> None:
        super().__init__()
        self.tokens = tokens
        self.positions = nn.Embedding(config.positions + _POSITION_OFFSET, config.width)
        self.norm = nn.LayerNorm(config.width)
        self.attend = nn.ModuleList(_Attention(config.width) for _ in range(_LAYERS))
        self.feed_forward = nn.ModuleList(_FeedForward(config.width) for _ in range(_LAYERS))

    def embed(self, ids: Tensor, start: int) -> Tensor:
        """Embeds the tokens of each row from position `start` on."""
        positions = torch.arange(start, ids.size(1)) + _POSITION_OFFSET
        return self.norm(self.tokens(ids[:, start:]) + self.positions(positions))


class Encoder(_Stack):
    def forward(self, ids: Tensor, attention_mask: Tensor) -> Tensor:
        x = self.embed(ids, 0)
        mask = _additive_mask(attention_mask[:, None, None, :].expand(-1, 1, ids.size(1), -1))
        for attend, feed_forward in zip(self.attend, self.feed_forward):
            x = feed_forward(attend(x, *attend.keys_and_values(x), mask))
        return x


class Decoder(_Stack):
    """Both steps return the hidden state of the last position and the new cache."""

    def __init__(self, config: BartConfig, tokens: nn.Embedding) -> None:
        super().__init__(config, tokens)
        self.cross = nn.ModuleList(_Attention(config.width) for _ in range(_LAYERS))

    def first_step(
        self, ids: Tensor, attention_mask: Tensor, memory: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        x = self.embed(ids, 0)
        order = torch.arange(ids.size(1))
        causal = _additive_mask(order < (order + 1).unsqueeze(1))
        padding = _additive_mask(attention_mask[:, None, None, :])
        cache = []
        for attend, cross, feed_forward in zip(self.attend, self.cross, self.feed_forward):
            own, source = attend.keys_and_values(x), cross.keys_and_values(memory)
            x = feed_forward(cross(attend(x, *own, causal), *source, padding))
            cache += own + source
        return x[:, -1], cache

    def next_step(
        self, ids: Tensor, attention_mask: Tensor, cache: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        x = self.embed(ids, cache[0].size(2))
        padding = _additive_mask(attention_mask[:, None, None, :])
        grown = []
        for i, (attend, cross) in enumerate(zip(self.attend, self.cross)):
            entry = cache[i * _CACHED_PER_LAYER : (i + 1) * _CACHED_PER_LAYER]
            own = [torch.cat(pair, dim=2) for pair in zip(entry[:2], attend.keys_and_values(x))]
            x = self.feed_forward[i](cross(attend(x, *own, None), *entry[2:], padding))
            grown += own + entry[2:]
        return x[:, -1], grown


class Bart(nn.Module):
    """One embedding table serves the encoder, the decoder and the output layer."""

    def __init__(self, config: BartConfig) -> None:
        super().__init__()
        tokens = nn.Embedding(config.vocabulary, config.width)
        self.encoder = Encoder(config, tokens)
        self.decoder = Decoder(config, tokens)
        self.head = nn.Linear(config.width, config.vocabulary)
        self.head.weight = tokens.weight


@torch.no_grad()
def build(config: BartConfig) -> Bart:
    model = Bart(config).eval().requires_grad_(False)
    table_std = _LOGIT_STD / math.sqrt(config.width)
    gains = {"*.tokens.weight": table_std, "*.positions.weight": table_std, "*.bias": 0.3}
    gains |= {
        "*.query.weight": 1.4,
        "*.key.weight": 1.4,
        "*.out.weight": 0.35,
        "*.down.weight": 0.4,
    }
    weights.randomize(model, gains)
    # With tied embeddings a random decoder would predict its own input for ever. Negating every
    # other output channel removes that resemblance.
    model.decoder.feed_forward[-1].norm.weight[::2] *= -1
    # Lift the end token to a little below the expected best logit, so that beams end now and then.
    model.head.bias[END_ID] = _LOGIT_STD * (math.sqrt(2 * math.log(config.vocabulary)) - 1.2)
    return model
