"""The controller that brings a real rig back to its centre between episodes."""

import math
from dataclasses import replace

from qube_rt.controllers.pid import Pid
from qube_rt.models.physics.friction import Friction
from qube_rt.rt_core.protocols import Observation, Setup

CENTRING_SPEED, CENTRING_TIME = 15.0, 1.0  # mean rad/s; s added to the move, and again to settle


class Centring(Pid):
    """Takes the first joint smoothly from `angle` to 0."""

    def __init__(self, angle: float) -> None:
        super().__init__(ki=0.0)  # an integral would wind up on the way, and overshoot
        self._angle, self._move_time = angle, CENTRING_TIME + abs(angle) / CENTRING_SPEED
        self.duration = self._move_time + CENTRING_TIME

    def prepare(self, setup: Setup) -> None:
        super().prepare(setup)
        self._friction = Friction.of(setup.parameters)

    def step(self, obs: Observation) -> float:
        remaining = (1 + math.cos(math.pi * min(obs.t / self._move_time, 1.0))) / 2
        u = super().step(replace(obs, reference=self._angle * remaining))
        return self._friction.compensate(u, obs.x[len(obs.x) // 2])
