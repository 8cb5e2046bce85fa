"""Multi-head attention, written so that PyTorch may use its fused kernels."""

import torch.nn.functional as F
from torch import Tensor, nn


class Attention(nn.Module):
    """On [batch, length, width] tensors. Keys and values may come from tokens of another width."""

    def __init__(
        self, width: int, head_size: int, source_width: int | None = None, bias: bool = True
    ) -> None:
        super().__init__()
        self.heads = (width // head_size, head_size)
        self.query = nn.Linear(width, width, bias)
        self.key = nn.Linear(source_width or width, width, bias)
        self.value = nn.Linear(source_width or width, width, bias)
        self.out = nn.Linear(width, width)

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        q, k, v = (
            x.view(x.shape[0], -1, *self.heads).transpose(1, 2)
            for x in (self.query(queries), self.key(keys), self.value(values))
        )
        return self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
