"""Making up for the amplifier's dead band and the arm's dry friction."""

from collections.abc import Mapping
from dataclasses import dataclass

# The corrections fade in over these spans, so that encoder noise does not flip them outright.
FADE_VOLTS, FADE_RATE = 0.03, 0.2


@dataclass(frozen=True)
class Friction:
    """Both in volts. Left alone they make a balanced arm stick and slip, which doubles the pendulum's sway."""

    dead_band: float = 0.0
    dry: float = 0.0

    @classmethod
    def of(cls, p: Mapping[str, float]) -> "Friction":
        return cls(p["dead_band"], p["coulomb"] * p["Rm"] / p["km"]) if "km" in p else cls()

    def overcome(self, u: float, rate: float) -> float:
        """The voltage that has the effect that `u` would have without them."""
        u += self.dry * max(-1.0, min(1.0, rate / FADE_RATE))
        return u + self.dead_band * max(-1.0, min(1.0, u / FADE_VOLTS))
