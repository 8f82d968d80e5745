"""The problem that et-irl solves, and what suits each plant."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qube_rt.rt_core.errors import InputError, brief, number, vector

MAX_WEIGHT = 1e9


@dataclass(frozen=True)
class Problem:
    """Minimise the integral of e^(−rho t) (zᵀQz + R u²), with each state between `lower` and `bounds`."""

    Q: list[float]
    R: float
    rho: float
    bounds: list[float]
    lower: list[float]

    def changed(self, states: Sequence[str], **given: Any) -> "Problem":
        """With those of `given` that are not None, checked. `bounds` alone are symmetric."""
        new = vars(self) | {name: value for name, value in given.items() if value is not None}
        upper = _side("bounds", new["bounds"], states, 1)
        mirrored = given.get("bounds") is not None and given.get("lower") is None
        lower = [-bound for bound in upper] if mirrored else _side("lower", new["lower"], states, -1)
        weights = [number("Q", q, 0, MAX_WEIGHT) for q in vector("Q", new["Q"], states, low=0)]
        number(f"Q's {states[0]}", weights[0], 1 / MAX_WEIGHT)
        effort = number("R", new["R"], 1 / MAX_WEIGHT, MAX_WEIGHT)
        return Problem(weights, effort, number("rho", new["rho"], 0, 100), upper, lower)

    def unbounded(self) -> "Problem":
        return _unbounded(self.Q, self.R, self.rho)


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
    """None of this comes from a rig's equations."""

    problem: Problem
    start: tuple[float, ...]  # a gain that stabilises
    scales: tuple[float, ...]  # of the states, in ordinary motion
    edges: tuple[float, ...]  # the share of each bound beyond which the barrier grows no steeper
    caution: float  # how many of the observer's standard deviations the fence keeps from a rate's bound
    bandwidth: float  # rad/s, of the observer
    reach: float  # s to each side, of the smoother that learning looks through
    floor: float  # the least change of input that is worth an event
    patience: float  # s, the longest time between events
    probe: float  # the probing input's size in training
    holds: tuple[float, float]  # s, the longest that its quick and its slow part keep a level
    slow_share: float
    integral: float  # input per rad s, with which the input that holds a reference is found
    decay: float  # 1/s, the margin of stability that an update must keep
    duration: float  # s of training


def _unbounded(weights: list[float], effort: float, rho: float = 0.9) -> Problem:
    return Problem(weights, effort, rho, [math.inf] * len(weights), [-math.inf] * len(weights))


TUNINGS = {
    "link": Tuning(
        Problem([0.2, 0.2], 10.0, 0.9, [1.0, 1.0], [-1.0, -1.0]),  # the paper's
        start=(0.0, 0.1),
        scales=(1.0, 1.0),
        edges=(0.98, 0.98),
        caution=1.5,
        bandwidth=18.0,
        reach=0.06,
        floor=0.02,
        patience=0.5,
        probe=1.5,
        holds=(0.5, 2.0),
        slow_share=3.5,
        integral=2.5,
        decay=0.0,
        duration=300.0,
    ),
    "disk": Tuning(
        _unbounded([25.0, 0.02], 1.0),
        start=(2.0, 0.05),
        scales=(0.5, 10.0),
        edges=(0.8, 0.8),
        caution=4.0,
        bandwidth=80.0,
        reach=0.02,
        floor=0.03,
        patience=0.1,
        probe=2.5,
        holds=(0.1, 0.6),
        slow_share=0.8,
        integral=20.0,
        decay=1.0,
        duration=60.0,
    ),
    "furuta": Tuning(
        _unbounded([5.0, 30.0, 0.1, 0.1], 1.0),
        start=(-2.0, 35.0, -1.5, 3.0),  # Quanser's
        scales=(0.5, 0.1, 2.0, 2.0),
        edges=(0.6, 0.6, 0.2, 0.2),  # a steep barrier on the arm's rate would topple the pendulum
        caution=0.0,
        bandwidth=67.0,
        reach=0.02,
        floor=0.11,
        patience=0.05,
        probe=2.0,
        holds=(0.1, 1.2),
        slow_share=0.4,
        integral=-0.5,
        decay=1.0,
        duration=60.0,
    ),
}
