"""The cost of one run."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from qube_rt.rt_core.control.contract import as_number
from qube_rt.rt_core.errors import InputError, number, unknown
from qube_rt.rt_core.io.user_code import describe, is_code_spec, load_object
from qube_rt.rt_core.log.run import Run
from qube_rt.rt_core.plant import Array

CostSpec: TypeAlias = str | Callable[[Run], float]

# Per rad. Over 1,000 ticks, `tracking` is proportional to the sum of squared errors plus 100 × overshoot.
OVERSHOOT_PENALTY = 0.1
JUMP = 0.25  # of the reference's span: a change in one tick that counts as a step


def steps_in(levels: Array) -> Array:
    """For each change of level, 1 or −1 if it is a step up or down, and else 0."""
    changes = np.diff(levels)
    return np.asarray(np.sign(changes) * (np.abs(changes) > JUMP * np.ptp(levels)))


@dataclass(frozen=True)
class Scoring:
    """The terms of a cost, over the run from tick `first` on. `voltage` is the rig's limit.

    Positions are in the first joint's scale, so that the terms weigh alike in any units.
    """

    run: Run
    first: int
    voltage: float

    def error(self) -> float:
        errors = self.run.plant.errors(self.run.x, self.run.reference)[self.first :, 0]
        return float(np.mean((errors / self.run.plant.scales[0]) ** 2))

    def overshoot(self) -> float:
        """The furthest that the angle passes the reference, in the direction of its latest step."""
        angle, reference = self.run.x[:, 0], self.run.reference
        steps = steps_in(np.concatenate([angle[:1], reference]))
        latest = np.maximum.accumulate(np.where(steps, np.arange(len(steps)), 0))
        beyond = (angle - reference) * steps[latest]
        return float(beyond[self.first :].max(initial=0.0) / self.run.plant.scales[0])

    def tracking(self) -> float:
        return self.error() + OVERSHOOT_PENALTY * self.overshoot()

    def effort(self) -> float:
        return float(np.mean((self.run.u[self.first :] / self.voltage) ** 2))

    def catch(self) -> float:
        caught = self.run.summary.catch_time
        return np.inf if caught is None else caught


TERMS = ("tracking", "error", "overshoot", "effort", "catch")


class Cost:
    """A weighted sum such as `tracking+0.5*effort`, a function of the run, or `FILE.py:function`."""

    def __init__(self, spec: CostSpec) -> None:
        self.weights: dict[str, float] = {}
        self.function: Any = None
        if isinstance(spec, str) and not is_code_spec(spec):
            for term in re.split(r"(?<![\d.][eE])\+", spec):
                self._add(*term.rpartition("*")[::2])
            self.name = "+".join(name if w == 1 else f"{w:g}*{name}" for name, w in self.weights.items())
            return
        self.function = load_object(spec) if isinstance(spec, str) else spec
        if not callable(self.function):
            raise InputError(f"a cost is a function of the run, or a sum of {', '.join(TERMS)}; not {spec!r}")
        self.name = getattr(self.function, "__name__", type(self.function).__name__)

    def __call__(self, scoring: Scoring) -> float:
        if self.weights:
            return float(sum(weight * getattr(scoring, term)() for term, weight in self.weights.items()))
        try:
            cost = self.function(scoring.run)
        except (Exception, SystemExit) as error:
            raise InputError(f"the cost {self.name} failed with {describe(error)}") from error
        try:
            return as_number(cost)
        except TypeError:
            message = f"the cost {self.name} must return one number, not {type(cost).__name__}"
            raise InputError(message) from None

    def _add(self, weight: str, name: str) -> None:
        if (name := name.strip().lower()) not in TERMS:
            raise unknown("cost", name, [*TERMS, "a sum such as tracking+0.5*effort", "FILE.py:function"])
        try:
            size = float(weight or 1)
        except ValueError:
            raise InputError(f"the weight of {name} must be a number, not {weight!r}") from None
        self.weights[name] = self.weights.get(name, 0.0) + number(f"the weight of {name}", size, 1e-12, 1e12)
