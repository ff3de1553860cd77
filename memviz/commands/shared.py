"""Options and output that several commands have in common."""

from collections.abc import Iterable
from typing import Any

import click

from memviz.text import printable
from memviz_collectors.errors import MemvizError


class _Size(click.ParamType):
    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        from memviz_collectors.sizes import parse_size

        try:
            return parse_size(value)
        except MemvizError as error:
            self.fail(str(error), param, ctx)


SIZE = _Size()
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
device_option = click.option("--device", type=int, help="The device to look at. [default: the fullest]")


def print_json(data: object) -> None:
    import json

    click.echo(json.dumps(data, indent=2))


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        click.echo(f"note: {printable(note)}", err=True)
