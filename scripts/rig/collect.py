"""qube collect"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

import qube_rt
from qube_rt.scripts import options
from qube_rt.scripts.report import coverage_lines
from qube_rt.scripts.rig.run import report_run, status_line


def collect(
    context: Context,
    signal: Annotated[str, Argument(metavar="[SIGNAL]", help="mix, sine, chirp, noise or free.")] = "mix",
    rig: options.Rig = "sim:furuta",
    duration: Annotated[
        float | None,
        Option(metavar="S", help="How long to collect. By default 120, or more on a slow plant."),
    ] = None,
    amplitude: Annotated[
        float | None, Option(metavar="SIZE", help="The signal's size, in the input's unit.")
    ] = None,
    period: options.Period = None,
    fast: options.Fast = False,
    seed: options.Seed = 0,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The log. By default a new file under ./runs.")
    ] = None,
    as_json: options.Json = False,
    yes: options.Yes = False,
) -> None:
    """Excite a rig, and log the data to fit models with."""
    from qube_rt.models.data.coverage import coverage
    from qube_rt.models.data.dataset import Dataset

    def covered(run: "qube_rt.Run") -> tuple[dict[str, object], dict[str, str]]:
        if not len(data := Dataset.from_run(run)):
            return {}, {}
        found = coverage(data, qube_rt.make_rig(rig).limits)
        trips = sum(event.kind == "resume" for event in run.events)
        rested = float(run["resting"].sum()) * run.header.period
        about = f"{len(data):,} rows; limit trips: {trips}"
        about += f"; rested the motor for {rested:.0f} s" * run.plant.has_motor
        fields = {"rows": len(data), "trips": trips, "coverage": vars(found)}
        return fields, {"Data": about, **coverage_lines(found)}

    arguments = options.passed_on(context, but=("out", "as_json", "yes"))
    arguments["log"] = out or True
    report_run(lambda: qube_rt.collect(**arguments, overwrite=yes, watcher=status_line), as_json, covered)
