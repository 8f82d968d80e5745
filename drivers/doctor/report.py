"""The file for a bug report. docs/hardware.md describes its format. It may be made public, so it names nobody."""

import getpass
import os
import platform
import re
import socket
import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from qube_rt.drivers.doctor.examination import Examination
from qube_rt.rt_core.io.files import replacing
from qube_rt.rt_core.io.rig_file import rig_toml

FORMAT = 1
PACKAGES = ("qube-rt", "quanser-api", "pyserial", "numpy", "scipy", "numba", "msgspec", "psutil")
# The folders of an absolute path, which may have spaces in their names. A device's path is left whole.
_FOLDERS = re.compile(r"(?<![\w./\\])(?!/dev/|/sys/)(?:~|[A-Za-z]:)?[\\/]+(?:[^\s\\/][^\\/:\n]*[\\/]+)+")
_REMOTE_HOST = re.compile(r"(?<=://)(?!localhost[:/])(?:\[.*?\]|[^\s:/?]+)")


def write_report(
    path: Path,
    examination: Examination,
    period: float,
    messages: Iterable[str],
    ended: str,
    error: BaseException | None = None,
) -> None:
    """Write what is known so far. Every text that may hold a name goes through `anonymous`."""
    rig = examination.rig
    simulation = replace(rig.simulation, model=anonymous(rig.simulation.model))
    head = {
        "kind": "qube doctor report",
        "format": FORMAT,
        "written": datetime.now(UTC).isoformat(timespec="seconds"),
        "ended": ended,
        "versions": {
            "system": anonymous(platform.platform()),
            "python": platform.python_version(),
            **{name: _version(name) for name in PACKAGES},
        },
        "computer": {"machine": platform.machine(), "cores": os.cpu_count()},
        "checks": [
            vars(check) | {"finding": anonymous(check.finding), "remedy": anonymous(check.remedy)}
            for check in examination.checks
        ],
        "errors": list(_errors(error or examination.failure)),
        "messages": list(map(anonymous, messages)),
        "measured": {name: float(value) for name, value in examination.measured.items()},
        "period": float(period),
        "rig": rig_toml(replace(rig, card=anonymous(rig.card), simulation=simulation)).splitlines(),
    }
    # The head is laid out for reading, and each stretch of samples takes one line.
    text = msgspec.json.format(msgspec.json.encode(head)).removesuffix(b"\n}")
    samples = b",\n".join(map(msgspec.json.encode, examination.samples.tables()))
    with replacing(path) as scratch:
        scratch.write_bytes(b'%s,\n  "samples": [\n%s\n]}\n' % (text, samples))


def anonymous(text: str) -> str:
    """`text` without the folders of its paths, the user's name, or any computer's."""
    home, host = os.path.expanduser("~"), socket.gethostname()  # noqa: PTH111 (Path's own may raise)
    names = {Path(home).name: "USER", host: "HOST", host.partition(".")[0]: "HOST"}
    with suppress(KeyError, ImportError, OSError):  # an account with no name
        names[getpass.getuser()] = "USER"
    text = _FOLDERS.sub(".../", _REMOTE_HOST.sub("HOST", text))
    for name in sorted(names.keys() - {"", "~", "localhost"}, key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", names[name], text, flags=re.IGNORECASE)
    return text.encode(errors="replace").decode()


def _version(package: str) -> str | None:
    with suppress(PackageNotFoundError):
        return version(package)
    return None


def _errors(error: BaseException | None) -> Iterator[dict[str, Any]]:
    """The error and those behind it, even where a message for users hides them. No source or variable is quoted."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield {
            "error": anonymous("".join(traceback.format_exception_only(error)).strip()),
            "traceback": [
                anonymous(f"{frame.f_globals.get('__name__')}:{line} in {frame.f_code.co_name}")
                for frame, line in traceback.walk_tb(error.__traceback__)
            ],
        }
        error = error.__cause__ or error.__context__
