"""qube run"""

import dataclasses
import json
import logging
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

import qube_rt
from qube_rt.scripts import options
from qube_rt.scripts.report import labelled

STOPPED, INTERRUPTED = 1, 130


def run(
    context: Context,
    controller: Annotated[
        str | None,
        Argument(
            metavar="[CONTROLLER]",
            help="swingup, lqr, pid, gp-fl, koopman-mpc, et-irl, ddpg, a trained or tuned file, or FILE.py:Class.",
        ),
    ] = None,
    rig: options.Rig = "sim:furuta",
    duration: Annotated[float, Option(metavar="S", help="How long to run; inf runs until stopped.")] = 10.0,
    period: options.Period = None,
    fast: options.Fast = False,
    seed: Annotated[
        int | None, Option(metavar="N", help="Seeds the simulated start and random numbers.")
    ] = None,
    settings: options.Settings = None,
    reference: Annotated[
        str | None,
        Option(
            metavar="SPEC", help="RAD, step:RAD,AT, square:RAD,HZ, sine:RAD,HZ, FILE.csv or FILE.py:function."
        ),
    ] = None,
    x0: Annotated[str | None, Option(metavar="STATE", help="A simulated start, such as 0,0.1,0,0.")] = None,
    balance: options.Balance = None,
    offer: Annotated[
        list[str] | None,
        Option(
            metavar="CONTROLLER", help="One that the run can switch to; or classical, all, none. Repeatable."
        ),
    ] = None,
    monitor: Annotated[bool, Option("--monitor", help="Open a page that shows and steers the run.")] = False,
    estimator: Annotated[str, Option(metavar="NAME", help="default, or quanser for 50s/(s+50).")] = "default",
    log: Annotated[Path | None, Option(metavar="FILE", help="By default a new file under ./runs.")] = None,
    bus: Annotated[
        str | None,
        Option(metavar="[HOST:]PORT", help="The telemetry port. By default a free one, on loopback."),
    ] = None,
    key: options.Key = None,
    as_json: options.Json = False,
    yes: options.Yes = False,
) -> None:
    """Run a controller on a rig, with a log, telemetry and a summary."""
    arguments = options.passed_on(context, but=("as_json", "yes"))
    arguments |= {
        "x0": None if x0 is None else options.parse_value(x0),
        "settings": options.parse_settings(settings),
        "offer": offer,
        "log": log or True,
    }
    report_run(lambda: qube_rt.run(**arguments, overwrite=yes, keep=False, watcher=status_line), as_json)


def report_run(
    job: Callable[[], "qube_rt.Run"],
    as_json: bool,
    more: Callable[["qube_rt.Run"], tuple[dict[str, object], dict[str, str]]] | None = None,
) -> None:
    """Do the run, print its summary, and exit with its status. `more(run)` gives extra JSON fields and text lines."""
    try:
        result = job()
        status = 0 if result.ok else STOPPED
    except qube_rt.Interrupted as interruption:
        result, status = interruption.run, INTERRUPTED
    fields, lines = more(result) if more else ({}, {})
    lines = _summary_lines(result, figures=not more) | lines
    if result.log:
        lines["Log"] = str(result.log)
    with suppress(OSError) if status == INTERRUPTED else nullcontext():  # the terminal may be gone
        print(json.dumps(_summary_fields(result) | fields) if as_json else labelled(lines), flush=True)
    raise Exit(status)


def _summary_fields(run: "qube_rt.Run") -> dict[str, object]:
    header = run.header
    about = {"controller": header.controller["name"], "driver": header.driver, "plant": header.plant}
    return {**about, "ok": run.ok, **dataclasses.asdict(run.summary), "log": str(run.log)}


def _summary_lines(run: "qube_rt.Run", figures: bool) -> dict[str, str]:
    from qube_rt.rt_core.io.rig_file import logged_rig
    from qube_rt.rt_core.log.summary import STEADY_TIME

    summary, header = run.summary, run.header
    plant = run.plant
    joint, joint_unit, unit = (
        plant.joints[0],
        *(f" {each}".rstrip() for each in (plant.joint_units[0], plant.input_unit)),
    )
    lines = {
        "Run": f"{header.controller['name']} on {header.driver} ({header.plant}), {header.period * 1e3:g} ms",
        "Ended": f"{summary.cause} after {summary.duration:g} s",
    }
    if figures and summary.ticks:
        steady = f"{joint} error {summary.steady_error:.4f}{joint_unit}, u {summary.steady_u:.2f}{unit}"
        if summary.steady_alpha is not None:
            caught = summary.catch_time
            lines["Pendulum"] = "not upright at the end" if caught is None else f"upright from {caught:.2f} s"
            steady = f"{plant.joints[1] if plant.has_pendulum else 'lean'} {summary.steady_alpha:.4f} rad, {steady}"
        lines[f"Last {min(STEADY_TIME, summary.duration):g} s"] = f"RMS {steady}"
        lines["Peaks"] = (
            f"{joint} {summary.peak_angle:.2f}{joint_unit}; u clamped on {summary.clamped} of {summary.ticks} ticks"
        )
    if header.clock != "virtual":
        lines["Timing"] = (
            f"{summary.missed} missed; wake-up p99 {summary.lateness_p99 * 1e6:.0f} us, "
            f"worst {summary.lateness_max * 1e6:.0f}; read to write p99 {summary.busy_p99 * 1e6:.0f} us, "
            f"worst {summary.busy_max * 1e6:.0f}"
        )
        lines["Granted"] = summary.granted or "no real-time priority, pinning or locked memory"
    if summary.protection:
        lines["Guarded"] = f"by {summary.protection}"
    if header.rig and (off := logged_rig(header.rig).tests_off):
        lines["Tests off"] = ", ".join(off)
    return lines


@contextmanager
def status_line(address: str) -> Iterator[None]:
    """Show a status line by running `qube watch` as a separate process, so the loop never touches the terminal."""
    from qube_rt.rt_core.process.helper import python_command

    logging.getLogger("qube_rt").info("Telemetry on %s. Ctrl-C stops.", address)
    if not sys.stderr.isatty():
        yield
        return
    command = [*python_command("qube_rt.scripts.main"), "watch", address, "--wait", "0"]
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=sys.stderr, stderr=subprocess.DEVNULL
    ) as line:
        try:
            yield
        finally:
            with suppress(subprocess.TimeoutExpired):
                line.wait(0.3)
            line.kill()
