"""qube tune"""

import json
import math
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import qube_rt
from qube_rt.rt_core.errors import InputError, QubeError
from qube_rt.rt_core.io.shell import shell_words
from qube_rt.rt_core.registry import PLANTS
from qube_rt.scripts import options
from qube_rt.scripts.answers import answer_within, read_answer
from qube_rt.scripts.rig.run import INTERRUPTED

ANSWERS = "Type a number such as 12.5, or: fail (the rig misbehaved), undo (the last answer), quit."


def tune(
    controller: Annotated[
        str | None, Argument(metavar="[CONTROLLER]", help="As for qube run, or a study to start from.")
    ] = None,
    rig: options.Rig = "sim:furuta",
    params: Annotated[
        list[str] | None,
        Option(
            "--param",
            metavar="NAME=LOW:HIGH[:STEP][:log]",
            help="A setting to tune, or an entry such as K[0]. NAME alone takes its usual range. Repeatable.",
        ),
    ] = None,
    trials: Annotated[int, Option(metavar="N", help="How many in all.")] = 25,
    cost: Annotated[
        str | None,
        Option(
            metavar="SPEC", help="A sum of tracking, error, overshoot, effort, catch; or FILE.py:function."
        ),
    ] = None,
    reference: Annotated[
        str | None, Option(metavar="SPEC", help="As for qube run. By default a ±0.5 rad square wave.")
    ] = None,
    duration: Annotated[
        float | None, Option(metavar="S", help="Of each trial. By default 10 on the Qube.")
    ] = None,
    period: options.Period = None,
    fast: options.Fast = False,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set", metavar="NAME=VALUE", help="A fixed setting, or where a tuned one starts. Repeatable."
        ),
    ] = None,
    x0: Annotated[str | None, Option(metavar="STATE", help="Each simulated trial's start.")] = None,
    balance: Annotated[str | None, Option(metavar="CONTROLLER", help="What swingup hands over to.")] = None,
    careful: Annotated[
        bool | None,
        Option("--careful/--bold", help="Widen step by step from values that work. The default on hardware."),
    ] = None,
    beta: Annotated[
        float, Option(metavar="B", help="The bound is mean - B x deviation. More explores more.")
    ] = 1.0,
    seed: options.Seed = 0,
    earlier: Annotated[
        Path | None, Option(metavar="FILE", help="Earlier experiments: a CSV, or another study.")
    ] = None,
    operator: Annotated[bool, Option("--operator", help="Print values, and ask you for their cost.")] = False,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The study. By default tuned-CONTROLLER.json.")
    ] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="A .png, .pdf or .svg of the study.")] = None,
    as_json: options.Json = False,
    yes: options.Yes = False,
) -> None:
    """Find a controller's best settings in few trials. Repeat the command to resume."""
    from qube_rt.rt_core.io.destinations import check_apart, protecting_inputs
    from qube_rt.scripts.report import check_figure, write_figure

    def check_plot(study: "qube_rt.Study") -> None:
        """A resumed study may redraw its own plot, and replaces no other file."""
        if plot:
            check_figure(plot, yes or study.record.plot == str(plot.resolve()))
            study.record.plot = str(plot.resolve())

    check_apart({"--out": out, "--plot": plot})
    try:
        with protecting_inputs({"--plot": plot}):
            study = qube_rt.tune(
                controller,
                rig,
                _parse_params(params or []),
                trials=trials,
                cost=cost,
                reference=reference,
                duration=duration,
                period=period,
                fast=fast,
                x0=None if x0 is None else options.parse_value(x0),
                settings=options.parse_settings(settings),
                balance=balance,
                careful=careful,
                beta=beta,
                seed=seed,
                earlier=earlier,
                operator=operator,
                out=out,
                overwrite=yes,
                log=True,
                check=check_plot,
            )
        if operator:
            _ask_operator(study, trials, as_json)
    except KeyboardInterrupt:
        raise Exit(INTERRUPTED) from None
    if not study.record.best:
        if study.done < trials:
            return
        raise QubeError(f"none of the {study.done} trials in {study.path} was good. Try other ranges")
    _report(study, _command(study, controller, balance, rig), as_json)
    write_figure(study.plot, plot, overwrite=True)


