"""The signals of `qube collect`: each keeps the arm clear of its limits, and rests a hot motor."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from qube_rt.controllers.lqr import Lqr
from qube_rt.controllers.pid import Pid
from qube_rt.controllers.swingup.clearance import KeepClear
from qube_rt.controllers.swingup.controller import SwingUp
from qube_rt.models.physics.linear import SmoothModel
from qube_rt.rt_core.control.contract import prepare
from qube_rt.rt_core.errors import InputError, number, unknown
from qube_rt.rt_core.mechanism.scales import can_brake
from qube_rt.rt_core.plant import Plant
from qube_rt.rt_core.protocols import Controller, Observation, Setup

SIGNALS = ("mix", "sine", "chirp", "noise", "free")
AMPLITUDES = {"mix": 5.0, "sine": 5.0, "chirp": 3.0, "noise": 4.0, "free": 5.0}
FULL_SCALE = 8.0  # the input limit that those are for. They are scaled to any other
# Times and angles are for the Qube too. Other plants' are in proportion to their own scales.
SINE_HERTZ, SINE_ARM = 0.5, math.radians(70)
LOOK_AHEAD = 0.12  # s by which the arm's angle is predicted. Reversing only at 70° would hit the stops
CHIRP_HERTZ = (0.3, 12.0)
HOT, COOLED = 0.8, 0.55  # shares of the heat limit
CLEARANCE = 0.17  # share of the arm's limit: these signals whirl the pendulum, and the rig is not yet known
WHIRLING = 33.0  # rad/s: any faster, the pendulum overpowers the motor
CALMING_TIME = 0.4  # s for which the input then stays off
CENTRING = 0.8  # V/rad
HELD_SHARE = 0.25  # of a signal, that is added to the input of a servo which must not let go

Law = Callable[[Observation, float], float]  # of the observation, and the time since its segment began


def _restraint(setup: Setup, amplitude: float) -> tuple[float, float]:
    """PD gains for a first joint that would run away, or else zeros."""
    plant, model = setup.plant, SmoothModel(setup.plant.name, setup.parameters)
    joints, (drift, gain) = len(plant.joints), model.drift_and_gain(plant.rest)
    moving = [*plant.rest[:joints], 1e-3, *plant.rest[joints + 1 :]]
    damped = model.drift_and_gain(moving)[0] < drift - 1e-9
    if plant.has_motor or (damped and plant.travel == math.inf) or plant.joints[0] in plant.wraps:
        return 0.0, 0.0
    stiffness = math.copysign(amplitude / min(setup.limits.arm, math.pi * plant.scales[0]), gain)
    return (
        (2 * stiffness, 2 * math.sqrt(2 * stiffness * gain) / gain)
        if joints == 1
        else (stiffness, math.sqrt(stiffness * gain) / gain)
    )


def _servo_for(plant: Plant) -> Controller:
    """A controller that takes the plant to its target, and follows a reference there."""
    if plant.has_motor:
        return SwingUp() if plant.has_pendulum else Pid()
    if plant.needs_raising:
        from qube_rt.controllers.mpc.controller import (
            Mpc,  # imported late: the Qube's signals need none of it
        )

        return Mpc()
    return Pid() if len(plant.joints) == 1 else Lqr()


class Excitation:
    """The controller of `qube collect`: a series of segments of a few seconds, each drawn at random."""

    def __init__(self, signal: str = "mix", amplitude: float | None = None, seed: int = 0) -> None:
        if signal not in SIGNALS:
            raise unknown("signal", signal, SIGNALS)
        self.signal, self.seed = signal, seed
        self.amplitude = AMPLITUDES[signal] if amplitude is None else number("the amplitude", amplitude, 1e-9)
        self._cap = math.inf if amplitude is None else self.amplitude

    def prepare(self, setup: Setup) -> None:
        plant, self._setup, self._pendulum = (
            setup.plant,
            setup,
            setup.plant.has_pendulum and setup.plant.has_motor,
        )
        if self._cap < math.inf:
            number(
                "the amplitude",
                self._cap,
                0,
                max(setup.limits.voltage, AMPLITUDES[self.signal] * plant.has_motor),
            )
        self._size = self.amplitude * (plant.input_limit / FULL_SCALE if self._cap == math.inf else 1.0)
        # A plant that would fall or run away by itself is excited while the servo holds it.
        self._held = not plant.needs_raising and (bool(plant.upright) or not can_brake(plant))
        if self._held and self.signal == "free":
            raise InputError(f"the {plant.name} cannot be left to itself. Choose another signal")
        self._size = min(self._size, 2 * plant.default("push.strongest")) if self._held else self._size
        self._keep_clear = KeepClear(setup, CLEARANCE)
        self._restraint = (0.0, 0.0) if self._held else _restraint(setup, self._size)
        self._swings_up, self._servo, self._slowness = plant.needs_raising, _servo_for(plant), plant.slowness
        prepare(self._servo, setup)
        self._resets = 0

    def reset(self) -> None:
        self._random = np.random.default_rng([self.seed, self._resets])
        self._segments = self._plan()
        self._began, self._length, self._resting = 0.0, -math.inf, False
        self._calm_from = 0.0
        self._servo.reset()
        self.signals = {"resting": 0.0}

    def step(self, obs: Observation) -> float:
        self._resets = round(obs.t)  # so that a run that resumes after a trip does not repeat itself
        if (obs.t - self._began) / self._slowness >= self._length:
            self._serving = False
            self._length, self._law = next(self._segments)
            self._began = obs.t
        self._resting = obs.heat > (COOLED if self._resting else HOT)
        self.signals["resting"] = float(self._resting)
        whirling = self._pendulum and abs(obs.x[3]) > WHIRLING
        self._calm_from = obs.t + CALMING_TIME if whirling else self._calm_from
        elapsed = (obs.t - self._began) / self._slowness
        u = 0.0 if self._resting or obs.t < self._calm_from else self._law(obs, elapsed)
        x, (stiffness, damping) = obs.x.tolist(), self._restraint
        if self._held and not self._serving:
            u = HELD_SHARE * u + self._servo.step(replace(obs, reference=self._setup.plant.target[0]))
        elif not (self._serving and len(x) > 2):
            u = u - stiffness * (x[0] - self._setup.plant.rest[0]) - damping * x[len(x) // 2]
        u = u if self._held else max(-self._cap, min(self._cap, u))
        return self._keep_clear(x, obs.last_u, u)

    def _plan(self) -> Iterator[tuple[float, Law]]:
        size, uniform = self._size, self._random.uniform
        while True:
            if self.signal == "sine":
                yield math.inf, self._sine(size, SINE_HERTZ)
            elif self.signal == "chirp":
                yield 20.0, self._chirp(size, 20.0)
            elif self.signal == "noise":
                yield math.inf, self._noise(size, 0.0)
            elif self.signal == "free":
                yield from self._free_swing(size, 6.0)
            else:
                yield 3.0, self._noise(size * uniform(0.3, 1.2), uniform(0.0, 0.1))
                for _ in range(3):  # a swing-up, balance, and a fall
                    yield uniform(1.5, 4.0), self._servo_with_dither(size * uniform(0.05, 0.4))
                    yield uniform(0.4, 1.2), self._noise(size * uniform(0.0, 1.6), uniform(0.0, 0.1))
                yield 3.0, self._chirp(size * uniform(0.3, 1.0), 3.0)
                yield 2.0, self._sine(size * uniform(0.3, 1.0), uniform(0.3, 2.0))
                yield from self._free_swing(size, 2.0)

    def _centred(self, obs: Observation, u: float) -> float:
        return u - CENTRING * float(obs.x[0]) if self._pendulum else u

    def _sine(self, size: float, hertz: float) -> Law:
        def law(obs: Observation, t: float) -> float:
            predicted = obs.x[0] + LOOK_AHEAD * obs.x[2] if self._pendulum else 0.0
            if abs(predicted) > SINE_ARM:
                return -math.copysign(size, predicted)
            return size * math.sin(math.tau * hertz * t)

        return law

    def _chirp(self, size: float, length: float) -> Law:
        low, high = CHIRP_HERTZ[0], min(CHIRP_HERTZ[1], 0.25 * self._slowness / self._setup.period)
        growth, size = math.log(high / low) / length or 1e-9, size * float(self._random.choice([-1, 1]))
        return lambda obs, t: self._centred(
            obs, size * math.sin(math.tau * low * math.expm1(growth * t) / growth)
        )

    def _levels(self, size: float, longest_hold: float) -> Callable[[float], float]:
        level, until = 0.0, 0.0

        def at(t: float) -> float:
            nonlocal level, until
            if t >= until:
                level = size * (2 * self._random.random() - 1)
                until = t + longest_hold * self._random.random()
            return level

        return at

    def _noise(self, size: float, longest_hold: float) -> Law:
        levels = self._levels(size, self._setup.plant.default("collect.longest_hold", longest_hold))
        return lambda obs, t: self._centred(obs, levels(t))

    def _servo_with_dither(self, size: float) -> Law:
        """Without dither the input would be a function of the state, and its effect could not be identified."""
        plant = self._setup.plant
        size = (
            size
            if plant.has_motor or len(plant.joints) == 1
            else min(size, plant.default("push.strongest") / 2)
        )
        dither, targets = self._levels(size, 0.04), self._levels(0.8 * plant.scales[0], 3.0)
        self._servo.reset()
        self._serving = True
        return lambda obs, t: (
            self._servo.step(replace(obs, reference=plant.target[0] + targets(t))) + dither(t)
        )

    def _free_swing(self, size: float, length: float) -> Iterator[tuple[float, Law]]:
        if self._swings_up:  # part of a swing-up, to leave it at some height
            yield self._random.uniform(0.2, 0.8), self._servo_with_dither(0.0)
        else:
            push = size * self._random.uniform(0.4, 1.0) * float(self._random.choice([-1, 1]))
            yield 0.8, lambda obs, t: push
        yield length, lambda obs, t: 0.0
