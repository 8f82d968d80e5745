"""The one estimator: rates from encoder angles."""

import logging
import math
from collections.abc import Sequence
from typing import Any, Generic

import numpy as np
from numpy.typing import NDArray

from qube_rt.rt_core.errors import InputError, number, unknown
from qube_rt.rt_core.plant import Array, Value, wrap
from qube_rt.rt_core.protocols import Estimator, Reading

logger = logging.getLogger("qube_rt")

# In rad/s. At 10 ms the default is a plain difference, which adds the least lag.
CUTOFFS = {"default": 200.0, "quanser": 50.0}


class RateFilter(Generic[Value]):
    """Tustin's form of cutoff·s / (s + cutoff), for one rig or a batch.

    `cutoff` is in rad/s. At 2 / period the filter is the plain difference, and none is quicker than that.
    """

    def __init__(self, cutoff: float = CUTOFFS["default"]) -> None:
        self.cutoff = number("the estimator's cutoff", cutoff, 0.1)
        self._angles: Sequence[Value] = ()
        self._rates: list[Value] = []

    def lag(self, period: float) -> float:
        """How old its rates are, in s."""
        return max(period / 2, 1 / self.cutoff)

    def memory(self, period: float) -> int:
        """How many samples decide its state, to within rounding."""
        return 2 + math.ceil(math.log(1e-20) / math.log(max(self._pole(period), 1e-20)))

    def reset(self) -> None:
        self._angles = ()

    def update(self: "RateFilter[float]", reading: Reading) -> Sequence[float]:
        return self.estimate(reading.angles, reading.dt)

    def restart(self: "RateFilter[Array]", which: NDArray[np.bool_], angles: Sequence[Array]) -> Array:
        """Reset some rigs of a batch, which now stand at `angles`. Returns their states."""
        for before, rate, angle in zip(self._angles, self._rates, angles, strict=True):
            before[which], rate[which] = angle[which], 0.0
        return np.column_stack(RateFilter[Array]().estimate([angle[which] for angle in angles], 0.0))

    def estimate(self, angles: Sequence[Value], dt: float) -> list[Value]:
        """The state from unwrapped angles. Rates start at zero."""
        if self._angles:
            keep = self._pole(dt)
            gain = (1 - keep) / dt
            self._rates = [
                keep * rate + gain * (angle - before)
                for rate, angle, before in zip(self._rates, angles, self._angles, strict=True)
            ]
        else:
            self._rates = [0.0 * angle for angle in angles]
        self._angles = angles
        state: list[Any] = [*angles, *self._rates]
        if len(angles) == 2:
            state[1] = wrap(state[1])
        return state

    def _pole(self, dt: float) -> float:
        return max(0.0, (2 - self.cutoff * dt) / (2 + self.cutoff * dt))


def make_estimator(spec: str | Estimator, period: float) -> Estimator:
    """A cutoff beyond what the period can give is lowered with a warning, so that the log holds the true one."""
    if isinstance(spec, str):
        if spec not in CUTOFFS:
            raise unknown("estimator", spec, CUTOFFS)
        if spec == "default":  # it asks for the least lag, which at long periods is the plain difference
            return RateFilter[float]()
        spec = RateFilter[float](CUTOFFS[spec])
    if isinstance(spec, type) or not all(callable(getattr(spec, name, None)) for name in ("reset", "update")):
        raise InputError("an estimator is an object with the methods reset() and update(reading)")
    ours = type(spec).__module__ == __name__  # a subclass may filter in its own way
    if ours and isinstance(spec, RateFilter) and spec.cutoff * period > 2 + 1e-9:
        logger.warning(
            "At a period of %g ms the estimator's cutoff is %g rad/s, the plain difference, and not %g.",
            *(period * 1e3, 2 / period, spec.cutoff),
        )
        return RateFilter[float](2 / period)
    return spec
