from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memviz.planning.problem import Placement

class Space: ...

class GraphSpace(Space):
    def __init__(self, starts: NDArray[np.int64], others: NDArray[np.int32], fill_gaps: bool) -> None: ...

class TimeTree(Space):
    def __init__(self, lower: NDArray[np.int32], upper: NDArray[np.int32]) -> None: ...

class TimeTops(TimeTree): ...
class TimeGaps(TimeTree): ...

def fit(
    space: Space,
    order: NDArray[np.integer[Any]],
    alignments: NDArray[np.uint64],
    placement: Placement,
    pool: int,
    limit: int,
    give_up: Callable[[], object],
) -> bool: ...
