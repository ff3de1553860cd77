from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from memviz.events import EventLog

class Sweep:
    """Figures come as five values: requested, allocated, reserved, cached, largest hole.

    A device is named by its position in `devices`.
    """

    blocks: int  # the rows of `born` that are filled

    def __init__(self, log: EventLog, devices: Sequence[int]) -> None: ...
    def follow(
        self,
        log: EventLog,
        partner: NDArray[np.int32],
        born: NDArray[np.int32],
        cuts: NDArray[np.int64],
        named: NDArray[np.bool_],
        samples: NDArray[np.uint64],
        timeline: NDArray[np.uint64] | None,
    ) -> None:
        """Gives the log, which starts with the events swept so far, and the arrays to fill.

        `partner`, for each event: an alloc's free (2**31 - 1 while it has none), a free's alloc, or -1
        if it is unsound. `born` takes the allocs that are sound.
        `cuts` are events still to come, in rising order; the largest hole is 0 at those that aren't `named`.
        `samples`, by device and cut: the figures, then since the cut before: least and most requested, and
        most reserved. `timeline`, by figure and event, is for the event's own device.
        """

    def advance(self, stop: int) -> None:
        """Sweeps on, up to this event. Other threads run meanwhile."""

    def peaks(self, device: int) -> list[tuple[int, list[int]]]:
        """The event and figures at the peaks of requested, allocated, reserved and stranded."""

    def allocations(self, pool: int) -> int: ...
    def segments(self) -> NDArray[np.void]:
        """address, size, born, died, reserve: a row for each mapped range, and each rest of a cut one."""

    def growth(self) -> NDArray[np.void]:
        """event, user (the alloc that first used it, or -1), cause: a row for each reserve."""

    def problems(self) -> list[tuple[int, int]]:
        """The count and first event of each kind of unsound event."""
