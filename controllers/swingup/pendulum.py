"""A pendulum whose pivot the first joint carries: α'' = ω² sin α + coupling cos α q'', with α from upright."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from qube_rt.models.physics.linear import SmoothModel
from qube_rt.rt_core.mechanism.scales import can_brake
from qube_rt.rt_core.plant import Plant

SAME_COUPLING = 0.2  # the share by which the coupling's size may differ between hanging and upright


class Pendulum(NamedTuple):
    """`omega` is its natural frequency, and `gain` the first joint's acceleration for each unit of input."""

    omega: float
    coupling: float
    gain: float

    @classmethod
    def of(cls, plant: Plant, parameters: Mapping[str, float]) -> "Pendulum":
        model, (centre, upright) = SmoothModel(plant.name, parameters), plant.target[:2]
        gain, coupling = _response(plant, model, upright)
        level = model.derivative([centre, upright + math.pi / 2, 0.0, 0.0], 0.0)
        return cls(math.sqrt(abs(level[3])), coupling, gain)


def why_no_swing_up(method: str, plant: Plant) -> str | None:
    """Why a method that relies on the energy law cannot control this plant, or None."""
    if not plant.has_pendulum:
        others = "mpc" if plant.needs_raising else "pid or lqr" if len(plant.joints) == 1 else "lqr or mpc"
        return f"{method} needs the pendulum, and this rig is a {plant.name}. Try {others}"
    if plant.joints[1] not in plant.wraps:
        return f"{method} needs a pendulum that turns freely. List {plant.joints[1]} in `wraps`, or try mpc"
    if not plant.digest:  # without its equations, no more can be told
        return None
    if can_brake(plant):
        model = SmoothModel(plant.name, plant.parameters)
        upright, hanging = (_response(plant, model, plant.target[1] + turn)[1] for turn in (0.0, math.pi))
        if abs(upright + hanging) < SAME_COUPLING * abs(upright):
            return None
    return (
        f"{method} needs an input that moves the pendulum's pivot sideways, as a cart or an arm does, "
        f"and the {plant.name}'s does not. Try mpc"
    )


def _response(plant: Plant, model: SmoothModel, angle: float) -> tuple[float, float]:
    """The first joint's input gain, and the pendulum's relative to that."""
    x, u = [plant.target[0], angle, 0.0, 0.0], plant.input_limit / 2
    on, off = model.derivative(x, u), model.derivative(x, 0.0)
    return (on[2] - off[2]) / u, (on[3] - off[3]) / (on[2] - off[2])
