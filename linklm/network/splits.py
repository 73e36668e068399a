"""Holding out links, and whole nodes that stand for new documents."""

import numpy as np
from numpy.typing import NDArray

from .edges import NO_SPLIT, TEST, TRAIN, VALIDATION, Edges
from .graph import unordered_keys

# Each is for validation, and again for test.
LINK_SHARE, MAX_LINKS = 0.04, 5_000
NEW_NODE_SHARE, MAX_NEW_NODES = 0.02, 500
# A hub is no stand-in for a new document, and holding it out would take too many links from training.
MAX_NEW_NODE_DEGREE = 50


def split_edges(edges: Edges, own: NDArray[np.bool_], num_nodes: int, seed: int) -> tuple[NDArray, NDArray]:
    """Give each unordered pair one split, in all its directions and relations.

    A split that the user supplies wins. If its rows disagree about a pair, test goes before validation, and
    validation before train, so that nothing held out is trained on.

    Args:
        own: `[edges]`, true for the network's own relations.

    Returns:
        Each edge's split, and whether each node is new: whether it has links, and all of them are held out.
    """
    keys, pair_of_edge = np.unique(unordered_keys(edges.source, edges.target), return_inverse=True)
    ends = np.stack([keys >> 32, keys & 0xFFFFFFFF], dtype=np.int32)
    own_pair = np.zeros(len(keys), bool)
    own_pair[pair_of_edge[own]] = True
    splits = np.full(len(keys), TRAIN, np.int8)

    def degrees(pairs: NDArray[np.bool_]) -> NDArray:
        return np.bincount(ends[:, pairs].ravel(), minlength=num_nodes)

    if (edges.split != NO_SPLIT).any():
        for split in (VALIDATION, TEST):
            splits[pair_of_edge[edges.split == split]] = split
        return splits[pair_of_edge], (degrees(own_pair) > 0) & (degrees(own_pair & (splits == TRAIN)) == 0)

    rng = np.random.default_rng(seed)
    own_degrees = degrees(own_pair)
    node_splits = np.full(num_nodes, TRAIN, np.int8)
    _hold_out(node_splits, (own_degrees > 0) & (own_degrees <= MAX_NEW_NODE_DEGREE), NEW_NODE_SHARE, MAX_NEW_NODES, rng)
    splits = node_splits[ends].max(0)
    for group in (own_pair, ~own_pair):
        _hold_out(splits, group & (splits == TRAIN), LINK_SHARE, MAX_LINKS, rng)
    return splits[pair_of_edge], node_splits != TRAIN


def _hold_out(splits: NDArray, eligible: NDArray[np.bool_], share: float, cap: int, rng: np.random.Generator) -> None:
    rows = np.flatnonzero(eligible)
    count = min(round(share * len(rows)), cap)
    chosen = rng.choice(rows, 2 * count, replace=False)
    splits[chosen[:count]], splits[chosen[count:]] = VALIDATION, TEST
