"""Linear models for design, and the checks that users put in their own tests."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from qube_rt.factory.controllers import borrow_controller
from qube_rt.factory.lookup import ControllerSpec
from qube_rt.models.physics.linear import SmoothModel, StateSpace, discretize
from qube_rt.rigs import RigSpec, make_rig
from qube_rt.rt_core.control.contract import check
from qube_rt.rt_core.errors import number, unknown, vector
from qube_rt.rt_core.protocols import Setup
from qube_rt.rt_core.registry import PLANTS
from qube_rt.sessions.opening import check_timing


def linearize(
    rig: RigSpec = "sim:furuta", at: str | Sequence[float] | None = None, period: float | None = None
) -> StateSpace:
    """A, B, C, D about "up", "down" or a state; by default the target. Continuous, or discrete with `period`.

    The outputs are the encoder angles. Dead band, dry friction and latency are left out.
    """
    rig = make_rig(rig)
    plant = PLANTS[rig.plant]
    states, points = plant.states, {"up": plant.default("linearize.up", plant.target), "down": plant.rest}
    if isinstance(at, str):
        if at.lower() not in points:
            raise unknown("operating point", at, points)
        at = points[at.lower()]
    point = plant.target if at is None else vector("at", at, states)
    model = SmoothModel(rig.plant, rig.parameters).jacobian(point)
    return model if period is None else discretize(model, number("the period", period, 1e-9, 10))


def check_controller(
    controller: ControllerSpec,
    rig: RigSpec = "sim:furuta",
    *,
    period: float | None = None,
    settings: Mapping[str, Any] | None = None,
) -> None:
    """Raise ContractError unless the controller gives finite voltages that `reset` makes repeatable."""
    rig = make_rig(rig)
    setup = Setup.of(rig, check_timing(rig, period, rig.simulated))
    with ExitStack() as job:
        check(borrow_controller(job, controller, settings), setup)
