"""Addresses with all that was never used squeezed out. Pools lie one above another."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from memviz.analysis.figures import total

_ADDRESS_BITS = 61  # what Rectangles can file, with room for a last page that is only partly mapped


class Ranges(NamedTuple):
    pool: NDArray[np.uint16]
    address: NDArray[np.uint64]
    size: NDArray[np.uint64]

    def take(self, rows: Any) -> "Ranges":
        return Ranges(*(column[rows] for column in self))

    def by_pool(self) -> Iterator[tuple[int, Any]]:
        """Each pool that is among them, and its rows."""
        counts = np.bincount(self.pool)
        if len(pools := np.flatnonzero(counts).tolist()) == 1:
            return iter([(pools[0], slice(None))])
        return zip(
            pools, np.split(np.argsort(self.pool, kind="stable"), counts[pools].cumsum()), strict=False
        )


def _merged(parts: list[Ranges]) -> Ranges:
    """The runs of addresses that these ranges of one pool cover, in order."""
    ranges = Ranges(*map(np.concatenate, zip(*parts, strict=True)))
    pool, address, size = ranges.take(np.argsort(ranges.address, kind="stable"))
    reach = np.maximum.accumulate(address + size)
    starts, ends = np.ones((2, len(address)), bool)
    starts[1:] = ends[:-1] = address[1:] > reach[:-1]
    return Ranges(pool[starts], address[starts], reach[ends] - address[starts])


class Squeeze:
    """Heights count in `unit` bytes, which is 1 unless they pass 2**61."""

    def __init__(self, covered: Iterable[Ranges]) -> None:
        parts = defaultdict(list)
        for ranges in covered:
            for pool, rows in ranges.by_pool():
                parts[pool].append(ranges.take(rows))
        runs = [_merged(parts[pool]) for pool in sorted(parts)]
        nothing = Ranges(np.empty(0, np.uint16), *np.empty((2, 0), np.uint64))
        self.runs = Ranges(*map(np.concatenate, zip(nothing, *runs, strict=True)))
        self._shift = max(total(self.runs.size).bit_length() - _ADDRESS_BITS, 0)
        self.floors = np.cumsum(
            np.append(np.uint64(0), self.runs.size >> self._shift)
        )  # and the last one's top
        self.unit, self.height = 2**self._shift, int(self.floors[-1])

    @classmethod
    def of(cls, segments: Ranges, blocks: Ranges) -> "Squeeze":
        """Most blocks lie in a segment, and need no sorting."""
        inner = cls([segments])
        run = inner._run_of(blocks)
        ends = np.append(inner.runs.address + inner.runs.size, np.uint64(0))
        outside = blocks.take(blocks.address + np.maximum(blocks.size, 1) > ends[run])
        return cls([inner.runs, outside]) if len(outside.pool) else inner

    def _run_of(self, ranges: Ranges) -> NDArray[np.intp]:
        """The last run of its pool that starts at each or below it, or -1."""
        runs = np.empty(len(ranges.pool), np.intp)
        for pool, rows in ranges.by_pool():
            first, stop = (self.runs.pool.searchsorted(np.uint16(pool), side) for side in ("left", "right"))
            below = self.runs.address[first:stop].searchsorted(ranges.address[rows], "right")
            runs[rows] = np.where(below, first + below - 1, -1)
        return runs

    def place(self, ranges: Ranges) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
        """The bottom and top of ranges that it covers."""
        run = self._run_of(ranges)
        low = self.floors[run] + ((ranges.address - self.runs.address[run]) >> self._shift)
        return low, low + (ranges.size >> self._shift)


class Lens:
    """Finds the heights of a squeeze in one that covers less."""

    def __init__(self, outer: Squeeze, inner: Squeeze) -> None:
        self._floors = np.append(-1.0, outer.place(inner.runs)[0]) * outer.unit
        self._inner = inner

    def __call__(self, heights: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """Heights in bytes, as the inner one's; and which it lacks. Those go to the seam that they fall
        in.
        """
        run, floors = self._floors[1:].searchsorted(heights, "right"), self._inner.floors
        bottom, top = floors[np.maximum(run - 1, 0)], floors[run]
        inner = bottom + (heights - self._floors[run]) / self._inner.unit
        return inner.clip(bottom, top), (inner >= top) | (run == 0)
