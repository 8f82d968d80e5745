"""gp-fl: cancel the learned f and g, and ask the first joint for an acceleration."""

import math
from dataclasses import dataclass
from operator import mul
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from qube_rt.controllers.gp_fl.law import wanted_rate
from qube_rt.controllers.gp_fl.online import OnlineLearner
from qube_rt.controllers.lqr import default_weights, riccati_gain
from qube_rt.controllers.shipped import load_shipped
from qube_rt.controllers.swingup.energy_law import EnergyLaw
from qube_rt.controllers.swingup.pendulum import Pendulum, why_no_swing_up
from qube_rt.controllers.swingup.rocking import Rocking, needs_rocking
from qube_rt.models.gp.arm import ArmModel, inputs_of, why_no_gp
from qube_rt.models.physics.linear import StateSpace, discretize
from qube_rt.rt_core.errors import InputError, number
from qube_rt.rt_core.io.store import Storable, Stored, check_fits
from qube_rt.rt_core.plant import Plant, wrap
from qube_rt.rt_core.protocols import Observation, Setup
from qube_rt.rt_core.registry import PLANTS

KIND = "gp-fl"
RATE = 5.0  # 1/s on the Qube: the least default kc and lam, unless the plant declares another
STIFFNESS = 3.0  # by default the feedback outweighs f this many times, half a scale from the target
RATE_RANGE = (1e-3, math.inf)
GAIN_RANGE = (0.25, 4.0)  # ĝ is kept within these multiples of its prior mean
BETA = 3.0
FRICTION_FADE = 0.1  # scales the spans over which friction compensation fades in, with one joint
BALANCE_EFFORT = 1.0  # the LQR's R on the voltage. It is divided by g² to weigh the acceleration


def default_rate(arm: ArmModel) -> float:
    """kc and lam. Where f is large, so is what a change in the rig leaves uncancelled."""
    plant = PLANTS[arm.plant]
    move = plant.scales[0] / 2
    poses = (np.array(plant.pose(plant.target[0] + side * move)) for side in (-1, 1))
    drift = max(abs(arm.gp.at(inputs_of(arm.plant, pose))[0]) for pose in poses)
    return float(plant.default("gp-fl.rate", max(RATE / plant.slowness, math.sqrt(STIFFNESS * drift / move))))


@dataclass(frozen=True)
class TrainedGp(Storable):
    """The Gaussian process of the first joint's f and g. `file` is where it was read from."""

    arm: ArmModel
    file: Path | None = None

    def stored(self) -> Stored:
        return self.arm.stored(KIND)

    @classmethod
    def from_stored(cls, stored: Stored, path: Path) -> "TrainedGp":
        return cls(ArmModel.from_stored(stored, str(path)), path)


