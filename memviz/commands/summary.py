import click

from memviz.commands.shared import are_many, json_option, print_json, print_notes, traces_argument


@click.command()
@traces_argument
@json_option
def summary(paths: tuple[str, ...], scheduler: str | None, as_json: bool) -> None:
    """Say what was needed, what was held, and why."""
    if are_many(paths, scheduler):
        from memviz.ranks import survey
        from memviz.report.ranks import print_survey

        ranks = survey(paths, scheduler)
        print_json(ranks.to_json()) if as_json else print_survey(ranks)
        print_notes(ranks.notes)
    else:
        from memviz.report.terminal import print_summary
        from memviz.trace import load

        trace = load(paths[0])
        print_json(trace.summary()) if as_json else print_summary(trace)
        print_notes(trace.analysis.notes)
