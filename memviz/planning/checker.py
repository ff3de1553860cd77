"""Judges a plan from the problem as it was stated. It shares no code with any planner."""

import numpy as np

from memviz.planning.conflicts import Lifetimes
from memviz.planning.overlaps import find_overlap
from memviz.planning.problem import NO_POOL, Placement, Problem


def find_fault(problem: Problem, placement: Placement) -> str | None:
    """What is wrong with the buffers that have been placed, if anything."""
    offsets, pools, ids = placement.offsets, placement.pools, problem.ids
    for buffer, offset in problem.fixed.items():
        if (pools[buffer], offsets[buffer]) != (0, offset):
            return f"buffer {ids[buffer]} has left its fixed offset, {offset}"
    limits = np.array(problem.limits, np.uint64).take(pools, mode="clip")
    rules = {
        "is in a pool that doesn't exist": pools >= len(problem.limits),
        "is not aligned": offsets % problem.alignments != 0,
        "passes the limit of its pool": (offsets > limits) | (problem.sizes > limits - offsets),
    }
    for rule, broken in rules.items():
        if len(buffers := np.flatnonzero(broken & (pools != NO_POOL))):
            return f"buffer {ids[buffers[0]]}, at offset {offsets[buffers[0]]}, {rule}"
    if pair := _overlapping_pair(problem, placement):
        return f"buffers {ids[min(pair)]} and {ids[max(pair)]} conflict, yet share memory"
    return None


def _overlapping_pair(problem: Problem, placement: Placement) -> tuple[int, int] | None:
    conflicts, starts = problem.conflicts, placement.offsets
    ends = starts + problem.sizes
    for pool in range(len(problem.limits)):
        here = (placement.pools == pool) & (problem.sizes > 0)
        buffers = np.flatnonzero(here)
        if isinstance(conflicts, Lifetimes):
            times = np.concatenate([conflicts.died[buffers], conflicts.born[buffers]])
            changes = np.concatenate([~buffers, buffers])[np.argsort(times, kind="stable")]
            if pair := find_overlap(changes, starts, ends):
                return pair
            continue
        for buffer in buffers.tolist():
            others = conflicts[buffer]
            others = others[here[others] & (starts[others] < ends[buffer]) & (ends[others] > starts[buffer])]
            if len(others):
                return buffer, int(others[0])
    return None
