import click

from memviz.commands.shared import device_option, json_option, print_json, print_notes


@click.command()
@click.argument("path", metavar="TRACE")
@device_option
@json_option
def advise(path: str, device: int | None, as_json: bool) -> None:
    """Find the changes that lower the peak, ready to paste."""
    from memviz.report.advice import print_advice
    from memviz.trace import load

    trace = load(path)
    advice = trace.advise(device)
    print_json(advice.to_json()) if as_json else print_advice(advice)
    print_notes([*trace.analysis.notes, *advice.notes])
