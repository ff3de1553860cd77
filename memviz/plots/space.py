"""A device's address space with what it never used squeezed out, and all that ever lay in it."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from memviz.analysis import Analysis
from memviz.analysis.devices import Device
from memviz.analysis.figures import total
from memviz.events import Action
from memviz.planning import plan
from memviz.plots.occupancy import pinned_spells
from memviz.plots.rectangles import Rectangles

_ADDRESS_BITS = 61  # what Rectangles can file, with room for a last page that is only partly mapped


class Boxes(NamedTuple):
    """In order of birth."""

    low: NDArray[np.uint64]
    high: NDArray[np.uint64]
    born: NDArray[np.int32]
    died: NDArray[np.int32]

    @classmethod
    def unplaced(cls, born: NDArray[np.int32], died: NDArray[np.int32]) -> "Boxes":
        return cls(np.zeros(len(born), np.uint64), np.zeros(len(born), np.uint64), born, died)

    def filed(self, ids: NDArray[Any] | None = None) -> Rectangles:
        return Rectangles(*self, (np.arange(len(self.low)) if ids is None else ids).astype(np.int32))


class _Ranges(NamedTuple):
    address: NDArray[np.uint64]
    size: NDArray[np.uint64]

    def take(self, rows: Any) -> "_Ranges":
        return _Ranges(self.address[rows], self.size[rows])

    def merged(self) -> "_Ranges":
        """The runs of addresses that these cover, in order."""
        address, size = self.take(np.argsort(self.address))
        reach = np.maximum.accumulate(address + size)
        starts, ends = np.ones((2, len(address)), bool)
        starts[1:] = ends[:-1] = address[1:] > reach[:-1]
        return _Ranges(address[starts], reach[ends] - address[starts])

    def run_of(self, address: NDArray[np.uint64]) -> NDArray[np.intp]:
        return self.address.searchsorted(address, "right") - 1


def _runs_in_use(segments: _Ranges, blocks: _Ranges) -> _Ranges:
    runs = segments.merged()
    ends = np.append(runs.address + runs.size, np.uint64(0))
    outside = blocks.take(blocks.address + np.maximum(blocks.size, 1) > ends[runs.run_of(blocks.address)])
    return _Ranges(*map(np.concatenate, zip(runs, outside, strict=True))).merged()


def _by_pool(pools: NDArray[np.uint16], count: int) -> list[Any]:
    if count == 1:
        return [slice(None)]
    return np.split(np.argsort(pools, kind="stable"), np.cumsum(np.bincount(pools, minlength=count))[:-1])


class Space:
    """Pools lie one above another. Heights count in `unit` bytes, which is 1 unless they pass 2**61.

    A trace with no addresses is laid out by a quick plan. That raises MemvizError if there is none.
    """

    def __init__(self, analysis: Analysis, device: Device) -> None:
        log, blocks, segments = analysis.log, analysis.blocks, analysis.segments
        self.planned = not log.meta.addressed
        if len(analysis.devices) > 1:
            blocks = blocks[blocks.device == device.number]
        rows = np.flatnonzero((segments.device == device.number) & log.meta.addressed)
        if self.planned:
            blocks = blocks[blocks.requested > 0]
            layout = plan(analysis, "greedy", device=device.number).log
            placed = _Ranges(layout.address, layout.size).take(layout.where(Action.ALLOC))
        else:
            placed = _Ranges(blocks.address, blocks.size)
        mapped, count = _Ranges(segments.address, segments.size).take(rows), len(log.pools)
        self.ids = blocks.ids
        self.blocks = Boxes.unplaced(blocks.born, blocks.died)
        self.segments = Boxes.unplaced(segments.born[rows], segments.died[rows])
        pools = zip(_by_pool(segments.pool[rows], count), _by_pool(blocks.pool, count), strict=True)
        self._squeeze(mapped, placed, [(..., ...)] if self.planned else list(pools))
        pages = np.array([pool.page_size // self.unit for pool in log.pools], np.uint64)
        self.pinned = Boxes(*pinned_spells(self.segments, pages[segments.pool[rows]], self.blocks))
        self.rounding = np.zeros(len(analysis.blocks), np.uint64)  # by block id
        self.rounding[self.ids] = (placed.size - blocks.requested) // self.unit

    def _squeeze(self, segments: _Ranges, blocks: _Ranges, pools: list[tuple[Any, Any]]) -> None:
        used = [_runs_in_use(segments.take(mapped), blocks.take(placed)) for mapped, placed in pools]
        shift = max(sum(total(runs.size) for runs in used).bit_length() - _ADDRESS_BITS, 0)
        self.unit, self.height = 2**shift, 0
        for runs, (mapped, placed) in zip(used, pools, strict=True):
            floors = np.cumsum(np.append(np.uint64(self.height), runs.size >> shift))
            for boxes, ranges, rows in ((self.segments, segments, mapped), (self.blocks, blocks, placed)):
                address, size = ranges.take(rows)
                run = runs.run_of(address)
                low = floors[run] + ((address - runs.address[run]) >> shift)
                boxes.low[rows], boxes.high[rows] = low, low + (size >> shift)
            self.height = int(floors[-1])

    @property
    def top(self) -> float:
        """In bytes."""
        return float(max(self.height, 1) * self.unit)

    def rows_of(self, ids: NDArray[Any]) -> NDArray[np.intp]:
        """The rows in `blocks` of those of these ids that are in this space."""
        rows = self.ids.searchsorted(ids)
        inside = rows < len(self.ids)
        return np.compress(self.ids[rows[inside]] == ids[inside], rows[inside])

    @cached_property
    def filed_blocks(self) -> Rectangles:
        return self.blocks.filed(self.ids)

    @cached_property
    def filed_segments(self) -> Rectangles:
        return self.segments.filed()

    @cached_property
    def filed_pinned(self) -> Rectangles:
        return self.pinned.filed()
