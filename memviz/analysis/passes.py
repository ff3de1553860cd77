"""The forward passes, backward passes and optimizer steps of a run."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Kind(IntEnum):
    NONE = 0
    FORWARD = 1
    BACKWARD = 2
    OPTIMIZER = 3


class Passes(NamedTuple):
    """In order, and never overlapping. The last row stands for the time between passes."""

    kind: NDArray[np.int64]
    first: NDArray[np.int64]
    last: NDArray[np.int64]
    call: NDArray[np.int64]  # an event whose stack shows the line that started the pass, or -1
    inner: NDArray[np.int64]  # the last alloc that a module made in it, or -1

    @classmethod
    def of(cls, fields: ArrayLike) -> "Passes":
        """From the fields of one pass after another."""
        rows = np.append(np.asarray(fields, np.int64), [Kind.NONE, 2**31, -1, -1, -1])
        return cls(*rows.reshape(-1, len(cls._fields)).T.copy())

    def at(self, events: Any) -> NDArray[np.intp]:
        """The row of the pass that each event is in."""
        rows = self.first.searchsorted(events, "right") - 1
        return np.where(events <= self.last[rows], rows, -1)

    def stamp(self, part: slice) -> object:
        """Differs if a longer log has other passes up to the end of these events. Only the last can
        change.
        """
        row = int(self.first.searchsorted(part.stop))
        return row, row and (self.kind[row - 1], self.first[row - 1], min(self.last[row - 1], part.stop))
