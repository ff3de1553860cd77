"""The time limit of one planning run, and its progress bar."""

import math
import time
from numbers import Real

from memviz.progress import Task
from memviz_collectors.errors import MemvizError

_GRACE_SECONDS = 1.0  # how long the first plan may go on past the limit before it cuts corners


class TimeUp(Exception):
    """Raised inside a planner's work, once there is an earlier plan to fall back on."""


class Clock:
    def __init__(self, time_limit: float | None) -> None:
        if time_limit is not None and not (isinstance(time_limit, Real) and time_limit >= 0):
            raise MemvizError(f"{time_limit!r} is not a time limit. Give a number of seconds, 0 or more.")
        self.limit = math.inf if time_limit is None else float(time_limit)
        self.task = Task("Planning", self.limit if 0 < self.limit < math.inf else None)
        self._started = time.monotonic()
        self._has_plan = False

    def seconds_spent(self) -> float:
        return time.monotonic() - self._started

    def seconds_left(self) -> float:
        return max(0.0, self.limit - self.seconds_spent())

    def found(self, description: str) -> None:
        """Says that there is a new best plan."""
        self._has_plan = True
        self.task.update(self.seconds_spent(), f"Planning: {description}")

    def pulse(self) -> bool:
        """Long work calls this often, which also lets Ctrl-C in. True asks it to finish in a hurry."""
        spent = self.seconds_spent()
        self.task.update(spent)
        if self._has_plan and spent >= self.limit:
            raise TimeUp
        return spent >= self.limit + _GRACE_SECONDS
