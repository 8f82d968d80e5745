"""Seeded runs of users' plants with faults, or sound but far from their equations."""

import math
from pathlib import Path
from unittest.mock import patch

import numpy as np
from msgspec.structs import replace

import qube_rt
from qube_rt.controllers.excitation import Excitation
from qube_rt.rt_core.mechanism.scales import can_brake
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Fault, Push
from qube_rt.sim.driver import SimulatedDriver

HERE = Path(__file__).parent
SPECS = {
    "CartPole": f"{HERE.parents[1]}/examples/cartpole.py:CartPole",
    "Pendubot": f"{HERE.parents[1]}/examples/pendubot.py:Pendubot",
    **{
        name: f"{HERE}/plants.py:{name}"
        for name in ("Millimetres", "Slow", "Crane", "Pendulum", "BallAndBeam", "TwoPoles", "Masses")
    },
}
# How the first joint's rate changes with the last one's, when a hand acts between them: from the mass matrix.
REACTIONS = {
    "CartPole": lambda q: 0.2 * 0.4 * math.cos(q) / 1.2,
    "Millimetres": lambda q: -1000 * 0.05 * 0.12 * math.cos(q) / 0.35,
    "Slow": lambda q: 30 * 6 * math.cos(q) / 230,
    "Crane": lambda q: -2 * math.cos(q) / 7,
    "Pendubot": lambda q: -(0.016 + 0.015 * math.cos(q)) / (0.045 + 0.03 * math.cos(q)),
}
DURATION = 60  # in the plant's time scale, as all times here are


class Rough(SimulatedDriver):
    """Adds friction that the equations lack, and a hand that holds the last joint like a spring and a damper."""

    dry = viscous = 0.0
    hand = (math.inf, math.inf, 0.0)  # from, until, and its natural frequency
    grip = None

    def _integrate(self, u, latency):
        plant, x, count = self.plant, self.state, self._joints
        speed = abs(x[count])
        if self.dry:
            free = self._dynamics.accelerations(self._p, tuple(x), u, 0.0, 0.0)[0]
            gain = self._dynamics.accelerations(self._p, tuple(x), u + 1e-3, 0.0, 0.0)[0] - free
            halting = (free + x[count] / self._period) / gain * 1e-3
            most = (self.dry + self.viscous * speed * plant.time_scale / plant.scales[0]) * plant.input_limit
            u -= max(-most, min(most, halting))
        start, end, frequency = np.multiply(
            self.hand, [plant.time_scale, plant.time_scale, 1 / plant.time_scale]
        )
        if start <= self._ticks * self._period < end:
            self.grip = x[count - 1] if self.grip is None else self.grip
            step = frequency * self._period
            change = (x[-1] - frequency * step * (x[count - 1] - self.grip)) / (1 + step + step**2) - x[-1]
            x[-1] += change
            x[count] += change * REACTIONS.get(plant.name.split(".")[1], lambda q: 0.0)(x[count - 1])
        super()._integrate(u, latency)


def trial(rig, controller, seed, fault=None, error=0.3, friction=True, disturbance=None, duration=DURATION):
    """Returns the run, the simulator, and the time of the fault. A `fault` is the fields of one, without `at`."""
    plant, random = PLANTS[rig.plant], np.random.default_rng([seed, 7])
    scale, drivers = plant.time_scale, []
    true = {name: rig.parameters[name] * (1 + random.uniform(-error, error)) for name in plant.spread}
    at, size = random.uniform(2, 25) * scale, int(random.choice([-1, 1])) * random.uniform(0.5, 1)
    pushes = [
        Push(at + 8 * scale * k, size * (-1) ** k * plant.default("push.strongest"), scale / 2)
        for k in range(4)
    ]
    simulation = replace(
        qube_rt.make_rig(rig, vary=seed).simulation,
        parameters=true,
        faults=(Fault(at=at, **fault),) if fault else (),
        pushes=tuple(pushes) if disturbance == "push" else (),
    )
    rough = {"plant": plant}
    if friction and can_brake(plant):
        rough |= {"dry": random.uniform(0, 0.15), "viscous": random.uniform(0, 0.2)}
    if disturbance == "hand":
        rough["hand"] = (at / scale, at / scale + random.uniform(5, 30), random.uniform(3, 10))

    def make(*arguments):
        drivers.append(Rough(*arguments))
        vars(drivers[-1]).update(rough)
        return drivers[-1]

    centre, move = plant.target[0], 0.4 * plant.scales[0]
    options = {"reference": lambda t: centre + move * (-1) ** (t // (20 * scale)), "seed": seed}
    if controller == "lqr":
        options["x0"] = plant.pose(centre)
    with patch("qube_rt.sessions.opening.SimulatedDriver", make):
        law = Excitation(seed=seed) if controller == "collect" else controller
        run = qube_rt.run(
            law, replace(rig, simulation=simulation), duration=duration * scale, fast=True, **options
        )
    return run, drivers[0], at


def faults_for(rig):
    joints = PLANTS[rig.plant].joints
    faults = [{"kind": kind} for kind in ("frozen_encoder", "dead_motor", "reversed_motor", "reversed_arm")]
    return faults + [
        {"kind": kind, "joint": joints[-1]} for kind in ("frozen_pendulum", "reversed_pendulum") if joints[1:]
    ]


def faults_named(run):
    return [event for event in run.events if event.cause and event.cause.rig_in_doubt]
