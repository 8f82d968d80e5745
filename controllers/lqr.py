"""Linear-quadratic state feedback."""

import math
from collections import deque
from collections.abc import Sequence
from operator import mul
from types import SimpleNamespace

import numpy as np

from qube_rt.controllers.swingup.engagement import ENGAGE, RELEASE, Lifted
from qube_rt.models.physics.friction import Friction
from qube_rt.models.physics.linear import SmoothModel, with_latency
from qube_rt.rt_core.bus.live_parameters import ANY, POSITIVE
from qube_rt.rt_core.errors import InputError, number, vector
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.protocols import Observation, Setup

WEIGHTS = {"furuta": (5.0, 30.0, 0.1, 0.1), "disk": (5.0, 0.01), "link": (400.0, 10.0)}
MIN_EFFORT = 1e-9
REDESIGNED = {
    "live": {"K": ANY, "Q": POSITIVE, "R": (MIN_EFFORT, math.inf)},
    "redesigned": ("Q", "R"),
    "designer": f"{__name__}:design",
}


def riccati_gain(a: Array, b: Array, q: Array, r: float) -> Array:
    """The discrete-time K in u = −K x, for one input."""
    from scipy.linalg import solve_discrete_are

    try:
        cost = solve_discrete_are(a, b, q, np.array([[r]]))
    except ValueError as error:
        raise InputError(f"no LQR gain exists for this rig, period, Q and R: {error}") from None
    return np.asarray((b.T @ cost @ a)[0] / (r + (b.T @ cost @ b).item()))


def design(setup: Setup, Q: list[float], R: float) -> dict[str, list[float]]:
    """The gains on the state, and on the inputs that the rig's latency still holds back."""
    states, model = len(Q), SmoothModel(setup.plant.name, setup.parameters)
    a, b = with_latency(model.linearize([0.0] * states), setup.period, setup.latency)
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

    def __init__(
        self,
        Q: Sequence[float] | Array | None = None,
        R: float = 1.0,
        K: Sequence[float] | None = None,
        engage: float = ENGAGE,
        release: float = RELEASE,
    ) -> None:
        if isinstance(Q, np.ndarray) and Q.ndim == 2 and Q.shape[0] == Q.shape[1]:
            if np.any(np.diag(np.diag(Q)) != Q):
                raise InputError("Q must be diagonal. For other weights, design K yourself from linearize()")
            Q = np.diag(Q).tolist()
        self.Q, self.R, self.K = Q, number("R", R, MIN_EFFORT), K
        self.engage = number("engage", engage, 0)
        self.release = number("release", release, 0)

    def prepare(self, setup: Setup) -> None:
        states = setup.plant.states
        self._upright = [0.0] * (len(states) - 1)
        self._lifted = Lifted(setup, self.engage, self.release)
        self._model: SmoothModel | None = None
        if self.K is not None:
            self._tuned = SimpleNamespace(live=("K",), K=vector("K", self.K, states), pending=[])
        else:
            weights = vector("Q", WEIGHTS[setup.plant.name] if self.Q is None else self.Q, states, low=0)
            self._model = SmoothModel(setup.plant.name, setup.parameters)
            self._friction = Friction.of(setup.parameters)
            self._tuned = SimpleNamespace(Q=weights, R=self.R, **design(setup, weights, self.R), **REDESIGNED)
        self.gain = self._tuned.K + self._tuned.pending

    def reset(self) -> None:
        pending = len(self._tuned.pending)
        self._inputs = deque([0.0] * pending, maxlen=pending)
        self._lifted.reset()

    def step(self, obs: Observation) -> float:
        error = obs.x.tolist()
        self._inputs.appendleft(obs.last_u)
        if not self._lifted(obs):
            return 0.0
        error[0] -= obs.reference
        gain = self._tuned.K + self._tuned.pending
        if not self._model:
            return -float(sum(map(mul, gain, error)))
        holding = self._model.input_for([obs.reference, *self._upright])
        rate = error[len(error) // 2]
        error += [u - holding for u in self._inputs]
        return self._friction.overcome(holding - sum(map(mul, gain, error)), rate)
