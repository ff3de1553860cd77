"""Writes blocks as a lifetime table."""

from typing import BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from memviz.events import Action, EventLog
from memviz.formats.csv_writer import write_csv

_ROWS_A_BATCH = 2**18


def write(
    log: EventLog, born: NDArray[np.int32], died: NDArray[np.int32], size: NDArray[np.uint64], file: BinaryIO
) -> None:
    """Lifetimes are in event numbers, since times can tie. A lifetime table keeps its own, and its ids."""
    allocs = log.where(Action.ALLOC).searchsorted(born)
    columns = {"id": allocs, "lower": born, "upper": died, "size": size}
    if log.block_names:
        columns["id"] = pa.array(log.block_names, pa.string()).take(allocs)
        if _times_keep_the_order(log) and (died < len(log)).all():
            columns["lower"], columns["upper"] = log.time_ns[born], log.time_ns[died]
    constraints = log.meta.settings.get("lifetimes", {})
    for name in ("alignment", "offset"):
        if name in constraints:
            columns[name] = pa.array(constraints[name], pa.uint64()).take(allocs)
    if "offset" in columns and len(log.pools) > 1:
        columns["pool"] = pa.array([pool.name for pool in log.pools]).take(log.pool[born])
    table = pa.table(columns)
    write_csv(file, table.column_names, table.to_batches(_ROWS_A_BATCH))


def _times_keep_the_order(log: EventLog) -> bool:
    """Whether no free follows an alloc at the same time: a reader would put it first."""
    events = np.flatnonzero((log.action == Action.ALLOC) | (log.action == Action.FREE))
    time, is_alloc = log.time_ns[events], log.action[events] == Action.ALLOC
    return bool(np.where(is_alloc[:-1] & ~is_alloc[1:], time[:-1] < time[1:], time[:-1] <= time[1:]).all())
