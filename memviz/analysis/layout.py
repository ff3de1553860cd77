"""A device's pools at one moment: each segment as a row of blocks and holes."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from memviz.analysis.figures import totals_by
from memviz.analysis.spans import Blocks, Segments
from memviz.events import EventLog


class SegmentRows(NamedTuple):
    """In order of pool and address. Touching ranges of an expandable pool are one segment."""

    pool: NDArray[np.uint16]
    stream: NDArray[np.uint32]
    address: NDArray[np.uint64]
    size: NDArray[np.uint64]
    page_size: NDArray[np.uint64]


class Holes(NamedTuple):
    segment: NDArray[np.intp]  # a row of `Layout.segments`
    address: NDArray[np.uint64]
    size: NDArray[np.uint64]
    cached: NDArray[np.uint64]  # the part that a clear would give back
    left: NDArray[np.intp]  # the neighbours, as rows of `Layout.blocks`; -1 at an end of the segment
    right: NDArray[np.intp]

    @property
    def stranded(self) -> NDArray[np.uint64]:
        return self.size - self.cached


class Layout:
    """`blocks` are the live ones in order of pool and address, and `segment_of` gives their segments.

    A block of no size, or in a pool that shows no segments, is in segment -1.
    """

    def __init__(self, log: EventLog, event: int, device: int, blocks: Blocks, segments: Segments) -> None:
        self.event, self.device = event, device
        live = blocks[blocks.live_on(device, event)]
        self.blocks = live[_in_order(live.pool, live.address, may_tie=not live.size.all())]
        self._log, self._segments = log, segments

    @cached_property
    def segments(self) -> SegmentRows:
        return _merged(self._log, self._segments, self._segments.live_on(self.device, self.event))

    @cached_property
    def segment_of(self) -> NDArray[np.intp]:
        blocks, segments = self.blocks, self.segments
        found = np.full(len(blocks), -1)
        for pool in np.unique(segments.pool):
            first, stop = segments.pool.searchsorted(pool), segments.pool.searchsorted(pool, "right")
            mine = slice(blocks.pool.searchsorted(pool), blocks.pool.searchsorted(pool, "right"))
            found[mine] = first + segments.address[first:stop].searchsorted(blocks.address[mine], "right") - 1
        return np.where(blocks.size > 0, found, -1)

    @cached_property
    def holes(self) -> Holes:
        """The gap before each block and the gap at the end of each segment, where those aren't empty."""
        blocks, segments = self.blocks, self.segments
        inside = np.flatnonzero(self.segment_of >= 0)
        segment, ends = self.segment_of[inside], np.append(blocks.address + blocks.size, np.uint64(0))
        previous = np.where(np.diff(segment, prepend=-1) == 0, np.roll(inside, 1), -1)
        last = np.full(len(segments.size), -1)
        np.maximum.at(last, segment, inside)

        left, right = np.append(previous, last), np.append(inside, np.full(len(last), -1))
        segment = np.append(segment, np.arange(len(last)))
        start = np.where(left < 0, segments.address[segment], ends[left])
        size = np.append(blocks.address[inside], segments.address + segments.size) - start
        rows = np.flatnonzero(size)
        rows = rows[np.argsort(segment[rows], kind="stable")]
        segment, start, size, left, right = segment[rows], start[rows], size[rows], left[rows], right[rows]

        page = np.maximum(segments.page_size[segment], 1)
        lead = (page - (start - segments.address[segment]) % page) % page
        pages = np.where(page > 1, (size - np.minimum(lead, size)) // page * page, 0)
        return Holes(segment, start, size, np.where((left < 0) & (right < 0), size, pages), left, right)

    def per_segment(self, hole_bytes: NDArray[np.uint64]) -> NDArray[np.uint64]:
        return totals_by(self.holes.segment, hole_bytes, len(self.segments.size))

    @cached_property
    def pinned(self) -> NDArray[np.uint64]:
        """Each block's share of the stranded bytes; the shares add up to `stranded`.

        A segment can't be given back until its last block is freed, so that block is charged, and
        blocks that are never freed share equally. In an expandable segment only pages are pinned,
        so each hole is charged to the neighbour that lives longer.
        """
        blocks, holes = self.blocks, self.holes
        paged = self.segments.page_size[holes.segment] > 0
        died = np.append(blocks.died, -1)
        neighbour = np.where(died[holes.left] >= died[holes.right], holes.left, holes.right)
        charged = paged & (neighbour >= 0)
        pinned = totals_by(neighbour[charged], holes.stranded[charged], len(blocks))

        in_segment = self.per_segment(np.where(paged, 0, holes.stranded))
        inside = np.flatnonzero(np.append(in_segment > 0, False)[self.segment_of])
        last_death = np.zeros(len(self.segments.size), np.int32)
        np.maximum.at(last_death, self.segment_of[inside], blocks.died[inside])
        pins = inside[blocks.died[inside] == last_death[self.segment_of[inside]]]
        segment = self.segment_of[pins]
        stranded = in_segment[segment]
        share, rest = np.divmod(stranded, np.bincount(segment)[segment].astype(np.uint64))
        place_in_segment = (np.arange(len(pins)) - segment.searchsorted(segment)).astype(np.uint64)
        pinned[pins] += share + (place_in_segment < rest)
        return pinned


def _in_order(pool: NDArray[np.uint16], address: NDArray[np.uint64], *, may_tie: bool) -> NDArray[np.intp]:
    """A stable sort of addresses is several times slower, and only blocks of no size need one."""
    order = np.argsort(address, kind="stable" if may_tie else None)
    return order[np.argsort(pool[order], kind="stable")] if pool.any() else order


def _merged(log: EventLog, segments: Segments, rows: NDArray[Any]) -> SegmentRows:
    rows = rows[_in_order(segments.pool[rows], segments.address[rows], may_tie=False)]
    pool, stream, address, size = (
        column[rows] for column in (segments.pool, segments.stream, segments.address, segments.size)
    )
    page_size = log.page_sizes[pool]
    continues = np.zeros(len(rows), bool)
    continues[1:] = (
        (pool[1:] == pool[:-1]) & (stream[1:] == stream[:-1]) & (address[1:] == (address + size)[:-1])
    )
    starts = ~(continues & (page_size > 0))
    sizes = totals_by(np.cumsum(starts) - 1, size, int(starts.sum()))
    return SegmentRows(pool[starts], stream[starts], address[starts], sizes, page_size[starts])
