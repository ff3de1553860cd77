"""leak and accumulation: blocks pile up, until the run ends or until they are dropped together."""

from collections.abc import Iterator

import numpy as np

from memviz.analysis.figures import total
from memviz.analysis.steps import FEWEST_STEPS
from memviz.base.wording import counted, format_duration
from memviz.findings.evidence import Evidence, sentence, to_blame
from memviz.findings.finding import Finding
from memviz.findings.piles import MANY_ROUNDS, Pile, joined, piles
from memviz_collectors.base.sizes import format_size

_FIX = "Find what keeps a reference to them, and drop it in each step."
_TO_SETTLE = " To tell whether that goes on, record a longer run, with memviz.mark('step') in the loop."


def leaks_and_accumulation(evidence: Evidence) -> Iterator[Finding]:
    if not evidence.analysis.loops:
        return
    leaking = [pile for pile in piles(evidence, "end", _last_moment(evidence)) if _leaks(pile)]
    found = list(_leak(evidence, leaking)) if leaking else []
    taken = found[0].blocks if found else ()
    at_the_peak = piles(evidence, "peak", evidence.device.at_pressure.event)
    piling = [pile for pile in at_the_peak if pile.blocks.ids[0] not in taken and _accumulates(pile)]
    yield from found
    yield from _accumulation(evidence, piling) if piling else ()


def _last_moment(evidence: Evidence) -> int:
    """What leaked is often dropped at the very end, when the function that ran the loop returns."""
    blocks, last, peak = evidence.analysis.blocks, evidence.last_alloc, evidence.device.at_pressure.event
    if evidence.device.ooms and evidence.device.ooms[-1].event > last:
        return evidence.device.ooms[-1].event
    return peak if peak < last and 20 * (len(blocks) - blocks.born_by(peak)) <= len(blocks) else last


def _rises_to_the_end(pile: Pile) -> bool:
    """Of its loop: in the last quarter it still gains half of an even share."""
    born, loop = pile.blocks.born.astype(np.int64), pile.loop
    if pile.steps <= FEWEST_STEPS + 1 and pile.is_told:
        return bool(born[-1] > loop.ticks[-2])
    late = np.count_nonzero(4 * born > born[0] + 3 * loop.last)
    return bool(8 * late >= len(born) and 4 * (born[-1] - born[0]) >= loop.last - loop.first)


def _leaks(pile: Pile) -> bool:
    loop = pile.loop
    if pile.steps < FEWEST_STEPS or not _rises_to_the_end(pile):
        return False
    # A loop that only collects, and then another: that is something being built, and then used.
    after = sum(
        other.last - other.first
        for other in pile.evidence.analysis.loops
        if loop.last < other.first <= pile.moment
    )
    if after and not pile.is_told and not (pile.is_a_by_product and 4 * after <= loop.last - loop.first):
        return False
    return (not pile.was_dropped_before or pile.outruns_its_drops) and pile.is_no_model


def _accumulates(pile: Pile) -> bool:
    if pile.is_consumed or pile.rounds < (FEWEST_STEPS if pile.is_told else MANY_ROUNDS):
        return False
    return pile.is_no_model and (pile.is_a_by_product or pile.is_dropped_soon)


def _counting(pile: Pile) -> str:
    return (
        f"{counted(pile.rounds, 'step')} ({(pile.loop.told_by or 'passes') if pile.is_told else 'inferred'})"
    )


def _outlook(evidence: Evidence, pile: Pile, rate: float) -> str:
    device, log = evidence.device, evidence.log
    ceilings = [(size, name) for size, name in ((device.limit, "limit"), (device.capacity, "device")) if size]
    if device.ooms:
        return ""
    if not ceilings:
        return " The trace doesn't give the device's size, so when it fills is unknown."
    ceiling, name = min(ceilings)
    left = int(max(ceiling - device.at_allocated_peak.allocated, 0) / rate)
    if not left:
        return f" The {format_size(ceiling)} {name} has no room for another."
    when = counted(left, "more step")
    if log.meta.timed and not log.meta.virtual:
        took = int(log.time_ns[pile.loop.last] - log.time_ns[pile.blocks.born[0]])
        when += f" ({format_duration(left * took / pile.rounds)})"
    return f" At this rate it fills the {format_size(ceiling)} {name} in about {when}."


def _leak(evidence: Evidence, leaking: list[Pile]) -> Iterator[Finding]:
    blocks, lead = joined(evidence, leaking), leaking[0]
    size = total(blocks.requested)
    if (
        not (severity := evidence.grade(size, growing=True))
        or _rise(evidence, int(blocks.born[0]), lead.moment) < size / 4
    ):
        return
    shares = evidence.shares(blocks.born, blocks.requested)
    top, rate = to_blame(shares), size / lead.rounds
    is_brief = not lead.is_told and lead.rounds < MANY_ROUNDS
    yield evidence.finding(
        kind="leak",
        severity=severity,
        unsettled=is_brief,
        bytes=size,
        title=f"Live memory keeps rising: {format_size(size)} so far, {format_size(rate)} a step.",
        detail=f"{sentence(evidence.describe(top))} piled up over {_counting(lead)}."
        + (_TO_SETTLE if is_brief else _outlook(evidence, lead, rate)),
        fix=evidence.fix("leak", _FIX),
        event=lead.moment,
        culprit=top.culprit,
        evidence={"Still live, by site": evidence.rows(shares)},
        blocks=blocks.ids,
    )


def _rise(evidence: Evidence, first: int, last: int) -> int:
    """How far the low-water mark of requested bytes rose from the first to the last quarter."""
    samples, quarter = evidence.device.samples, (last - first) // 4
    lows = []
    for start in (first, last - quarter):
        row, stop = samples.event.searchsorted([start, start + quarter])
        lows.append(int(samples.low_requested[row : stop + 1].min()))
    return lows[1] - lows[0]


def _accumulation(evidence: Evidence, piling: list[Pile]) -> Iterator[Finding]:
    blocks, lead = joined(evidence, piling), piling[0]
    size = total(blocks.requested)
    if not (severity := evidence.grade(size)):
        return
    shares = evidence.shares(blocks.born, blocks.requested)
    top = to_blame(shares)
    is_collected = lead.is_stored_in_plain_sight and not lead.is_a_by_product
    fate = "were later dropped together" if lead.blocks.freed.all() else "stayed to the end"
    yield evidence.finding(
        kind="accumulation",
        severity=severity,
        unsettled=is_collected or lead.is_joined or not lead.is_dropped_soon,
        bytes=size,
        title=f"{format_size(size)} of the {format_size(evidence.device.pressure)} needed piled up "
        "in a loop.",
        detail=f"{sentence(evidence.describe(top))} piled up over {_counting(lead)}, and {fate}. "
        "If the program needs them all at once, that is as it should be.",
        fix=evidence.fix("leak", _FIX),
        event=lead.moment,
        culprit=top.culprit,
        evidence={"Piled up, by site": evidence.rows(shares)},
        blocks=blocks.ids,
    )
