import click


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), help="The port to serve on.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def demo(port: int | None, no_browser: bool) -> None:
    """Record an example, and open it in the dashboard."""
    from memviz.commands.shared import print_notes
    from memviz.dashboard import serve
    from memviz.examples import recorded_example
    from memviz.report.terminal import print_summary
    from memviz.trace import load

    with recorded_example() as (path, note):
        print_notes([note])
        print_summary(load(path))
        serve([str(path)], port=port, open_browser=not no_browser)
