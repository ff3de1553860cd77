"""The look of everything that is printed. Markup is off: trace text must go through `printable`."""

import sys

from rich import box
from rich.console import Console
from rich.table import Table

_WIDEST = 110


def console() -> Console:
    """Standard output, at a width that is comfortable to read."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")  # a label may not fit the terminal's encoding
    screen = Console(markup=False, emoji=False, highlight=False)
    screen.width = min(screen.width, _WIDEST) if screen.is_terminal else _WIDEST
    return screen


def table(*headers: str, left: int = 1) -> Table:
    """A table whose first `left` columns hold words, and the others figures."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1), header_style="dim")
    for position, header in enumerate(headers):
        words = position < left
        grid.add_column(header, justify="left" if words else "right", no_wrap=not words, overflow="fold")
    return grid
