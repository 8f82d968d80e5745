"""qube export"""

from pathlib import Path
from typing import Annotated

from typer import Option

import qube_rt
from qube_rt.rt_core.io.destinations import check_apart
from qube_rt.rt_core.io.files import check_writable
from qube_rt.scripts import options


def export(
    log: options.Log,
    out: Annotated[Path, Option(metavar="FILE", help="A .csv, .npz or .mat file.")],
    all_ticks: Annotated[bool, Option("--all", help="Include the braking after the run's duration.")] = False,
    yes: options.Yes = False,
) -> None:
    """Write a log as a table with one row a tick."""
    from qube_rt.rt_core.log.export import SUFFIXES

    check_apart({"--out": out}, [log])
    check_writable(out, yes, SUFFIXES)
    run = qube_rt.load(log)
    run.export(out, all_ticks=all_ticks, overwrite=yes)
    rows = len(run.all_ticks["t"] if all_ticks else run.t)
    ending = "" if run.ok else f" The run ended with {run.summary.cause}: {run.summary.detail}"
    print(f"Wrote {rows} rows to {out}.{ending}")
