"""qube plot"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import qube_rt
from qube_rt.scripts import options


def plot(
    logs: Annotated[list[Path], Argument(metavar="LOG...", help="Several are laid over each other.")],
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
    """Plot the signals of one run or several, or a run's loop timing."""
    import matplotlib.pyplot as plt

    from qube_rt.rt_core.plots import save_figure

    if not show:
        plt.switch_backend("agg")
    if timing and len(logs) > 1:
        raise qube_rt.InputError("--timing plots one log at a time")
    runs = [qube_rt.load(log) for log in logs]
    figure = runs[0].plot(timing=True) if timing else qube_rt.plot_runs(runs, *options.split_commas(signals))
    if out or not show:
        ending = "-timing" if timing else "-overlay" if len(logs) > 1 else ""
        out = out or logs[0].with_name(f"{logs[0].stem}{ending}.png")
        save_figure(figure, out, yes)
        print(f"Wrote {out}")
    if show:
        plt.show()
