"""Message passing between papers, and the scorer of a pair."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .configuration_smrc import SmrcConfig

_MAX_DEGREE = 1000


class Neighbors:
    """Who sends messages to whom.

    Args:
        links: `[links, 2]`, each unordered pair once. Each carries messages both ways.
    """

    def __init__(self, links: Tensor, num_papers: int) -> None:
        receivers, order = links.flatten().sort(stable=True)
        self.senders = links.flip(1).flatten()[order]
        self.degrees = receivers.bincount(minlength=num_papers)
        self.starts = self.degrees.cumsum(0) - self.degrees

    def mean(self, states: Tensor) -> Tensor:
        """Of each paper's neighbours, `[papers, width]`, with zeros for a paper that has none."""
        return _NeighborSum.apply(states, self) / self.degrees.clamp(min=1)[:, None]


class _NeighborSum(torch.autograd.Function):
    """Links count both ways, so the gradient of this sum is the same sum."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, neighbors: Neighbors) -> Tensor:
        ctx.neighbors = neighbors
        return F.embedding_bag(neighbors.senders, states.detach().contiguous(), neighbors.starts, mode="sum")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _NeighborSum.apply(grad, ctx.neighbors), None


class CitationLayer(nn.Module):
    """Equation 8, with a mean as the aggregation."""

    def __init__(self, config: SmrcConfig) -> None:
        super().__init__()
        self.residual = config.residual
        self.dense = nn.Linear(2 * config.hidden_size, config.hidden_size)

    def forward(self, own: Tensor, neighbor_mean: Tensor) -> Tensor:
        """`[papers, hidden_size]` each."""
        update = self.dense(torch.cat([own, neighbor_mean], dim=1)).relu()
        return F.rms_norm(
            own + neighbor_mean + update if self.residual else update.to(own.dtype), own.shape[1:], eps=1e-6
        )


class PairScorer(nn.Module):
    """A weighted sum of Equation 9's products from every layer.

    The weights are positive, so each of two papers can take their square root, and the score is a dot product.
    """

    def __init__(self, config: SmrcConfig) -> None:
        super().__init__()
        self.popularity = config.popularity if config.citation_layers else 0
        self.log_weights = nn.Parameter(torch.zeros(config.vector_size))

    def forward(self, states: list[Tensor], degrees: Tensor) -> Tensor:
        """From each layer's `[papers, hidden_size]` to `[papers, vector_size]`, of about unit length."""
        # A mean of the neighbours does not say how many they are.
        lengths = (1 + degrees.clamp(max=_MAX_DEGREE)[:, None]) ** self.popularity
        return torch.cat(states, dim=1) * self.log_weights.softmax(0).sqrt() * lengths
