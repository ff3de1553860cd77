"""Many ranks side by side, on a terminal."""

from rich.text import Text

from memviz.findings.verdict import format_share
from memviz.ranks import Rank, Survey
from memviz.report.console import BLANK, console, table
from memviz.report.terminal import STATUS_STYLES, print_findings
from memviz.text import counted, printable
from memviz_collectors.sizes import format_size

_ROWS = 16


def top_finding(rank: Rank) -> tuple[str, str]:
    """The status of a rank, and a word for it."""
    if rank.verdict is None:
        return "info", "nothing recorded"
    return rank.verdict.status, "healthy" if rank.verdict.status == "healthy" else rank.findings[0].kind


def print_survey(survey: Survey) -> None:
    screen, ranks = console(), survey.ranks
    needed, held = max(rank.needed for rank in ranks), max(rank.held or 0 for rank in ranks) or None
    screen.print(
        Text(
            f"{counted(len(ranks), 'trace')}: needed up to {format_size(needed)}, held up to {format_size(held)}.",
            "bold",
        )
    )
    for line in survey.headlines():
        screen.print(printable(line))

    notable = [*survey.failed[: _ROWS // 2], *(outlier.rank for outlier in survey.outliers)]
    fullest = sorted(ranks, key=lambda rank: -(rank.held or rank.needed))
    shown = list(dict.fromkeys(rank.path for rank in notable + fullest))[:_ROWS]
    grid = table("trace", "verdict", "needed", "held", "efficiency", left=2)
    for rank in ranks:
        if rank.path in shown:
            status, word = top_finding(rank)
            figures = format_size(rank.needed), format_size(rank.held), format_share(rank.efficiency)
            grid.add_row(printable(survey.name(rank)), Text(word, STATUS_STYLES[status]), *figures)
    screen.print(BLANK, grid)
    if len(ranks) > _ROWS:
        screen.print(Text(f"… and {len(ranks) - _ROWS:,} that held less; --json lists all.", "dim"))
    print_findings(screen, [(shared.finding, survey.where(shared)) for shared in survey.findings])
