"""The problem that et-irl solves, and the constants of its learning."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qube_rt.controllers.lqr import default_weights
from qube_rt.rt_core.errors import InputError, brief, number, vector
from qube_rt.rt_core.mechanism.scales import slopes
from qube_rt.rt_core.plant import Plant

MAX_WEIGHT = 1e15
QUBE_PUSH = 2.5  # the pendulum's acceleration under the full input, in rad for each squared time scale
# The fields of `Tuning` that are in s and in 1/s. Their defaults are for a plant as fast as the Qube.
TIMES, RATES = ("smoothing", "max_interval", "duration", "timeout"), ("bandwidth", "decay")


@dataclass(frozen=True)
class Problem:
    """Minimise the integral of e^(−rho t) (zᵀQz + R u²), with each state between `lower` and `bounds`."""

    Q: list[float]
    R: float
    rho: float
    bounds: list[float]
    lower: list[float]

    def changed(self, states: Sequence[str], **given: Any) -> "Problem":
        """A checked copy with the `given` values that are not None. `bounds` without `lower` are symmetric."""
        new = vars(self) | {name: value for name, value in given.items() if value is not None}
        upper = _side("bounds", new["bounds"], states, 1)
        mirrored = given.get("bounds") is not None and given.get("lower") is None
        lower = [-bound for bound in upper] if mirrored else _side("lower", new["lower"], states, -1)
        weights = [number("Q", q, 0, MAX_WEIGHT) for q in vector("Q", new["Q"], states, low=0)]
        number(f"Q's {states[0]}", weights[0], 1 / MAX_WEIGHT)
        effort = number("R", new["R"], 1 / MAX_WEIGHT, MAX_WEIGHT)
        return Problem(weights, effort, number("rho", new["rho"], 0, 100), upper, lower)

    def unbounded(self) -> "Problem":
        return Problem(self.Q, self.R, self.rho, [math.inf] * len(self.Q), [-math.inf] * len(self.Q))


def _side(name: str, given: Any, states: Sequence[str], sign: int) -> list[float]:
    """One bound for each state, or one for all. `inf` or None is no bound."""
    if isinstance(given, str):
        given = re.split(r"[\s,;]+", given.strip("[]() "))
    entries = np.array(given, dtype=object).ravel().tolist()
    entries *= len(states) if len(entries) == 1 else 1
    try:
        values = [sign * math.inf if str(entry).lower() == "none" else float(entry) for entry in entries]
    except (TypeError, ValueError, OverflowError):
        values = []
    if len(values) != len(states) or not all(sign * value >= 1e-3 for value in values):
        raise InputError(
            f"{name} needs {len(states)} numbers ({', '.join(states)}), each {sign * math.inf} for no bound "
            f"or else at {'least' if sign > 0 else 'most'} {sign * 1e-3}, not {brief(given)}"
        )
    return values


@dataclass(frozen=True)
class Tuning:
    """Constants of the learning. A plant may set these, and `Problem`'s, in its `defaults` as "et-irl.NAME"."""

    problem: Problem
    scales: tuple[float, ...]  # of the states, in ordinary motion
    edges: tuple[float, ...]  # the share of each bound beyond which the barrier grows no steeper
    min_change: float  # the least change of input that is worth an event
    probe: float  # the probing input's size in training
    start: tuple[float, ...] | None = None  # a gain that stabilises, if the plant declares one
    # More features, for symmetric bounds. Each lists the powers of y (see critic.py), then those of x / bound.
    shaping: tuple[tuple[int, ...], ...] = ()
    fence_sigmas: float = 3.0  # the fence's margin on a rate, in standard deviations of its estimate
    bandwidth: float = 40.0  # rad/s, of the observer
    smoothing: float = 0.02  # s to each side, of the filter on the data that is learned from
    max_interval: float = 0.1  # s, the longest time between events
    probe_holds: tuple[float, float] = (0.2, 1.2)  # s, the longest steps of the probe's fast and slow parts
    slow_share: float = 0.8  # the slow part's size, relative to the fast part's
    integral: float = 0.0  # input per rad s: the integral gain that trims the feedforward
    decay: float = 0.0  # 1/s, the margin of stability that an update must keep
    duration: float = 60.0  # s of training
    timeout: float = 15.0  # s with no usable motion, after which training stops

    @classmethod
    def _derived(cls, plant: Plant) -> dict[str, Any]:
        """From the plant's own scales. One that is known only by its outline gets stand-ins for Q and the probe."""
        joints, slowness, limit = len(plant.joints), plant.slowness, plant.input_limit
        weights = default_weights(plant) if plant.digest else (1.0,) * 2 * joints
        values: dict[str, Any] = {"Q": weights, "R": 1.0, "rho": 0.9 / slowness, "bounds": math.inf}
        positions = [0.5 * plant.scales[0], *(0.1 * scale for scale in plant.scales[1:])]
        values["scales"] = (*positions, *(2.0 * scale / slowness for scale in plant.scales))
        values |= {"edges": (0.8,) * 2 * joints, "min_change": limit / 250, "probe": limit / 4}
        timing = {name: getattr(cls, name) for name in ("probe_holds", *TIMES, *RATES)}
        if (
            plant.has_pendulum
        ):  # it is upset more easily, so it is watched more closely and probed more gently
            usual = math.sqrt(weights[0]) * plant.scales[0]
            values |= {"edges": (0.6, 0.6, 0.2, 0.2), "slow_share": 0.4, "min_change": usual / 30}
            if plant.digest:  # a weaker input than the Qube's can answer only smaller motions
                push = slopes(plant, plant.parameters, plant.target)[1][3] * limit * plant.time_scale**2
                values["scales"] = tuple(min(1.0, abs(push) / QUBE_PUSH) * size for size in values["scales"])
            values["probe"] = min(limit / 4, 0.9 * usual)
            timing |= {"probe_holds": (0.1, 1.2), "max_interval": 0.05, "bandwidth": 67.0, "decay": 1.0}
        values |= {name: timing[name] * slowness for name in TIMES}
        values |= {name: timing[name] / slowness for name in RATES}
        return values | {"probe_holds": tuple(hold * slowness for hold in timing["probe_holds"])}

    @classmethod
    def of(cls, plant: Plant) -> "Tuning":
        values = cls._derived(plant)
        names = Problem.__dataclass_fields__ | cls.__dataclass_fields__
        values |= {
            name: plant.default(f"et-irl.{name}") for name in names if f"et-irl.{name}" in plant.defaults
        }
        problem = {name: values.pop(name, None) for name in Problem.__dataclass_fields__}
        return cls(Problem(**problem).changed(plant.states, **problem), **values)
