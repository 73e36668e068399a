"""Ranking held-out links among candidate nodes."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .network.graph import Graph
from .network.network import Network

_SCORES_A_CHUNK = 2**22


def rank_links(vectors: Tensor, candidates: NDArray, queries: NDArray, known: Graph) -> Tensor:
    """Rank each query's target, from 1, among the candidates that its source is not known to be linked to.

    Args:
        vectors: `[candidates, width]`.
        candidates: sorted nodes, which include both ends of every query.
        queries: `[queries, 2]`, a source and a target.
    """
    ranks = []
    for chunk in np.array_split(queries, len(queries) * len(candidates) // _SCORES_A_CHUNK + 1):
        sources, targets = torch.from_numpy(candidates.searchsorted(chunk)).T
        scores = vectors[sources] @ vectors.T
        wanted = scores.gather(1, targets[:, None])
        ends = (candidates == chunk[:, :1]) | (candidates == chunk[:, 1:])
        scores.masked_fill_(torch.from_numpy(ends | known.linked(chunk[:, :1], candidates)), -torch.inf)
        # A tie counts half, so that equal vectors earn nothing.
        ranks.append(1 + ((scores > wanted).sum(1) + (scores >= wanted).sum(1)) / 2)
    return torch.cat(ranks)


class HeldOutLinks:
    """Link MRR on a network's validation or test links, between linked nodes and from new nodes.

    Args:
        max_links: the most links of each kind to score. They are drawn with a fixed seed, as the candidates are.
        max_candidates: the most nodes to rank against, or all of them.
    """

    def __init__(
        self,
        network: Network,
        split: str = "validation",
        max_links: int | None = None,
        max_candidates: int | None = None,
    ) -> None:
        rng = np.random.default_rng(0)
        links = rng.permutation(network.links(split))
        both_ways = np.stack([links, links[:, ::-1]], axis=1).reshape(-1, 2)
        new = network.nodes["new"].to_numpy()[both_ways]
        self.queries = {
            "link_mrr": both_ways[~new.any(1)][: max_links and 2 * max_links],
            "new_node_mrr": both_ways[new[:, 0] & ~new[:, 1]][:max_links],
        }
        ends = np.unique(np.concatenate(list(self.queries.values())))
        others = np.setdiff1d(np.arange(len(network)), ends, assume_unique=True)
        room = len(others) if max_candidates is None else max(0, max_candidates - len(ends))
        self.candidates = np.union1d(ends, rng.choice(others, min(room, len(others)), replace=False))
        # Validation must not learn where the test links are, even by leaving them out.
        self._known = network.graph(*(("train", "validation") if split == "validation" else ()))

    def __len__(self) -> int:
        return sum(map(len, self.queries.values()))

    def score(self, embed: Callable[[NDArray], Tensor]) -> dict[str, float]:
        """The MRR of each kind of link that there is, with the vectors that `embed` gives for an array of nodes."""
        if not len(self):
            return {}
        vectors = embed(self.candidates)
        if not vectors.isfinite().all():
            raise FloatingPointError(
                "The model's vectors are not finite. If it was in training, lower --learning_rate."
            )
        return {
            name: rank_links(vectors, self.candidates, queries, self._known).reciprocal().mean().item()
            for name, queries in self.queries.items()
            if len(queries)
        }