class GpFl:
    """docs/gp.md explains the settings. Without `trained` it takes the shipped process for the plant."""

    live = ("_tuned",)
    trained_type = TrainedGp

    @staticmethod
    def unsuited_to(plant: Plant) -> str | None:
        return why_no_swing_up(KIND, plant) if plant.has_pendulum else why_no_gp(KIND, plant, "lqr or mpc")

    def __init__(
        self,
        trained: TrainedGp | None = None,
        kc: float | None = None,
        lam: float | None = None,
        beta: float = BETA,
        online: bool = False,
        prior: bool = False,
    ) -> None:
        self._given, self.beta = trained, number("beta", beta, 0)
        self.kc, self.lam = (
            None if rate is None else number(name, rate, *RATE_RANGE)
            for name, rate in (("kc", kc), ("lam", lam))
        )
        if not isinstance(online, bool) or not isinstance(prior, bool):
            raise InputError("online and prior are true or false")
        self.online, self.prior = online, prior

    def prepare(self, setup: Setup) -> None:
        self._plant = plant = setup.plant
        self.trained = self._given or TrainedGp.from_stored(*load_shipped(KIND, plant.name))
        self._arm = arm = self.trained.arm
        check_fits(str(self.trained.file or "this gp-fl"), (arm.plant, arm.period), plant.name, setup.period)
        self._learner = OnlineLearner(arm) if self.online else None
        self._energy_law = EnergyLaw() if plant.has_pendulum else None
        self._rocking = (
            Rocking(setup, lambda x: arm.gp.at(inputs_of(arm.plant, np.array(x))))
            if needs_rocking(setup)
            else None
        )
        if not self._energy_law:
            kc, lam = self.kc or default_rate(arm), self.lam or default_rate(arm)
            self._tuned = SimpleNamespace(live=dict.fromkeys(("kc", "lam"), RATE_RANGE), kc=kc, lam=lam)
            return
        if self.kc or self.lam:
            raise InputError("kc and lam are for a single joint; the pendulum's outer law sets its own gains")
        gravity, coupling, damping = arm.pendulum
        if gravity <= 0 or coupling * Pendulum.of(plant, setup.parameters).coupling <= 0:
            raise InputError(
                "this gp-fl's data shows no pendulum that can be balanced. Check its signs and zero"
            )
        self._energy_law.design(setup, Pendulum(math.sqrt(gravity), coupling, arm.gp.b))
        a = np.array([[0, 0, 1, 0], [0, 0, 0, 1], [0, 0, 0, 0], [0, gravity, 0, -damping]])
        model = discretize(StateSpace(a, np.array([[0, 0, 1, coupling]]).T, a[:0], a[:0]), setup.period)
        effort = BALANCE_EFFORT / self._estimate(list(plant.target))[1] ** 2
        gain = riccati_gain(model.A, model.B, np.diag(default_weights(plant)), effort).tolist()
        self._tuned = SimpleNamespace(live=("outer_gain",), outer_gain=gain)

    def reset(self) -> None:
        self._compensation = 0.0
        if self._rocking:
            self._rocking.reset()
        self.signals = {"f": 0.0, "g": 0.0, "sigma": 0.0, "balancing" if self._energy_law else "bound": 0.0}
        if self._learner:
            self._learner.reset()
        if self._energy_law:
            self._energy_law.restart()

    def step(self, obs: Observation) -> float:
        x, effective_input, signals = obs.x.tolist(), obs.last_u - self._compensation, self.signals
        if self._learner:
            self._learner.update(obs, effective_input)
        if self._rocking and (u := self._rocking(x)) is not None:
            self._compensation = 0.0
            return u
        if self._energy_law:
            state, wanted = self._outer_law(self._energy_law, x, obs.reference, effective_input)
            rate, fade = x[2], 1.0
        else:
            # The estimated rate lags by half a period, so the reference's rate is delayed to match.
            acceleration, speed = obs.reference_acceleration, obs.reference_rate
            errors = self._error(x, obs.reference), x[1] - speed + acceleration * obs.period / 2
            state, wanted = x, wanted_rate(errors, acceleration, (self._tuned.lam,), self._tuned.kc)
            # A slow disk needs hundredths of a volt, so friction is compensated sharply, by the wanted rate.
            rate, fade = speed - self._tuned.lam * errors[0], FRICTION_FADE
        signals["f"], signals["g"] = f, g = self._estimate(state)
        u, limit = (wanted - f) / g, obs.limits.voltage
        signals["sigma"] = sigma = self._sigma(max(-limit, min(limit, u)))
        if not self._energy_law:
            signals["bound"] = max(signals["bound"], self.beta * sigma / (self._tuned.kc * self._tuned.lam))
        applied = self._arm.friction.compensate(u, rate, fade)
        self._compensation = applied - u
        return applied

    def _outer_law(
        self, energy_law: EnergyLaw, x: list[float], reference: float, effective_input: float
    ) -> tuple[list[float], float]:
        energy_law.hands_over(x)
        self.signals["balancing"] = float(energy_law.is_balancing)
        if energy_law.is_balancing:
            gain = self._tuned.outer_gain
            errors = self._error(x, reference), x[1] - self._plant.target[1], *x[2:]
            return x, -sum(map(mul, gain, errors))
        f, g = self._estimate(x)
        arm = f + g * effective_input
        return energy_law.swing(x, arm, float(self._arm.pendulum_acceleration(x[1], x[2], x[3], arm)))

    def _error(self, x: list[float], reference: float) -> float:
        """The first joint's, the short way round if it wraps."""
        return wrap(x[0] - reference) if self._plant.joints[0] in self._plant.wraps else x[0] - reference

    def _estimate(self, x: list[float]) -> tuple[float, float]:
        """Far from the data both fall back to the prior, which leaves plain linear feedback."""
        gp, point = self._arm.gp, inputs_of(self._arm.plant, np.array(x))
        f, g = (0.0, gp.b) if self.prior else gp.at(point)
        if self._learner:
            online_f, online_g = self._learner.gp.at(point)
            f, g = f + online_f, g + online_g
        low, high = sorted(share * gp.b for share in GAIN_RANGE)
        return f, max(low, min(high, g))

    def _sigma(self, u: float) -> float:
        gp = self._arm.gp
        assert gp.f and gp.g  # noqa: PT018
        variance = gp.f.scale**2 + (gp.g.scale * u) ** 2 if self.prior else gp.variance(u)
        return math.sqrt(variance + (self._learner.gp.variance(u) if self._learner else 0.0))
