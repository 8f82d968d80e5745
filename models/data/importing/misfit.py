"""How far a Qube's data is from the equations of motion, for any rig within a wide range of the default one.

Each equation is linear in a few lumped parameters. Its terms are integrated twice over short windows, which
suppresses encoder quantisation, and the parameters are fitted within bounds. The misfit is the mean fraction of a
window's energy that is left in the residual: about 0.01 for good data, and at most 1.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from qube_rt.models.data import smoothing
from qube_rt.models.data.dataset import Dataset, Rows, around
from qube_rt.models.data.importing.timing import Mask
from qube_rt.rt_core.plant import GRAVITY, Array
from qube_rt.rt_core.registry import PLANTS

WINDOW = 0.2  # s
MAX_WINDOWS = 300
LEAST_ACCELERATION = 4.0  # rad/s²: less is mostly quantisation noise
LEAST_INPUT, LEAST_INPUT_SHARE = 0.15, 0.1  # V, and of the largest: less is mostly friction
DEAD_BANDS = {0.12: 0.65, 0.3: 0.15, 0.7: 0.15}  # V, and the share of the input within each that may be lost
MAX_SPEED = 450.0  # rad/s, beyond the motor at any voltage
USUAL_GRAVITY = (0.6, 1.5)  # times the default rig's pull on the pendulum
WEAK = 0.3  # of a lively window's energy: one with less counts less, since friction and counts blur it
SHARP = 0.15  # of the input's size: one that changes more from row to row shows its delay plainly
SHARP_WINDOWS = 10
OUTLIER = 0.1  # a window with a larger share, as when a hand touches the rig, counts less in the fit


class Term(NamedTuple):
    """A regressor, with one value for each row, and the bounds on its coefficient."""

    values: Array
    low: float
    high: float


def pendulum_misfit(
    data: Dataset, gravity: tuple[float, float] = USUAL_GRAVITY
) -> tuple[float, float] | None:
    """The misfit of the pendulum's equation, and the fitted factor on gravity. None if there is too little motion.

    That equation holds whatever moves or holds the arm.
    """
    p, (_, alpha, arm_rate, rate) = PLANTS[data.plant].parameters, data.x.T
    arm, pendulum = _accelerations(data).T
    s, c, lever = np.sin(alpha), np.cos(alpha), p["mp"] * p["l"] / p["Jp"]
    coupling, pull = lever * p["r"] * c * arm, lever * GRAVITY
    starts = _starts(data)
    motion = _energy(data, starts, pendulum) + _energy(data, starts, coupling)
    if not len(chosen := _thinned(motion > LEAST_ACCELERATION**2)):
        return None
    terms = [
        Term(_filtered(data, pull * s), *gravity),
        Term(coupling, 0.65, 1.3),
        Term(_filtered(data, -rate), 0.0, 2.0),
        Term(_filtered(data, pull * c), -0.05, 0.05),  # an error in α's zero
    ]
    target = pendulum - _filtered(data, s * c * arm_rate**2)
    columns = _integrated(data, starts[chosen], [target, *(term.values for term in terms)])
    misfit, factors = _fit(columns, terms, motion[chosen])
    return misfit, float(factors[0])


class MotorEquation:
    """The first joint's equation: the input equals the sum of its inertia, damping, spring and friction terms."""

    def __init__(self, data: Dataset, max_shift: float) -> None:
        self._data, self._terms, starts = data, _motor_terms(data), _starts(data)
        self._first = np.repeat(data.bounds[:-1], np.diff(data.bounds))
        self._last = np.repeat(data.bounds[1:] - 1, np.diff(data.bounds))
        # Every delay is judged on the same windows.
        shifts = np.linspace(-max_shift, max_shift, 7)
        inputs = _integrated(data, starts, [self._input(shift) for shift in shifts])
        power = np.square(inputs).sum(axis=1).mean(axis=1)
        driven = power > max(LEAST_INPUT**2, LEAST_INPUT_SHARE**2 * power.max(initial=0))
        steady = inputs.var(axis=2).sum(axis=1) < 1e-3 * power
        changing = _thinned(driven & ~steady)
        # A long steady run must not outweigh the step that began it.
        chosen = np.r_[changing, _thinned(driven & steady, max(10, len(changing) // 2))]
        self._starts, self._power = starts[chosen], power[chosen]
        self._motion = _integrated(data, self._starts, [term.values for term in self._terms])
        self._too_fast = np.quantile(np.abs(data.x[:, data.angles.shape[1]]), 0.99) > MAX_SPEED

    @property
    def informative(self) -> bool:
        return bool(self._too_fast or len(self._starts))

    @property
    def sharp(self) -> bool:
        """Whether the input changes so fast, and in so many windows, that nothing else can mimic a delay."""
        u = self._data.u[around(self._starts, 0, window_rows(self._data) - 1)]
        return len(u) >= SHARP_WINDOWS and bool(np.square(np.diff(u)).sum() > SHARP**2 * np.square(u).sum())

    def best_delay(self, sign: float, delays: Sequence[float]) -> tuple[float, float]:
        """The misfit at the best delay, and that delay: one of these, or between two of them."""
        misfit, delay = min((self.misfit(sign, delay), delay) for delay in delays)
        if misfit >= 0.5:
            return misfit, delay
        # In weak windows, sticking looks like a delay.
        lively = self._power > WEAK * np.quantile(self._power, 0.9)
        best = self.misfit(sign, delay, lively), delay
        for step in (0.005, 0.0025, 0.00125):
            nearby = best[1] - step, best[1] + step
            best = min(best, *((self.misfit(sign, each, lively), each) for each in nearby))
        return self.misfit(sign, best[1]), best[1]

    def misfit(self, sign: float, delay: float, windows: Mask | slice = slice(None)) -> float:
        """With the input times `sign`, acting `delay` seconds later."""
        if self._too_fast:
            return 1.0
        inputs = [sign * self._input(delay, limit) for limit in (math.inf, *DEAD_BANDS)]
        lost = [
            Term(values, 0.0, share) for values, share in zip(inputs[1:], DEAD_BANDS.values(), strict=True)
        ]
        columns = _integrated(self._data, self._starts[windows], inputs)
        with_motion = np.concatenate([columns, self._motion[windows]], axis=2)
        misfit, factors = _fit(with_motion, [*lost, *self._terms], self._power[windows])
        # Relative to the input that is left, or a dead band would explain any small input.
        effective = columns @ np.r_[1, -factors[: len(lost)]]
        left = np.square(effective).sum() / (np.square(columns[..., 0]).sum() + 1e-12)
        return min(1.0, misfit / (float(left) + 1e-12))

    def _input(self, delay: float, limit: float = math.inf) -> Array:
        """The delayed and clipped input at each row. A held input is centred half a row after its own."""
        u, rows = self._data.u, np.arange(len(self._data))
        at = np.clip(rows - 0.5 - delay / self._data.period, self._first, self._last)
        return np.asarray(np.interp(at, rows, u.clip(-limit, limit)))


def _motor_terms(data: Dataset) -> list[Term]:
    p, accelerations = PLANTS[data.plant].parameters, _accelerations(data)
    angle, rate, first = data.angles[:, 0], data.x[:, data.angles.shape[1]], accelerations[:, 0]
    volts = p["Rm"] / p["km"]  # for each N m
    back_emf = _filtered(data, p["km"] * rate)
    friction = Term(_filtered(data, np.tanh(rate / 0.3)), 0.0, 0.25)
    if PLANTS[data.plant].is_rotor:  # from the bare hub to a heavy load. Its top speed hardly depends on that
        return [Term(volts * p["J"] * first, 0.15, 6.0), Term(back_emf, 0.8, 1.8), friction]
    s, c, swing = np.sin(data.angles[:, 1]), np.cos(data.angles[:, 1]), data.x[:, 3]
    lever = p["mp"] * p["r"] * p["l"]
    pendulum = p["Jp"] * s * s * first - lever * c * accelerations[:, 1]
    pendulum += _filtered(data, 2 * p["Jp"] * s * c * rate * swing + lever * s * swing**2)
    return [
        Term(volts * p["Jr"] * first, 0.4, 2.5),
        Term(volts * pendulum, 0.4, 2.8),
        Term(back_emf, 0.8, 8.0),
        Term(_filtered(data, angle), 0.0, 2.0),  # the cable
        Term(np.ones(len(data)), -1.0, 1.0),
        friction,
    ]


def _accelerations(data: Dataset) -> Array:
    """Plain second differences, so that integrating them gives the angles back. No window uses an episode's ends."""
    return smoothing.accelerations(data.angles, data.period, data.period)


def _filtered(data: Dataset, values: Array) -> Array:
    return smoothing.matching_filter(values, data.period, reach=data.period)


def window_rows(data: Dataset) -> int:
    return round(WINDOW / data.period)


def _starts(data: Dataset) -> Rows:
    return data.starts(1, window_rows(data), max(1, window_rows(data) // 10))


def _thinned(chosen: Mask, most: int = MAX_WINDOWS) -> Rows:
    rows = np.flatnonzero(chosen)
    return rows[:: max(1, math.ceil(len(rows) / most))]


@cache
def _integrator(width: int) -> Array:
    """A matrix that integrates a window twice and removes the best line (the unknown start). Its DC gain is 1."""
    rows = np.arange(width + 2.0)
    twice, line = (rows[:, None] - rows[1:-1]).clip(0), np.vander(rows, 2)
    matrix = twice - line @ np.linalg.lstsq(line, twice, rcond=None)[0]
    return np.asarray(matrix / np.linalg.norm(matrix.sum(axis=1)))


def _integrated(data: Dataset, starts: Rows, signals: Sequence[Array]) -> Array:
    """Each signal integrated twice over each window, as [window, row, signal]."""
    rows, matrix = around(starts, 0, window_rows(data) - 1), _integrator(window_rows(data))
    return np.stack([signal[rows] @ matrix.T for signal in signals], axis=2)


def _energy(data: Dataset, starts: Rows, signal: Array) -> Array:
    return np.asarray(np.square(_integrated(data, starts, [signal])).sum(axis=(1, 2)))


def _fit(columns: Array, terms: Sequence[Term], energy: Array) -> tuple[float, Array]:
    """Regress the first column on the others, robustly and within bounds. Returns the misfit and the coefficients."""
    from scipy.optimize import lsq_linear

    products = columns.swapaxes(1, 2) @ columns
    bounds = [term.low for term in terms], [term.high for term in terms]
    importance = energy / (energy + WEAK * np.quantile(energy, 0.9))
    weights = importance / energy
    for _ in range(2):
        gram = np.tensordot(weights / weights.sum(), products, 1)
        root = np.linalg.cholesky(gram + np.diag(1e-9 * np.diag(gram) + 1e-12)).T
        factors = lsq_linear(root[:, 1:], root[:, 0], bounds, method="bvls").x
        shares = (products @ np.r_[1, -factors]) @ np.r_[1, -factors] / energy
        weights = importance / (energy * (1 + (shares / OUTLIER) ** 2))
    return float(np.average(np.minimum(shares, 1), weights=importance)), factors
