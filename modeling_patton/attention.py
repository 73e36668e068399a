"""Self-attention within each text of a packing."""

import torch
from torch import Tensor
from torch.nn import functional as F

from .packing import Packing


def dropout(values: Tensor, rate: float) -> Tensor:
    """Dropout that on a CPU cuts each 64-bit random draw in four, since drawing is most of its cost there."""
    if rate == 0 or values.device.type != "cpu":
        return F.dropout(values, rate)
    draws = torch.empty(values.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
    kept = draws.view(torch.int16)[: values.numel()].view(values.shape) >= round(rate * 2**16) - 2**15
    return (values * kept.view(torch.uint8).to(values.dtype)).mul_(1 / (1 - rate))


def attend(qkv: Tensor, packing: Packing, heads: int, rate: float) -> Tensor:
    """Attend within each text.

    Args:
        qkv: `[tokens, 3 * width]`, the queries, keys and values.
        rate: the dropout on attention weights.

    Returns:
        `[tokens, width]`.
    """
    return (attend_by_block if qkv.device.type == "cpu" else attend_padded)(qkv, packing, heads, rate)


def attend_by_block(qkv: Tensor, packing: Packing, heads: int, rate: float) -> Tensor:
    """Plain products for each length in turn, with no padding or mask. On a CPU this beats the fused kernel."""
    sizes = [count * length for count, length in packing.blocks]
    outputs = []
    for block, (count, length) in zip(qkv.split(sizes), packing.blocks, strict=True):
        by_head = block.view(count, length, 3, heads, -1).permute(2, 0, 3, 1, 4)
        query, key, value = by_head.reshape(3, count * heads, length, -1).unbind()
        # Keys come first: over a short last axis, softmax is several times slower.
        scores = torch.baddbmm(qkv.new_empty(()), key, query.mT, beta=0, alpha=query.shape[-1] ** -0.5)
        mixed = torch.bmm(dropout(scores.softmax(1), rate).mT, value)
        outputs.append(mixed.view(count, heads, length, -1).transpose(1, 2).reshape(count * length, -1))
    return outputs[0] if len(outputs) == 1 else torch.cat(outputs)


def attend_padded(qkv: Tensor, packing: Packing, heads: int, rate: float) -> Tensor:
    """One fused call on padded texts, for devices where launching a kernel costs more than padding."""
    columns = torch.arange(packing.blocks[-1][1], device=qkv.device)
    real = columns < packing.lengths[:, None]
    padded = qkv[(packing.starts[:, None] + columns) * real]
    query, key, value = padded.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    mixed = F.scaled_dot_product_attention(query, key, value, attn_mask=real[:, None, None], dropout_p=rate)
    return mixed[packing.text_of_token, :, packing.positions].flatten(1)
