"""What each trial of a study is: the rig, the reference, the duration and the cost."""

import zlib
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from qube_rt.controllers.swingup.engagement import RELEASE
from qube_rt.controllers.tuner.costs import Cost, CostSpec, steps_in
from qube_rt.controllers.tuner.storage.fingerprints import fingerprint
from qube_rt.rt_core.control.reference import Reference, ReferenceSpec, check_reach, make_reference
from qube_rt.rt_core.errors import InputError, number
from qube_rt.rt_core.io.rig_file import rig_toml
from qube_rt.rt_core.plant import Plant
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig

SQUARE_WAVE = "square:0.5,0.25"
MAX_DURATION = 600.0


def is_upright(plant: Plant, x0: list[float] | None) -> bool:
    return plant.has_pendulum and x0 is not None and bool(np.cos(x0[1]) > np.cos(RELEASE))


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
        duration: float,
        raising: bool,
    ) -> "Task":
        measure = Cost(cost if cost is not None else "catch" if raising else "tracking+effort")
        if (catching := "catch" in measure.weights) and not PLANTS[rig.plant].has_pendulum:
            raise InputError(f"the catch time needs the pendulum, and this rig is a {rig.plant}")
        trajectory = make_reference(reference if reference is not None else 0.0 if catching else SQUARE_WAVE)
        check_reach(trajectory, rig.limits.arm)
        duration = number("a trial's duration, in seconds,", duration, 10 * period, MAX_DURATION)
        if "overshoot" in measure.weights:
            levels = [x0[0] if x0 else 0.0, *map(trajectory, np.arange(0, duration - 1e-9, period).tolist())]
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
