"""However a log is split, into batches, files or the pieces of a live recording, the results are the same."""

import io
import os
import random
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import memviz
from memviz.analysis import samples, sweeping
from memviz.analysis.scans import Frees
from memviz.base import columns
from memviz.base.chapters import Kept
from memviz.checks.budget import Budget
from memviz.events import Action, EventLog, Flag, Frame, Origin, Pool, Reading
from memviz.formats.native import reader, writer
from support import MIB, ROOT, Log, analyse
from support.reference import random_log

SAMPLES = sorted((ROOT / "sample_traces").glob("*.memviz"))


def program(seed):
    """A loop with marks, clears, readings, unsound events, and blocks that stay for long or for ever."""
    rng, log, live, free, top = random.Random(seed), Log(Pool(0), Pool(1)), [], [], 0
    for at in range(rng.choice([0, 6])):
        log.reserve(2**40 + at * MIB, MIB, flags=Flag.INITIAL).alloc(2**40 + at * MIB, 9, flags=Flag.INITIAL)
    staying, has_stacks = rng.uniform(0.5, 0.7), seed % 3
    for _ in range(400):
        roll, line = rng.random(), rng.randint(1, 3)
        if roll < staying:
            if not free:
                top += 64 * MIB
                free.append((top, int(rng.random() < 0.2)))
                log.reserve(top, 64 * MIB, pool=free[-1][1])
            live.append(free.pop())
            log.alloc(live[-1][0], 20 * line * MIB, pool=live[-1][1], site=f"a.py:{line}" * bool(has_stacks))
        elif roll < 0.9 and live:
            free.append(live.pop(rng.choice([0, -1, rng.randrange(len(live))])))
            log.free(free[-1][0], pool=free[-1][1], flags=Flag.GC * (line == 1 and seed % 2))
        elif roll < 0.92:
            log.clear()
            for address, pool in (free.pop() for _ in range(len(free))):
                log.release(address, 64 * MIB, pool=pool)
        elif roll < 0.97 and seed % 4:
            log.mark("step", rng.choice(["point", "begin", "end"]), line=line)
        else:
            log.free(7).reading(device_total=2**36, device_free=2**35)
    return log.build()


def stored(log):
    file = io.BytesIO()
    writer.write(log, file)
    return file.getvalue()


def results(trace):
    analysis = trace.analysis
    return {
        "summary": trace.summary(),
        "blamed": [finding.blocks.tolist() for finding in trace.findings()],
        "loops": [(loop.first, loop.last, loop.ticks.tolist()) for loop in analysis.loops],
        "partner": np.minimum(analysis.partner, len(trace.log)).tolist(),
        "segments": analysis.segments.died.tolist(),
        "samples": [(d.samples.event.tolist(), d.samples.values.tolist()) for d in analysis.devices],
        "peaks": [(d.moments, d.growth.user.tolist()) for d in analysis.devices],
        "timeline": [column.tolist() for column in vars(analysis.timeline()).values()],
    }


def whole(data):
    return results(memviz.Trace(reader.read(io.BytesIO(data), "run")))


