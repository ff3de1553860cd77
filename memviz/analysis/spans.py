"""Blocks and segments: things that live from one event to another."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from memviz.events import Action, EventLog

_SCANS_BEFORE_INDEXING = 16  # building the index costs about as much as this many scans


class Spans:
    """Rows in order of birth. One is live after event `born`, and no longer after event `died`.

    `died` is the log's length for what outlives the recording.
    """

    def __init__(self, log: EventLog, born: NDArray[np.int32], died: NDArray[np.int32]) -> None:
        self._log, self.born, self.died = log, born, died
        self._scans = 0

    def __len__(self) -> int:
        return len(self.born)

    def live_at(self, event: int) -> NDArray[np.intp]:
        return self.live_between(event, event)

    def live_between(self, first: int, last: int) -> NDArray[np.intp]:
        """The rows that are live after any event from `first` to `last`, in rising order."""
        self._scans += 1
        if self._scans <= _SCANS_BEFORE_INDEXING:
            return np.flatnonzero(self.died[: self.born_by(last)] > first)
        found = [np.empty(0, np.intp)]
        for longest, rows, born, died in self._by_lifetime:
            start, stop = born.searchsorted(np.array([max(first - longest, 0), last + 1], np.int32))
            found.append(rows[start:stop][died[start:stop] > first])
        return np.sort(np.concatenate(found))

    def born_by(self, event: int) -> int:
        """How many rows were born up to and including this event."""
        return int(self.born.searchsorted(np.int32(event), "right"))

    @cached_property
    def _by_lifetime(self) -> list[tuple[int, NDArray[np.intp], NDArray[np.int32], NDArray[np.int32]]]:
        """Rows whose lifetimes are alike, so that the live ones are among the recently born."""
        powers = np.frexp((self.died - self.born).astype(np.float32))[1].astype(np.uint8)
        groups = np.split(np.argsort(powers, kind="stable"), np.cumsum(np.bincount(powers)))
        return [
            (2**power, rows, self.born[rows], self.died[rows])
            for power, rows in enumerate(groups)
            if len(rows)
        ]


class Blocks(Spans):
    """A block's id is its row in `Analysis.blocks`. Indexing gives a selection, which keeps `ids`."""

    def __init__(
        self, log: EventLog, born: NDArray[np.int32], died: NDArray[np.int32], ids: NDArray[Any] | None = None
    ) -> None:
        super().__init__(log, born, died)
        self._ids = ids

    @classmethod
    def of(cls, log: EventLog, partner: NDArray[np.int32]) -> Self:
        born = np.flatnonzero((log.action == int(Action.ALLOC)) & (partner >= 0)).astype(np.int32)
        return cls(log, born, partner[born])

    def __getitem__(self, rows: Any) -> "Blocks":
        if self._ids is not None:
            ids = self._ids[rows]
        elif isinstance(rows, slice):
            ids = np.arange(*rows.indices(len(self)))
        else:
            ids = np.flatnonzero(rows) if np.asarray(rows).dtype == bool else np.asarray(rows, np.intp)
        return Blocks(self._log, self.born[rows], self.died[rows], ids)

    @property
    def ids(self) -> NDArray[np.intp]:
        return np.arange(len(self)) if self._ids is None else self._ids

    @cached_property
    def size(self) -> NDArray[np.uint64]:
        return self._log.size[self.born]

    @cached_property
    def requested(self) -> NDArray[np.uint64]:
        return np.minimum(self._log.requested[self.born], self.size)

    @cached_property
    def address(self) -> NDArray[np.uint64]:
        return self._log.address[self.born]

    @cached_property
    def stack(self) -> NDArray[np.uint32]:
        return self._log.stack[self.born]

    @cached_property
    def pool(self) -> NDArray[np.uint16]:
        return self._log.pool[self.born]

    @cached_property
    def stream(self) -> NDArray[np.uint32]:
        return self._log.stream[self.born]

    @cached_property
    def device(self) -> NDArray[np.int32]:
        return self._log.device_of(self.born)

    @property
    def freed(self) -> NDArray[np.bool_]:
        return self.died < len(self._log)

    @property
    def lifetime_ns(self) -> NDArray[np.int64]:
        """Up to the end of the recording, for a block that was never freed."""
        time = self._log.time_ns
        return time[np.minimum(self.died, len(time) - 1)] - time[self.born]


class Segments(Spans):
    """Mapped ranges. Where a release cuts one, it dies and each rest is born as a new row."""

    def __init__(self, log: EventLog, rows: NDArray[np.void]) -> None:
        super().__init__(log, rows["born"].copy(), rows["died"].copy())
        self.address: NDArray[np.uint64] = rows["address"]
        self.size: NDArray[np.uint64] = rows["size"]
        self.reserve: NDArray[np.int32] = rows["reserve"]  # the event that took this memory
        self.pool: NDArray[np.uint16] = log.pool[self.reserve]
        self.stream: NDArray[np.uint32] = log.stream[self.reserve]
        self.device = log.device_of(self.reserve)
