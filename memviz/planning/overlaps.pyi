import numpy as np
from numpy.typing import NDArray

def find_overlap(
    changes: NDArray[np.int32], starts: NDArray[np.uint64], ends: NDArray[np.uint64]
) -> tuple[int, int] | None: ...
