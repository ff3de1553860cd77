from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memviz.events import EventLog

def longest_life(action: NDArray[np.uint8], partner: NDArray[np.int32], rows: slice) -> int:
    """In events, of the blocks that these events free."""

def gather(column: NDArray[Any], rows: NDArray[np.int32], found: NDArray[Any]) -> None:
    """`found[:] = column[rows]`, with no test of the rows and no wider copy of them."""

def count_keys(events: NDArray[np.int32], keys: NDArray[np.uint32], seen: NDArray[np.int64]) -> None:
    """Adds to `seen`, which has a row for each key: its count, its first event and its last."""

def pair_marks(label: NDArray[np.int32], kind: NDArray[np.int32], labels: int) -> NDArray[np.int32]:
    """For each mark, the one at the other end of its phase, or -1."""

def stack_up(first: NDArray[np.int64], last: NDArray[np.int64], rows: int) -> NDArray[np.int32]:
    """For each stretch, in order of `first`: the first of so many rows that is free for it, or -1."""

class Frees:
    """Counts the frees of blocks that have the origin of one of `allocs`, at least its lifetime, and die
    from its start on.

    An origin is a stack; without one, a requested size. Frees with no alloc between them share an occasion,
    which goes by the number of blocks made before it.
    """

    def __init__(
        self,
        log: EventLog,
        partner: NDArray[np.int32],
        allocs: Sequence[int],
        lifetimes: Sequence[int],
        starts: Sequence[int],
    ) -> None: ...
    def count(self, rows: slice, made: int) -> None:
        """Takes later events than before. `made` is the number of blocks before them."""

    def totals(self) -> list[tuple[int, int, int]]:
        """For each origin: its frees, their occasions, and the last of those, or -1."""
