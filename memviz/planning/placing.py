"""The two ways to turn a ranking of the buffers into a plan. Both fill the pools in their order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from memviz.planning.conflicts import Lifetimes
from memviz.planning.fit import fit
from memviz.planning.problem import Placement, Problem


def in_order(problem: Problem, order: NDArray[np.integer[Any]], *, fill_gaps: bool = True) -> Placement:
    """Each buffer in turn goes into the lowest gap among its placed conflicts, or else above them all."""
    placement = problem.start()
    for pool, limit in enumerate(problem.limits):
        space = problem.conflicts.space()
        fit(space, order, problem.alignments, placement, pool, limit, fill_gaps, problem.clock.pulse)
    return placement


def by_urgency(problem: Problem, urgency: NDArray[np.float64]) -> Placement:
    """Urgent buffers get low offsets, and others fill the gaps between them."""
    if not isinstance(problem.conflicts, Lifetimes) or problem.fixed:
        return in_order(problem, np.argsort(-urgency, kind="stable"))
    placement = problem.start()
    for pool, limit in enumerate(problem.limits):
        problem.conflicts.skyline.pack(
            urgency, problem.alignments, placement, pool, limit, problem.clock.pulse
        )
    return placement
