"""The amplifier's dead band and the arm's dry friction."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from qube_rt.rt_core.plant import Array

# The corrections fade in over these spans, so that encoder noise does not flip them outright.
FADE_VOLTS, FADE_RATE = 0.03, 0.2


@dataclass(frozen=True)
class Friction:
    """Dead band and dry friction, in V. Uncompensated, they make the arm stick and slip, and double the sway."""

    dead_band: float = 0.0
    dry: float = 0.0

    @classmethod
    def of(cls, p: Mapping[str, float]) -> "Friction":
        if {"dead_band", "coulomb", "Rm", "km"} <= p.keys():
            return cls(p["dead_band"], p["coulomb"] * p["Rm"] / p["km"])
        return cls(p.get("dead_band", 0.0))

    def effective_input(self, u: Array, rate: Array) -> Array:
        """The effective input: what is left of each voltage after the dead band and dry friction."""
        dry = self.dry * (rate / FADE_RATE).clip(-1, 1)
        return np.asarray(u - u.clip(-self.dead_band, self.dead_band) - dry)

    def compensate(self, u: float, rate: float, fade: float = 1.0) -> float:
        """Add friction and dead band compensation to `u`. `fade` widens the spans over which it fades in."""
        u += self.dry * max(-1.0, min(1.0, rate / (fade * FADE_RATE)))
        return u + self.dead_band * max(-1.0, min(1.0, u / (fade * FADE_VOLTS)))
