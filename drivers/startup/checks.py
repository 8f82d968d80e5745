"""What a check of a rig finds, at start-up or in the doctor."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from qube_rt.rt_core.mechanism.own import is_own
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig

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
        return cls(name, finding, remedy or "Check the rig and its cables, and try again")


def reversal_remedy(rig: Rig, parts: Iterable[str]) -> str:
    """A rig file that flips the signs of these parts."""
    reversed_parts = sorted({*rig.reversed} ^ {*parts})
    file = {"driver": rig.driver, "card": rig.card, "plant": rig.plant, "reversed": reversed_parts}
    lines = [f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in file.items()]
    where = "`qube doctor --rig`" if PLANTS[rig.plant].has_motor else "`qube_rt.check_driver`"
    if is_own(rig.driver) or is_own(rig.plant):
        where += (
            f", after your {'driver' if is_own(rig.driver) else 'plant'}, as in FILE.py:Class:reversed.toml"
        )
    remedy = "Run no controller yet. Save these lines as reversed.toml, or set them in your own rig file"
    return "\n".join([f"{remedy}, and pass that to {where}:", *lines])
