"""qube eval"""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Exit, Option

import qube_rt
from qube_rt.rt_core.io.destinations import protecting_inputs
from qube_rt.rt_core.io.files import check_writable
from qube_rt.rt_core.io.shell import shell_words
from qube_rt.scripts import options
from qube_rt.scripts.report import draw_without_windows, progress_bar, table
from qube_rt.scripts.rig.run import INTERRUPTED, STOPPED

if TYPE_CHECKING:
    from qube_rt.sim.evaluation.results import Row

SEEDS_SHOWN = 10


def evaluate(
    context: Context,
    controllers: Annotated[
        list[str] | None,
        Argument(metavar="[CONTROLLER]...", help="As in `qube run`. swingup+X raises the pendulum for X."),
    ] = None,
    rig: options.Rig = "sim:furuta",
    task: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="swingup, tracking or push. By default all that the rig allows."),
    ] = None,
    trials: Annotated[
        int | None, Option(metavar="N", help="Of each task. By default 200, and 5 on hardware.")
    ] = None,
    vary: Annotated[
        bool, Option("--vary", help="Give each seed a rig that differs from what the controller is told.")
    ] = False,
    seed: Annotated[int, Option(metavar="N", help="The first trial's seed.")] = 0,
    period: Annotated[
        list[str] | None, Option(metavar="S,...", help="By default as for qube run. Several make a sweep.")
    ] = None,
    latency: Annotated[
        list[str] | None, Option(metavar="S,...", help="True latencies, not told to the controller.")
    ] = None,
    settings: options.Settings = None,
    preview: Annotated[
        bool, Option("--preview/--no-preview", help="Whether controllers may see the reference ahead.")
    ] = True,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="A report: .html, or the plots as .png, .pdf or .svg.")
    ] = None,
    csv: Annotated[Path | None, Option(metavar="FILE", help="One row for each trial.")] = None,
    logs: Annotated[
        Path | None, Option(metavar="FOLDER", help="Log each trial. On hardware, by default in ./runs.")
    ] = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
    yes: options.Yes = False,
) -> None:
    """Compare controllers on the same seeded swing-up, tracking and push trials."""
    import msgspec

    from qube_rt.sim.evaluation.results import REPORT_SUFFIXES

    for path, suffixes in ((out, REPORT_SUFFIXES), (csv, (".csv",))):
        if path:
            check_writable(path, yes, suffixes)
    arguments = options.passed_on(context, but=("out", "csv", "as_json", "yes"))
    arguments |= {
        "controllers": controllers or None,
        "task": options.split_commas(task),
        "period": options.parse_values(period) or None,
        "latency": options.parse_values(latency) or None,
        "settings": options.parse_settings(settings),
    }
    chosen = qube_rt.make_rig(rig)
    simulated = chosen.simulated
    try:
        # A progress bar runs a thread, which must not share a process with a real rig's loop.
        with (
            protecting_inputs({"--out": out, "--csv": csv}, [chosen.simulation.model]),
            progress_bar("Trials") if simulated else nullcontext(_print_progress) as progress,
        ):
            result = qube_rt.evaluate(**arguments, progress=progress)
    except KeyboardInterrupt as interruption:
        if not getattr(interruption, "evaluation", None):
            raise
        result = vars(interruption)["evaluation"]
    shared = [*(["--rig", rig] if rig != "sim:furuta" else []), *(["--vary"] if vary else [])]
    shared += [] if preview else ["--no-preview"]
    shared += [word for setting in settings or () for word in ("--set", setting)]
    repeats = [
        _repeat_command(row, shared, result.plant.period) if simulated and row.failed_seeds else None
        for row in result
    ]
    if csv and result.rows:
        result.export(csv, overwrite=yes)
    if out and result.rows:
        draw_without_windows()
        result.report(out, overwrite=yes)
    if as_json:
        rows = [row.fields() | {"repeat": repeat} for row, repeat in zip(result, repeats, strict=True)]
        print(
            msgspec.json.encode({"rows": rows, "skipped": result.skipped, "stopped": result.stopped}).decode()
        )
    else:
        print(result.title, table(result.cells()), *result.skipped, sep="\n")
        for row, repeat in zip(result, repeats, strict=True):
            if failed := [trial for trial in row.trials if not trial.success]:
                seeds = ", ".join(str(trial.seed) for trial in failed[:SEEDS_SHOWN])
                more = f" and {len(failed) - SEEDS_SHOWN} more" if failed[SEEDS_SHOWN:] else ""
                print(f"\n{row.controller} failed {row.task} on seed{'s' * (len(failed) > 1)} {seeds}{more}:")
                if failed[0].detail:
                    print(f"  {failed[0].cause}: {failed[0].detail}")
                print(f"  {shell_words('qube', 'plot', failed[0].log) if failed[0].log else repeat}")
        for path in filter(None, (csv, out) if result.rows else ()):
            print(f"Wrote {path}")
    if result.stopped:
        print(f"The trials ended early: {': '.join(filter(None, result.stopped))}", file=sys.stderr)
        raise Exit({"stop_command": 0, "interrupted": INTERRUPTED}.get(result.stopped.cause, STOPPED))


def _print_progress(share: float) -> None:
    print(f"{share:.0%} of the trials are done", file=sys.stderr, flush=True)


def _repeat_command(row: "Row", shared: list[str], usual_period: float) -> str:
    """The command that runs the row's first failed trial again, with a log."""
    words = ["qube", "eval", row.controller, *shared, "--task", row.task]
    words += [] if row.period == usual_period else ["--period", str(row.period)]
    words += [] if row.latency is None else ["--latency", str(row.latency)]
    return shell_words(*words, "--trials", 1, "--logs", "runs", "--seed", row.failed_seeds[0])
