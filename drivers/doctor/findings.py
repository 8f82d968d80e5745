"""What the checks find, and the rig file that is made of it."""

import textwrap
from dataclasses import dataclass
from pathlib import Path

from qube_rt.drivers.startup.checks import Check
from qube_rt.rt_core.errors import DeviceError
from qube_rt.rt_core.io.files import PathLike, as_path, check_writable
from qube_rt.rt_core.io.rig_file import rig_toml, write_rig_file
from qube_rt.rt_core.rig import Rig


@dataclass
class Diagnosis:
    """`rig` holds what was measured, less what failed its check. It is None if the checks ended early."""

    checks: list[Check]
    measured: dict[str, float]
    rig: Rig | None
    path: Path | None = None

    @property
    def ok(self) -> bool:
        return not self.failures

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if check.outcome == "fail"]

    def __str__(self) -> str:
        return "\n".join(map(str, self.checks))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        if self.rig is None:
            raise DeviceError(f"there is no rig file to write: {self.failures[-1].finding}")
        check_writable(path := as_path(path), overwrite)
        lines = ["Measured by `qube doctor`.", *map(str, self.checks)]
        comments = [
            textwrap.fill(line, 110, initial_indent="# ", subsequent_indent="#      ") for line in lines
        ]
        write_rig_file(path, "\n".join([*comments, rig_toml(self.rig)]))
        self.path = path
