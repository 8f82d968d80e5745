"""qube replay"""

import json
import math
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

import qube_rt
from qube_rt.rt_core.io.destinations import protecting_inputs
from qube_rt.scripts import options
from qube_rt.scripts.report import check_figure, labelled, write_figure

DIFFERS = 1
MAX_SHOWN = 5


def replay(
    context: Context,
    log: options.Log,
    controller: Annotated[
        str | None, Argument(metavar="[CONTROLLER]", help="By default the log's own, if it is built in.")
    ] = None,
    rig: Annotated[str | None, Option(metavar="FILE.py:Class", help="The plant, if it is your own.")] = None,
    settings: options.Settings = None,
    balance: options.Balance = None,
    offer: Annotated[
        list[str] | None, Option(metavar="CONTROLLER", help="One of your own that the run switched to.")
    ] = None,
    reference: Annotated[str | None, Option(metavar="SPEC", help="By default the logged one.")] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Plot both voltages: .png, .pdf or .svg.")
    ] = None,
    as_json: options.Json = False,
    yes: options.Yes = False,
) -> None:
    """Feed a log through a controller, and report where its voltages differ. If they do, the status is 1."""
    arguments = options.passed_on(context, but=("out", "as_json", "yes"))
    arguments |= {"settings": options.parse_settings(settings), "offer": offer or ()}
    with protecting_inputs({"--out": out}, [log]):
        check_figure(out, yes)
        result = qube_rt.replay(**arguments)
    ticks, differing, (largest, at) = len(result.t), len(result.differs), result.largest
    lines = {"Voltages": f"the same on all {ticks:,} ticks"}
    if differing:
        lines["Voltages"] = f"differ on {differing:,} of {ticks:,} ticks"
        stretches = [f"{start:g} to {end:g} s" for start, end in result.stretches]
        lines["Where"] = ", ".join(stretches[:MAX_SHOWN]) + (", and more" if stretches[MAX_SHOWN:] else "")
        lines["Largest"] = (
            f"{largest:.3g} at {at:g} s" if largest < math.inf else f"only one is a number at {at:g} s"
        )
    if result.error:
        lines["Failed"] = result.error
    if result.skipped:
        lines["Skipped"] = f"{len(result.skipped)} of its commands, first {result.skipped[0]}"
    fields = {"same": result.same, "ticks": ticks, "differing": differing, "stretches": result.stretches}
    fields |= {
        "largest": largest if largest < math.inf else None,
        "error": result.error,
        "skipped": result.skipped,
    }
    print(json.dumps(fields) if as_json else labelled(lines))
    write_figure(result.plot, out, yes)
    raise Exit(0 if result.same else DIFFERS)
