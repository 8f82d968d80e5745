"""Redesigning a controller for new parameters, in a separate process. Only the loop names the function to run."""

import json
import pkgutil
import subprocess
import sys
from typing import Any

from qube_rt.rt_core.errors import InputError, QubeError
from qube_rt.rt_core.process.helper import python_command

TIMEOUT = 20.0


def redesign(job: dict[str, Any], setup: dict[str, Any]) -> dict[str, Any]:
    """Call `job`'s design function in a new process. Returns the controller's new attributes."""
    try:
        done = subprocess.run(
            python_command(__name__),
            input=json.dumps([job, setup, sys.path]),
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"the redesign took over {TIMEOUT:g} s, and was dropped") from None
    if done.returncode:
        raise InputError(done.stderr.strip().rpartition("\n")[2] or "the redesign failed")
    return dict(json.loads(done.stdout))


def _design() -> None:
    job, setup, folders = json.load(sys.stdin)
    sys.path += folders
    from qube_rt.rt_core.protocols import Setup

    try:
        designed = pkgutil.resolve_name(job["function"])(Setup.from_builtins(setup), **job["settings"])
    except QubeError as error:
        sys.exit(str(error))
    json.dump(designed, sys.stdout, allow_nan=False)


if __name__ == "__main__":
    _design()
