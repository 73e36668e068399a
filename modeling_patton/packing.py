"""Texts laid end to end without padding, so that linear layers see real tokens only."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


class Packing:
    """Where each text's tokens lie in a `[tokens, width]` matrix.

    Texts are sorted by length, so those of one length form a block that attention can take as it is.

    Args:
        lengths: `[texts]`, ascending.
    """

    def __init__(self, lengths: Tensor) -> None:
        self.lengths = lengths
        self.starts = lengths.cumsum(0) - lengths
        block_lengths, block_counts = lengths.unique_consecutive(return_counts=True)
        self.blocks: list[tuple[int, int]] = list(zip(block_counts.tolist(), block_lengths.tolist(), strict=True))
        self.num_tokens = sum(count * length for count, length in self.blocks)
        self.rows = torch.arange(self.num_tokens, device=lengths.device)
        self.text_of_token = torch.repeat_interleave(lengths, output_size=self.num_tokens)

    @cached_property
    def positions(self) -> Tensor:
        """`[tokens]`, each token's place in its text."""
        return self.rows - self.starts[self.text_of_token]

    @cached_property
    def extended(self) -> "Packing":
        """The same texts, each with one more row after its last token."""
        return Packing(self.lengths + 1)

    @cached_property
    def rows_in_extended(self) -> Tensor:
        return self.rows + self.text_of_token

    @cached_property
    def _extended_sources(self) -> Tensor:
        sources = self.extended.text_of_token + self.num_tokens
        return sources.index_copy_(0, self.rows_in_extended, self.rows)

    def extend(self, hidden: Tensor, extra: Tensor) -> Tensor:
        """Lay `[tokens, width]` and one more row a text, `[texts, width]`, out as `extended`."""
        return take_rows(torch.cat([hidden, extra]), self._extended_sources)

    def mean(self, hidden: Tensor) -> Tensor:
        """Average `[tokens, width]` within each text, to `[texts, width]`."""
        return _TextMean.apply(hidden, self)


class PackedBatch(Packing):
    """The packing of a padded batch, with the way there and back.

    Args:
        attention_mask: `[texts, length]`, non-zero for real tokens.
    """

    def __init__(self, attention_mask: Tensor) -> None:
        mask = attention_mask.bool()
        lengths, self.order = mask.sum(1).sort(stable=True)
        super().__init__(lengths)
        if self.blocks and self.blocks[0][1] == 0:
            raise ValueError("A row of attention_mask is all zero: every text needs at least its [CLS] token.")
        self.padded_shape = mask.shape
        texts, columns = mask[self.order].nonzero(as_tuple=True)
        self.padded_rows = self.order[texts] * mask.shape[1] + columns

    def pack(self, padded: Tensor) -> Tensor:
        """`[texts, length]` to `[tokens]`."""
        return padded.flatten()[self.padded_rows]

    def pad(self, hidden: Tensor) -> Tensor:
        """`[tokens, width]` to `[texts, length, width]`, with zeros for padding."""
        padded = hidden.new_zeros(self.padded_shape.numel(), hidden.shape[1])
        return padded.index_copy(0, self.padded_rows, hidden).unflatten(0, self.padded_shape)

    def unsort(self, per_text: Tensor) -> Tensor:
        """Put `[texts, ...]` back in the order of the padded batch."""
        return take_rows(per_text, self.order.argsort())


def take_rows(matrix: Tensor, rows: Tensor) -> Tensor:
    """`matrix[rows]` for rows that do not repeat, whose gradient is then a copy and needs no sums."""
    return _TakeRows.apply(matrix, rows)


class _TakeRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Tensor, rows: Tensor) -> Tensor:
        ctx.rows, ctx.shape = rows, matrix.shape
        return matrix.index_select(0, rows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad.new_zeros(ctx.shape).index_put_((ctx.rows,), grad), None


class _TextMean(torch.autograd.Function):
    """`embedding_bag` has the fastest forward pass, but its backward pass sorts rows that are sorted already."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, packing: Packing) -> Tensor:
        ctx.packing = packing
        sums = F.embedding_bag(packing.rows, hidden.detach(), packing.starts, mode="sum")
        return sums / packing.lengths[:, None]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return (grad / ctx.packing.lengths[:, None]).index_select(0, ctx.packing.text_of_token), None
