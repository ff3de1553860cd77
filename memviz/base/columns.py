"""Columns of any length in bounded memory: a long one lies in a temporary file, and is used in batches.

It is an array like any other, so code that takes it whole is still right, and only needs more memory.
"""

import mmap
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakSet

import numpy as np
from numpy.typing import DTypeLike, NDArray

ROWS_IN_MEMORY = 12_000_000
BATCH = 2**20  # rows

_MOST_VISITS = 24  # batches of one column that stay mapped

_mappings: WeakSet[mmap.mmap] = WeakSet()
_listing = threading.Lock()
_visits: set[tuple[int, int]] = set()


def let_go() -> None:
    """The pages stay in their files, and in the system's cache for as long as it has room."""
    _visits.clear()
    with _listing:
        mappings = list(_mappings)
    for mapping in mappings:
        mapping.madvise(mmap.MADV_DONTNEED)


class Spilled(np.ndarray[Any, Any]):
    """A column in a file. Scattered rows are fetched batch by batch, as each maps the pages around it."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, slice):
            return super().__getitem__(rows)
        whole = np.asarray(self)
        if not isinstance(rows, np.ndarray) or rows.dtype == bool or rows.ndim != 1 or not len(rows):
            return whole[rows]
        rows, found = np.asarray(rows), np.empty(len(rows), self.dtype)
        for part in batches(len(rows)):
            some = rows[part]
            for near in _by_batch(some):
                found[part][near] = whole[some[near]]
                _visits.add((id(self), int(some[near][0]) // BATCH))
                if len(_visits) > _MOST_VISITS:
                    let_go()
        return found


def _by_batch(rows: NDArray[Any]) -> list[Any]:
    if np.ptp(rows) <= 2 * BATCH:
        return [slice(None)]
    order = np.argsort(rows // BATCH, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(rows[order] // BATCH)) + 1)


def zeros(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """In memory if it is short, or if the temporary folder has no room for it."""
    if count <= ROWS_IN_MEMORY or not hasattr(os, "posix_fallocate"):
        return np.zeros(count, dtype)
    size = count * np.dtype(dtype).itemsize
    try:
        with tempfile.TemporaryFile() as file:
            os.posix_fallocate(file.fileno(), 0, size)  # or a full disk would end the process with SIGBUS
            mapping = mmap.mmap(file.fileno(), size)
    except OSError:
        return np.zeros(count, dtype)
    with _listing:
        _mappings.add(mapping)
    return np.frombuffer(mapping, dtype).view(Spilled)


def batches(stop: int, start: int = 0) -> Iterator[slice]:
    """These rows, a batch at a time. What one batch mapped is let go before the next."""
    for first in range(start, stop, BATCH):
        if first > start:
            let_go()
        yield slice(first, min(first + BATCH, stop))


def find(test: Callable[[slice], NDArray[Any]], stop: int, start: int = 0) -> NDArray[np.intp]:
    """The rows for which a test of their batch is not zero."""
    found = [np.flatnonzero(test(rows)) + rows.start for rows in batches(stop, start)]
    return np.concatenate([np.empty(0, np.intp), *found])


def lengthened(column: NDArray[Any], count: int) -> NDArray[Any]:
    """A copy, with zeros after it."""
    longer = zeros(count, column.dtype)
    for rows in batches(len(column)):
        if column[rows].any():  # pages that are never written take no memory
            longer[rows] = column[rows]
    return longer


def with_room(column: NDArray[Any], count: int) -> NDArray[Any]:
    """The column, or a longer copy if it has fewer rows. One that grew before gets some to spare."""
    return column if count <= len(column) else lengthened(column, max(count, len(column) * 3 // 2))
