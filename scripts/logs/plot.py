"""qube plot"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import qube_rt
from qube_rt.rt_core.io.destinations import check_apart
from qube_rt.scripts import options
from qube_rt.scripts.report import check_figure, draw_without_windows


def plot(
    logs: Annotated[
        list[Path], Argument(metavar="LOG...", help="Several are laid over each other. Or one study.")
    ],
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
    """Plot the signals of one run or several, a run's loop timing, or a study of qube tune."""
    import matplotlib.pyplot as plt

    from qube_rt.controllers.tuner.storage.record import is_study
    from qube_rt.rt_core.log.plots import save_figure

    if not show:
        draw_without_windows()
    if timing and len(logs) > 1:
        raise qube_rt.InputError("--timing plots one log at a time")
    if (of_study := any(map(is_study, logs))) and (len(logs) > 1 or timing or signals):
        raise qube_rt.InputError("a study is plotted alone, without --timing or --signal")
    if not (out or show):
        ending = "-timing" if timing else "-overlay" if len(logs) > 1 else ""
        out = logs[0].parent / f"{logs[0].stem}{ending}.png"
    check_apart({"--out": out}, logs)
    check_figure(out, yes)
    if of_study:
        figure = qube_rt.load_study(logs[0]).plot()
    else:
        runs = [qube_rt.load(log) for log in logs]
        figure = (
            runs[0].plot(timing=True) if timing else qube_rt.plot_runs(runs, *options.split_commas(signals))
        )
    if out:
        save_figure(figure, out, yes)
        print(f"Wrote {out}")
    if show:
        plt.show()
