"""Start-up, and `memviz summary` on long traces. `--quick` leaves out the 100 million events."""

import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness import MEMVIZ, best_seconds, report, run

EVENTS = 10_000_000


def prepare(events: int, as_csv: bool) -> Path:
    """The trace; and the same events in the plain table's eight usual columns, which favours pandas."""
    import memviz
    from synthetic import long_trace

    path = long_trace(events)
    if as_csv and not path.with_suffix(".csv").exists():
        from pyarrow import Table, csv

        columns = ["time_ns", "action", "device", "stream", "address", "size", "requested", "site"]
        table = Table.from_pandas(memviz.load(path).events()[columns], preserve_index=False)
        csv.write_csv(table, path.with_suffix(".csv"), csv.WriteOptions(quoting_style="none"))
    return path


def prepare_training(events: int) -> Path:
    from synthetic import long_training

    return long_training(events)


def apart(work: Callable[..., Path], *arguments: object) -> Path:
    """In a process of its own: a child's peak memory starts from its parent's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        return worker.submit(work, *arguments).result()


def main() -> None:
    ours, theirs = best_seconds(
        lambda: run(Path(sys.executable).with_name("memviz"), "--help"),
        lambda: run(sys.executable, "-c", "import click"),
        rounds=20,
    )
    report("`memviz --help`", ours, '`python -c "import click"`', theirs, at_most=2)

    short = apart(prepare, EVENTS, True)
    read_csv = f"import pandas; pandas.read_csv({str(short.with_suffix('.csv'))!r})"
    ours, theirs = best_seconds(
        lambda: run(*MEMVIZ, "summary", short), lambda: run(sys.executable, "-c", read_csv), rounds=7
    )
    report("`summary`, 10 million events, 50,000 live", ours, "`pandas.read_csv`", theirs, at_most=0.4)

    if "--quick" not in sys.argv:
        long, memory = apart(prepare, 10 * EVENTS, False), []
        ours, theirs = best_seconds(
            lambda: memory.append(run(*MEMVIZ, "summary", long)),
            lambda: run(*MEMVIZ, "summary", short),
            rounds=2,
        )
        report("`summary`, 100 million events", ours, "10 million", theirs, at_most=12)
        report("its peak memory", max(memory) / 2**30, "the goal", 1, at_most=1, unit="GiB")
        peak = run(*MEMVIZ, "summary", "--json", apart(prepare_training, 10 * EVENTS)) / 2**30
        report("the same for a PyTorch training run, with roles", peak, "the goal", 1, at_most=1, unit="GiB")


if __name__ == "__main__":
    main()
