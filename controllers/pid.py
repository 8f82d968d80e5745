"""PID control of the first joint's angle."""

import math
from types import SimpleNamespace
from typing import ClassVar

from qube_rt.models.physics.linear import SmoothModel
from qube_rt.rt_core.bus.live_parameters import ANY, POSITIVE
from qube_rt.rt_core.errors import number
from qube_rt.rt_core.mechanism.scales import can_brake
from qube_rt.rt_core.plant import Plant
from qube_rt.rt_core.protocols import Observation, Setup

MAX_PHASE_LAG = 0.25  # rad that delay may cost at the default bandwidth
LIVE = {"kp": ANY, "ki": ANY, "kd": ANY, "tf": POSITIVE}


class Pid:
    """A gain left out is designed from the rig. The derivative is of the angle, so a step gives no kick.

    `tf` is the derivative filter's time constant, in s. The integral halts while the input saturates.
    """

    live = ("_tuned",)
    ignores_pendulum = True
    tuning_ranges: ClassVar = {"kp": 10.0, "ki": 30.0, "kd": 10.0}

    @staticmethod
    def unsuited_to(plant: Plant) -> str | None:
        if not can_brake(plant):
            return f"pid needs an input that drives {plant.joints[0]} directly. Try lqr or mpc"
        return None

    def __init__(
        self, kp: float | None = None, ki: float | None = None, kd: float | None = None, tf: float = 0.005
    ) -> None:
        self.kp, self.ki, self.kd = (
            None if gain is None else number(name, gain)
            for name, gain in (("kp", kp), ("ki", ki), ("kd", kd))
        )
        self.tf = number("tf", tf, 0)

    def prepare(self, setup: Setup) -> None:
        plant = setup.plant
        model = SmoothModel(plant.name, setup.parameters)
        # Well below its natural frequency, a hanging pendulum only adds inertia, as a horizontal one does.
        state = [plant.rest[0], plant.target[1] + math.pi / 2, 0.0, 0.0] if plant.has_pendulum else plant.rest
        gain = model.drift_and_gain(state)[1]
        damping = -model.linearize(state).A[len(plant.joints), len(plant.joints)]
        error = plant.default("pid.saturating_error", plant.scales[0])
        bandwidth = min(
            (abs(gain) * setup.limits.voltage / error) ** 0.5,
            MAX_PHASE_LAG / (setup.period + setup.latency + self.tf),
        )
        designed = (bandwidth**2, bandwidth**3 / 6, max(1.8 * bandwidth - damping, 0.0))
        self.gain = [
            float(design / gain) if given is None else given
            for given, design in zip((self.kp, self.ki, self.kd), designed, strict=True)
        ]
        self.designed = dict(zip(("kp", "ki", "kd"), self.gain, strict=True))
        self.tunable = tuple(name for name, value in self.designed.items() if value)
        self._tuned = SimpleNamespace(live=LIVE, tf=self.tf, **self.designed)

    def reset(self) -> None:
        self._rate = 0.0
        self.signals = {"integral": 0.0}

    def step(self, obs: Observation) -> float:
        tuned = self._tuned
        kp, ki, kd = tuned.kp, tuned.ki, tuned.kd
        x, dt = obs.x.tolist(), obs.reading.dt
        error = obs.reference - x[0]
        self._rate += (x[len(x) // 2] - self._rate) * dt / (dt + tuned.tf)
        u = kp * error + self.signals["integral"] - kd * self._rate
        if abs(u) < obs.limits.voltage or u * ki * error < 0:
            self.signals["integral"] += ki * error * dt
        return float(u)
