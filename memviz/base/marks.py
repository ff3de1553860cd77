"""A log's marks: a mapping by event for those who want one, and columns for those who want all."""

from collections.abc import Callable, ItemsView, Iterator, Mapping, Sequence, ValuesView
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Kind = Literal["point", "begin", "end"]  # a phase is a begin and an end of one label
KINDS: tuple[Kind, ...] = "point", "begin", "end"
POINT, BEGIN, END = range(len(KINDS))

_FEW_LOOK_UPS = 1000  # after which it pays to make every mark


class Mark(NamedTuple):
    label: str
    kind: Kind = "point"
    values: Mapping[str, float] = {}


class MarkTable(Mapping[int, Mark]):
    """`label` is a position in `labels`, which a later log of a growing file may add to."""

    def __init__(
        self,
        event: NDArray[np.int32],
        label: NDArray[np.int32],
        kind: NDArray[np.int32],
        labels: list[str],
        values_of: Callable[[slice], Sequence[Mapping[str, float]]],
    ) -> None:
        self.event, self.label, self.kind, self.labels, self._values_of = (
            event,
            label,
            kind,
            labels,
            values_of,
        )
        self._look_ups = 0

    @classmethod
    def of(cls, marks: Mapping[int, Mark]) -> "MarkTable":
        if isinstance(marks, MarkTable):
            return marks
        listed, numbers = list(marks.values()), dict[str, int]()
        label = np.array([numbers.setdefault(mark.label, len(numbers)) for mark in listed], np.int32)
        kind = np.array([KINDS.index(mark.kind) for mark in listed], np.int32)
        event = np.fromiter(marks, np.int32, len(listed))
        return cls(event, label, kind, list(numbers), lambda rows: [mark.values for mark in listed[rows]])

    def _made(self, rows: slice) -> Iterator[Mark]:
        labels, kinds = (
            map(self.labels.__getitem__, self.label[rows].tolist()),
            map(KINDS.__getitem__, self.kind[rows].tolist()),
        )
        return map(Mark, labels, kinds, self._values_of(rows))

    @cached_property
    def _all(self) -> dict[int, Mark]:
        return dict(zip(self, self._made(slice(None)), strict=True))

    def __getitem__(self, event: int) -> Mark:
        self._look_ups += 1
        if self._look_ups > _FEW_LOOK_UPS:
            return self._all[event]
        row = int(self.event.searchsorted(np.int32(event)))
        if row == len(self) or self.event[row] != event:
            raise KeyError(event)
        return next(self._made(slice(row, row + 1)))

    def __len__(self) -> int:
        return len(self.event)

    def __iter__(self) -> Iterator[int]:
        yield from self.event.tolist()

    def items(self) -> ItemsView[int, Mark]:
        return self._all.items()

    def values(self) -> ValuesView[Mark]:
        return self._all.values()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._all,)

    def __repr__(self) -> str:
        return repr(self._all)
