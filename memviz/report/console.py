"""The look of everything that is printed. Markup is off: trace text must go through `printable`."""

import sys
from collections.abc import Iterable

from rich import box
from rich.console import Console, ConsoleOptions, NewLine, RenderableType
from rich.segment import Segment
from rich.table import Table

BLANK = NewLine()
_WIDEST = 110


class _Screen(Console):
    def render(self, renderable: RenderableType, options: ConsoleOptions | None = None) -> Iterable[Segment]:
        """Drops the spaces with which rich pads a table's lines: they wrap when a window narrows."""
        if not isinstance(renderable, Table):
            yield from super().render(renderable, options)
            return
        for line in Segment.split_lines(super().render(renderable, options)):
            while line and not line[-1].text.strip():
                line.pop()
            yield from [
                *line[:-1],
                *(Segment(last.text.rstrip(), last.style) for last in line[-1:]),
                Segment.line(),
            ]


def console() -> Console:
    """Standard output, at a width that is comfortable to read."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")  # a label may not fit the terminal's encoding
    screen = _Screen(markup=False, emoji=False, highlight=False)
    screen.width = min(screen.width, _WIDEST) if screen.is_terminal else _WIDEST
    return screen


def table(*headers: str, left: int = 1) -> Table:
    """A table whose first `left` columns hold words, and the others figures."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1), header_style="dim")
    for position, header in enumerate(headers):
        words = position < left
        grid.add_column(header, justify="left" if words else "right", no_wrap=not words, overflow="fold")
    return grid
