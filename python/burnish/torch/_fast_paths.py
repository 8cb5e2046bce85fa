"""Formulas for the fused operators that torch.nn's transformer layers use in inference."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    num_head: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    parts = zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    q, k, v = (
        functional.linear(*part).unflatten(-1, (num_head, -1)).transpose(1, 2) for part in parts
    )
    # Type 1 has a row for each item of the batch. Any value but 0 hides a key.
    hidden = None if mask is None else (mask[:, None, None] if mask_type == 1 else mask).bool()
    weights = None
    if need_weights:
        scores = q @ k.mT * (embed_dim // num_head) ** -0.5
        weights = (scores if hidden is None else scores.masked_fill(hidden, -torch.inf)).softmax(-1)
        mixed = weights @ v
        weights = weights.mean(1) if average_attn_weights else weights
    else:
        mixed = functional.scaled_dot_product_attention(
            q, k, v, None if hidden is None else ~hidden
        )
    return functional.linear(mixed.transpose(1, 2).flatten(2), proj_weight, proj_bias), weights


def encoder_layer(
    src: Tensor,
    embed_dim: int,
    num_heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Tensor,
    norm_bias_1: Tensor,
    norm_weight_2: Tensor,
    norm_bias_2: Tensor,
    ffn_weight_1: Tensor,
    ffn_bias_1: Tensor,
    ffn_weight_2: Tensor,
    ffn_bias_2: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    def attend(x: Tensor) -> Tensor:
        weights = qkv_weight, qkv_bias, proj_weight, proj_bias
        return multi_head_attention(
            x, x, x, embed_dim, num_heads, *weights, mask, False, False, mask_type
        )[0]

    def feed_forward(x: Tensor) -> Tensor:
        activate = functional.gelu if use_gelu else functional.relu
        inner = activate(functional.linear(x, ffn_weight_1, ffn_bias_1))
        return functional.linear(inner, ffn_weight_2, ffn_bias_2)

    x = src
    for block, *scale_and_bias in (
        (attend, norm_weight_1, norm_bias_1),
        (feed_forward, norm_weight_2, norm_bias_2),
    ):
        norm: Any = [embed_dim], *scale_and_bias, eps
        if norm_first:
            x = x + block(functional.layer_norm(x, *norm))
        else:
            x = functional.layer_norm(x + block(x), *norm)
    return x


FORMULAS = {
    torch._native_multi_head_attention: multi_head_attention,
    torch._transformer_encoder_layer_fwd: encoder_layer,
}
