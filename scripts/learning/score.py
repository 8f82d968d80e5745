"""qube score"""

import json
import math
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

import qube_rt
from qube_rt.rt_core.io.destinations import protecting_inputs
from qube_rt.scripts import options
from qube_rt.scripts.report import check_figure, table, write_figure


class ScoreCommand(TyperCommand):
    """Lets `--data` take all the files that follow it, as a shell's wildcard gives them."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread: list[str] = []
        for word in args:
            follows_data = spread[-2:-1] == ["--data"] and not word.startswith("-")
            spread += ["--data", word] if follows_data else [word]
        return super().parse_args(ctx, spread)


def score(
    models: Annotated[
        list[str], Argument(metavar="MODEL...", help="Model files, rig files, or rigs such as datasheet.")
    ],
    data: Annotated[list[Path], Option(metavar="FILES", help="Logs, data sets, or folders of them.")],
    rig: Annotated[
        str | None, Option(metavar="FILE.py:Class", help="Your own plant, if a model needs its equations.")
    ] = None,
    horizons: Annotated[
        list[str] | None, Option("--horizon", metavar="TICKS", help="By default 100. Repeatable.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Plot the predictions: .png, .pdf or .svg.")
    ] = None,
    as_json: options.Json = False,
    yes: options.Yes = False,
) -> None:
    """Score how well models predict recorded data from its inputs alone."""
    from qube_rt.models.scoring import error_text, heading
    from qube_rt.rt_core.registry import PLANTS

    with protecting_inputs({"--out": out}, data):
        check_figure(out, yes)
        scores = qube_rt.score(models, data, options.parse_values(horizons) or [100], rig=rig)
    write_figure(scores.plot, out, yes)
    if as_json:
        rows = [
            {"model": row.model, "horizon": row.horizon, "windows": row.windows}
            | {joint: error if math.isfinite(error) else None for joint, error in row.rmse.items()}
            for row in scores.rows
        ]
        print(json.dumps(rows))
        return
    plant = PLANTS[scores.data.plant]
    headings = ("model", "horizon", "windows", *(heading(plant, joint) for joint in plant.joints))
    lines = [
        (r.model, str(r.horizon), str(r.windows), *(error_text(plant, *each) for each in r.rmse.items()))
        for r in scores.rows
    ]
    print(table([headings, *lines]) + (f"\nWrote {out}" if out else ""))
