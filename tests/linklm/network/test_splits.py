import numpy as np
import pandas as pd
import pytest

from linklm import Network


@pytest.mark.parametrize("seed", range(15))
def test_splits_keep_their_promises_on_any_network(seed):
    rng = np.random.default_rng(seed)
    size, count = rng.integers(20, 400), rng.integers(30, 3000)
    ends = {"source": rng.integers(size, size=count), "target": (size * rng.random(count) ** 3).astype(int)}
    edges = pd.DataFrame({**ends, "relation": rng.choice(["own", "other"], count)})
    nodes = pd.DataFrame({"id": range(size), "text": ""})
    network, again = (Network.from_tables(nodes, edges, relations=["own"], seed=seed) for _ in range(2))
    assert np.array_equal(network.edges.split, again.edges.split)

    def pairs(*splits):
        return {frozenset(pair) for name in ("own", "other") for pair in network.links(*splits, relation=name).tolist()}

    train, validation, test = map(pairs, ["train", "validation", "test"])
    given = {frozenset(pair) for pair in zip(*ends.values(), strict=True) if pair[0] != pair[1]}
    assert train | validation | test == given
    assert len(train) + len(validation) + len(test) == len(given)
    assert len(train) > len(given) / 2
    new = set(np.flatnonzero(network.nodes["new"].to_numpy()))
    assert not any(pair & new for pair in train)
    assert new <= set(network.links().ravel())
