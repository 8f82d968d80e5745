"""A plant's recent motion, from its readings, beside what its equations make of it."""

import math
from collections import deque
from typing import NamedTuple, Protocol

from qube_rt.rt_core.mechanism.scales import can_brake
from qube_rt.rt_core.plant import Joints
from qube_rt.rt_core.protocols import Setup

# Times are in the plant's time scale, here and in the tests.
SHORTEST_STEP, LONGEST_GAP = 0.075, 0.5  # shorter ticks are merged; a longer gap is not differenced across
WINDOW, MOST_STEPS = 0.2, 8  # each half of the window over which accelerations are measured
COUNT_NOISE = 0.15  # of the full input's effect: the window is lengthened until a count is less than this
FRICTION = 0.2  # the share of the input's limit that friction may take, beyond what the equations have


class Equations(Protocol):
    """The plant's equations. They are compiled by a higher layer, so they are passed in. `x` is a state."""

    def accelerations(self, x: Joints, u: float) -> Joints: ...

    def gains(self, x: Joints) -> Joints:
        """Each joint's acceleration for a unit of input."""

    def bounds(self, x: Joints, u: float, joint: int) -> tuple[float, float]:
        """The least and the greatest acceleration of a joint, if each parameter is off by a third."""


class Window(NamedTuple):
    """Central differences: the state in the middle, the mean input, and the measured accelerations."""

    x: Joints
    u: float
    accelerations: Joints
    half: float  # s

    def noise(self, count: float) -> float:
        """The most by which rounding to counts changes an acceleration."""
        return 2 * count / self.half**2


class _Sample(NamedTuple):
    t: float
    positions: Joints
    impulse: float  # the input's integral
    moment: float  # and the integral of that


class Motion:
    """Merges ticks into steps, and takes differences over them.

    Attributes:
        driven: The joint that the input acts on. `gain` is its acceleration for a unit of input, at rest.
        swings: Whether the driven joint turns freely. It then has no stop to hit, and a hand may hold it.
        usual: For each joint, an acceleration that is large for it.
        silent: For each joint, the seconds since its encoder last counted.
        step, rates, u: The last step's length, and its mean rates and input.
        window: The last window, once there is one.
    """

    def __init__(self, setup: Setup, equations: Equations) -> None:
        self.plant = plant = setup.plant
        self.equations = equations
        self.count, self.time_scale, gains = len(plant.joints), plant.time_scale, equations.gains(plant.rest)
        strongest = max(range(self.count), key=lambda joint: abs(gains[joint]) / plant.scales[joint])
        self.driven = 0 if can_brake(plant) else strongest
        self.swings = plant.joints[self.driven] in plant.wraps
        self.others = [joint for joint in range(self.count) if joint != self.driven]
        self.gain, self.gains = gains[self.driven] or 1e-12, gains
        self.usual = [scale / self.time_scale**2 for scale in plant.scales]
        step = setup.period * math.ceil(SHORTEST_STEP * self.time_scale / setup.period - 1e-9)
        self._shortest, self._longest = step - setup.period / 2, 2 * step + LONGEST_GAP * self.time_scale
        resolved = 2 * plant.resolution[self.driven] / (COUNT_NOISE * abs(self.gain) * plant.input_limit)
        half = max(WINDOW * self.time_scale, math.sqrt(resolved))
        self._stride = max(1, min(MOST_STEPS, round(half / step)))
        self._samples: deque[_Sample] = deque(maxlen=2 * self._stride + 1)
        self.positions: Joints = ()
        self.silent, self.rates = [0.0] * self.count, (0.0,) * self.count
        self.step = self.u = self.t = self._impulse = self._moment = 0.0
        self.window: Window | None = None

    def update(self, positions: Joints, u: float, dt: float) -> bool:
        """Take a reading, and the input applied before it. Returns whether that completes a step."""
        for joint, before in enumerate(self.positions):
            self.silent[joint] = self.silent[joint] + dt if positions[joint] == before else 0.0
        self._moment += (self._impulse + u * dt / 2) * dt
        self.positions, self.t, self._impulse = positions, self.t + dt, self._impulse + u * dt
        samples = self._samples
        step = self.t - samples[-1].t if samples else math.inf
        if step < self._shortest:
            return False
        if step > self._longest:
            samples.clear()
        samples.append(_Sample(self.t, positions, self._impulse, self._moment))
        self.window = self.differences(self._stride)
        if len(samples) == 1:
            return False
        last = samples[-2]
        self.step, self.u = step, (self._impulse - last.impulse) / step
        self.rates = tuple([(now - then) / step for now, then in zip(positions, last.positions, strict=True)])
        return True

    def differences(self, stride: int) -> Window | None:
        """Over the last 2 `stride` steps. The input is weighted as a second difference weights accelerations."""
        if len(self._samples) <= 2 * stride:
            return None
        first, middle, last = self._samples[-1 - 2 * stride], self._samples[-1 - stride], self._samples[-1]
        early, late = middle.t - first.t, last.t - middle.t
        half, rates, accelerations = (early + late) / 2, [], []
        for a, b, c in zip(first.positions, middle.positions, last.positions, strict=True):
            rates.append((c - a) / (2 * half))
            accelerations.append(((c - b) / late - (b - a) / early) / half)
        u = ((last.moment - middle.moment) / late - (middle.moment - first.moment) / early) / half
        return Window((*middle.positions, *rates), u, tuple(accelerations), half)

    def force(self, window: Window) -> float:
        """The driven joint's residual, as an input."""
        expected = self.equations.accelerations(window.x, window.u)[self.driven]
        gain = self.equations.gains(window.x)[self.driven]
        return (window.accelerations[self.driven] - expected) / (gain or math.inf)

    def shaking(self, window: Window) -> Joints:
        """Each joint's modelled acceleration, given the driven joint's measured one. Friction in that cancels out."""
        return self.equations.accelerations(window.x, window.u + self.force(window))

    def recoil(self, window: Window) -> tuple[float, float]:
        """The other joints' residuals, as a ratio to what the driven joint's would give them if it were a force.

        It is near 1 for a stop or a dead motor, near 0 for a frozen encoder, and far from both for a hand on
        another joint. Returns the numerator and the denominator, so that windows can be summed.
        """
        expected, shaking = self.equations.accelerations(window.x, window.u), self.shaking(window)
        seen = due = 0.0
        for joint in self.others:
            recoil = (shaking[joint] - expected[joint]) / self.usual[joint]
            seen += recoil * (window.accelerations[joint] - expected[joint]) / self.usual[joint]
            due += recoil**2
        return seen, due
