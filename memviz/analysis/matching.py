"""Pairs the sites of two runs, although lines have moved or files have been renamed."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from memviz.events import Frame


class Traits(NamedTuple):
    frame: Frame
    habits: Hashable  # what the site allocated: the only likeness left where the line's text is unknown

    @property
    def file_name(self) -> str:
        return re.split(r"[/\\]", self.frame.file)[-1]

    @property
    def text(self) -> str:
        return "".join(self.frame.text.split())


# From the surest likeness to the weakest. None means that this one can't be judged.
_LIKENESSES: tuple[Callable[[Traits], Hashable | None], ...] = (
    lambda site: (site.frame.file, site.frame.function, site.text) if site.text else None,
    lambda site: (site.frame.function, site.text) if site.text else None,
    lambda site: site.text or None,
    lambda site: (site.file_name, site.frame.function, site.habits),
    lambda site: (site.frame.function, site.text.partition("=")[0]) if "=" in site.text else None,
    lambda site: None if site.text else (site.file_name, site.frame.function),
    lambda site: (site.file_name, site.frame.function, site.frame.line),
    lambda site: None if site.text else (site.frame.function, site.habits),
)


def match_sites(before: Sequence[Traits], after: Sequence[Traits]) -> dict[int, int]:
    """Positions in `before` to positions in `after`. Equally many alike pair up in the order of lines."""
    pairs: dict[int, int] = {}
    for likeness in _LIKENESSES:
        groups: defaultdict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for side, (sites, taken) in enumerate(((before, set(pairs)), (after, set(pairs.values())))):
            for position in sorted(set(range(len(sites))) - taken, key=lambda at: sites[at].frame[:2]):
                if (key := likeness(sites[position])) is not None:
                    groups[key][side].append(position)
        for old, new in groups.values():
            if len(old) == len(new):
                pairs.update(zip(old, new, strict=True))
    return pairs
