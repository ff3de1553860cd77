"""What happened on a device during each phase and each clear."""

from typing import Any

import numpy as np

from memviz.analysis import Analysis
from memviz.analysis.devices import Device

PHASE_COLUMNS = (
    "phase",
    "first_event",
    "last_event",
    "duration_ns",
    "allocations",
    "peak_requested",
    "peak_reserved",
    "kept",
    "growth",
)
CLEAR_COLUMNS = "event", "time_ns", "site", "released", "reserved", "allocated", "stranded", "cached"


def phase_rows(analysis: Analysis, device: Device) -> list[dict[str, Any]]:
    """`kept` is how many more bytes were requested at a phase's end than at its beginning."""
    if not analysis.phases:
        return []
    log, samples, known = analysis.log, device.samples, device.has_segments
    born = analysis.blocks.born[analysis.blocks.device == device.number].astype(np.int64)
    grew = device.growth.event.astype(np.int64)
    grown = np.concatenate([np.zeros(1, np.uint64), np.cumsum(device.growth.size)])
    rows = []
    for label, first, last in analysis.phases:
        before, after = device.at(first), device.at(last)
        inside = slice(*samples.event.searchsorted([first, last], "right"))
        start, stop = grew.searchsorted([first, last + 1])
        values = (
            label,
            first,
            last,
            int(log.time_ns[last] - log.time_ns[first]) if log.meta.timed else None,
            int(np.ptp(born.searchsorted([first, last + 1]))),
            int(samples.high_requested[inside].max(initial=before.requested)),
            int(samples.high_reserved[inside].max(initial=before.reserved or 0)) if known else None,
            after.requested - before.requested,
            int(grown[stop] - grown[start]) if known else None,
        )
        rows.append(dict(zip(PHASE_COLUMNS, values, strict=True)))
    return rows


def clear_rows(analysis: Analysis, device: Device) -> list[dict[str, Any]]:
    """What each clear gave back, and the figures that it left."""
    log, rows = analysis.log, []
    mine = log.device_of(analysis.clears) == device.number
    for clear, end in zip(analysis.clears[mine].tolist(), analysis.clear_ends[mine].tolist(), strict=True):
        before, after = device.at(clear), device.at(end)
        rows.append(
            {
                "event": clear,
                "time_ns": int(log.time_ns[clear]),
                "site": analysis.sites.names[int(analysis.site_of(clear))],
                "released": None if before.reserved is None else before.reserved - (after.reserved or 0),
                **after.to_json(),
            }
        )
    return rows
