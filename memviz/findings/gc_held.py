"""gc_held: memory that only the garbage collector freed."""

from collections.abc import Iterator

import numpy as np

from memviz.analysis.courses import Course, Peak
from memviz.analysis.figures import total
from memviz.analysis.spans import Blocks
from memviz.analysis.steps import FEWEST_STEPS
from memviz.events import Action, Flag
from memviz.findings.evidence import Evidence, sentence, to_blame
from memviz.findings.finding import Finding
from memviz.findings.piles import MANY_ROUNDS
from memviz_collectors.base.sizes import format_size

_BREAK_THE_CYCLE = (
    "Break the cycle (often a bound method, a closure or a stored exception that refers back to its owner) "
    "with weakref or del"
)


def gc_held(evidence: Evidence) -> Iterator[Finding]:
    log = evidence.log
    if not log.all_flags & Flag.GC:
        return
    every, chapters, number = evidence.analysis.blocks, evidence.analysis.chapters, evidence.device.number

    def collected(blocks: Blocks) -> Blocks:
        return blocks[evidence.freed_by_gc(blocks) & (blocks.device == number)]

    def frees(part: slice) -> tuple[int, int, int]:
        """How many, the first, and the oldest block's alloc."""
        events = np.flatnonzero(log.flags[part] & int(Flag.GC)) + part.start
        events = events[(log.action[events] == int(Action.FREE)) & (log.device_of(events) == number)]
        events = events[every.partner[events] >= 0]
        return len(events), int(events.min(initial=2**31)), int(every.partner[events].min(initial=2**31 - 1))

    def peak(part: slice) -> Peak:
        blocks = collected(every.live_in(part))
        return Course.of(blocks, blocks.size).peak()

    parts = chapters.parts()
    counts, firsts, oldest = np.array([*chapters.each(("collections", number), frees, parts)]).T
    if not counts.any():
        return
    # A chapter's peak changes when a block that it saw is collected later.
    reach = np.minimum.accumulate(oldest[::-1])[::-1]
    parts = [part for part, born in zip(parts, reach, strict=True) if born < part.stop]
    peaks = chapters.each(
        ("collected", number), peak, parts, lambda part: len(collected(every[every.live_at(part.stop - 1)]))
    )
    event = max(peaks, key=lambda peak: peak.size).event
    held = collected(every[every.live_at(event)])
    size = total(held.size)
    if not (severity := evidence.grade(size)):
        return
    shares = evidence.shares(held.born, held.size)
    top = to_blame(shares)
    # What is collected only as the program ends may have been in use all along.
    mattered = evidence.went_on_after(int(firsts.min())) or len(top.events) >= MANY_ROUNDS
    kept_up = counts.sum() >= FEWEST_STEPS * len(held) and np.bincount(held.stack).max() == 1
    fix = _BREAK_THE_CYCLE + ("." if kept_up else ", or call gc.collect() after each step.")
    yield evidence.finding(
        kind="gc_held",
        severity="info" if kept_up else severity,
        unsettled=not mattered,
        bytes=size,
        title=f"{format_size(size)} waited for the garbage collector.",
        detail=f"{sentence(evidence.describe(top))} stayed until a collection, so a reference "
        "cycle held on to that memory. Python's collector doesn't see device memory fill.",
        fix=fix,
        event=event,
        culprit=top.culprit,
        evidence={"Held until a collection": evidence.rows(shares)},
        blocks=held.ids,
    )
