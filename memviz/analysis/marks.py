"""A log's marks as columns, so that nothing loops over them in Python."""

from collections.abc import Callable, Hashable
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from memviz.analysis.scans import BEGIN, END, POINT, number_marks
from memviz.events import Action, EventLog

__all__ = ["BEGIN", "END", "POINT", "Marks"]


class Marks:
    """`label` is a position in `labels`, which a later log of a growing file may add to."""

    def __init__(self, log: EventLog) -> None:
        self._chapters, self.event, count = log.chapters, log.where(Action.MARK), len(log.marks)
        with log.chapters.shelf("marks") as shelf:
            self.labels: list[str] = shelf.setdefault("labels", [])
            known = shelf.get("columns", np.empty((2, 0), np.int32))
            new = [*islice(reversed(log.marks.values()), max(count - known.shape[1], 0))][::-1]
            columns = number_marks(new, shelf.setdefault("numbers", {}), self.labels)
            shelf["columns"] = known = np.concatenate([known, columns], axis=1)
        self.label: NDArray[np.int32] = known[0, :count]
        self.kind: NDArray[np.int32] = known[1, :count]

    def by_label(self, key: Hashable, number: Callable[[str], int]) -> NDArray[np.int64]:
        """A number for each label. Each is asked about once in a recording."""
        with self._chapters.shelf(("labels", key)) as shelf:
            known = shelf.get("numbers", np.empty(0, np.int64))
            shelf["numbers"] = np.append(known, np.fromiter(map(number, self.labels[len(known) :]), np.int64))
            numbers: NDArray[np.int64] = shelf["numbers"]
        return numbers