def _parse_params(texts: list[str]) -> dict[str, str | None]:
    params: dict[str, str | None] = {}
    for text in texts:
        name, equals, limits = (part.strip() for part in text.partition("="))
        if not name or name in params:
            raise InputError(f"--param takes NAME=LOW:HIGH, once for each name; not {text!r}")
        params[name] = limits if equals else None
    return params


def _ask_operator(study: "qube_rt.Study", trials: int, to_stderr: bool) -> None:
    """Print each trial's values, and read its cost from stdin. With `to_stderr`, the prompts go there."""
    from typer import echo

    from qube_rt.controllers.tuner.search.space import values_text
    from qube_rt.controllers.tuner.trials import check_start_worked

    echo(f"{ANSWERS}\nEach answer is saved in {study.path}.", err=to_stderr)
    while study.done < trials or _offer_undo(study, trials, to_stderr):
        values = study.ask()
        echo(f"Trial {study.done + 1} of {trials}:  {values_text(values)}\nCost? ", nl=False, err=to_stderr)
        try:
            answer = read_answer()
        except EOFError:
            answer = "quit"
        try:
            if answer in ("quit", "q"):
                echo(f"\nStopped after {study.done} trials. Repeat the command to go on.", err=to_stderr)
                return
            if answer == "undo":
                study.undo()
            elif answer == "fail":
                study.tell(values, None)
            elif math.isfinite(cost := float(answer.replace("−", "-").replace("_", " "))):
                study.tell(values, cost)
            else:
                raise ValueError
        except ValueError as error:
            echo(
                f"{error if isinstance(error, InputError) else f'{answer!r} is not a cost'}. {ANSWERS}",
                err=to_stderr,
            )
        if answer == "fail":
            check_start_worked(study, ", or pass --bold")


def _offer_undo(study: "qube_rt.Study", trials: int, to_stderr: bool) -> bool:
    """Offer to undo the last answer, and return whether it was undone. A pipe is read without waiting."""
    from typer import echo

    if study.done > trials or study.trials[-1].earlier:
        return False
    if at_terminal := sys.stdin.isatty():
        echo("That was the last trial. Press Enter to finish, or type undo: ", nl=False, err=to_stderr)
    if undo := answer_within(math.inf if at_terminal else 0) == "undo":
        study.undo()
    return undo


def _command(study: "qube_rt.Study", controller: str | None, balance: str | None, rig: str) -> str | None:
    """The `qube run` that uses the result."""
    if not (subject := study.record.subject) or not study.path:
        return None
    file = _short(study.path)
    words = [str(controller), "--set", f"tuned={file}"] if subject.controller.own else [file]
    if subject.balance and subject.balance.own:
        words += ["--balance", str(balance)]
    words += ["--rig", rig] * (rig != "sim:furuta")
    words += ["--period", repr(subject.period)] * (subject.period != PLANTS[subject.plant].period)
    return shell_words("qube", "run", *words)


def _short(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _report(study: "qube_rt.Study", command: str | None, as_json: bool) -> None:
    from qube_rt.controllers.tuner.search.space import values_text
    from qube_rt.scripts.report import labelled

    best, first, file = study.best, study.first, _short(study.path or Path())
    before = first.cost if first and first.values == study.record.start else None
    bad = sum(trial.cost is None and not trial.earlier for trial in study.trials)
    if as_json:
        fields: dict[str, Any] = {"best": best.values, "settings": study.settings, "cost": best.cost}
        print(json.dumps(fields | {"start_cost": before, "trials": study.done, "bad": bad, "study": file}))
        return
    ranges = study.space.ranges
    edges = [name for name, value in best.values.items() if value in (ranges[name].low, ranges[name].high)]
    lines = {
        "Best": values_text(best.values),
        "Cost": f"{best.cost:.5g}" + ("" if before is None else f", from {before:.5g} at the start"),
        "Trials": f"{study.done}, of which {bad} bad",
        "At an end": edges and f"{', '.join(edges)}: a wider range may do better",
        "Study": file,
        "Use it": command,
    }
    print(labelled({label: str(text) for label, text in lines.items() if text}))
