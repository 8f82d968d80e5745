"""Swing-up by energy pumping, with a hand-over to any balance controller."""

import math
from dataclasses import replace

from qube_rt.controllers.clearance import KeepClear
from qube_rt.controllers.lqr import Lqr
from qube_rt.models.dynamics import GRAVITY
from qube_rt.models.linear import SmoothModel
from qube_rt.rt_core.contract import as_number, prepare, signals_of
from qube_rt.rt_core.errors import InputError, number
from qube_rt.rt_core.estimator import RateFilter
from qube_rt.rt_core.protocols import Controller, Observation, Setup
from qube_rt.rt_core.summary import UPRIGHT

# Energy is in units of the pendulum's full lift: −1 hanging at rest, 0 upright at rest.
LOW_ENERGY = -0.73  # below it the arm pumps outright, to get started
AT_REST = 1.0  # rad/s
FADE_RATE = 5.9  # rad/s of the pendulum, below which pumping fades out
LEAD = 0.017  # s by which the state is foreseen, since the saturated motor follows late
WALL, WALL_STIFFNESS, WALL_LEAD = 1.45, 450.0, 0.07  # rad, 1/s², s: a spring that turns the arm back
NEAR_TOP = 1.3  # rad, within which a swing's apex corrects the target energy
LEARNING_RATE, TARGET_RANGE = 0.5, (-0.3, 0.4)
SETTLING_TIME = 0.5  # s upright, after which the balancer's requests pass unchecked
CATCHABLE = 0.75  # rad: the most of the falling mode, α + α'/ω, that is handed over


class SwingUp:
    """Asks for an arm acceleration that brings the pendulum's energy to `surplus` above upright.

    `pump` (rad/s² per unit of energy) is capped at `acceleration`. `stiffness` (1/s²) and `damping` (1/s)
    keep the arm near its centre. `balance` takes over within `catch` rad of upright, until `release`.
    """

    def __init__(
        self,
        balance: Controller | None = None,
        pump: float = 560.0,
        acceleration: float = 165.0,
        surplus: float = 0.15,
        stiffness: float = 78.0,
        damping: float = 12.2,
        catch: float = 0.4,
        release: float = 0.8,
    ) -> None:
        self.balance = Lqr() if balance is None else balance
        self.pump = number("pump", pump, 0)
        self.acceleration = number("acceleration", acceleration, 0)
        self.surplus = number("surplus", surplus, *TARGET_RANGE)
        self.stiffness = number("stiffness", stiffness, 0)
        self.damping = number("damping", damping, 0)
        self.catch = number("catch", catch, 0)
        self.release = max(self.catch, number("release", release, 0))

    def prepare(self, setup: Setup) -> None:
        if setup.plant.name != "furuta":
            raise InputError(
                f"swingup needs the pendulum, and this rig is a {setup.plant.name}. Try pid or lqr"
            )
        p = setup.parameters
        self._model = SmoothModel("furuta", p)
        self._keep_clear = KeepClear(setup)
        self._omega = math.sqrt(p["mp"] * GRAVITY * p["l"] / p["Jp"])
        self._lead = LEAD + setup.latency
        self._rate_lead = self._lead + RateFilter[float]().lag(setup.period)
        if taken := {"balancing", "energy"} & set(prepare(self.balance, replace(setup, handed_over=True))):
            raise InputError(f"swingup records the signal {taken.pop()!r} itself. Rename the balancer's")

    def reset(self) -> None:
        self.balance.reset()
        self._balancing = self._rising = False
        self._target, self._calm_for = self.surplus, 0.0
        self.signals = {"balancing": 0.0, "energy": -1.0, **signals_of(self.balance)}

    def step(self, obs: Observation) -> float:
        x = obs.x.tolist()
        alpha, alpha_rate = x[1], x[3]
        if self._balancing:
            self._balancing = abs(alpha) < self.release
        elif abs(alpha) < self.catch and abs(alpha + alpha_rate / self._omega) < CATCHABLE:
            self._balancing, self._rising, self._target = True, False, self.surplus
            self.balance.reset()
        self.signals["balancing"], self.signals["energy"] = float(self._balancing), self._energy(x)
        if not self._balancing:
            return self._keep_clear(x, obs.last_u, self._swing(x, obs.last_u))
        u = as_number(self.balance.step(obs))
        self.signals.update(signals_of(self.balance))
        self._calm_for = self._calm_for + obs.period if abs(alpha) < UPRIGHT else 0.0
        if self._calm_for > SETTLING_TIME or not math.isfinite(u):
            return u
        # A catch that needs more travel than there is, is better dropped and tried again.
        return self._keep_clear(x, obs.last_u, u)

    def _energy(self, x: list[float]) -> float:
        return (x[3] / (2 * self._omega)) ** 2 + (math.cos(x[1]) - 1) / 2

    def _foresee(self, x: list[float], u: float) -> list[float]:
        _, _, arm, pendulum = self._model.derivative(x, u)
        theta_rate, alpha_rate = x[2] + arm * self._rate_lead, x[3] + pendulum * self._rate_lead
        return [x[0] + theta_rate * self._lead, x[1] + alpha_rate * self._lead, theta_rate, alpha_rate]

    def _swing(self, x: list[float], last_u: float) -> float:
        theta, alpha, theta_rate, alpha_rate = ahead = self._foresee(x, last_u)
        energy = self._energy(ahead)
        if x[3]:
            # A swing that falls short, or goes over the top, shows how far off the model is.
            was_rising, self._rising = self._rising, x[1] * x[3] < 0
            if was_rising and not self._rising and abs(x[1]) < NEAR_TOP:
                self._target = _clip(self._target - LEARNING_RATE * energy, *TARGET_RANGE)
        lever = alpha_rate * math.cos(alpha)  # the energy's rate is this times the arm's acceleration
        if energy < LOW_ENERGY:
            direction = math.copysign(1.0, lever if abs(x[3]) > AT_REST else -x[0])
        else:
            direction = _clip(lever / FADE_RATE, -1.0, 1.0)
        wanted = direction * _clip(self.pump * (self._target - energy), -self.acceleration, self.acceleration)
        wanted -= self.stiffness * theta + self.damping * theta_rate
        heading = theta + WALL_LEAD * theta_rate
        wanted -= WALL_STIFFNESS * (heading - _clip(heading, -WALL, WALL))
        return self._model.input_for(ahead, wanted)


def _clip(value: float, low: float, high: float) -> float:
    return max(low, min(high, value))
