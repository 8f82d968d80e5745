"""What a check of a rig finds, at start-up or in the doctor."""

from dataclasses import dataclass
from typing import Literal

REPAIR = "Switch the Qube off and on. If that does not help, it needs repair"


@dataclass(frozen=True)
class Check:
    name: str
    outcome: Literal["pass", "fail", "skip"]
    finding: str
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.outcome} {self.name}: {self.finding}{self.remedy and '. '}{self.remedy}"


class CheckFailed(Exception):
    """A failure after which the rig must not be moved again."""

    def __init__(self, name: str, finding: str, remedy: str) -> None:
        super().__init__(f"{finding}. {remedy}")
        self.check = Check(name, "fail", finding, remedy)

    @classmethod
    def because(cls, name: str, message: str) -> "CheckFailed":
        """From an error's message, whose first sentence is the cause."""
        finding, _, remedy = message.partition(". ")
        return cls(name, finding, remedy or "Check the Qube, its module and its cables, and try again")
