"""What the engine is to do beyond feeding the recorded requests to the models."""

from collections.abc import Set
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Script:
    # Interventions. 0 and None leave the program as it was.
    bounded: NDArray[np.uint64] | None = None  # for each event, the least that a request is padded to
    size_classes: int = 0
    round_to: int = 0
    clear_every: int = 0
    clear_above: int = 0
    clearing_marks: Set[int] = frozenset()
    one_stream: bool = False
    route: NDArray[np.uint16] | None = None  # for each event, a position in `origins`
    origins: tuple[tuple[int, str], ...] = ()  # the recorded pool, and the site that has a pool of its own

    # How closely the recording is followed.
    follows_addresses: bool = False  # start from the warm pool, and give segments their recorded addresses
    follows_pressure: bool = False  # also release, fail and break ties where the recorded allocator did
    address_shift: int = 0  # added to each recorded address, since to a model address 0 is a refusal
    last_ooms: Set[int] = frozenset()  # those that the program didn't get past
    skips_caught_ooms: bool = False
