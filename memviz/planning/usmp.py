"""The three algorithms of TVM's Unified Static Memory Planner."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from memviz.planning.placing import in_order
from memviz.planning.problem import NO_POOL, Attempts, Placement, Problem

_ROUNDS = 500
_FAR_SWAPS = 0.75  # the share of swaps that reach for a neighbour's neighbour


def greedy_by_size(problem: Problem) -> Attempts:
    yield in_order(problem, _descending(problem, problem.sizes, problem.conflicts.counts), fill_gaps=False)


def greedy_by_conflicts(problem: Problem) -> Attempts:
    yield in_order(problem, _descending(problem, problem.conflicts.counts, problem.sizes), fill_gaps=False)


def hill_climb(problem: Problem) -> Attempts:
    """Fills gaps in order of size, then keeps swapping two of the buffers that hold up a topmost one."""
    random = np.random.default_rng(problem.seed)
    order = _descending(problem, problem.sizes, problem.conflicts.counts)
    current = in_order(problem, order)
    yield current
    for attempt in range(1, _ROUNDS):
        trial_order = _swapped(problem, order, current, random)
        trial = in_order(problem, trial_order)
        yield trial
        # A step uphill is taken now and then, less often as time goes on, to get out of dead ends.
        if trial.cost <= current.cost or random.random() < 1 / (1 + attempt):
            order, current = trial_order, trial


def _descending(problem: Problem, first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.intp]:
    """Ties go to the later id, as in TVM."""
    return np.lexsort((problem.ids, second, first))[::-1].copy()


def _swapped(
    problem: Problem, order: NDArray[np.intp], placement: Placement, random: "np.random.Generator"
) -> NDArray[np.intp]:
    turn = np.empty_like(order)
    turn[order] = np.arange(len(order))

    def earlier_conflict(buffer: int) -> int:
        others = problem.conflicts[buffer]
        others = others[turn[others] < turn[buffer]]
        return int(random.choice(others)) if len(others) else buffer

    topmost = int(random.choice(_topmost(placement)))
    one = earlier_conflict(topmost)
    other = earlier_conflict(one if random.random() < _FAR_SWAPS else topmost)
    if other == one:  # nothing else is in the way, so only the topmost buffer itself can move
        other = topmost
    swapped = order.copy()
    swapped[turn[one]], swapped[turn[other]] = other, one
    return swapped


def _topmost(placement: Placement) -> NDArray[np.intp]:
    """The buffers that found no room, or else those that set the size of their pool."""
    if (homeless := placement.pools == NO_POOL).any():
        return np.flatnonzero(homeless)
    tops = np.array([placement.pool_size(pool) for pool in range(placement.pools.max() + 1)], np.uint64)
    return np.flatnonzero(placement.ends() == tops[placement.pools])
