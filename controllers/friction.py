"""Making up for the amplifier's dead band and the arm's dry friction."""

from collections.abc import Mapping

# The corrections fade in over these spans, so that encoder noise does not flip them outright.
FADE_VOLTS, FADE_RATE = 0.03, 0.2


class FrictionCompensation:
    """Without it a balanced arm sticks and slips, which doubles the pendulum's sway."""

    def __init__(self, parameters: Mapping[str, float]) -> None:
        self._dead_band = parameters.get("dead_band", 0.0)
        self._friction = (
            parameters["coulomb"] * parameters["Rm"] / parameters["km"] if "km" in parameters else 0.0
        )

    def __call__(self, u: float, rate: float) -> float:
        u += self._friction * max(-1.0, min(1.0, rate / FADE_RATE))
        return u + self._dead_band * max(-1.0, min(1.0, u / FADE_VOLTS))
