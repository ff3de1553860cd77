"""The two ways to turn a ranking of the buffers into a plan. Both fill the pools in their order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from memviz.planning.conflicts import Lifetimes
from memviz.planning.fit import fit
from memviz.planning.problem import NO_POOL, Placement, Problem


def in_order(problem: Problem, order: NDArray[np.integer[Any]], *, fill_gaps: bool = True) -> Placement:
    """Each buffer in turn goes into the lowest gap among its placed conflicts, or else above them all."""
    placement, space, clock = problem.start(problem.fixed), problem.conflicts.space, problem.clock
    for pool, limit in enumerate(problem.limits):
        if placement.pools.min(initial=0) != NO_POOL:
            break
        work = order, problem.alignments, placement, pool, limit
        # Looking for gaps can take very long. If that makes the first plan late, the rest go on top.
        if not (fill_gaps and fit(space(fill_gaps=True), *work, clock.overdue)):
            fit(space(fill_gaps=False), *work, clock.pulse)
    return placement


def by_urgency(problem: Problem, urgency: NDArray[np.float64]) -> Placement:
    """Urgent buffers get low offsets, and others fill the gaps between them."""
    if not isinstance(problem.conflicts, Lifetimes) or len(problem.fixed) == len(urgency):
        return in_order(problem, np.argsort(-urgency, kind="stable"))
    placement, skyline = problem.start({}), problem.conflicts.skyline
    for pool, limit in enumerate(problem.limits):
        skyline.pack(urgency, problem.alignments, placement, pool, limit, problem.clock.pulse)
    if not problem.fixed:
        return placement
    # The skyline can't build around fixed buffers, but the order of its offsets is still a good one.
    return in_order(problem, np.lexsort((placement.offsets, placement.pools, placement.pools == NO_POOL)))
