"""Self-attention within each text."""

import torch
from torch import Tensor
from torch.nn import functional as F

from .tiles import Tiles

_LANES = 32


def dropout(values: Tensor, rate: float) -> Tensor:
    """Dropout that on a CPU cuts each 64-bit random draw in four, since drawing is most of its cost there."""
    if rate == 0 or values.device.type != "cpu":
        return F.dropout(values, rate)
    draws = torch.empty(values.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
    kept = draws.view(torch.int16)[: values.numel()].view(values.shape) >= round(rate * 2**16) - 2**15
    return (values * kept.view(torch.uint8).to(values.dtype)).mul_(1 / (1 - rate))


def attend(qkv: Tensor, tiles: Tiles, heads: int, rate: float) -> Tensor:
    """Attend within each text.

    Args:
        qkv: `[slots, 3 * width]`, the queries, keys and values.
        rate: the dropout on attention weights.

    Returns:
        `[slots, width]`.
    """
    by_head = qkv.view(tiles.count, tiles.width, 3, heads, -1).permute(2, 0, 3, 1, 4)
    mixed = (plain_attention if qkv.device.type == "cpu" else fused_attention)(by_head, tiles, rate)
    return mixed.transpose(1, 2).reshape(tiles.num_slots, -1)


def plain_attention(by_head: Tensor, tiles: Tiles, rate: float) -> Tensor:
    """Two products and a softmax. On a CPU, for short texts, the fused kernel takes up to ten times as long."""
    query, key, value = by_head.flatten(1, 2).contiguous().unbind()
    scores = torch.baddbmm(query.new_empty(()), key, query.mT, beta=0, alpha=query.shape[-1] ** -0.5)
    if (bias := tiles.bias(scores.dtype)) is not None:
        scores = (scores.unflatten(0, (tiles.count, -1)) + bias).flatten(0, 1)
    return torch.bmm(attention_weights(scores, rate), value).unflatten(0, (tiles.count, -1))


def attention_weights(scores: Tensor, rate: float) -> Tensor:
    """Softmax and dropout, from scores `[batch, keys, queries]` to weights `[batch, queries, keys]`."""
    queries = scores.shape[2]
    if queries % _LANES == 0 or queries > 2 * _LANES:
        return dropout(scores.softmax(1), rate).mT
    # What does not fill a vector register is computed number by number. With the keys outermost, nearly all does.
    return dropout(scores.transpose(0, 1).contiguous().softmax(0), rate).transpose(0, 1).contiguous().mT


def fused_attention(by_head: Tensor, tiles: Tiles, rate: float) -> Tensor:
    query, key, value = by_head.unbind()
    return F.scaled_dot_product_attention(query, key, value, attn_mask=tiles.visible, dropout_p=rate)
