"""The summary screen: what was needed, what was held, where the difference went, and why."""

from collections.abc import Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from memviz.analysis.devices import Device
from memviz.analysis.figures import PARTS, Figures
from memviz.findings.finding import Finding, Row
from memviz.findings.verdict import origin, verdict
from memviz.report.console import console, table
from memviz.terms import PART_COLOURS
from memviz.text import counted, printable
from memviz.trace import Trace
from memviz_collectors.sizes import format_size

STATUS_STYLES = {"error": "bold red", "warning": "bold yellow", "info": "bold cyan", "healthy": "bold green"}

_GLYPHS = dict(zip(PARTS, "█▓▒░", strict=True))  # the parts stay apart without colour
_FINDINGS_IN_FULL = 3
_FINDINGS_LISTED = 8


def _bar(figures: Figures, most: int, width: int) -> Text:
    bar, end = Text(), 0
    for part in PARTS:
        start, end = end, end + getattr(figures, part)
        bar.append(
            _GLYPHS[part] * (round(end * width / most) - round(start * width / most)), PART_COLOURS[part]
        )
    return bar


def _split(device: Device, width: int) -> Table:
    names = ("reserved", *PARTS) if device.has_segments else ("allocated", *PARTS[:2])
    grid = table("at the")
    grid.add_column(names[0], justify="right", no_wrap=True)
    for part in names[1:]:
        grid.add_column(
            Text.assemble((_GLYPHS[part], PART_COLOURS[part]), " ", part), justify="right", no_wrap=True
        )
    bar_width = width - 84
    drawn = bar_width >= 10 and device.has_segments and device.held
    for moment, figures in device.moments.items():
        sizes = (format_size(getattr(figures, name)) for name in names)
        grid.add_row(moment, *sizes, *([_bar(figures, device.held, bar_width)] if drawn else []))
    return grid


def _growth(device: Device) -> str:
    causes = sorted(device.growth.by_cause().items(), key=lambda cause: -cause[1])
    parts = ", ".join(f"{format_size(size)} {cause.replace('_', ' ')}" for cause, size in causes if size)
    return f"Grew {counted(len(device.growth), 'time')}: {parts}."


def _inline(rows: Sequence[Row]) -> str:
    return ", ".join(
        f"{row.label} {row.remark if row.bytes is None and row.remark else format_size(row.bytes)}".replace(
            " ", "\N{NO-BREAK SPACE}"
        )
        for row in rows
    )


def print_finding(screen: Console, finding: Finding, *, in_full: bool, where: str = "") -> None:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(width=7, style="dim")
    grid.add_column(overflow="fold")
    title = Text.assemble((printable(finding.title), "bold"), (f" [{finding.kind}{where}]", "dim"))
    grid.add_row(Text(finding.severity, f"not dim {STATUS_STYLES[finding.severity]}"), title)
    if finding.stack and finding.site:
        line = Text.assemble((printable(finding.site), "cyan"), "  " + printable(finding.source or ""))
        grid.add_row("at", line)
    if in_full:
        grid.add_row("why", printable(finding.detail))
        for heading, rows in finding.evidence.items():
            if len(rows) > 1:
                grid.add_row("", Text(printable(f"{heading}: {_inline(rows)}"), "dim"))
        grid.add_row("fix", printable(finding.fix))
        if finding.saving:
            grid.add_row("saves", Text(printable(finding.saving), "green"))
    screen.print(Padding(grid, (1, 0, 0, 0), expand=False))


def print_summary(trace: Trace) -> None:
    """Notes are not part of it: they go to standard error."""
    screen, findings, devices = console(), trace.findings(), trace.analysis.devices
    several = len(devices) > 1
    for device in devices:
        status, figures, _ = verdict(device, findings)
        screen.print(Text(f"Device {device.number}: " * several + figures, STATUS_STYLES[status]))
        screen.print(Text(printable(origin(trace.log)), "dim"))
        screen.print()
        screen.print(_split(device, screen.width))
        if len(device.growth):
            screen.print(Text(_growth(device), "dim"))
        if status == "healthy":
            screen.print(Text(f"\n{verdict(device, findings).reason}", "green"))
        mine = [finding for finding in findings if finding.device == device.number]
        for position, finding in enumerate(mine[:_FINDINGS_LISTED]):
            print_finding(
                screen, finding, in_full=position < _FINDINGS_IN_FULL and finding.severity != "info"
            )
        if len(mine) > _FINDINGS_LISTED:
            screen.print(
                f"\n… and {counted(len(mine) - _FINDINGS_LISTED, 'more finding')}; --json lists all."
            )
        if device is not devices[-1]:
            screen.print()
    if not devices:
        screen.print(printable(f"{trace.log.name}: nothing was recorded."))
