"""From scores to a table of each query's best answers."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from torch import Tensor

# Queries, their answers, and the scores, each `[rows]`.
Ranked = tuple[NDArray, NDArray, NDArray]


def check_top_k(top_k: int | None) -> None:
    if top_k is not None and top_k < 1:
        raise ValueError(f"--top_k is {top_k}: use 1 or more.")


def best_of(queries: NDArray, answers: NDArray, scores: Tensor, count: int) -> Ranked:
    """Each query's `count` best of `[queries, slots]`, in order. A score of -inf is no answer."""
    values, slots = (part.numpy() for part in scores.topk(min(count, scores.shape[1])))
    rows, places = np.nonzero(values != -np.inf)
    return queries[rows], np.broadcast_to(answers, scores.shape)[rows, slots[rows, places]], values[rows, places]


def ranked_table(parts: list[Ranked], names: dict[str, pa.Array | pa.ChunkedArray]) -> pa.Table:
    """With two columns in which `names` stand for the queries and the answers, and then `score`."""
    *numbers, scores = (
        (np.concatenate(column) for column in zip(*parts, strict=True)) if parts else np.empty((3, 0), int)
    )
    columns = {key: values.take(rows) for (key, values), rows in zip(names.items(), numbers, strict=True)}
    return pa.table({**columns, "score": scores.astype(np.float32)})
