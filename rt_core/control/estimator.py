"""The built-in state estimator: joint rates from encoder angles."""

import logging
import math
from collections.abc import Sequence
from typing import Any, Generic, Self

import numpy as np
from numpy.typing import NDArray

from qube_rt.rt_core.errors import InputError, number, unknown
from qube_rt.rt_core.plant import Array, Plant, Value, wrap
from qube_rt.rt_core.protocols import Estimator, Reading, Setup

logger = logging.getLogger("qube_rt")

# In rad/s. At 10 ms the default is a plain difference, which adds the least lag.
CUTOFFS = {"default": 200.0, "quanser": 50.0}


class RateFilter(Generic[Value]):
    """Estimates joint rates by a filtered derivative: Tustin's form of cutoff·s / (s + cutoff).

    Pass one to `run` as `estimator`. It works on floats for one rig, and on arrays for a batch.

    Args:
        cutoff: In rad/s, at least 0.1. From 2 / period up, the filter is a plain backward difference.
    """

    _wrapping: tuple[tuple[int, float], ...] | None = (
        None  # until `for_plant`, a second joint is a Qube's pendulum
    )

    def __init__(self, cutoff: float = CUTOFFS["default"]) -> None:
        self.cutoff = number("the estimator's cutoff", cutoff, 0.1)
        self._angles: Sequence[Value] = ()
        self._rates: list[Value] = []

    def for_plant(self, plant: Plant) -> Self:
        """Wrap the angles of the joints that turn freely on this plant. `run` does so by itself."""
        self._wrapping = plant.wrapping
        return self

    def lag(self, period: float) -> float:
        """The delay of the estimated rates, in s."""
        return max(period / 2, 1 / self.cutoff)

    def memory(self, period: float) -> int:
        """How many past samples affect the estimate, to within rounding."""
        return 2 + math.ceil(math.log(1e-20) / math.log(max(self._pole(period), 1e-20)))

    def reset(self) -> None:
        """Forget past readings, so that the next estimate has zero rates."""
        self._angles = ()

    def update(self: "RateFilter[float]", reading: Reading) -> Sequence[float]:
        """Take the next reading, and return the state: angles, then rates."""
        return self.estimate(reading.angles, reading.dt)

    def restart(self: "RateFilter[Array]", which: NDArray[np.bool_], angles: Sequence[Array]) -> Array:
        """Reset some rigs of a batch, which now stand at `angles`. Returns their states."""
        for before, rate, angle in zip(self._angles, self._rates, angles, strict=True):
            before[which], rate[which] = angle[which], 0.0
        return np.column_stack(
            self._state([angle[which] for angle in angles], [rate[which] for rate in self._rates])
        )

    def estimate(self, angles: Sequence[Value], dt: float) -> list[Value]:
        """The state, from unwrapped angles measured `dt` s after the last."""
        if self._angles:
            pole = self._pole(dt)
            gain = (1 - pole) / dt
            self._rates = [
                pole * rate + gain * (angle - before)
                for rate, angle, before in zip(self._rates, angles, self._angles, strict=True)
            ]
        else:
            self._rates = [0.0 * angle for angle in angles]
        self._angles = angles
        return self._state(angles, self._rates)

    def _state(self, angles: Sequence[Value], rates: list[Value]) -> list[Value]:
        state: list[Any] = [*angles, *rates]
        for index, target in ((1, 0.0),) * (len(angles) == 2) if self._wrapping is None else self._wrapping:
            state[index] = target + wrap(state[index] - target)
        return state

    def _pole(self, dt: float) -> float:
        return max(0.0, (2 - self.cutoff * dt) / (2 + self.cutoff * dt))


def make_estimator(spec: str | Estimator, setup: Setup) -> Estimator:
    """Build or check an estimator. A cutoff above 2 / period is lowered with a warning, so the log is true."""
    period = setup.period
    if isinstance(spec, str):
        if spec not in CUTOFFS:
            raise unknown("estimator", spec, CUTOFFS)
        if spec == "default":  # it asks for the least lag, which at long periods is the plain difference
            return RateFilter[float]().for_plant(setup.plant)
        spec = RateFilter[float](CUTOFFS[spec])
    if isinstance(spec, type) or not all(callable(getattr(spec, name, None)) for name in ("reset", "update")):
        raise InputError("an estimator is an object with the methods reset() and update(reading)")
    built_in = type(spec).__module__ == __name__  # a subclass may filter in its own way
    if built_in and isinstance(spec, RateFilter) and spec.cutoff * period > 2 + 1e-9:
        logger.warning(
            "At a period of %g ms the estimator's cutoff is %g rad/s, the plain difference, and not %g.",
            *(period * 1e3, 2 / period, spec.cutoff),
        )
        spec = RateFilter[float](2 / period)
    return spec.for_plant(setup.plant) if isinstance(spec, RateFilter) else spec
