from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from memviz.events import EventLog

class Sweep:
    """Figures come as five values: requested, allocated, reserved, cached, largest hole.

    A device is named by its position in `devices`. `cuts` are event numbers, in rising order;
    the largest hole is only right at those that are `named`.
    """

    partner: NDArray[np.int32]
    """For each event: an alloc's free (or the log's length), a free's alloc, -1 if it was unsound."""
    samples: NDArray[np.uint64]
    """[device, cut]: the figures, then since the cut before: least and most requested, most reserved."""
    timeline: NDArray[np.uint64]
    """[figure, event], for the event's own device. Empty unless `per_event`."""

    def __init__(
        self,
        log: EventLog,
        devices: Sequence[int],
        cuts: NDArray[np.int64],
        named: NDArray[np.bool_],
        per_event: bool,
    ) -> None: ...
    def advance(self, events: int) -> int:
        """Sweeps up to this many more events, and returns how many are done."""

    def peaks(self, device: int) -> list[tuple[int, list[int]]]:
        """The event and figures at the peaks of requested, allocated, reserved and stranded."""

    def allocations(self, device: int) -> int: ...
    def segments(self) -> NDArray[np.void]:
        """address, size, born, died, reserve: a row for each mapped range, and each rest of a cut one."""

    def growth(self) -> NDArray[np.void]:
        """event, user (the alloc that first used it, or -1), cause: a row for each reserve."""

    def problems(self) -> list[tuple[int, int]]:
        """The count and first event of each kind of unsound event."""
