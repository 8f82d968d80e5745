"""mpc: nonlinear model predictive control, on the rig's equations or on a learned model."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from qube_rt.controllers.mpc import design, equations, observer, stepping
from qube_rt.controllers.mpc.design import Scales
from qube_rt.controllers.mpc.model import Model, Source
from qube_rt.controllers.mpc.planner import TINY, Planner
from qube_rt.controllers.mpc.preview import ReferenceWindow
from qube_rt.controllers.mpc.problem import Objective
from qube_rt.controllers.mpc.solver import solver_for
from qube_rt.controllers.mpc.trained import MpcModel
from qube_rt.controllers.swingup.clearance import KeepClear
from qube_rt.models.prediction import LearnedModel
from qube_rt.rt_core.errors import InputError, number, vector, whole_number
from qube_rt.rt_core.io.files import PathLike
from qube_rt.rt_core.protocols import Observation, Setup

MAX_HORIZON = 400
MAX_WORK = 5e8  # multiplications in a learned model to run through a plan once a tick, for a second
LIMIT_SHARE = 0.7  # of the rig's arm and speed limits, for the soft ones
MAX_FAILURES = 20  # in a row, after which the safety layer takes over
SUBSTEP = 0.7  # the longest step of the equations, in time constants of their fastest mode
MAX_SUBSTEPS = 50
PAST_DEAD_BAND = 0.5  # of the input's scale: a finite difference that is wide enough to see past one
CLEARANCE = 0.01  # share of the rig's limit, short of which the first joint must be able to halt


class Mpc:
    """Swings up, balances and tracks by planning ahead. What is left out is derived from the plant.

    Args:
        model: A model from `qube fit`, or its file. By default it plans on the rig's equations.
        horizon: The number of steps in a plan.
        Q, R, S: The weights on each state's error, on the input, and on its change in a step.
        arm_limit, speed_limit: Soft limits on the first joint's position and rate.
        voltage: The largest input.
        trained: The model as a log keeps it.
    """

    live = ("planner",)
    trained_type = MpcModel
    tunable = ("Q", "R")
    tuning_ranges: ClassVar = {"Q": 10.0, "R": 10.0, "S": 10.0}

    def __init__(
        self,
        model: PathLike | LearnedModel | None = None,
        horizon: int | None = None,
        Q: Sequence[float] | None = None,
        R: float | None = None,
        S: float | None = None,
        arm_limit: float | None = None,
        speed_limit: float | None = None,
        voltage: float | None = None,
        trained: MpcModel | None = None,
    ) -> None:
        self.model, self.horizon, self.Q, self.R, self.S = model, horizon, Q, R, S
        self.arm_limit, self.speed_limit, self.voltage = arm_limit, speed_limit, voltage
        self._given = self.trained = trained
        self._load_model()  # now, so that it travels with the controller to other machines

    def _load_model(self) -> None:
        if self.model is None:
            self.trained = self._given
        elif not (self.trained and self.trained.name == str(self.model)):
            self.trained = MpcModel.of(self.model)

    def prepare(self, setup: Setup) -> None:
        self._load_model()  # again, since a wrapper passes its settings on as attributes
        plant, limit = setup.plant, setup.limits.voltage
        if self.trained:
            source = self.trained.source(setup)
        else:
            source = equations.source(plant.name, setup.parameters, setup.latency)
        self._voltage = limit if self.voltage is None else number("voltage", self.voltage, limit / 100, limit)
        scales = Scales.of(setup, self._voltage)
        ticks = 1 / (scales.frequency * setup.period)  # in the plant's own time
        self._stride = math.ceil(design.SHORTEST_STEP * ticks) if source.continuous else 1
        horizon = self._horizon(design.HORIZON * ticks / self._stride, source, setup.period)
        objective = self._objective(setup, scales, self._stride * setup.period)
        kernels = solver_for(
            plant.name, source.memory, (*source.modules, stepping.__name__, observer.__name__)
        )
        each_tick, each_step = (_model(source, scales, setup.period, stride) for stride in (1, self._stride))
        self.observer = observer.Observer(kernels, each_tick, scales, plant.resolution, source.latency)
        self.planner = Planner(kernels, each_step, objective, horizon, plant, scales, self.observer.errors)
        self._references = ReferenceWindow(horizon, self._stride, objective.arm_limit)
        self._friction, self._keep_clear = source.friction, KeepClear(setup, CLEARANCE)
        self.designed |= {"horizon": horizon}

    def reset(self) -> None:
        self.observer.reset()
        self._failures_in_a_row, self._compensation = 0, 0.0
        self.signals = {"failures": 0.0}

    def step(self, obs: Observation) -> float:
        elapsed = self.observer.update(obs, obs.last_u - self._compensation)
        references, start = self._references.update(obs, elapsed), self.observer.start
        shift = 0.0 if self._failures_in_a_row else elapsed / self._stride  # 0 makes the planner start afresh
        u = self.planner.solve(start, self.observer.errors, references, shift)
        if math.isnan(u):
            u, self._failures_in_a_row = 0.0, self._failures_in_a_row + 1
            self.signals["failures"] += 1
            if self._failures_in_a_row > MAX_FAILURES:
                raise RuntimeError(f"the MPC's last {MAX_FAILURES} solves failed")
        else:
            self._failures_in_a_row = 0
        x = obs.x.tolist()
        request = self._friction.compensate(u, float(start[len(x) // 2]))
        self._compensation = request - u
        return max(-self._voltage, min(self._voltage, self._keep_clear(x, obs.last_u, request)))

    def _horizon(self, derived: float, source: Source, period: float) -> int:
        if self.horizon is None:
            horizon = max(2, min(round(derived), MAX_HORIZON))
        else:
            horizon = whole_number("horizon", self.horizon, 2, MAX_HORIZON)
        if (excess := source.work * horizon / period / MAX_WORK) > 1:
            raise InputError(
                f"this model is {excess:.2g} times too large to plan {horizon} steps in {period * 1e3:g} ms. "
                "Fit a smaller one, or shorten the horizon"
            )
        return horizon

    def _objective(self, setup: Setup, scales: Scales, step: float) -> Objective:
        plant, limits, states = setup.plant, setup.limits, len(setup.plant.states)
        self.designed: dict[str, Any] = dict(zip("QRS", scales.weights(step), strict=True))
        self.designed |= {"arm_limit": LIMIT_SHARE * limits.arm, "speed_limit": LIMIT_SHARE * limits.speed}

        def setting(name: str, high: float = math.inf, low: float = TINY) -> float:
            given = getattr(self, name)
            return float(self.designed[name] if given is None else number(name, given, low, high))

        weights = np.array(self.designed["Q"] if self.Q is None else vector("Q", self.Q, plant.states, low=0))
        arm_limit, speed_limit = setting("arm_limit", limits.arm), setting("speed_limit", limits.speed)
        size = max(
            float(np.max(weights / self.designed["Q"])), 1e-6
        )  # the walls keep up with the user's weights
        walls, soft = np.full(states, size * design.FALL_WALL), np.full(states, math.inf)
        walls[states // 2], soft[states // 2] = size * design.SPEED_WALL / speed_limit**2, speed_limit
        return Objective(
            weights=weights,
            effort=setting("R", low=0.0),
            smoothness=setting("S"),
            terminal=np.zeros((states, states)),
            goal=np.zeros(states + 1),
            slope=np.zeros(states + 1),
            voltage=float(self._voltage),
            voltage_step=2.0 * self._voltage,
            reserve=0.0,
            wall=size * design.WALL / min(scales.positions[0], arm_limit) ** 2,
            arm_limit=arm_limit,
            lead=design.LEAD / scales.frequency,
            walls=walls,
            limits=soft,
            surplus=True,
            knee=size * design.KNEE / (scales.frequency * step),
        )


def _model(source: Source, scales: Scales, tick: float, stride: int) -> Model:
    differences = source.difference * np.r_[scales.states, [scales.input] * (source.memory + 1)]
    if scales.dead_band:
        differences[-1] = PAST_DEAD_BAND * scales.input
    substeps = min(max(1, math.ceil(stride * tick * scales.fastest / SUBSTEP)), MAX_SUBSTEPS)
    scratch = np.zeros(len(differences) + len(source.decay)), np.zeros((2, len(scales.positions)))
    return Model(
        source.data,
        stride * tick,
        tick,
        substeps,
        source.blend,
        scales.gain,
        differences,
        source.decay,
        *scratch,
    )
