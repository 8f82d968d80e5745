"""qube import"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

import qube_rt
from qube_rt.rt_core.io.destinations import check_apart
from qube_rt.scripts import options
from qube_rt.scripts.report import check_result, coverage_lines, labelled


def import_data(
    context: Context,
    files: Annotated[
        list[Path], Argument(metavar="FILES...", help="CSV, MAT, TDMS or npz files, or folders of them.")
    ],
    out: Annotated[Path, Option(metavar="FILE", help="The data set.")] = Path("data.npz"),
    columns: Annotated[
        str | None,
        Option(metavar="SPEC", help="In order, as in u,theta,alpha,t; or pairs, as in u=Vm,alpha=3."),
    ] = None,
    plant: Annotated[str | None, Option(metavar="NAME", help="furuta, disk or link.")] = None,
    rig: Annotated[str | None, Option(metavar="FILE.py:Class", help="A plant of your own.")] = None,
    angles: Annotated[str | None, Option(metavar="UNIT", help="rad, deg or counts.")] = None,
    lengths: Annotated[str | None, Option(metavar="UNIT", help="m, cm, mm or counts.")] = None,
    alpha_zero: Annotated[
        str | None, Option(metavar="up|down", help="Where the pendulum is when the file says 0.")
    ] = None,
    negate: Annotated[
        list[str] | None, Option(metavar="SIGNAL", help="u, or a joint such as alpha. Repeatable.")
    ] = None,
    delay: Annotated[float, Option(metavar="ROWS", help="The input acts this many rows late.")] = 0.0,
    period: Annotated[
        float | None, Option(metavar="S", help="The time between rows, in place of a t column.")
    ] = None,
    time_unit: Annotated[str | None, Option(metavar="UNIT", help="s, ms, us or ns.")] = None,
    resample: Annotated[
        float | None, Option(metavar="S", help="The data set's period. By default the loop's, usually 0.01.")
    ] = None,
    skip: Annotated[float, Option(metavar="S", help="Leave out the start of each file.")] = 0.0,
    clip: Annotated[
        float | None, Option(metavar="SIZE", help="The limit, if u is from before saturation.")
    ] = None,
    join: Annotated[bool, Option("--join", help="The files are the signals of one recording.")] = False,
    unchecked: Annotated[
        bool, Option("--no-check", help="Do not check the data against the physics.")
    ] = False,
    yes: options.Yes = False,
) -> None:
    """Turn other programs' recordings into a data set."""
    from qube_rt.models.data.coverage import coverage
    from qube_rt.models.physics.parameters import default_rig

    check_apart({"--out": out}, files)
    check_result(out, yes, is_data=True)
    arguments = options.passed_on(context, but=("out", "negate", "unchecked", "yes"))
    data = qube_rt.import_data(**arguments, negate=options.split_commas(negate), check=not unchecked)
    data.save(out, overwrite=yes)
    about = f"{data.plant}, {len(data):,} rows at {data.period * 1e3:g} ms; episodes: {len(data.episodes)}"
    found = coverage(data, default_rig(data.plant).limits)
    print(labelled({"Data": about, **coverage_lines(found), "Wrote": str(out)}))
