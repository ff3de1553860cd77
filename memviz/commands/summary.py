import click

from memviz.commands.shared import json_option, print_json, print_notes


@click.command()
@click.argument("path")
@json_option
def summary(path: str, as_json: bool) -> None:
    """Say what was needed, what was held, and why."""
    from memviz.report.terminal import print_summary
    from memviz.trace import load

    trace = load(path)
    print_json(trace.summary()) if as_json else print_summary(trace)
    print_notes(trace.analysis.notes)
