"""A device's memory at one moment."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

PARTS = ("requested", "rounding", "stranded", "cached")  # they add up to `reserved`
GROWTH_CAUSES = ("policy", "other_stream", "stale_cache", "fragmentation", "demand")


@dataclass(frozen=True)
class Figures:
    """Bytes just after `event`. The pool's figures are None where the trace shows no segments."""

    event: int
    requested: int
    allocated: int
    reserved: int | None = None
    cached: int | None = None
    largest_free: int | None = None

    @property
    def rounding(self) -> int:
        return self.allocated - self.requested

    @property
    def stranded(self) -> int | None:
        if self.reserved is None or self.cached is None:
            return None
        return self.reserved - self.allocated - self.cached

    @property
    def fragmentation(self) -> float | None:
        if self.reserved is None or self.largest_free is None:
            return None
        free = self.reserved - self.allocated
        return 1 - self.largest_free / free if free else 0.0

    def to_json(self) -> dict[str, Any]:
        names = "requested", "allocated", "reserved", "rounding", "stranded", "cached", "largest_free"
        return {name: getattr(self, name) for name in (*names, "fragmentation")}


@dataclass(frozen=True)
class Timeline:
    """The same figures as columns: after each event, for that event's device.

    Where a device shows no segments, `reserved` only repeats `allocated`.
    """

    requested: NDArray[np.uint64]
    allocated: NDArray[np.uint64]
    reserved: NDArray[np.uint64]
    cached: NDArray[np.uint64]
    largest_free: NDArray[np.uint64]

    def __getitem__(self, events: Any) -> "Timeline":
        return Timeline(*(column[events] for column in vars(self).values()))

    @property
    def rounding(self) -> NDArray[np.uint64]:
        return self.allocated - self.requested

    @property
    def stranded(self) -> NDArray[np.uint64]:
        return self.reserved - self.allocated - self.cached

    @property
    def fragmentation(self) -> NDArray[np.float64]:
        free = self.reserved - self.allocated
        share: NDArray[np.float64] = np.divide(
            self.largest_free, free, out=np.ones(len(free)), where=free > 0
        )
        return 1 - share


def total(sizes: NDArray[np.uint64]) -> int:
    """An exact sum, also where it passes 2**64."""
    return (int((sizes >> 32).sum()) << 32) + int((sizes & 0xFFFFFFFF).sum())


def totals_by(groups: NDArray[Any], sizes: NDArray[Any], count: int) -> NDArray[np.uint64]:
    """Exact sums for groups numbered below `count`; `np.bincount` would round them to floats."""
    sums = np.zeros(count, np.uint64)
    np.add.at(sums, groups, sizes.astype(np.uint64, copy=False))
    return sums
