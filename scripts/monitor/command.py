"""qube monitor"""

from typing import Annotated

from typer import Argument, Option

from qube_rt.scripts import options


def monitor(
    source: Annotated[
        str | None,
        Argument(
            metavar="[ADDRESS|LOG]", help="A bus to show, or a log to play. By default this machine's runs."
        ),
    ] = None,
    port: Annotated[
        int | None, Option(metavar="N", help="The page's port. By default 8750, or the next free.")
    ] = None,
    key: options.Key = None,
    browser: Annotated[bool, Option(help="Open the page in a browser.")] = True,
) -> None:
    """Serve a page, on this machine only, that shows and steers live runs and plays logs."""
    from qube_rt.scripts.monitor.server import Monitor
    from qube_rt.scripts.monitor.sources import Sources

    page = Monitor(Sources(source, key), port)
    page.serve(lambda: print(f"Monitor at {page.url}. Ctrl-C ends it, but not a run.", flush=True), browser)
