"""Finding where the first joint was not free to move: on its stop, or held against the motor.

The equations do not model that force, so a fit would blame the motor. Nothing here depends on signs or zeros.
"""

import numpy as np

from qube_rt.models.data import smoothing
from qube_rt.models.data.dataset import Dataset
from qube_rt.models.data.importing.timing import Mask
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.registry import PLANTS

STILL_TIME, STILL_ANGLE = 0.2, 0.012  # the joint is still if, for this many s, it stays within this many rad
PUSH_TIME = 0.05  # s over which the voltage is averaged, since a faster one moves nothing
PUSH = 1.2  # V that would move a free joint, in spite of dead band and friction
CABLE = 0.5  # V more for each rad that a stiff cable is wound
SWING = 0.04  # V more for each rad/s² of the pendulum, which at one frequency holds the arm still by itself
FAR = 1.2  # rad. A stop is at least this far from the start, or from the other end of the travel
ON_STOP = 0.03  # rad
IMPACT_TIME = 0.01  # s
IMPACT, PER_VOLT = 80.0, 60.0  # rad/s² of unexplained acceleration in an impact; the most that 1 V can cause
# The arm is held if the pendulum swings this many rad, and the arm under this fraction of that. A free one moves half.
LEAST_SWING, HELD_ARM = 0.2, 0.02


def arm_held(data: Dataset) -> Mask:
    """The rows of episodes in which a Qube's pendulum swings from an arm that is clamped."""
    rows, plant = np.zeros(len(data), bool), PLANTS[data.plant]
    for episode in data.episodes if plant.has_motor and plant.has_pendulum else ():
        arm, swing = np.ptp(data.angles[episode], axis=0)
        rows[episode] = swing > LEAST_SWING and arm < max(STILL_ANGLE, HELD_ARM * min(swing, np.pi))
    return rows


def blocked(data: Dataset) -> Mask:
    """Which rows of a single episode have the first joint on a stop, or held against the motor."""
    from scipy.ndimage import maximum_filter1d, minimum_filter1d, uniform_filter1d

    rows = np.zeros(len(data), bool)
    if not PLANTS[data.plant].has_motor:
        return rows
    angle, width = data.angles[:, 0], 2 * smoothing.margin(data.period, STILL_TIME / 2) + 1
    still = maximum_filter1d(angle, width) - minimum_filter1d(angle, width) < STILL_ANGLE
    still[: width // 2] = still[-(width // 2) :] = False
    push = np.abs(uniform_filter1d(data.u, smoothing.margin(data.period, PUSH_TIME)))
    needed = np.full(len(data), PUSH)
    if PLANTS[data.plant].has_pendulum:
        swing = np.abs(smoothing.accelerations(data.angles[:, 1], data.period, PUSH_TIME))
        needed += CABLE * np.abs(angle) + SWING * swing * (np.abs(angle) < FAR)
    rows |= maximum_filter1d(still & (uniform_filter1d(1.0 * (push > needed), width) > 0.5), width)
    if PLANTS[data.plant].has_pendulum and np.ptp(angle) > FAR:
        hit = rows | _impacts(data)
        for end in (angle.min(), angle.max()):
            if (hit & (near := np.abs(angle - end) < ON_STOP)).any():
                rows |= near
        for bounce in np.flatnonzero(hit & (np.abs(angle) > FAR)):  # an impact between two rows
            rows[bounce] |= min(angle[bounce] - angle.min(), angle.max() - angle[bounce]) < 4 * ON_STOP
    return np.asarray(maximum_filter1d(rows, 3))


def _impacts(data: Dataset) -> Mask:
    """Rows where the arm turns back far more sharply than just before and after, with no cause in u or α."""
    from scipy.ndimage import maximum_filter1d, minimum_filter1d

    reach = smoothing.margin(data.period, IMPACT_TIME)

    def shifted(values: Array, rows: int) -> Array:
        return values[np.clip(np.arange(len(values)) + rows, 0, len(values) - 1)]

    angle, rate = data.angles[:, 0], data.x[:, 2]
    acceleration = smoothing.accelerations(angle, data.period, IMPACT_TIME)
    excess = acceleration - (shifted(acceleration, 2 * reach) + shifted(acceleration, -2 * reach)) / 2
    swing = maximum_filter1d(data.u, 8 * reach + 1) - minimum_filter1d(data.u, 8 * reach + 1)
    explained = IMPACT + PER_VOLT * swing + 0.5 * data.x[:, 3] ** 2
    turns = shifted(rate, 2 * reach) * shifted(rate, -2 * reach) <= 0
    return np.asarray(turns & (-np.sign(angle - np.median(angle)) * excess > explained))
