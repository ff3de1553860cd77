"""A run's iterations: from its marks where it has them, else from the rhythm of some blocks."""

import re
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from memviz.events import EventLog

_FEWEST_MARKS = 4
_LEAST_COVER = 0.25  # of the run
_NUMBER = re.compile(r"\d+")  # "epoch 1" and "epoch 2" are one label


def marked_iterations(log: EventLog) -> tuple[str, NDArray[np.int64]] | None:
    """The label that repeats over the longest stretch, and the events at which it does."""
    events: defaultdict[str, list[int]] = defaultdict(list)
    for event, mark in log.marks.items():
        if mark.kind != "end":
            events[_NUMBER.sub("N", mark.label)].append(event)
    loops = {label: at for label, at in events.items() if len(at) >= _FEWEST_MARKS}
    if not loops:
        return None
    # Each mark stands for one iteration, so n marks reach one period beyond the last.
    reach = {label: (at[-1] - at[0]) * len(at) / (len(at) - 1) for label, at in loops.items()}
    longest = max(reach.values())
    label = min(
        (label for label in loops if reach[label] >= 0.8 * longest), key=lambda label: len(loops[label])
    )
    return (label, np.array(loops[label], np.int64)) if longest >= _LEAST_COVER * len(log) else None


def inferred_iterations(births: NDArray[np.int32]) -> int:
    """How many bursts these events come in. Blocks that are born close together share an iteration."""
    gaps = np.diff(births)
    if not len(gaps):
        return len(births)
    # Half of the run lies in gaps at least this long, however many short ones there are.
    ordered = np.sort(gaps)
    typical = ordered[np.cumsum(ordered).searchsorted(gaps.sum() / 2)]
    return 1 + int((gaps > typical / 3).sum())
