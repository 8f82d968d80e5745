"""What the checks find, and the rig file that is made of it."""

import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from qube_rt.rt_core.errors import DeviceError
from qube_rt.rt_core.files import PathLike, as_path, check_writable, replacing
from qube_rt.rt_core.rig import Rig
from qube_rt.rt_core.rig_file import rig_toml

REPAIR = "Switch the Qube off and on. If that does not help, it needs repair"


@dataclass(frozen=True)
class Check:
    name: str
    outcome: Literal["pass", "fail", "skip"]
    finding: str
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.outcome} {self.name}: {self.finding}{self.remedy and '. '}{self.remedy}"


class Unfit(Exception):
    """A failure after which the rig must not be moved again."""

    def __init__(self, name: str, finding: str, remedy: str) -> None:
        super().__init__(finding)
        self.check = Check(name, "fail", finding, remedy)

    @classmethod
    def because(cls, name: str, message: str) -> "Unfit":
        """From an error's message, whose first sentence is the cause."""
        finding, _, remedy = message.partition(". ")
        return cls(name, finding, remedy or "Check the Qube, its module and its cables, and try again")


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
        with replacing(path) as scratch:
            scratch.write_text("\n".join([*comments, rig_toml(self.rig)]), encoding="utf-8")
        self.path = path
