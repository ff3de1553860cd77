"""The default planner: a quick plan, then our own search side by side with the exact solver."""

from memviz.planning import exact
from memviz.planning.conflicts import Lifetimes
from memviz.planning.greedy import greedy, improvements
from memviz.planning.problem import Attempts, Problem

_SOLVER_PAIRS = 1_000_000  # with more conflicts the solver only slows our own search down


def auto(problem: Problem) -> Attempts:
    yield from greedy(problem)
    attempts = improvements(problem)
    if isinstance(problem.conflicts, Lifetimes) and exact.can_solve(problem, _SOLVER_PAIRS):
        if exact.installed():
            with exact.Solver(problem, problem.conflicts) as solver:
                while not solver.finished():
                    yield next(attempts)
                yield from solver.result()
        else:
            problem.caveats.append(f"The exact solver may find a smaller plan. {exact.INSTALL}")
    yield from attempts
