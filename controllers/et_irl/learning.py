"""Policy iteration inside the loop: gather an interval, evaluate the policy, and improve it if that is safe."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from operator import mul
from typing import NamedTuple

import numpy as np

from qube_rt.controllers.et_irl import bellman, losses
from qube_rt.controllers.et_irl.critic import Features, dot
from qube_rt.controllers.et_irl.settings import Problem, Tuning
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.protocols import Setup

# Times are for the Qube. The learner's clock runs as much slower as the plant does, so `seconds` are the Qube's too.
MIN_INTERVAL = 0.05  # s: an interval ends at the first event after this
MIN_DATA = 4.0  # s of intervals before the first update
MEMORY = 300.0  # s: the time constant of exponential forgetting
HALF_TIME = 1.0  # s for which intervals go to one half of the sums, before they go to the other
MIN_MOTION = 0.15  # of the rates' scales. Slower motion shows only dry friction and encoder counts
OUTLIER = 4.0  # a residual of so many times the typical one, as from a push, is weighted down
TYPICAL_TIME = 5.0  # s over which the typical residual is averaged
AGREEMENT = 0.3  # the halves' policies may differ by this share of the input
MAX_STEP = 0.1  # the share by which one update may change the input
MAX_SLOWDOWN = 1.04  # how much more slowly a policy without the margin may settle than the present one
MAX_LOOP_GAIN = 1.1  # gᵀK times the loop's delay; at 2 a sampled loop is unstable whatever f is
# The largest input in ordinary motion, as a multiple of its limit. A stiffer gain saturates and drops the pendulum.
MAX_DEMAND = 1.5


class RunningCost(NamedTuple):
    """qᵀψ + effort u², discounted at the rate `rho`."""

    q: Array
    effort: float
    rho: float


@dataclass
class CriticState:
    """All that learning changes. `balance` holds the normal equations of the fit in losses.py.

    `sums` has two halves, from alternate seconds, that cross-validate each other. `plain_sums` is the same for the
    quadratic features of x with no barrier, in which stability is tested.
    """

    weights: Array
    policy: Array
    sums: Array
    plain_sums: Array
    balance: Array
    seconds: float = 0.0
    typical_residual: float = 0.0

    @classmethod
    def blank(cls, features: Features, policy: Array, effort: float) -> "CriticState":
        sums, plain = (
            np.zeros((2, n, bellman.PRODUCTS + n, n)) for n in (features.size, len(features.pairs))
        )
        return cls(2 * effort * policy, policy, sums, plain, losses.blank_balance(features.states))

    def copy(self) -> "CriticState":
        return CriticState(**{name: copy(value) for name, value in vars(self).items()})


class _Interval:
    """The row that is being gathered, in one set of features."""

    def __init__(self, features: Features) -> None:
        self.shape, self.powers = features.shape, features.powers
        self.row = np.zeros((bellman.PRODUCTS + features.size, features.size))


class Learner:
    """Policy iteration by least squares, or with a `rate` by the gradient rule. `g` is the input gain at zero."""

    def __init__(
        self, setup: Setup, problem: Problem, g: Array, rate: float | None = None, tolerance: float = 0
    ) -> None:
        plant, tuning = setup.plant, Tuning.of(setup.plant)
        self._features = features = Features(plant, problem)
        plain = Features(plant, problem.unbounded())
        self._intervals = [
            _Interval(each) for each in ([features] if problem == problem.unbounded() else [features, plain])
        ]
        self._slowness = plant.slowness
        self._rate, self._tolerance, self._decay = rate, tolerance, tuning.decay
        self._gain_map = features.gain_map(g)
        self._per_loop = (np.append(0 * g, g) * (setup.period + setup.latency)).tolist()
        self._per_limit = [scale / setup.limits.voltage for scale in tuning.scales]
        self._max_demand = MAX_DEMAND if plant.has_pendulum else math.inf
        self._terms = np.zeros(len(losses.blank_balance(features.states)))
        self._slope = np.zeros(features.size)
        self._per_scale = np.zeros((2, plain.size))  # ψ to the squared sizes of the angles, and of the rates
        for index, square in enumerate(features.squares):
            self._per_scale[index // len(g), square] = 1 / features.scales[square]
        self._diagonal = self._per_scale.sum(axis=0) * plain.scales**2

    def reset(self, critic: CriticState) -> None:
        self.critic = critic.copy()
        self.losses = losses.fit_losses(critic.balance)
        self.residual, self.updates, self.refusals = 0.0, 0, 0
        self._stage: Callable[[RunningCost], None] | None = None
        self._adopt(self.critic.policy)
        self.interrupt()

    def warm_up(self, critic: CriticState) -> None:
        """Load all the compiled code now, since the first interval ends long after the loop's warm-up."""
        self.reset(critic)
        n = self._features.states
        cost = RunningCost(self._features.cost([1.0] * n), 1.0, 0.0)
        for _ in range(2):
            self.observe(np.ones(n + n // 2 + 3), MIN_INTERVAL * self._slowness, 0.0)
        bellman.remember(self.critic.sums[0], self._intervals[0].row, 1.0, 1.0)
        self._remember(1.0)
        self.close_interval(cost)
        self._size(critic.sums[0], weights := self._value(critic.sums[0], critic.policy, cost))
        bellman.is_positive(weights, n)
        self.reset(critic)

    def interrupt(self) -> None:
        """Drop the interval under way."""
        self._last: Array | None = None
        self._begin_interval()

    @property
    def busy(self) -> bool:
        return self._stage is not None

    @property
    def ready(self) -> bool:
        return self._length / self._slowness > MIN_INTERVAL - 1e-9

    def load(self, angle: float, rate: float = 0.0) -> float:
        """The learned load at this angle and rate of the first joint, as the input that cancels it."""
        if not self._load_is_known:
            return 0.0
        per_rate = self.losses[losses.ANGLE + self._features.states // 2]
        return float(self.losses[losses.ANGLE] * angle + per_rate * rate)

    @property
    def steady_load(self) -> float:
        """The constant part of the load, as from a cable."""
        return float(self.losses[losses.STEADY]) if self._load_is_known else 0.0

    @property
    def _load_is_known(self) -> bool:
        return losses.seconds_in(self.critic.balance) >= losses.ENOUGH

    def observe(self, sample: Array, dt: float, rho: float) -> None:
        """Extend the present interval with a sample from the `Smoother`."""
        last, self._last = self._last, sample
        if last is None:
            return
        effective_input = losses.add_tick(self._terms, last, sample, self.losses, dt)
        discount = math.exp(-rho * (self._length + dt / 2))
        for interval in self._intervals:
            bellman.extend(
                interval.row, interval.shape, interval.powers, last, sample, effective_input, dt, discount
            )
        self._length += dt

    def close_interval(self, cost: RunningCost) -> None:
        """Learn from the interval. The learner may then be `busy`, until `advance` has been called a few times."""
        critic, row = self.critic, self._intervals[0].row
        for interval in self._intervals:
            interval.row /= self._length
        angles, rates = (dot(line, row[bellman.FEATURES]) for line in self._per_scale)
        interval_cost = bellman.replay(row, critic.policy, *cost, self._slope)  # this fills in `_slope`
        self.residual = interval_cost + dot(self._slope, critic.weights)
        if moving := MIN_MOTION**2 < rates < math.inf:
            self._remember(1 + angles + rates)
        due = self._rate is None or (moving and self._descend(self._rate) < self._tolerance)
        if due and critic.seconds >= MIN_DATA:
            self._stage = self._evaluate if self._rate is None else self._propose
        self._begin_interval()

    def advance(self, cost: RunningCost) -> None:
        """The next stage of a step of policy iteration. Each gets a tick of its own, to keep the worst one short."""
        stage, self._stage = self._stage, None
        if stage:
            stage(cost)

    def iterate(self, cost: RunningCost) -> None:
        """A whole step of policy iteration at once, by least squares."""
        self._stage = self._evaluate if self.critic.seconds >= MIN_DATA else None
        while self.busy:
            self.advance(cost)

    def keeps_stability(self, policy: Array) -> bool:
        """Whether the data shows its gain to be stable with a margin, or about as stable as the present one."""
        _, loop_gain, demand = self._sizes(policy)
        max_loop_gain, max_demand = max(MAX_LOOP_GAIN, self.loop_gain), max(self._max_demand, self._demand)
        if not 0 < loop_gain < max_loop_gain or demand > max_demand:
            return False
        sums = self.critic.plain_sums[0] + self.critic.plain_sums[1]
        if self._settling(sums, policy, self._decay) < math.inf:
            return True
        settling = self._settling(sums, policy, 0.0)
        return settling < MAX_SLOWDOWN * self._settling(sums, self.critic.policy, 0.0)

    def _sizes(self, policy: Array) -> tuple[list[float], float, float]:
        """Its gain at zero, its loop gain, and the share of the input's limit that it asks in ordinary motion."""
        gain = [dot(line, policy) for line in self._gain_map]
        return gain, sum(map(mul, gain, self._per_loop)), math.hypot(*map(mul, gain, self._per_limit))

    def _settling(self, sums: Array, policy: Array, decay: float) -> float:
        """Lyapunov's test: the size of P in xᵀPx = ∫ e^(2 decay t) |x|², or inf if P is not positive definite."""
        q = self._per_scale[0] + self._per_scale[1]
        value = bellman.evaluate(sums, policy[: len(q)], q, 0.0, -2 * decay, len(q))
        return dot(value, self._diagonal) if bellman.is_positive(value, self._features.states) else math.inf

    def _begin_interval(self) -> None:
        for interval in self._intervals:
            interval.row.fill(0.0)
        self._terms.fill(0.0)
        self._length = 0.0

    def _remember(self, size: float) -> None:
        critic, length, error = self.critic, self._length / self._slowness, abs(self.residual) / size
        outlier_level = OUTLIER * critic.typical_residual + 1e-9 if critic.seconds > MIN_DATA else math.inf
        weight = 1.0 if error <= outlier_level else (outlier_level / error) ** 2
        forgetting = math.exp(-length / MEMORY)
        losses.add_interval(
            critic.balance, self._terms / self._slowness, forgetting, weight / (length * size)
        )
        self.losses = losses.fit_losses(critic.balance)
        if losses.seconds_in(critic.balance) < losses.ENOUGH / 2:  # too few to know the effective input
            return
        critic.seconds += length
        share = min(1.0, length / min(critic.seconds, TYPICAL_TIME))
        critic.typical_residual += share * (min(error, outlier_level) - critic.typical_residual)
        half = int(critic.seconds / HALF_TIME) % 2
        for sums, interval in ((critic.sums, self._intervals[0]), (critic.plain_sums, self._intervals[-1])):
            bellman.remember(sums[half], interval.row, forgetting**2, weight * length / size**2)

    def _descend(self, rate: float) -> float:
        """One step down the residual's normalised gradient. Returns how far the weights moved."""
        scales = self._features.scales
        slope = self._slope * self._slowness / scales
        step = rate * self.residual * self._slowness / (1 + dot(slope, slope)) * slope
        self.critic.weights -= step / scales
        return math.sqrt(dot(step, step))

    def _evaluate(self, cost: RunningCost) -> None:
        """Evaluate the policy on all intervals, provided that their two halves agree."""
        critic = self.critic
        both = critic.sums[0] + critic.sums[1]
        weights, first, second = (self._value(sums, critic.policy, cost) for sums in (both, *critic.sums))
        size = max(self._size(both, weights), 2 * cost.effort * self._size(both, critic.policy))
        if self._size(both, first - second) < AGREEMENT * size:
            critic.weights, self._stage = weights, self._propose
        else:
            self.refusals += 1

    def _propose(self, cost: RunningCost) -> None:
        critic = self.critic
        both, change = critic.sums[0] + critic.sums[1], critic.weights / (2 * cost.effort) - critic.policy
        allowed, wanted = MAX_STEP * self._size(both, critic.policy), self._size(both, change)
        self._candidate = critic.policy + change * (allowed / wanted if wanted > allowed > 0 else 1.0)
        if self._rate is None or self._is_better(self._candidate, cost, both):
            self._stage = self._improve
        else:
            self.refusals += 1

    def _improve(self, cost: RunningCost) -> None:
        if self.keeps_stability(self._candidate):
            self._adopt(self._candidate)
            self.updates += 1
        else:
            self.refusals += 1

    def _adopt(self, policy: Array) -> None:
        self.critic.policy = policy
        self.gain, self.loop_gain, self._demand = self._sizes(policy)

    def _is_better(self, policy: Array, cost: RunningCost, both: Array) -> bool:
        """Whether its value is the lower, over the data. A critic that has not converged does not promise that."""
        rise = self._value(both, policy, cost) - self._value(both, self.critic.policy, cost)
        scales = self._features.scales
        return sum(dot(both[i, bellman.FEATURES], rise) / scales[i] for i in self._features.squares) < 0

    def _value(self, sums: Array, policy: Array, cost: RunningCost) -> Array:
        return bellman.evaluate(sums, policy, *cost, len(self._features.pairs))

    def _size(self, sums: Array, k: Array) -> float:
        return math.sqrt(abs(bellman.mean_square(sums, k, self._features.states, self._features.scales)))
