"""The values that a controller works with now, and what to tune when nothing is said."""

from typing import Any

import numpy as np

from qube_rt.controllers.lqr import WEIGHTS, Lqr
from qube_rt.controllers.pid import Pid
from qube_rt.controllers.swingup.controller import SwingUp
from qube_rt.controllers.tuner.search.space import Range
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.protocols import Controller, Setup

PID_GAINS = ("kp", "ki", "kd")
PUMPING = ("pump", "acceleration", "surplus", "stiffness", "damping")
FACTOR = 3.0  # a default range runs from this much smaller to this much larger
FACTORS = {(Pid, "kp"): 10.0, (Pid, "ki"): 30.0, (Pid, "kd"): 10.0, (Lqr, "Q"): 30.0, (Lqr, "R"): 30.0}


def usual_parameters(controller: Controller) -> tuple[str, ...]:
    if isinstance(controller, SwingUp):
        return PUMPING
    if isinstance(controller, Pid):
        return tuple(name for name, gain in zip(PID_GAINS, controller.gain, strict=True) if gain)
    if isinstance(controller, Lqr):
        return ("Q",) if controller.K is None else ("K",)
    raise InputError(f"say what to tune in {type(controller).__name__}, as in --param NAME=LOW:HIGH")


def designed(controller: Controller, name: str, setup: Setup) -> Any:
    """A prepared built-in's own choice for a setting that was left out."""
    if isinstance(controller, Pid) and name in PID_GAINS:
        return controller.gain[PID_GAINS.index(name)]
    if isinstance(controller, Lqr):
        return {"Q": WEIGHTS[setup.plant.name], "K": controller.gain[: len(setup.plant.states)]}.get(name)
    return None


def usual_range(controller: Controller, name: str, value: float) -> Range:
    """Around a working value that is not 0."""
    if isinstance(controller, SwingUp) and name == "surplus":
        return Range(min(value, -0.1), 0.4)
    factor = FACTORS.get((type(controller), name), FACTOR)
    low, high = (float(f"{end:.3g}") for end in np.sort([value / factor, value * factor]))
    return Range(low, high, log=True)
