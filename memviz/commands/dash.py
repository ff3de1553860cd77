import click


@click.command()
@click.argument("paths", metavar="TRACE...", nargs=-1)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), help="The port. [default: the first free from 8050]")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@click.option("--scheduler", metavar="ADDRESS", help="Read many traces on this Dask cluster.")
def dash(
    paths: tuple[str, ...], host: str, port: int | None, no_browser: bool, scheduler: str | None
) -> None:
    """Explore traces in a browser."""
    from memviz.dashboard import serve

    serve(paths, host=host, port=port, open_browser=not no_browser, scheduler=scheduler)
