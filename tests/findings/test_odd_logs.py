"""No rule fails on a log that makes little sense."""

import random

import pytest

import memviz
from memviz.events import Action, Flag, Pool
from support import GIB, MIB, Log

MIXES = [
    [Action.OOM],
    [Action.ALLOC],
    [Action.ALLOC, Action.FREE, Action.OOM],
    [Action.RESERVE, Action.CLEAR, Action.OOM],
    [*Action, *[Action.ALLOC] * 4],
]


def odd_log(rng):
    """Unsound events, sizes of zero and near 2**64, pools without segments, readings that can't be true."""
    unit, actions = rng.choice([1, MIB, GIB, 2**56]), rng.choice(MIXES)
    pools = [
        Pool(rng.randrange(2), str(name), has_segments=rng.random() < 0.7, page_size=rng.choice([0, 0, unit]))
        for name in range(rng.randint(1, 3))
    ]
    log = Log(*pools, library=rng.choice([None, "cupy", "torch", "tvm"]), addressed=rng.random() < 0.9)
    for action in rng.choices(actions, k=rng.choice([1, 3, 20, 150])):
        if action == Action.MARK:
            log.mark("step")
            continue
        segment = action in (Action.RESERVE, Action.RELEASE)
        size = unit * rng.choice([0, 8, 16] if segment else [0, 1, 1, 2, 9])
        log.add(
            action,
            unit * rng.randrange(0, 48, 8 if segment else 1),
            size,
            requested=rng.choice([0, size // 2, size]),
            pool=rng.randrange(len(pools)),
            stream=rng.choice([0, 0, 7]),
            site=rng.choice([None, "a.py:1", "a.py:2"]),
            flags=rng.choice([0, 0, 0, 0, Flag.GC, Flag.INITIAL]),
        )
        if rng.random() < (0.8 if action == Action.OOM else 0.05):
            names = "limit", "device_free", "device_total"
            log.reading(**{name: rng.choice([None, 0, unit * rng.randrange(63)]) for name in names})
    return log.build()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(8))
def test_every_finding_on_an_odd_log_has_bytes_and_a_moment(seed):
    rng = random.Random(seed)
    found = [(log, each) for log in map(odd_log, [rng] * 50) for each in memviz.Trace(log).findings()]
    assert found
    for log, finding in found:
        assert finding.bytes > 0 or finding.kind == "oom"
        assert 0 <= finding.event < len(log)
