"""What a fit looks for: each unknown's scale and bounds, and which of them no motion can tell apart."""

import math
from collections.abc import Collection, Mapping

import numpy as np

from qube_rt.models.physics.parameters import POSITIVE
from qube_rt.rt_core.mechanism.scales import ROUGH, sample_states
from qube_rt.rt_core.plant import Array, Plant

MAX_LATENCY = 0.03
# What counts as a large change in a value that may be zero: for every rig, and for a Qube.
RIG_SCALES = {"latency": 0.01, "alpha_offset": 0.02}
QUBE_SCALES = {
    "dead_band": 0.2,
    "coulomb": 5e-4,
    "br": 3e-4,
    "bp": 5e-5,
    "b": 1e-4,
    "ks": 2e-3,
    "theta0": 1.0,
}
OFFSETS, MAX_OFFSET = ("theta0", "alpha_offset"), 3.0  # of those, the ones with either sign; in their scales
MAX_LOG_STEP = 5.0
# Prior uncertainty of a starting value: on a log scale, and otherwise in units of its scale.
PRIOR_STD_RELATIVE, PRIOR_STD_SCALED = 0.3, 0.6
LARGE_EFFECT = 0.05  # of the usual accelerations: it sets the scale of a parameter whose nominal value is 0
NUDGE, ALIKE = 1e-4, 1e-5  # for a slope; the share of an effect that others leave, if they mimic it


class Unknowns:
    """The values as a vector z that is zero at `start`: in units of `scales`, or logarithmic if they have none."""

    def __init__(self, plant: Plant, start: Mapping[str, float]) -> None:
        self._plant, self._start, self.names = plant, dict(start), list(start)
        self._stated = RIG_SCALES | (QUBE_SCALES if plant.has_motor else {})
        logarithmic = [name in POSITIVE and start[name] > 0 and not self._is_signed(name) for name in start]
        self.scales = {
            name: self._scale(name) for name, log in zip(start, logarithmic, strict=True) if not log
        }
        self.prior_std = np.where(logarithmic, PRIOR_STD_RELATIVE, PRIOR_STD_SCALED)
        self.low, self.high = np.array([self._bounds(name) for name in self.names]).T

    def values(self, z: Array) -> dict[str, float]:
        return {
            name: start + step * self.scales[name] if name in self.scales else start * math.exp(step)
            for (name, start), step in zip(self._start.items(), z.tolist(), strict=True)
        }

    def spread(self, name: str) -> float:
        """How far a parameter of a varied rig may be off, in z."""
        spread = self._plant.spread.get(name, 0.0)
        if isinstance(spread, tuple):
            spread = max(abs(factor - 1) for factor in spread)
        elif name in self._plant.signed:
            return spread / self.scales[name]
        return spread * abs(self._start[name]) / self.scales.get(name, self._start[name])

    def confounded(self, held: Collection[str]) -> dict[str, list[str]]:
        """The parameters whose effect on the accelerations others can mimic exactly, each with those others.

        Of such a group it gives the one that varies least between rigs, or else the first to be declared, and
        never one that starts at 0, as that would fix no scale.
        """
        z = np.linspace(
            0.1, 0.2, len(self.names)
        )  # away from any value of 0, which could hide another's effect
        names = [name for name in self._plant.parameters if name not in held]
        effects: dict[str, Array] = {}
        found = {}
        for name in sorted(names, key=lambda name: (self._start[name] == 0, round(self.spread(name), 6)))[
            ::-1
        ]:
            nudge = NUDGE * (np.array(self.names) == name)
            effect = self._accelerations(self.values(z + nudge)) - self._accelerations(self.values(z - nudge))
            if not (size := np.linalg.norm(effect)) > 1e-9 * NUDGE:
                continue  # it may act only in rare states, so the data must decide
            others = np.reshape([*effects.values()], (-1, len(effect))).T
            shares = np.linalg.lstsq(others, effect / size, rcond=None)[0]
            if np.linalg.norm(others @ shares - effect / size) < ALIKE:
                like = [other for other, share in zip(effects, shares, strict=True) if abs(share) > 1e-3]
                found[name] = sorted(like, key=names.index)
            else:
                effects[name] = effect / size
        return found

    def _accelerations(self, values: Mapping[str, float]) -> Array:
        """In the plant's usual states, and in its own scales."""
        plant = self._plant
        found = [plant.evaluate(x, u, values) for *x, u in sample_states(plant).tolist()]
        return np.asarray(np.divide(found, plant.scales).ravel() * plant.time_scale**2)

    def _is_signed(self, name: str) -> bool:
        usual = self._plant.parameters[name]
        may_be_signed = usual == 0 and not self._plant.has_motor and name not in ROUGH
        return name in self._plant.signed or usual < 0 or may_be_signed

    def _scale(self, name: str) -> float:
        if scale := self._stated.get(name) or max(abs(self._plant.parameters[name]), abs(self._start[name])):
            return scale
        tiny = 1e-9
        effect = self._accelerations(self._start | {name: tiny}) - self._accelerations(self._start)
        return LARGE_EFFECT * tiny / size if (size := float(np.sqrt(np.mean(effect**2)))) > 0 else 1.0

    def _bounds(self, name: str) -> tuple[float, float]:
        if name not in self.scales:
            return -MAX_LOG_STEP, MAX_LOG_STEP
        scale, low, high = self.scales[name], 0.0, MAX_LATENCY if name == "latency" else math.inf
        if name in self._stated:
            low, high = (-MAX_OFFSET * scale, MAX_OFFSET * scale) if name in OFFSETS else (low, high)
        elif self._is_signed(name):
            low = -math.inf
        return (low - self._start[name]) / scale, (high - self._start[name]) / scale