@pytest.mark.skipif(not hasattr(os, "posix_fallocate"), reason="columns stay in memory here")
@pytest.mark.parametrize("case", [*range(12), *SAMPLES], ids=lambda case: str(getattr(case, "stem", case)))
def test_columns_in_files_give_the_same_in_batches_of_any_size(case, monkeypatch):
    data = stored(program(case)) if isinstance(case, int) else case.read_bytes()
    expected = whole(data)
    monkeypatch.setattr(columns, "ROWS_IN_MEMORY", 1)
    monkeypatch.setattr(columns, "BATCH", random.Random(len(data)).randint(1, len(data) // 100))
    trace = memviz.Trace(reader.read(io.BytesIO(data), "run"))
    assert isinstance(trace.analysis.blocks.born, columns.Spilled)
    assert results(trace) == expected
    assert len(trace.events()) == len(trace.log)


@pytest.mark.parametrize("seed", range(16))
def test_a_growing_log_gives_the_same_however_it_arrives(seed, monkeypatch):
    monkeypatch.setattr(samples, "_EVEN_SAMPLES", 16)
    data, rng = stored(program(seed) if seed < 12 else random_log(seed)), random.Random(seed)
    follower, traces = reader.Reader("run"), {}
    for size in [*sorted(rng.sample(range(20, len(data)), 12)), len(data)]:
        follower.update(io.BytesIO(data[:size]))
        traces[size] = memviz.Trace(follower.log(), keep_timeline=bool(seed % 2))
        traces[size].analysis  # noqa: B018
    for size, trace in traces.items():  # the earlier ones too are as they were
        assert results(trace) == whole(data[:size])


def test_only_new_events_are_swept(monkeypatch):
    data, follower, swept = stored(program(1)), reader.Reader("run"), []
    advance = sweeping.Checkpoint.advance

    def counting(checkpoint, log, named):
        swept.append(len(log) - checkpoint.done)
        advance(checkpoint, log, named)

    monkeypatch.setattr(sweeping.Checkpoint, "advance", counting)
    for size in range(len(data) % 500 + 3000, len(data) + 1, 500):
        follower.update(io.BytesIO(data[:size]))
        log = analyse(follower.log()).log
    assert len(swept) > 5
    assert sum(swept) == len(log)


def test_a_log_that_changes_its_past_is_swept_anew():
    log, origin = Log().reserve(0, 100).alloc(0, 10).alloc(10, 10).free(0).free(10), Origin(Kept(), True)
    earlier = replace(log.build(), origin=origin)
    later = replace(log.alloc(0, 1).build(), origin=origin, readings={2: Reading()})
    analyse(earlier)
    assert analyse(later).device().at(2).largest_free == 80


def test_without_room_for_a_file_a_column_stays_in_memory(monkeypatch, tmp_path):
    monkeypatch.setattr(columns, "ROWS_IN_MEMORY", 1)
    monkeypatch.setattr(columns.tempfile, "tempdir", str(tmp_path / "missing"))
    column = columns.zeros(5, np.int32)
    assert (type(column), column.tolist()) == (np.ndarray, [0] * 5)


@pytest.mark.skipif(not hasattr(os, "posix_fallocate"), reason="columns stay in memory here")
def test_a_summary_of_a_long_log_builds_no_column_in_memory(monkeypatch):
    blocks = np.arange(500_000)
    events = {
        "action": np.tile([Action.ALLOC, Action.FREE], len(blocks)),
        "stack": (blocks % 50 + 1).repeat(2),
    }
    stacks = [(), *((Frame("a.py", line),) for line in range(1, 51))]
    data = stored(
        EventLog.from_columns(
            events | {"size": events["stack"]}, stacks=stacks, pools=[Pool(has_segments=False)]
        )
    )
    whole(stored(program(1)))  # imports
    monkeypatch.setattr(columns, "ROWS_IN_MEMORY", 1000)
    monkeypatch.setattr(columns, "BATCH", 5000)
    trace = memviz.Trace(reader.read(io.BytesIO(data), "run"))
    tracemalloc.start()
    try:
        trace.summary()
        assert trace.analysis.loops
        assert tracemalloc.get_traced_memory()[1] < len(trace.log)  # bytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("seed", range(6))
def test_frees_are_counted_by_origin_and_occasion(seed):
    analysis = analyse(program(seed))
    blocks = analysis.blocks
    origins = np.where(blocks.stack > 0, blocks.stack, ~blocks.requested)
    rows = np.unique(origins, return_index=True)[1][-3:]
    frees = Frees(analysis.log, analysis.partner, blocks.born[rows].tolist(), [2, 9, 30], [0, 150, 0])
    for part in (slice(0, 100), slice(100, 300)):
        frees.count(part, blocks.born_by(part.start - 1))
    for row, lifetime, start, found in zip(rows, [2, 9, 30], [0, 150, 0], frees.totals(), strict=True):
        gone = (origins == origins[row]) & (blocks.died < 300) & (blocks.died - blocks.born >= lifetime)
        gone &= blocks.died >= start
        occasions = {int((blocks.born < died).sum()) for died in blocks.died[gone]}
        assert found == (gone.sum(), len(occasions), max(occasions, default=-1))


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_overlapping_phases_have_the_peaks_of_their_events(seed):
    trace = memviz.Trace(program(seed))
    figures = trace.timeline()
    figures = figures[["requested", "reserved"]][figures.device == 0].reindex(figures.index).ffill().fillna(0)
    phases = trace.phases(0)
    assert len(phases) > 3
    for phase in phases.itertuples():
        inside = figures.loc[phase.first_event : phase.last_event]
        assert [phase.peak_requested, phase.peak_reserved] == inside.max().tolist()
        assert phase.kept == inside.requested.iloc[-1] - inside.requested.iloc[0]


def test_a_budget_of_figures_looks_for_no_findings(monkeypatch):
    trace = memviz.Trace(Log().reserve(0, 100).alloc(0, 10).build())
    asked = []
    monkeypatch.setattr(trace, "findings", lambda: asked.append(True) or [])
    assert len(trace.check(Budget(max_reserved=99, min_efficiency=0.5), baseline=trace)) == 2
    assert not asked
    assert trace.check(Budget()) == trace.check(Budget(max_reserved=100, fail_on="leak")) == []
    assert len(asked) == 2


@pytest.mark.parametrize(("count", "searched"), [(8, list(range(8))), (30, [28, 29]), (100, [99])])
def test_of_many_devices_only_the_worst_are_replayed(count, searched):
    log = Log(*(Pool(device, allocator="cupy") for device in range(count)), library="cupy")
    for step in range(1, 13):
        for pool in range(count):
            log.reserve(step * 2**40, step * (100 + pool) * MIB, pool=pool)
            log.alloc(step * 2**40, step * (100 + pool) * MIB, pool=pool).free(step * 2**40, pool=pool)
    stale = [finding for finding in memviz.Trace(log.build()).findings() if finding.kind == "stale_cache"]
    assert [finding.severity for finding in stale] == ["warning"] * count
    assert sorted(finding.device for finding in stale if finding.saving) == searched
