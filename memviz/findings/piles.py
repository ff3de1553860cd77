"""Blocks of one origin that pile up as a loop goes on, and what their lives tell of why."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from memviz.analysis.figures import total
from memviz.analysis.scans import Frees, longest_life
from memviz.analysis.sites import is_users
from memviz.analysis.spans import Blocks
from memviz.analysis.steps import FEWEST_STEPS, Loop, bursts
from memviz.events import Flag, Role
from memviz.findings.evidence import Evidence

MANY_ROUNDS = 8  # without marks or passes, fewer may be anything

_ORIGINS = 256  # the largest are tried
_LOOK_AT = 100_000  # blocks or events, where a sample tells as much as all of them
_LOOK_BACK = 2  # times as long as a pile took

# Python's own syntax, never a name: an expression that makes a whole list, and a line that adds to one.
_COMPREHENSION = re.compile(r"""(?:[^#'"]|'[^']*'|"[^"]*")*[^#'":] for [\w, ()]+ in """)
_STORES = re.compile(r"[^#]*(\.append\(|\] *=[^=])")


class Drops(NamedTuple):
    """The recent blocks like a pile's that lived about as long."""

    blocks: int
    occasions: int  # frees with no alloc between them share one
    last_occasion: int


@dataclass
class Past:
    """What came before the piles of one moment. One pass over the log serves them all."""

    evidence: Evidence
    name: str  # of the moment
    moment: int
    piles: list[Blocks]
    _live: dict[int, Blocks] = field(default_factory=dict)

    @cached_property
    def drops(self) -> list[Drops]:
        log, blocks = self.evidence.log, self.evidence.analysis.blocks
        allocs, lifetimes = [int(pile.born[0]) for pile in self.piles], list(map(_long_life, self.piles))
        starts = list(map(self._start, self.piles))
        frees = Frees(log, blocks.partner, allocs, lifetimes, starts)
        parts = [part for part in blocks.chapters.parts(0, self.moment + 1) if part.stop > min(starts)]
        lives = blocks.chapters.each(
            ("lives", self.name), partial(longest_life, log.action, blocks.partner), parts
        )
        for part, longest in zip(parts, lives, strict=True):
            counted = [start for start, life in zip(starts, lifetimes, strict=True) if life <= longest]
            if (first := max(min(counted, default=part.stop), part.start)) < part.stop:
                frees.count(slice(first, part.stop), blocks.born_by(first - 1))
        return list(map(Drops._make, frees.totals()))

    def _start(self, pile: Blocks) -> int:
        """From when on its drops count."""
        return max(self.moment - max(_LOOK_BACK * int(pile.born[-1] - pile.born[0]), _LOOK_AT), 0)

    def dropped_but_live(self, pile: Blocks, event: int) -> int:
        """How many of a pile's drops were live after this event."""
        if event not in self._live:
            blocks = self.evidence.analysis.blocks
            live = blocks[blocks.live_at(event)]
            self._live[event] = live[live.died <= self.moment]
        gone = self._live[event]
        alike = (_origin(gone) == _origin(pile[:1])[0]) & (gone.died - gone.born >= _long_life(pile))
        return int(np.count_nonzero(alike))


@dataclass
class Pile:
    evidence: Evidence
    blocks: Blocks  # in order of birth
    loop: Loop
    moment: int  # at which all are live
    past: Past
    position: int  # in `past.piles`

    @cached_property
    def steps(self) -> int:
        """The steps of the outermost loop that added to it."""
        return self.loop.steps_of(self.blocks.born)

    @cached_property
    def _passes(self) -> NDArray[np.intp]:
        return self.evidence.analysis.passes.at(self.blocks.born)

    @cached_property
    def _told_rounds(self) -> int:
        """Marked steps; or passes, as in an evaluation between two training steps."""
        passes = len(np.unique(self._passes[self._passes >= 0]))
        return self.steps if self.loop.told_by and self.steps >= FEWEST_STEPS else passes

    @property
    def is_told(self) -> bool:
        return self._told_rounds >= FEWEST_STEPS

    @cached_property
    def rounds(self) -> int:
        """Its steps where those are known; else the rounds of whichever loop made it."""
        return self._told_rounds if self.is_told else bursts(self.blocks.born[self._passes < 0])

    @cached_property
    def _meanwhile(self) -> Blocks:
        first, last = self.blocks.ids[[0, -1]].tolist()
        return self.evidence.analysis.blocks[first : min(last + 1, first + _LOOK_AT)]

    @cached_property
    def is_a_by_product(self) -> bool:
        """Whether its loop computes: in every round a model runs, or another line works and keeps nothing."""
        blocks = self._meanwhile
        if len(np.unique(self.evidence.analysis.passes.at(blocks.born))) > FEWEST_STEPS:
            return True
        sites = self.evidence.analysis.site_of(blocks.born)
        made = np.bincount(sites)
        kept = np.bincount(sites[blocks.died > self.moment], minlength=len(made))
        rounds = (
            min(self.rounds, max(self.steps, MANY_ROUNDS))
            * np.count_nonzero(self.blocks.ids <= blocks.ids[-1])
            / len(self.blocks)
        )
        return bool(((2 * made >= rounds) & (kept < FEWEST_STEPS)).any())

    @cached_property
    def is_built_whole(self) -> bool:
        """Whether one expression, one constructor or a library's loader made all of it."""
        if self.is_told:
            return False
        if self.evidence.has_role(self.blocks, Role.WEIGHTS, Role.OPTIMIZER).all():
            return True
        log = self.evidence.log
        for frame in filter(is_users, log.stacks[self.blocks.stack[0]]):
            if _STORES.match(frame.text):
                return bool(frame.function == "__init__")
            is_whole = frame.function.endswith(("comp>", "expr>")) or _COMPREHENSION.match(frame.text)
            if is_whole and all(frame in log.stacks[at] for at in np.unique(self._meanwhile.stack)):
                return True
        return False

    @property
    def is_no_model(self) -> bool:
        """Nor a model's layers, nor a few blocks by chance. It is costly to ask."""
        has_rounds = self.is_told or self.rounds > FEWEST_STEPS
        return has_rounds and not self.is_built_whole and not self.is_one_for_each_layer

    @cached_property
    def is_one_for_each_layer(self) -> bool:
        """Whether the loop goes through blocks that were there before it: as many as it has rounds, or a
        few each.
        """
        evidence = self.evidence
        live = evidence.layout(self.moment).blocks
        older = live[live.born < self.blocks.born[0]]
        if self.is_told:
            older = older[evidence.has_role(older, Role.WEIGHTS)]
        sizes, counts = np.unique(older.requested, return_counts=True)
        matching = (counts % self.rounds == 0) & (counts <= 4 * self.rounds) if self.rounds else counts < 0
        if self.is_told and evidence.log.module is not None:
            return len(np.unique(evidence.log.module[self.blocks.born])) >= self.rounds
        return not self.is_told and 4 * total(sizes[matching] * counts[matching].astype(np.uint64)) >= total(
            self.blocks.requested
        )

    @property
    def _dropped(self) -> Drops:
        return self.past.drops[self.position]

    @property
    def was_dropped_before(self) -> bool:
        """As in a ring buffer, or a list for each epoch."""
        return 10 * self._dropped.blocks >= len(self.blocks)

    @cached_property
    def is_consumed(self) -> bool:
        """Whether such blocks go one by one as the work goes on, as in a queue or a backward pass."""
        died, earlier = self.blocks.died[self.blocks.freed], self._dropped
        frees = earlier.blocks + len(died)
        if 2 * earlier.occasions >= max(frees, 3):  # it can't have more rounds than blocks
            return True
        later = set(self.evidence.analysis.blocks.made_before(died).tolist()) - {earlier.last_occasion}
        occasions = earlier.occasions + len(later)
        return occasions > 1 and 2 * occasions * len(self.blocks) >= frees * self.rounds

    @property
    def outruns_its_drops(self) -> bool:
        """Whether ever more are live although some go, as in a queue that is filled too fast."""
        if not self.is_consumed:
            return False
        blocks, moments = self.blocks, np.linspace(self.loop.first, min(self.loop.last, self.moment), 9)[4:]
        live = [blocks.born_by(at) + self.past.dropped_but_live(blocks, at) for at in map(int, moments)]
        return bool((16 * np.diff(live) >= live[-1]).all())

    @property
    def is_dropped_soon(self) -> bool:
        """Whether it goes once it is complete, and the run goes on; a model would stay and be used."""
        evidence, gone = self.evidence, int(self.blocks.died.min())
        used_for = evidence.analysis.blocks.born_by(gone) - int(self.blocks.ids[-1])
        has_more = self.was_dropped_before or evidence.went_on_after(gone)
        return has_more and used_for <= 2 * int(self.blocks.ids[-1] - self.blocks.ids[0])

    @property
    def is_joined(self) -> bool:
        """Whether a block of its whole size is made of it, as by a concatenation."""
        later = int(self.blocks.born[-1]), int(self.blocks.died.min()) + 1
        sizes = self.evidence.analysis.blocks.by_birth(
            "largest", lambda some: int(some.requested.max(initial=0)), *later
        )
        return 2 * max(sizes, default=0) >= total(self.blocks.requested)

    @property
    def is_stored_in_plain_sight(self) -> bool:
        stack = self.evidence.log.stacks[self.blocks.stack[0]]
        return any(_STORES.match(frame.text) for frame in stack if is_users(frame))


def piles(evidence: Evidence, name: str, moment: int) -> Iterator[Pile]:
    """Those that are live at this moment, the largest first."""
    every = evidence.analysis.blocks
    if len(ids := every.live_on(evidence.device.number, moment)) < FEWEST_STEPS:
        return
    live = evidence.own(every[ids])
    live = live[evidence.log.flags[live.born] & int(Flag.INITIAL) == 0]
    keys = _origin(live)
    order = np.argsort(keys.astype(np.min_scalar_type(keys.max(initial=0))), kind="stable")  # quick if narrow
    starts = np.flatnonzero(np.append(True, np.diff(keys[order]) > 0)[: len(keys)])
    counts = np.diff(starts, append=len(keys))
    sizes = np.add.reduceat(live.requested[order], starts) * (counts >= FEWEST_STEPS)
    past, freed = Past(evidence, name, moment, []), live.freed
    for index in np.argsort(sizes)[::-1][: min(np.count_nonzero(sizes), _ORIGINS)]:
        rows = order[starts[index] :][: counts[index]]
        # Where the oldest is never freed, those that are were the last step's temporaries.
        past.piles.append(live[rows if freed[rows[0]] else rows[~freed[rows]]])
    for position, blocks in enumerate(past.piles):
        if loop := evidence.loop_at(int(blocks.born[len(blocks) // 2])):
            yield Pile(evidence, blocks, loop, moment, past, position)


def joined(evidence: Evidence, some: list[Pile]) -> Blocks:
    return evidence.analysis.blocks[np.sort(np.concatenate([pile.blocks.ids for pile in some]))]


def _long_life(pile: Blocks) -> int:
    return int(pile.born[-1] - pile.born[0]) // 4


def _origin(blocks: Blocks) -> NDArray[np.uint64]:
    """A key for each block's stack. Without stacks, equal sizes stand in."""
    return np.where(blocks.stack > 0, blocks.stack, ~blocks.requested)
