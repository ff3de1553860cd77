from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from memviz.planning.problem import Placement

class Skyline:
    def __init__(self, lower: NDArray[np.int32], upper: NDArray[np.int32]) -> None: ...
    def pack(
        self,
        urgency: NDArray[np.float64],
        alignments: NDArray[np.uint64],
        placement: Placement,
        pool: int,
        limit: int,
        pulse: Callable[[], object],
    ) -> None: ...
