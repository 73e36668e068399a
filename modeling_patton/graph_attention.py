"""PATTON's graph attention: a node's state attends over itself and its neighbours' states."""

import torch
from torch import Tensor, nn

from .attention import attention_weights
from .configuration_patton import PattonConfig


class GraphAttention(nn.Module):
    def __init__(self, config: PattonConfig) -> None:
        super().__init__()
        width = config.hidden_size
        self.heads = config.num_attention_heads
        self.rate = config.attention_probs_dropout_prob
        self.query = nn.Linear(width, width)
        # A key bias would add the same number to all of a query's scores, which softmax ignores.
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width)

    def forward(self, own: Tensor, neighbors: Tensor | None, absent: Tensor | None) -> Tensor:
        """Compute z, `[nodes, width]`.

        The key projection is applied to the one query, and the value projection after mixing. That equals
        projecting every neighbour, and costs the same for any number of them.

        Args:
            own: `[nodes, width]`.
            neighbors: `[nodes, slots, width]`.
            absent: `[nodes, slots]`, true for empty slots.
        """
        if neighbors is None or absent is None:
            return self.value(own)
        nodes, width = own.shape
        head_width = width // self.heads
        states = torch.cat([own[:, None], neighbors], dim=1)
        query = self.query(own).view(nodes, self.heads, head_width).transpose(0, 1) * head_width**-0.5
        probes = torch.bmm(query, self.key.weight.view(self.heads, head_width, width))
        scores = torch.bmm(states, probes.permute(1, 2, 0))
        scores = scores.masked_fill(nn.functional.pad(absent, (1, 0))[:, :, None], -torch.inf)
        weights = attention_weights(scores, self.rate * self.training)
        mixed = torch.bmm(weights, states).transpose(0, 1)
        values = torch.bmm(mixed, self.value.weight.view(self.heads, head_width, width).mT).transpose(0, 1)
        bias = weights.sum(2, keepdim=True) * self.value.bias.view(self.heads, head_width)
        return (values + bias.to(values.dtype)).flatten(1)
