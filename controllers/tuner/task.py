"""What each trial of a study is: the rig, the reference, the duration and the cost."""

import zlib
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from qube_rt.controllers.swingup.engagement import RELEASE
from qube_rt.controllers.tuner.costs import Cost, CostSpec, steps_in
from qube_rt.controllers.tuner.storage.fingerprints import fingerprint
from qube_rt.rt_core.control.reference import (
    Reference,
    ReferenceSpec,
    check_reach,
    make_reference,
    piecewise_linear,
)
from qube_rt.rt_core.errors import InputError, number
from qube_rt.rt_core.io.rig_file import rig_toml
from qube_rt.rt_core.plant import Plant
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig

# For the Qube: the default trial's square wave in rad and Hz, and its duration in s. Other plants' are scaled.
SQUARE_SIZE, SQUARE_HERTZ, DURATION = 0.5, 0.25, 10.0
MAX_DURATION = 600.0


def is_upright(plant: Plant, x0: list[float] | None) -> bool:
    return bool(plant.upright and plant.lean(x0 or plant.rest, plant.target[0]) < RELEASE)


def _square_wave(plant: Plant, duration: float) -> Reference:
    size, hertz = (
        float(f"{each:.3g}") for each in (SQUARE_SIZE * plant.scales[0], SQUARE_HERTZ / plant.slowness)
    )
    if not (centre := plant.target[0]):
        return make_reference(f"square:{size},{hertz}")
    edges = np.arange(0.0, duration + 1 / hertz, 0.5 / hertz)
    levels = centre + size * (-1.0) ** np.arange(len(edges) - 1)
    return piecewise_linear(
        np.repeat(edges, 2)[1:-1].tolist(), np.repeat(levels, 2).tolist(), "a square wave"
    )


@dataclass(frozen=True)
class Task:
    rig: Rig
    period: float
    x0: list[float] | None
    cost: Cost
    reference: Reference
    duration: float

    @classmethod
    def of(
        cls,
        rig: Rig,
        period: float,
        x0: list[float] | None,
        cost: CostSpec | None,
        reference: "ReferenceSpec | None",
        duration: float | None,
        raising: bool,
    ) -> "Task":
        measure = Cost(cost if cost is not None else "catch" if raising else "tracking+effort")
        plant = PLANTS[rig.plant]
        if (catching := "catch" in measure.weights) and not plant.upright:
            raise InputError(f"the catch time needs the pendulum, and this rig is a {rig.plant}")
        duration = min(round(DURATION * plant.slowness, 1), MAX_DURATION) if duration is None else duration
        duration = number("a trial's duration, in seconds,", duration, 10 * period, MAX_DURATION)
        if reference is None and not catching and plant.follows[0]:
            trajectory = _square_wave(plant, duration)
        else:
            trajectory = make_reference(plant.target[0] if reference is None else reference, plant)
        check_reach(trajectory, rig.limits.arm)
        if "overshoot" in measure.weights:
            levels = [(x0 or plant.rest)[0], *map(trajectory, np.arange(0, duration - 1e-9, period).tolist())]
            if not steps_in(np.array(levels)).any():
                raise InputError(
                    f"overshoot is measured after a step, and the reference {trajectory.record['spec']} has none "
                    f"in {duration:g} s. Use one such as square:0.5, or the cost error"
                )
        return cls(rig, period, x0, measure, trajectory, duration)

    @property
    def varies_start(self) -> bool:
        """Whether each trial starts elsewhere. A swing-up that is tuned on one start can be slow from others."""
        return self.rig.simulated and self.x0 is None and "catch" in self.cost.weights

    def conditions(self) -> dict[str, Any]:
        reference = self.reference.record
        points = f" {zlib.crc32(msgspec.json.encode(reference)):08x}" if reference.keys() - {"spec"} else ""
        about = {"cost": self.cost.name, "reference": reference["spec"] + points, "duration": self.duration}
        if self.cost.function:
            about["cost's code or values"] = fingerprint(self.cost.function)
        return about | {"x0": self.x0, "rig": rig_toml(self.rig)}
