"""qube doctor"""

import itertools
import json
import shutil
import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

import qube_rt
from qube_rt.rt_core.io.destinations import protecting_inputs
from qube_rt.rt_core.io.shell import shell_words
from qube_rt.scripts import options
from qube_rt.scripts.answers import answer_within
from qube_rt.scripts.rig.run import INTERRUPTED, STOPPED

if TYPE_CHECKING:
    from qube_rt.drivers.startup.checks import Check

ANSWER_TIME = 300.0  # s
LABELS = {"pass": "ok", "fail": "FAIL", "skip": "--"}


def doctor(
    rig: options.Rig = "sim:furuta",
    period: options.Period = None,
    fast: options.Fast = False,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="The rig file. By default a new one, such as doctor-qube2.toml."),
    ] = None,
    report: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="A .json file to attach to a bug report, written however the checks end."
        ),
    ] = None,
    sketch: Annotated[
        Path | None, Option(metavar="FOLDER", help="Only write the serial bridge's Arduino sketch there.")
    ] = None,
    as_json: options.Json = False,
    yes: Annotated[
        bool, Option("--yes", "-y", help="Move the motor without asking, and replace files.")
    ] = False,
) -> None:
    """Check a rig before its first run, and write what was measured to a rig file."""
    if sketch:
        from qube_rt.drivers.bridge.sketch import save_sketch

        path = save_sketch(sketch, yes)
        print(
            json.dumps({"sketch": str(path)}) if as_json else f"Wrote {path}. Upload it with the Arduino IDE."
        )
        return
    try:
        with protecting_inputs({"--out": out, "--report": report}):
            chosen = qube_rt.make_rig(rig)
        found = qube_rt.doctor(
            chosen,
            yes=yes or (bool(sys.stdin and sys.stdin.isatty()) and _ask),
            period=period,
            fast=fast,
            out=out or _unused_name(chosen.driver),
            report=report,
            overwrite=yes and (out or report) is not None,
            show=(lambda check: None) if as_json else _show,
        )
    except KeyboardInterrupt:
        print("Interrupted. The motor is off.", file=sys.stderr)
        raise Exit(INTERRUPTED) from None
    if as_json:
        checks, written = [vars(check) for check in found.checks], found.path and str(found.path)
        print(
            json.dumps(
                {
                    "ok": found.ok,
                    "simulated": chosen.simulated,
                    "checks": checks,
                    "measured": found.measured,
                    "out": written,
                    "report": report and str(report),
                }
            )
        )
    else:
        failed = ", ".join(check.name for check in found.failures)
        scope = " (simulator only: no hardware was checked)" if chosen.simulated else ""
        print(f"\nFailed: {failed}{scope}." if failed else f"\nNo check failed{scope}.")
        if found.path and failed:
            print(f"Wrote {found.path} as a record, without the values that failed.")
        elif found.path:
            print(f"Wrote {found.path}. Use it as in: qube run --rig {shell_words(found.path)}")
        else:
            print("The checks ended there, and no rig file was written.")
        if failed:
            print("Mend what failed, and then run `qube doctor` again.")
        if report:
            print(f"Wrote the report {report}.")
        elif failed:
            print("To ask for help, add --report report.json, and attach that file.")
    raise Exit(0 if found.ok else STOPPED)


def _show(check: "Check") -> None:
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    head = f"{LABELS[check.outcome]:<5}{check.name:<12}"
    for text in (check.finding, *check.remedy.splitlines()):
        print(
            textwrap.fill(text, max(width, 40), initial_indent=head, subsequent_indent=" " * len(head)),
            flush=True,
        )
        head = " " * len(head)


def _ask() -> bool:
    """Ask for confirmation. No answer within ANSWER_TIME counts as no."""
    print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
    return answer_within(ANSWER_TIME) in ("y", "yes")


def _unused_name(driver: str) -> Path:
    names = (
        Path(f"doctor-{driver}.toml" if n == 1 else f"doctor-{driver}-{n}.toml") for n in itertools.count(1)
    )
    return next(name for name in names if not name.exists())
