"""Gap-filling plans: a quick one, and an endless series of attempts to better it."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from memviz.planning.placing import by_urgency
from memviz.planning.problem import NO_POOL, Attempts, Placement, Problem

_QUICK_BUFFERS = 100_000  # the quick plan tries as many rankings as add up to this many buffers
_FEW_SIZES = 16
_PROMOTION = 0.3  # the most that one round adds to the logarithm of a buffer's urgency
_PATIENCE = 2000  # rounds without a gain, before the search starts over from the next ranking


def greedy(problem: Problem) -> Attempts:
    rankings = islice(_rankings(problem), max(1, _QUICK_BUFFERS // max(1, len(problem.sizes))))
    yield min((by_urgency(problem, urgency) for urgency in rankings), key=lambda placement: placement.cost)


def improvements(problem: Problem) -> Attempts:
    """Squeaky-wheel search: the buffers that end up too high are more urgent in the next round."""
    random = np.random.default_rng(problem.seed)
    starts = []
    for urgency in _rankings(problem):
        placement = by_urgency(problem, urgency)
        starts.append((urgency, placement))
        yield placement
    starts.sort(key=lambda start: start[1].cost)
    while True:
        for urgency, placement in starts:
            best, patience = placement.cost, _PATIENCE
            while patience:
                urgency = urgency + _too_high(problem, placement) * random.uniform(
                    0, _PROMOTION, len(urgency)
                )
                placement = by_urgency(problem, urgency)
                yield placement
                best, patience = (
                    (placement.cost, _PATIENCE) if placement.cost < best else (best, patience - 1)
                )


def _rankings(problem: Problem) -> Iterator[NDArray[np.float64]]:
    """Logarithms of urgency, the likeliest to do well first. No one ranking is always best."""
    size, reach = np.log1p(problem.sizes), np.log1p(problem.conflicts.reach, dtype=np.float64)
    earliness = np.linspace(1e-6, 0, len(size))  # breaks ties; buffers of one size pack perfectly by it
    by_area, by_size, by_reach, between = (1, 1), (1, 0), (0.001, 1), (0.5, 1)
    has_few_sizes = np.count_nonzero(np.diff(np.sort(problem.sizes))) < _FEW_SIZES
    first = (by_size, by_area) if has_few_sizes else (by_area, by_size)
    for size_weight, reach_weight in (*first, by_reach, between):
        yield size_weight * size + reach_weight * reach + earliness


def _too_high(problem: Problem, placement: Placement) -> NDArray[np.bool_]:
    """Buffers without room, and those past the floor when the pools are laid one above another."""
    too_high: NDArray[np.bool_] = placement.pools == NO_POOL
    below = 0
    for pool in range(len(problem.limits)):
        too_high |= (placement.pools == pool) & (placement.ends() > max(0, problem.floor - below))
        below += placement.pool_size(pool)
    return too_high
