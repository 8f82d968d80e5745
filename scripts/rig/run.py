"""qube run"""

import json
import logging
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import qube_rt
from qube_rt.scripts import options

STOPPED, INTERRUPTED = 1, 130


def run(
    controller: Annotated[
        str | None,
        Argument(
            metavar="[CONTROLLER]",
            help="swingup, lqr, pid, gp-fl, koopman-mpc, et-irl, ddpg, a trained or tuned file, or FILE.py:Class.",
        ),
    ] = None,
    rig: options.Rig = "sim:furuta",
    duration: Annotated[float, Option(metavar="S", help="How long to run; inf runs until stopped.")] = 10.0,
    period: options.Period = 0.01,
    fast: options.Fast = False,
    seed: Annotated[
        int | None, Option(metavar="N", help="Seeds the simulated start and random numbers.")
    ] = None,
    settings: options.Settings = None,
    reference: Annotated[
        str,
        Option(
            metavar="SPEC", help="RAD, step:RAD,AT, square:RAD,HZ, sine:RAD,HZ, FILE.csv or FILE.py:function."
        ),
    ] = "0",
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
    report_run(
        lambda: qube_rt.run(
            controller,
            rig,
            duration=duration,
            period=period,
            fast=fast,
            seed=seed,
            x0=None if x0 is None else options.parse_value(x0),
            reference=reference,
            settings=options.parse_settings(settings),
            balance=balance,
            estimator=estimator,
            log=log or True,
            overwrite=yes,
            bus=bus,
            key=key,
            offer=offer,
            monitor=monitor,
            keep=False,
            watcher=status_line,
        ),
        as_json,
    )


def report_run(
    job: Callable[[], "qube_rt.Run"],
    as_json: bool,
    more: Callable[["qube_rt.Run"], tuple[dict[str, object], dict[str, str]]] | None = None,
) -> None:
    """Do the run, print its summary, and exit with its status. `more(run)` gives extra JSON fields and text lines."""
    from qube_rt.scripts.report import labelled, summary_fields, summary_lines

    try:
        result = job()
        status = 0 if result.ok else STOPPED
    except qube_rt.Interrupted as interruption:
        result, status = interruption.run, INTERRUPTED
    fields, lines = more(result) if more else ({}, {})
    lines = summary_lines(result, figures=not more) | lines | ({"Log": str(result.log)} if result.log else {})
    with suppress(OSError) if status == INTERRUPTED else nullcontext():  # the terminal may be gone
        print(json.dumps(summary_fields(result) | fields) if as_json else labelled(lines), flush=True)
    raise Exit(status)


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
