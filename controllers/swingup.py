"""Swing-up by energy pumping, with a hand-over to any balance controller."""

import math

from qube_rt.controllers.lqr import Lqr
from qube_rt.models.dynamics import GRAVITY
from qube_rt.models.linear import SmoothModel
from qube_rt.rt_core.contract import prepare, signals_of
from qube_rt.rt_core.errors import InputError, number
from qube_rt.rt_core.protocols import Controller, Observation, Setup

TUNE = dict(centre=20.0, damping=3.0, soft=1.0, lead=1.0, surplus=0.0, catch_energy=0.3, wall=1.2, wall_gain=300.0, look=0.1)


class SwingUp:
    def __init__(
        self,
        balance: Controller | None = None,
        pump: float = 1000.0,
        acceleration: float = 100.0,
        catch: float = 0.4,
        release: float = 0.7,
    ) -> None:
        self.balance = Lqr(engage=math.pi) if balance is None else balance
        self.pump = number("pump", pump, 0)
        self.acceleration = number("acceleration", acceleration, 0)
        self.catch = number("catch", catch, 0)
        self.release = max(self.catch, number("release", release, 0))

    def prepare(self, setup: Setup) -> None:
        if setup.plant.name != "furuta":
            raise InputError(f"swingup needs the pendulum, and this rig is a {setup.plant.name}. Try pid or lqr")
        p = setup.parameters
        self._model = SmoothModel("furuta", p)
        self._frequency_squared = p["mp"] * GRAVITY * p["l"] / p["Jp"]
        self._lead = setup.latency + setup.period
        self._period = setup.period
        prepare(self.balance, setup)

    def reset(self) -> None:
        self.balance.reset()
        self._balancing = False
        self.signals = {**signals_of(self.balance), "balancing": 0.0, "energy": -1.0}

    def step(self, obs: Observation) -> float:
        T = TUNE
        theta, alpha, theta_rate, alpha_rate = x = obs.x.tolist()
        _, _, theta_acc, alpha_acc = self._model.derivative(x, obs.last_u)
        ahead = (self._lead - self._period / 2) * T["lead"]
        lead = ahead + self._period / 2
        theta_rate += theta_acc * lead
        alpha_rate += alpha_acc * lead
        theta += theta_rate * ahead
        alpha += alpha_rate * ahead
        energy = alpha_rate**2 / (4 * self._frequency_squared) + (math.cos(alpha) - 1) / 2
        if self._balancing:
            self._balancing = abs(x[1]) < self.release
        elif abs(x[1]) < self.catch and abs(energy) < T["catch_energy"]:
            self._balancing = True
            self.balance.reset()
        self.signals["balancing"], self.signals["energy"] = self._balancing, energy
        if self._balancing:
            u = self.balance.step(obs)
            self.signals.update(signals_of(self.balance))
            return u
        push = alpha_rate * math.cos(alpha)
        direction = max(-1, min(1, push / T["soft"]))
        if energy < -0.98:
            direction = math.copysign(1.0, -theta if abs(alpha_rate) < 0.5 and abs(theta_rate) < 0.5 else push)
        wanted = direction * max(-self.acceleration, min(self.acceleration, self.pump * (T["surplus"] - energy)))
        wanted -= T["centre"] * theta + T["damping"] * theta_rate
        far = theta + T["look"] * theta_rate
        wanted -= T["wall_gain"] * math.copysign(max(abs(far) - T["wall"], 0), far)
        return self._model.input_for([theta, alpha, theta_rate, alpha_rate], wanted)
