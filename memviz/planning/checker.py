"""Judges a plan from the problem as it was stated. It shares no code with any planner."""

import numpy as np
from numpy.typing import NDArray

from memviz.planning.conflicts import Graph, Lifetimes
from memviz.planning.overlaps import find_overlap
from memviz.planning.problem import NO_POOL, Placement, Problem


def find_fault(problem: Problem, placement: Placement) -> str | None:
    """What is wrong with the buffers that have been placed, if anything."""
    offsets, pools, ids = placement.offsets, placement.pools, problem.ids
    fixed, due = np.fromiter(problem.fixed, np.intp), np.fromiter(problem.fixed.values(), np.uint64)
    if len(moved := np.flatnonzero((pools[fixed] != 0) | (offsets[fixed] != due))):
        return f"buffer {ids[fixed[moved[0]]]} has left its fixed offset, {due[moved[0]]}"
    limits = np.array(problem.limits, np.uint64).take(pools, mode="clip")
    rules = {
        "is in a pool that doesn't exist": pools >= len(problem.limits),
        "is not aligned": offsets % problem.alignments != 0,
        "passes the limit of its pool": (offsets > limits) | (problem.sizes > limits - offsets),
    }
    for rule, broken in rules.items():
        if len(buffers := np.flatnonzero(broken & (pools != NO_POOL))):
            return f"buffer {ids[buffers[0]]}, at offset {offsets[buffers[0]]}, {rule}"
    for pool in range(len(problem.limits)):
        if pair := _overlap(problem.conflicts, (pools == pool) & (problem.sizes > 0), offsets, problem.sizes):
            return f"buffers {ids[min(pair)]} and {ids[max(pair)]} conflict, yet share memory"
    return None


def _overlap(
    conflicts: Lifetimes | Graph,
    here: NDArray[np.bool_],
    starts: NDArray[np.uint64],
    sizes: NDArray[np.uint64],
) -> tuple[int, int] | None:
    buffers, ends = np.flatnonzero(here), starts + sizes
    if isinstance(conflicts, Lifetimes):
        buffers = buffers[np.argsort(starts[buffers])]
        # One integer holds a change's time and then its number, so at equal times deaths sort first.
        times = np.concatenate([conflicts.died[buffers], conflicts.born[buffers]], dtype=np.int64)
        numbers = np.arange(len(buffers))
        keys = np.sort((times << 32) + np.concatenate([~numbers, numbers]))
        pair = find_overlap(keys.astype(np.int32), starts[buffers], ends[buffers])
        return pair and (int(buffers[pair[0]]), int(buffers[pair[1]]))
    for buffer in buffers.tolist():
        others = conflicts[buffer]
        others = others[here[others] & (starts[others] < ends[buffer]) & (ends[others] > starts[buffer])]
        if len(others):
            return buffer, int(others[0])
    return None
