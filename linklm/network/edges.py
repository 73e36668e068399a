"""The edge table as arrays."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(len(SPLITS))
NO_SPLIT = -1


class Edges(NamedTuple):
    """Each field is `[edges]`: two node indexes, an index into the relations' names, and one into `SPLITS`."""

    source: NDArray[np.int32]
    target: NDArray[np.int32]
    relation: NDArray[np.int32]
    split: NDArray[np.int8]

    def select(self, rows: NDArray) -> Self:
        return type(self)(*(field[rows] for field in self))

    def extend(self, more: Self) -> Self:
        return type(self)(*(np.append(getattr(self, name), getattr(more, name)) for name in self._fields))
