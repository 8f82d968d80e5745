"""Linear-quadratic state feedback."""

import math
from collections import deque
from collections.abc import Sequence
from operator import mul, sub
from types import SimpleNamespace
from typing import ClassVar

import numpy as np

from qube_rt.controllers.swingup.engagement import ENGAGE, RELEASE, Engagement
from qube_rt.models.physics.friction import Friction
from qube_rt.models.physics.linear import SmoothModel, with_latency
from qube_rt.rt_core.bus.live_parameters import ANY, POSITIVE
from qube_rt.rt_core.errors import InputError, number, vector
from qube_rt.rt_core.mechanism.scales import slopes_at_target
from qube_rt.rt_core.plant import Array, Plant
from qube_rt.rt_core.protocols import Observation, Setup

# Bryson's rule, for a plant that declares no Q: each of these errors, in the plant's own scales, costs as much as the
# input that gives the first joint ACCELERATION in those scales.
FIRST_JOINT_ERROR, OTHER_JOINT_ERROR, RATE_ERROR, ACCELERATION = 1.0, 0.4, 0.7, 1.0
MIN_EFFORT = 1e-9
REDESIGNED = {
    "live": {"K": ANY, "Q": POSITIVE, "R": (MIN_EFFORT, math.inf)},
    "redesigned": ("Q", "R"),
    "designer": f"{__name__}:design",
}


def default_weights(plant: Plant) -> Sequence[float]:
    """The diagonal of Q, for R = 1."""
    if declared := plant.default("lqr.Q"):
        return tuple(declared)
    count, scales = len(plant.joints), np.array(plant.scales)
    gains = slopes_at_target(plant, plant.parameters)[1][count:] * plant.time_scale**2 / scales
    effort = min(plant.input_limit, ACCELERATION / np.abs(gains).max())
    errors = [FIRST_JOINT_ERROR, *[OTHER_JOINT_ERROR] * (count - 1), *[RATE_ERROR / plant.time_scale] * count]
    return tuple(np.square(effort / np.multiply(errors, np.tile(scales, 2))).tolist())


def riccati_gain(a: Array, b: Array, q: Array, r: float) -> Array:
    """The discrete-time K in u = −K x, for one input."""
    from scipy.linalg import solve_discrete_are

    try:
        cost = solve_discrete_are(a, b, q, np.array([[r]]))
    except ValueError as error:
        raise InputError(f"no LQR gain exists for this rig, period, Q and R: {error}") from None
    return np.asarray((b.T @ cost @ a)[0] / (r + (b.T @ cost @ b).item()))


def design(setup: Setup, Q: list[float], R: float) -> dict[str, list[float]]:
    """The gains `K` on the state, and `pending` on the past inputs that latency has kept from acting yet."""
    states, model = len(Q), SmoothModel(setup.plant.name, setup.parameters)
    a, b = with_latency(model.linearize(setup.plant.target), setup.period, setup.latency)
    gain = riccati_gain(a, b, np.diag(Q + [0.0] * (len(a) - states)), R).tolist()
    return {"K": gain[:states], "pending": gain[states:]}


class Lqr:
    """u = K (x_ref − x), designed from the diagonal `Q` and `R` unless `K` is given.

    A designed law also allows for the rig's latency, dead band and friction, and adds
    the input that holds the reference.
    On the pendulum it gives 0 V until |α| < `engage`, and again once |α| > `release`.
    """

    live = ("_tuned",)
    balances_only = True
    tuning_ranges: ClassVar = {"Q": 30.0, "R": 30.0}
    overrides: ClassVar = {"K": ("Q", "R")}

    def __init__(
        self,
        Q: Sequence[float] | Array | None = None,
        R: float = 1.0,
        K: Sequence[float] | None = None,
        engage: float = ENGAGE,
        release: float = RELEASE,
    ) -> None:
        self.Q, self.R, self.K, self.engage, self.release = Q, R, K, engage, release
        self._check_settings()

    def _check_settings(self) -> None:
        if isinstance(Q := self.Q, np.ndarray) and Q.ndim == 2 and Q.shape[0] == Q.shape[1]:
            if np.any(np.diag(np.diag(Q)) != Q):
                raise InputError("Q must be diagonal. For other weights, design K yourself from linearize()")
            self.Q = np.diag(Q).tolist()
        self.R = number("R", self.R, MIN_EFFORT)
        self.engage, self.release = number("engage", self.engage, 0), number("release", self.release, 0)

    def prepare(self, setup: Setup) -> None:
        self._check_settings()  # again, since a wrapper passes its settings on as attributes
        states, default_q = setup.plant.states, default_weights(setup.plant)
        self._pose = setup.plant.pose
        self._engaged = Engagement(setup, self.engage, self.release)
        self._model: SmoothModel | None = None
        if self.K is not None:
            self._tuned = SimpleNamespace(live=("K",), K=vector("K", self.K, states), pending=[])
        else:
            weights = vector("Q", default_q if self.Q is None else self.Q, states, low=0)
            self._model = SmoothModel(setup.plant.name, setup.parameters)
            self._friction = Friction.of(setup.parameters)
            self._tuned = SimpleNamespace(Q=weights, R=self.R, **design(setup, weights, self.R), **REDESIGNED)
        self.gain = self._tuned.K + self._tuned.pending
        self.tunable, self.designed = ("Q" if self.K is None else "K",), {"Q": default_q, "K": self._tuned.K}

    def reset(self) -> None:
        pending = len(self._tuned.pending)
        self._inputs = deque([0.0] * pending, maxlen=pending)
        self._engaged.reset()
        self._goal = [math.nan]

    def step(self, obs: Observation) -> float:
        self._inputs.appendleft(obs.last_u)
        if not self._engaged(obs):
            return 0.0
        if obs.reference != self._goal[0]:
            self._aim(obs.reference)
        error, feedforward = list(map(sub, obs.x.tolist(), self._goal)), self._feedforward
        gain = self._tuned.K + self._tuned.pending
        if not self._model:
            return -float(sum(map(mul, gain, error)))
        rate = error[len(error) // 2]
        error += [u - feedforward for u in self._inputs]
        return self._friction.compensate(feedforward - sum(map(mul, gain, error)), rate)

    def _aim(self, reference: float) -> None:
        self._goal = self._pose(reference)
        self._feedforward = self._model.holding_input(self._goal) if self._model else 0.0
