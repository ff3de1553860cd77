"""gc_held: memory that only the garbage collector freed."""

from collections.abc import Iterator

import numpy as np

from memviz.analysis.figures import total
from memviz.events import Flag
from memviz.findings.evidence import Evidence, sentence
from memviz.findings.finding import Finding
from memviz_collectors.sizes import format_size

_A_PILE = 8  # blocks of one site, collected together


def gc_held(evidence: Evidence) -> Iterator[Finding]:
    log, analysis = evidence.log, evidence.analysis
    frees = np.flatnonzero(log.flags & int(Flag.GC))
    frees = frees[(analysis.partner[frees] >= 0) & (log.device_of(frees) == evidence.device.number)]
    if not len(frees):
        return
    blocks = analysis.blocks[analysis.blocks.born.searchsorted(np.sort(analysis.partner[frees]))]
    blocks = blocks[np.flatnonzero(evidence.freed_by_gc(blocks))]
    if not len(blocks):
        return
    changes = np.concatenate([blocks.born, blocks.died])
    order = np.argsort(changes)
    event = int(changes[order][np.cumsum(np.concatenate([blocks.size, -blocks.size])[order]).argmax()])
    held = blocks[blocks.live_at(event)]
    size = total(held.size)
    if not (severity := evidence.grade(size)):
        return
    shares = evidence.shares(held.born, held.size)
    # What is collected only as the program ends may have been in use all along.
    mattered = frees[0] < evidence.last_alloc or len(shares[0].events) >= _A_PILE
    yield evidence.finding(
        kind="gc_held",
        severity=severity if mattered else "info",
        bytes=size,
        title=f"{format_size(size)} waited for the garbage collector.",
        detail=f"{sentence(evidence.describe(shares[0]))} stayed until a collection, so a reference "
        "cycle held on to that memory. Python's collector doesn't see device memory fill.",
        fix="Break the cycle (often a bound method, a closure or a stored exception that refers back to its "
        "owner) with weakref or del, or call gc.collect() after each step.",
        event=event,
        culprit=int(shares[0].events[0]),
        evidence={"Held until a collection": evidence.rows(shares)},
        blocks=held.ids,
    )
