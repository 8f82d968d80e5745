"""The signals of `qube collect`: each keeps the plant clear of its limits, and rests a hot motor.

Times are for the Qube. Another plant's are longer by its `slowness`.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from qube_rt.controllers.lqr import Lqr
from qube_rt.controllers.pid import Pid
from qube_rt.controllers.restraint import Brake, Coast, Spring, must_be_held, unit_input
from qube_rt.controllers.swingup.clearance import KeepClear
from qube_rt.controllers.swingup.controller import SwingUp
from qube_rt.rt_core.control.contract import prepare
from qube_rt.rt_core.errors import InputError, number, unknown
from qube_rt.rt_core.plant import Plant
from qube_rt.rt_core.protocols import Controller, Observation, Setup

SIGNALS = ("mix", "sine", "chirp", "noise", "free")
AMPLITUDES = {"mix": 5.0, "sine": 5.0, "chirp": 3.0, "noise": 4.0, "free": 5.0}
FULL_SCALE = 8.0  # the input limit that those are for. They are scaled to any other
SINE_HERTZ, SINE_ARM = 0.5, math.radians(70)
LOOK_AHEAD = 0.12  # s by which the arm's angle is predicted. Reversing only at 70° would hit the stops
CHIRP_HERTZ = (0.3, 12.0)
HOT, COOLED = 0.8, 0.55  # shares of the heat limit
CLEARANCE = 0.17  # share of the arm's limit: these signals whirl the pendulum, and the rig is not yet known
CENTRING = 0.8  # V/rad
# In `unit_input`s, for a plant that can fall: the most that counts as its full scale, the same while a servo must
# hold it, and the largest dither.
STRONGEST, STRONGEST_HELD, STRONGEST_DITHER = 4.0, 0.65, 0.4
REFERENCE_SPAN, REFERENCE_ROOM = (
    0.8,
    0.6,
)  # the servo's references: in the first joint's scale, and in its limit

Law = Callable[[Observation, float], float]  # of the observation, and the time since its segment began


def _servo_for(plant: Plant, held: bool) -> Controller:
    """A controller that takes the plant to its target, and follows a reference there."""
    if plant.has_motor:
        return SwingUp() if plant.has_pendulum else Pid()
    if plant.needs_raising:
        from qube_rt.controllers.mpc.controller import Mpc  # slow to import, and a Qube needs none of it

        return Mpc()
    return Lqr() if held or len(plant.joints) > 1 else Pid()


class _NoServo:
    """For the signals that need none, so that they start without a design."""

    def reset(self) -> None: ...

    def step(self, obs: Observation) -> float:
        return 0.0


class Excitation:
    """The controller of `qube collect`: a series of segments of a few seconds, each drawn at random.

    A segment is an open-loop signal, or a servo with dither. On a plant that cannot be left to itself, the servo
    never lets go, and the signals are added to its input.
    """

    def __init__(self, signal: str = "mix", amplitude: float | None = None, seed: int = 0) -> None:
        if signal not in SIGNALS:
            raise unknown("signal", signal, SIGNALS)
        self.signal, self.seed = signal, seed
        self.amplitude = AMPLITUDES[signal] if amplitude is None else number("the amplitude", amplitude, 1e-9)
        self._cap = math.inf if amplitude is None else self.amplitude

    def prepare(self, setup: Setup) -> None:
        plant, self._setup = setup.plant, setup
        self._rotary_pendulum, self._held = plant.has_motor and plant.has_pendulum, must_be_held(setup)
        if self._held and self.signal == "free":
            raise InputError(f"the {plant.name} cannot be left to itself. Choose another signal, such as mix")
        self._choose_sizes(setup)
        self._keep_clear, self._spring = KeepClear(setup, CLEARANCE), Spring(setup, self._size)
        self._calming = Coast(setup) if plant.has_motor else Brake(setup)
        serves = self._held or self.signal == "mix" or (self.signal == "free" and plant.needs_raising)
        self._servo = _servo_for(plant, self._held) if serves else _NoServo()
        prepare(self._servo, setup)
        self._resets = 0

    def _choose_sizes(self, setup: Setup) -> None:
        plant, full_scale = setup.plant, setup.plant.input_limit
        self._most_dither, self._most_reference = math.inf, math.inf
        if not plant.has_motor and (self._held or len(plant.joints) > 1):
            unit = unit_input(setup)
            self._most_dither, self._most_reference = (
                STRONGEST_DITHER * unit,
                REFERENCE_ROOM * setup.limits.arm,
            )
            if self._held or plant.upright:
                full_scale = min(full_scale, unit * (STRONGEST_HELD if self._held else STRONGEST))
        self._size = AMPLITUDES[self.signal] * (full_scale / FULL_SCALE)
        if self._cap < math.inf:
            usual = max(setup.limits.voltage, AMPLITUDES[self.signal] * plant.has_motor)
            most = full_scale if self._held else usual  # more could overpower the servo
            self._size = number("the amplitude", self._cap, 0, most)

    def reset(self) -> None:
        self._random = np.random.default_rng([self.seed, self._resets])
        self._segments = self._plan()
        self._began, self._length, self._resting = 0.0, -math.inf, False
        self._calming.reset()
        self._servo.reset()
        self.signals = {"resting": 0.0}

    def step(self, obs: Observation) -> float:
        plant, x = self._setup.plant, obs.x.tolist()
        self._resets = round(obs.t)  # so that a run that resumes after a trip does not repeat itself
        if (obs.t - self._began) / plant.slowness >= self._length:
            self._serving = False
            self._length, self._law = next(self._segments)
            self._began = obs.t
        self._resting = obs.heat > (COOLED if self._resting else HOT)
        self.signals["resting"] = float(self._resting)
        u = self._held_input(obs) if self._held else self._free_input(obs, x)
        return self._keep_clear(x, obs.last_u, u)

    def _signal(self, obs: Observation) -> float:
        return 0.0 if self._resting else self._law(obs, (obs.t - self._began) / self._setup.plant.slowness)

    def _held_input(self, obs: Observation) -> float:
        holding = (
            0.0 if self._serving else self._servo.step(replace(obs, reference=self._setup.plant.target[0]))
        )
        return holding + self._signal(obs)

    def _free_input(self, obs: Observation, x: list[float]) -> float:
        whirling = self._calming.is_needed(obs.t, x)
        if whirling and not self._setup.plant.has_motor:
            self._servo.reset()  # its observer misses these ticks
        u = self._calming(x) if whirling else self._signal(obs)
        if (
            whirling or not self._serving or len(x) == 2
        ):  # a servo of several joints needs the input to itself
            u = self._spring(x, u)
        return max(-self._cap, min(self._cap, u))

    def _plan(self) -> Iterator[tuple[float, Law]]:
        plant, size, uniform = self._setup.plant, self._size, self._random.uniform
        planned = plant.needs_raising and not plant.has_motor  # its swing-up takes longer than a Qube's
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
                    yield (
                        uniform(1.5, 4.0) + 0.7 * planned,
                        self._servo_with_dither(size * uniform(0.05, 0.4)),
                    )
                    yield uniform(0.4, 1.2), self._noise(size * uniform(0.0, 1.6), uniform(0.0, 0.1))
                yield 3.0, self._chirp(size * uniform(0.3, 1.0), 3.0)
                yield 2.0, self._sine(size * uniform(0.3, 1.0), uniform(0.3, 2.0))
                yield from self._free_swing(size, 2.0)
                if planned:
                    yield from self._hanging(size * uniform(0.1, 0.4))

    def _centred(self, obs: Observation, u: float) -> float:
        return u - CENTRING * float(obs.x[0]) if self._rotary_pendulum else u

    def _sine(self, size: float, hertz: float) -> Law:
        def law(obs: Observation, t: float) -> float:
            predicted = obs.x[0] + LOOK_AHEAD * obs.x[2] if self._rotary_pendulum else 0.0
            if abs(predicted) > SINE_ARM:
                return -math.copysign(size, predicted)
            return size * math.sin(math.tau * hertz * t)

        return law

    def _chirp(self, size: float, length: float) -> Law:
        low, high = (
            CHIRP_HERTZ[0],
            min(CHIRP_HERTZ[1], 0.25 * self._setup.plant.slowness / self._setup.period),
        )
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
        plant, most = self._setup.plant, self._most_reference
        dither = self._levels(min(size, self._most_dither), 0.04)
        moves = self._levels(REFERENCE_SPAN * plant.scales[0], 3.0)
        self._servo.reset()
        self._serving = True

        def law(obs: Observation, t: float) -> float:
            reference = max(-most, min(most, plant.target[0] + moves(t)))
            return self._servo.step(replace(obs, reference=reference)) + dither(t)

        return law

    def _free_swing(self, size: float, length: float) -> Iterator[tuple[float, Law]]:
        if self._setup.plant.needs_raising:  # part of a swing-up, to leave it at some height
            yield self._random.uniform(0.2, 0.8), self._servo_with_dither(0.0)
        else:
            push = size * self._random.uniform(0.4, 1.0) * float(self._random.choice([-1, 1]))
            yield 0.8, lambda obs, t: push
        yield length, lambda obs, t: 0.0

    def _hanging(self, size: float) -> Iterator[tuple[float, Law]]:
        """Small motions about the rest, to which a plant with little friction would never return by itself."""
        levels = self._levels(size, 0.1)
        yield 2.0, lambda obs, t: self._calming(obs.x.tolist()) + levels(t)
