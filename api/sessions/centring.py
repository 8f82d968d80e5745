"""The controller that brings a real rig back to its centre between episodes."""

import math
from dataclasses import replace

from qube_rt.controllers.pid import Pid
from qube_rt.models.physics.friction import Friction
from qube_rt.rt_core.plant import Plant
from qube_rt.rt_core.protocols import Observation, Setup

CENTRING_SPEED, CENTRING_TIME = 15.0, 1.0  # mean rad/s; s added to the move, and again to settle
GENTLE_SPEED = 2.0  # for a plant that is no Qube, whose sizes and times these are scaled to


class Centring(Pid):
    """Takes the first joint smoothly from `angle` to its rest."""

    def __init__(self, angle: float, plant: Plant) -> None:
        super().__init__(ki=0.0)  # an integral would wind up on the way, and overshoot
        self._rest, self._offset = plant.rest[0], angle - plant.rest[0]
        speed = plant.scales[0] * (CENTRING_SPEED if plant.has_motor else GENTLE_SPEED)
        self._move_time = (CENTRING_TIME + abs(self._offset) / speed) * plant.slowness
        self.duration = self._move_time + CENTRING_TIME * plant.slowness

    def prepare(self, setup: Setup) -> None:
        super().prepare(setup)
        self._friction = Friction.of(setup.parameters)

    def step(self, obs: Observation) -> float:
        remaining = (1 + math.cos(math.pi * min(obs.t / self._move_time, 1.0))) / 2
        u = super().step(replace(obs, reference=self._rest + self._offset * remaining))
        return self._friction.compensate(u, obs.x[len(obs.x) // 2])
