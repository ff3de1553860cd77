"""Runs the sweep in batches, and takes it up where it stopped when a log has grown."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from memviz.analysis.figures import Timeline
from memviz.analysis.spans import AllBlocks
from memviz.analysis.sweep import Sweep
from memviz.base.chapters import Chapters, Kept
from memviz.base.columns import batches, with_room
from memviz.base.progress import Task
from memviz.events import Action, EventLog, Flag

_EVEN_SAMPLES = 4096  # at most; a longer log has half as many at least


def _cuts(count: int, named: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """The events to sample, and which of them are named. The others are a power of two apart, so that a
    longer log needs none that a shorter one passed by.
    """
    stride = 1 << (max(count - 1, 0) // _EVEN_SAMPLES).bit_length()
    keys = np.sort(np.append(2 * named, 2 * np.arange(0, count, stride) + 1), kind="stable")
    keys = keys[np.diff(keys >> 1, prepend=-1) > 0]
    return keys >> 1, keys & 1 == 0


def _thinned(samples: NDArray[np.uint64], kept: NDArray[np.intp]) -> NDArray[np.uint64]:
    """Each sample that is kept takes over the extremes of those left out before it."""
    thin, starts = samples[:, kept], np.append(0, kept[:-1] + 1)
    thin[:, :, 5] = np.minimum.reduceat(samples[:, :, 5], starts, axis=1)
    thin[:, :, 6:] = np.maximum.reduceat(samples[:, :, 6:], starts, axis=1)
    return thin


class Checkpoint:
    """A sweep that has reached the end of a log.

    Going on changes one thing in the arrays that it handed out: an alloc's partner, once it is freed.
    """

    def __init__(self, log: EventLog, *, per_event: bool) -> None:
        self.devices = sorted({pool.device for pool in log.pools})
        self.sweep = Sweep(log, self.devices)
        self.done, self._kept = 0, Kept()
        self._partner, self._born = np.empty((2, 0), np.int32)
        self.cuts, self.named = np.empty(0, np.int64), np.empty(0, bool)
        self.samples = np.empty((len(self.devices), 0, 8), np.uint64)
        self._premises = self._premises_of(log, per_event)
        self._figures = np.empty((5, 0), np.uint64) if per_event else None

    @staticmethod
    def _premises_of(log: EventLog, per_event: bool) -> object:
        return log.pools, log.tallied, log.meta.addressed, per_event

    @property
    def timeline(self) -> Timeline | None:
        return None if self._figures is None else Timeline(*self._figures[:, : self.done])

    def blocks(self, log: EventLog) -> AllBlocks:
        """Their chapters keep whatever rests on this sweep."""
        chapters = Chapters(self.done, self._kept if log.chapters.is_growing else None)
        return AllBlocks(log, self._partner[: self.done], self._born[: self.sweep.blocks], chapters)

    def leads_to(self, log: EventLog, named: NDArray[np.int64], *, per_event: bool) -> bool:
        """Whether this log, a later one of the same recording, changes nothing about the events swept."""
        done = self.done
        return bool(
            0 < done <= len(log)
            and self._premises == self._premises_of(log, per_event)
            and not log.flags[done - 1] & int(Flag.INITIAL)  # whether that sets a peak depends on the next
            and np.isin(named[named < done], self.cuts[self.named]).all()
        )

    def advance(self, log: EventLog, named: NDArray[np.int64]) -> None:
        """Sweeps the events that are new. `named` are those at which all figures must be known."""
        done, count = self.done, len(log)
        allocs = sum(np.count_nonzero(log.action[rows] == int(Action.ALLOC)) for rows in batches(count, done))
        self._partner = with_room(self._partner, count)
        self._born = with_room(self._born, self.sweep.blocks + int(allocs))
        if self._figures is not None and self._figures.shape[1] < count:
            figures = np.zeros((5, count * 3 // 2 if log.chapters.is_growing else count), np.uint64)
            figures[:, :done] = self._figures[:, :done]
            self._figures = figures
        cuts, is_named = _cuts(count, named)
        old = int(cuts.searchsorted(done))
        samples = np.zeros((len(self.devices), len(cuts) - old, 8), np.uint64)
        self.sweep.follow(log, self._partner, self._born, cuts[old:], is_named[old:], samples, self._figures)
        with Task("Sweeping the events", count) as task:
            for rows in batches(count, done):
                self.sweep.advance(rows.stop)
                task.update(rows.stop)
        if done:
            kept = np.append(self.cuts, cuts[old:]).searchsorted(cuts)
            samples = _thinned(np.concatenate([self.samples, samples], axis=1), kept)
            samples[:, ~is_named, 4] = 0
        self.done, self.cuts, self.named, self.samples = count, cuts, is_named, samples


@contextmanager
def sweep_through(log: EventLog, named: NDArray[np.int64], *, per_event: bool) -> Iterator[Checkpoint]:
    """Goes on from the checkpoint that an earlier log of this recording left, and leaves it for the next."""
    with log.kept.shelf("sweep") as shelf:
        checkpoint: Checkpoint | None = shelf.pop("checkpoint", None)
        if checkpoint is None or not checkpoint.leads_to(log, named, per_event=per_event):
            checkpoint = Checkpoint(log, per_event=per_event)
        checkpoint.advance(log, named)
        yield checkpoint
        if log.chapters.is_growing:
            shelf["checkpoint"] = checkpoint
