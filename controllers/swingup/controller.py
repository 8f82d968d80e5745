"""Swing-up by energy pumping, with a hand-over to any balance controller."""

import math
from dataclasses import dataclass, field, replace
from typing import ClassVar

from qube_rt.controllers.lqr import Lqr
from qube_rt.controllers.swingup.clearance import KeepClear
from qube_rt.controllers.swingup.energy_law import RANGES, EnergyLaw
from qube_rt.controllers.swingup.pendulum import Pendulum, why_no_swing_up
from qube_rt.models.physics.linear import SmoothModel
from qube_rt.rt_core.bus.live_parameters import ANY
from qube_rt.rt_core.control.contract import as_number, prepare, signals_of
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.log.summary import UPRIGHT
from qube_rt.rt_core.plant import Plant
from qube_rt.rt_core.protocols import Controller, Observation, Setup

SETTLING_TIME = 0.5  # s upright on the Qube, after which the balancer's requests pass unchecked


@dataclass
class SwingUp(EnergyLaw):
    """Raises the pendulum, then hands over to `balance`. The rig's equations give the law's voltage."""

    balance: Controller = field(default_factory=Lqr)
    live: ClassVar = {"balance": ANY, **RANGES}
    wraps = "balance"
    tunable = ("pump", "acceleration", "surplus", "stiffness", "damping")
    tuning_ranges: ClassVar = {"surplus": (-0.1, 0.4)}

    @staticmethod
    def unsuited_to(plant: Plant) -> str | None:
        return why_no_swing_up("swingup", plant)

    def prepare(self, setup: Setup) -> None:
        p, self._top = setup.parameters, setup.plant.target[1]
        self._model, self._keep_clear = SmoothModel(setup.plant.name, p), KeepClear(setup)
        self.design(setup, Pendulum.of(setup.plant, p))
        if taken := {"balancing", "energy"} & set(prepare(self.balance, replace(setup, handed_over=True))):
            raise InputError(f"swingup records the signal {taken.pop()!r} itself. Rename the balancer's")

    def reset(self) -> None:
        self.balance.reset()
        self.restart()
        self._upright_for = 0.0
        self.signals = {"balancing": 0.0, "energy": -1.0, **signals_of(self.balance)}

    def step(self, obs: Observation) -> float:
        x = obs.x.tolist()
        if self.hands_over(x):
            self.balance.reset()
        self.signals["balancing"], self.signals["energy"] = float(self.is_balancing), self.energy(x)
        if not self.is_balancing:
            ahead, wanted = self.swing(x, *self._model.derivative(x, obs.last_u)[2:])
            return self._keep_clear(x, obs.last_u, self._model.input_for(ahead, wanted))
        u = as_number(self.balance.step(obs))
        self.signals.update(signals_of(self.balance))
        self._upright_for = self._upright_for + obs.period if abs(x[1] - self._top) < UPRIGHT else 0.0
        if self._upright_for > SETTLING_TIME * self._slowness or not math.isfinite(u):
            return u
        # If the catch would run the arm into its limit, it is better to drop the pendulum and try again.
        return self._keep_clear(x, obs.last_u, u)
