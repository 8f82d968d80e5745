"""qube plot"""

from pathlib import Path
from typing import Annotated

from typer import Option

import qube_rt
from qube_rt.scripts import options


def plot(
    log: options.Log,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="A .png, .pdf or .svg file. By default a PNG beside the log."),
    ] = None,
    signals: Annotated[
        list[str] | None,
        Option("--signal", metavar="NAME", help="Plot these instead of the usual. Repeatable."),
    ] = None,
    timing: Annotated[bool, Option("--timing", help="Plot the loop's timing.")] = False,
    show: Annotated[bool, Option("--show", help="Open a window instead of writing a file.")] = False,
    yes: options.Yes = False,
) -> None:
    """Plot a log's signals, or its loop timing."""
    import matplotlib.pyplot as plt

    from qube_rt.rt_core.plots import save_figure

    if not show:
        plt.switch_backend("agg")
    figure = qube_rt.load(log).plot(*options.split_commas(signals), timing=timing)
    if out or not show:
        out = out or log.with_name(f"{log.stem}{'-timing' if timing else ''}.png")
        save_figure(figure, out, yes)
        print(f"Wrote {out}")
    if show:
        plt.show()
