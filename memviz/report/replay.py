"""A replay beside the run that it was made from."""

from collections.abc import Callable

from rich.text import Text

from memviz.analysis.devices import Device
from memviz.report.console import console, table
from memviz.report.terminal import print_summary
from memviz.text import printable
from memviz.trace import Trace
from memviz_collectors.sizes import format_size

_FIGURES: dict[str, tuple[Callable[[Device], int | None], Callable[[int], str]]] = {
    "peak reserved": (lambda device: device.peak_reserved, format_size),
    "peak stranded": (lambda device: device.at_stranded_peak.stranded, format_size),
    "pressure": (lambda device: device.pressure, format_size),
    "device allocations": (lambda device: len(device.growth) if device.has_segments else None, "{:,}".format),
}


def _change(before: int | None, after: int | None) -> str:
    if not before or after is None or before == after:
        return ""
    return f"{after / before:,.1f}×" if after >= 2 * before else f"{after / before - 1:+.1%}"


def _ooms(device: Device) -> str:
    return f"{format_size(device.ooms[0].size)}, {device.ooms[0].cause}" if device.ooms else "none"


def print_replay(recorded: Trace, predicted: Trace) -> None:
    screen = console()
    assert predicted.log.meta.prediction is not None
    screen.print(Text(printable(f"Predicted: {predicted.log.meta.prediction['label']}"), "bold"))
    originals = {device.number: device for device in recorded.analysis.devices}
    whole = not any(device.ooms for device in predicted.analysis.devices)  # else the two can't be compared
    for after in predicted.analysis.devices:
        before = originals[after.number]
        grid = table(f"device {after.number}", "recorded", "predicted", "change" if whole else "")
        for name, (figure, show) in _FIGURES.items():
            pair = figure(before), figure(after)
            grid.add_row(
                name,
                *("unknown" if value is None else show(value) for value in pair),
                _change(*pair) if whole else "",
            )
        grid.add_row("first oom", _ooms(before), _ooms(after))
        screen.print()
        screen.print(grid)
    screen.print()
    print_summary(predicted)
