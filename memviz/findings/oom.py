"""oom: why a request failed."""

from collections.abc import Iterator

import numpy as np

from memviz.analysis.endings import ending_of
from memviz.analysis.figures import total
from memviz.analysis.ooms import Oom
from memviz.base.wording import counted
from memviz.findings import private_pool
from memviz.findings.evidence import Evidence
from memviz.findings.finding import Finding, Row
from memviz.findings.makeup import lead_with_roles
from memviz.findings.obstacles import fewest_obstacles
from memviz_collectors.base.sizes import format_size

_MOST_FINDINGS = 3  # a retry loop can fail thousands of times

_TITLES = {
    "capacity": "the program needs more than the device has",
    "private_pool": "enough was free, but in a private pool",
    "limit": "the pool's own limit refused it",
    "fragmentation": "enough was free, but in pieces",
    "outside_pool": "others hold what it lacked",
    "unknown": "the trace gives no limit or free memory",
}
_FIXES = {
    "capacity": "No pool setting can help. Work in smaller pieces, use a smaller type, or keep less alive.",
    "limit": "Raise or remove the pool's limit.",
    "fragmentation": "Allocate long-lived blocks before large temporary ones, or clear the pool before "
    "making them.",
    "private_pool": private_pool.FIX,
    "outside_pool": "See nvidia-smi for other processes, and clear the pools of other libraries in this one.",
    "unknown": "Record with `memviz run`, or give the oom's row a limit or device_free, to learn the cause.",
}


def _explain(oom: Oom) -> str:
    size, figures = format_size, oom.figures
    need = f"With {size(figures.allocated)} live, it needed {size(oom.need)}"
    device = "" if oom.device_free is None else f" The device had {size(oom.device_free)} free."
    free = oom.held - figures.allocated
    holes = f" The pool had {size(free)} free, and its largest hole was {size(figures.largest_free)}." * (
        free > 0
    )
    if (figures.largest_free or 0) >= oom.size:
        holes += " That hole belongs to another stream or pool, or the allocator's rules declined it."
    match oom.cause:
        case "capacity" if oom.capacity is not None and (oom.run_needs or 0) > max(oom.need, oom.capacity):
            return f"The whole run needs {size(oom.run_needs)}, and the device has {size(oom.capacity)}."
        case "private_pool":
            return (
                f"{need}.{device} Another {size(oom.private)} was free, but private to a CUDA "
                "graph or a memory pool."
            )
        case "capacity" if oom.capacity is not None:
            return f"{need}, and the device has {size(oom.capacity)}."
        case "capacity":
            return f"{need}, and the pool held {size(oom.held)}.{device} What others held is unknown."
        case "limit" if oom.limit is not None:
            return f"{need}, and the limit is {size(oom.limit)}.{device}"
        case "limit":
            return f"{need}.{device} So a limit that wasn't recorded must have refused."
        case "outside_pool":
            return (
                f"{need}, which fits the {size(oom.capacity)} device. The pool held {size(oom.held)}.{device}"
            )
    limit = "" if oom.limit is None else f" The limit is {size(oom.limit)}."
    return f"{need}.{holes}{limit}{device}"


def _side_by_side(oom: Oom) -> list[Row]:
    figures = oom.figures
    rows = {
        "request": oom.size,
        "live": figures.allocated,
        "cached": figures.cached,
        "stranded": figures.stranded,
        "largest hole": figures.largest_free,
        "limit": oom.limit,
        "device free": oom.device_free,
        "device": oom.capacity,
    }
    return [
        Row(label, size, "none recorded" * (label == "limit" and size is None))
        for label, size in rows.items()
    ]


def _is_caught(evidence: Evidence, oom: Oom) -> bool:
    """A program may allocate a little as its last failure unwinds."""
    ending = ending_of(evidence.log)
    ended_by_one = (
        not evidence.log.meta.prediction
        and ending["kind"] == "exception"
        and "outofmemory" in ending["detail"].lower()
    )
    return evidence.went_on_after(oom.event) and not (ended_by_one and oom is evidence.device.ooms[-1])


def _finding(evidence: Evidence, oom: Oom, times: int) -> Finding:
    layout, log = evidence.layout(oom.event), evidence.log
    site = int(evidence.analysis.site_of(oom.event))
    blocks, heading, detail = layout.blocks, "Live, by site", _explain(oom)
    if evidence.grade(oom.held - oom.figures.allocated) != "warning":  # the program itself is big
        detail = f"{lead_with_roles(evidence.analysis, evidence.device, oom.event)} {detail}".strip()
    obstacles = fewest_obstacles(log, layout, oom) if oom.cause == "fragmentation" else None
    if in_the_way := obstacles is not None and len(obstacles) > 0:
        blocks, heading = blocks[obstacles], "In the way"
    shares = evidence.shares(blocks.born, blocks.size)
    if in_the_way:
        mixed = f"{counted(len(blocks), 'block')} ({format_size(total(blocks.size))} in all)"
        detail += (
            f" Without {evidence.describe(shares[0]) if len(shares) == 1 else mixed}, it would have fitted."
        )
    elif shares and evidence.analysis.sites.frames[shares[0].site] and oom.figures.allocated > oom.size:
        line, held = evidence.name(shares[0].site), format_size(shares[0].bytes)
        detail += f" The line that held the most is {line}, with {held}."
    if times > 1:
        detail += f" It is one of {times:,} requests that failed like this."
    if is_caught := _is_caught(evidence, oom):
        detail += " The program caught that and went on."
    fix = evidence.fix(
        "private_pool" if oom.cause == "private_pool" else f"oom:{oom.cause}", _FIXES[oom.cause]
    )
    if oom.cause == "fragmentation" and oom.pool.page_size:
        fix = "Segments are expandable already, and the rest is partly used pages. Use a little less memory."
    if oom.cause == "capacity" and not is_caught and not log.meta.prediction:
        from memviz.replay.estimates.shrinkings import in_words, shrinkings  # it imports all of replay

        fix = f"{fix} {in_words(shrinkings(evidence.analysis, evidence.device, oom.event))}".strip()
    where = (
        f" at {evidence.name(site)}"
        if evidence.analysis.sites.frames[site]
        else evidence.made_at(oom.event).removeprefix(" made") * (site > 0)
    )
    cause = "cause unknown" if oom.cause == "unknown" else oom.cause.replace("_", " ")
    return evidence.finding(
        kind="oom",
        severity="info" if is_caught else "error",
        bytes=oom.size,
        title=f"A request for {format_size(oom.size)} failed{where} ({cause}): {_TITLES[oom.cause]}.",
        detail=detail,
        fix=fix,
        event=oom.event,
        culprit=oom.event,
        evidence={"At the oom": _side_by_side(oom), **({heading: evidence.rows(shares)} if shares else {})},
        blocks=np.sort(blocks.ids),
    )


def oom(evidence: Evidence) -> Iterator[Finding]:
    alike: dict[tuple[int, str], list[Oom]] = {}
    for failure in evidence.device.ooms:
        alike.setdefault((int(evidence.analysis.site_of(failure.event)), failure.cause), []).append(failure)
    groups = list(alike.values())
    # The last failure is usually the one that ended the program.
    for group in groups[: _MOST_FINDINGS - 1] + groups[_MOST_FINDINGS - 1 :][-1:]:
        yield _finding(evidence, group[0 if _is_caught(evidence, group[-1]) else -1], len(group))
