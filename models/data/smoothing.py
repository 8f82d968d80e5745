"""Smoothed derivatives of recorded data. The filters are centred (non-causal), so they are not for the loop."""

import numpy as np

from qube_rt.rt_core.plant import Array

# The filters' half-width in s. A wider one blurs the response to a fast input; a narrower one passes encoder noise.
REACH = 0.02


def margin(period: float, reach: float = REACH) -> int:
    """The half-width in rows. That many rows at each end of an episode have too few neighbours."""
    return max(1, round(reach / period))


def _convolve(values: Array, kernel: Array) -> Array:
    """Along the first axis. The ends are mirrored through their last point, which keeps a slope."""
    reach = len(kernel) // 2
    padded = np.pad(values, [(reach, reach)] + [(0, 0)] * (values.ndim - 1), "reflect", reflect_type="odd")
    return np.asarray(sum(weight * padded[k : k + len(values)] for k, weight in enumerate(kernel)))


def rates(angles: Array, period: float, reach: float = REACH) -> Array:
    """The slope of a local cubic fit (a Savitzky-Golay derivative)."""
    rows = margin(period, reach)
    powers = np.vander(np.arange(-rows, rows + 1.0), min(4, 2 * rows + 1), increasing=True)
    return _convolve(angles, np.linalg.pinv(powers)[1] / period)


def triangle(reach: int) -> Array:
    """Weights that sum to one, and fall to zero `reach` rows to each side."""
    return np.asarray((reach - np.abs(np.arange(1.0 - reach, reach))) / reach**2)


def accelerations(angles: Array, period: float, reach: float = REACH) -> Array:
    return _convolve(angles, np.convolve(triangle(margin(period, reach)), [1, -2, 1]) / period**2)


def matching_filter(values: Array, period: float, held: bool = False, reach: float = REACH) -> Array:
    """`values` through the filter that `accelerations` implies, so that the two can be compared.

    `held` is for an input that stays constant from each row to the next.
    """
    within_row = [0.5, 0.5, 0] if held else [1 / 6, 2 / 3, 1 / 6]
    return _convolve(values, np.convolve(triangle(margin(period, reach)), within_row))
