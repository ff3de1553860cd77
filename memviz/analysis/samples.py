"""The figures that the sweep keeps at chosen events: those that are named, and others at even steps."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_EVEN_SAMPLES = 4096  # at most; a longer log has half as many at least
_LARGEST_HOLE, _LOW, _HIGHS = 4, 5, slice(6, 8)


def _stride(count: int) -> int:
    """A power of two, so that a longer log needs no sample that a shorter one passed by."""
    return 1 << (max(count - 1, 0) // _EVEN_SAMPLES).bit_length()


class Cuts(NamedTuple):
    event: NDArray[np.int64]
    named: NDArray[np.bool_]
    values: NDArray[np.uint64]  # by device and cut

    @classmethod
    def between(cls, first: int, count: int, named: NDArray[np.int64], devices: int) -> "Cuts":
        """Those from an event on, in a log of `count`. Their values are still to be filled in."""
        stride = _stride(count)
        even = np.arange(-(-first // stride) * stride, count, stride)
        keys = np.sort(np.append(2 * named[named >= first], 2 * even + 1), kind="stable")
        keys = keys[np.diff(keys >> 1, prepend=-1) > 0]
        return cls(keys >> 1, keys & 1 == 0, np.zeros((devices, len(keys), 8), np.uint64))

    def has(self, named: NDArray[np.int64]) -> bool:
        rows = self.event.searchsorted(named)
        return bool(((self.event[rows] == named) & self.named[rows]).all())

    def followed_by(self, new: "Cuts", named: NDArray[np.int64]) -> "Cuts":
        """As if all had been swept at once: the old end is no longer named, and steps may have doubled."""
        if not len(self.event):
            return new
        end, stride = int(self.event[-1]), _stride(int(new.event[-1]) + 1)
        first = len(self.event) - 1 if stride == _stride(end + 1) else 0
        event, is_named, values = _joined(self._from(first), new)
        is_named[len(self.event) - 1 - first] = end in named
        kept = np.flatnonzero(is_named | (event % stride == 0))
        # Each sample that is kept takes over the extremes of those left out before it.
        thin, starts = values[:, kept], np.append(0, kept[:-1] + 1)
        thin[:, :, _LOW] = np.minimum.reduceat(values[:, :, _LOW], starts, axis=1)
        thin[:, :, _HIGHS] = np.maximum.reduceat(values[:, :, _HIGHS], starts, axis=1)
        thin[:, ~is_named[kept], _LARGEST_HOLE] = 0
        return _joined(self._from(0, first), Cuts(event[kept], is_named[kept], thin))

    def _from(self, start: int, stop: int | None = None) -> "Cuts":
        return Cuts(self.event[start:stop], self.named[start:stop], self.values[:, start:stop])


def _joined(one: Cuts, other: Cuts) -> Cuts:
    return Cuts(*(np.concatenate(pair, axis) for *pair, axis in zip(one, other, (0, 0, 1), strict=True)))
