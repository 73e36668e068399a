"""PATTON's graph attention: a node's state attends over itself and its neighbours' states."""

import torch
from torch import Tensor, nn

from .attention import attend_from_one
from .configuration_patton import PattonConfig


class GraphAttention(nn.Module):
    def __init__(self, config: PattonConfig) -> None:
        super().__init__()
        width = config.hidden_size
        self.heads = config.num_attention_heads
        self.rate = config.attention_probs_dropout_prob
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width)

    def forward(self, own: Tensor, neighbors: Tensor | None, absent: Tensor | None) -> Tensor:
        """Compute z, `[nodes, width]`.

        Args:
            own: `[nodes, width]`.
            neighbors: `[nodes, slots, width]`.
            absent: `[nodes, slots]`, true for empty slots.
        """
        if neighbors is None or absent is None:
            return self.value(own)
        return attend_from_one(
            self.query(own),
            torch.cat([own[:, None], neighbors], dim=1),
            nn.functional.pad(absent, (1, 0)),
            self.key.weight,
            self.value.weight,
            self.value.bias,
            self.heads,
            self.rate * self.training,
        )
