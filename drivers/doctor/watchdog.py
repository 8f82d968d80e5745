"""Checking that the motor stops when the writes do. It is judged by the arm's motion, not by the device's flags."""

from collections.abc import Mapping

import numpy as np

from qube_rt.drivers.encoders import RADIANS_PER_COUNT
from qube_rt.drivers.kind import driver_kind
from qube_rt.drivers.startup.checks import REPAIR, Check, CheckFailed
from qube_rt.drivers.startup.mover import Actuator, Mover
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.protocols import Reading
from qube_rt.rt_core.rig import Rig
from qube_rt.rt_core.safety.causes import Cause
from qube_rt.rt_core.safety.machine import MAX_SILENCE

JUDGED_FROM, SILENCE = 0.09, 0.2  # s after the last write
FEWEST_READINGS = 5


def check_watchdog(rig: Rig, fitted: Mapping[str, float], mover: Mover) -> Check:
    if not (kind := driver_kind(rig.driver)).physical:
        return Check("watchdog", "skip", "a simulated rig needs none")
    readings: list[Reading] = []
    driven: list[float] = []

    def drive_then_stop_writing(actuator: Actuator) -> None:
        driven.append(actuator.now.reading.angles[0])
        actuator.hold(-mover.volts, MAX_SILENCE)  # so that the arm is slow at the moment of the cut
        readings.extend(actuator.stop_writing(mover.volts, SILENCE))

    # A card whose amplifier is off may report a fault.
    mover.perform("watchdog", drive_then_stop_writing, expected=(Cause.LATE, Cause.AMPLIFIER_FAULT))
    t = np.cumsum([reading.dt for reading in readings])
    if np.count_nonzero(judged := t > JUDGED_FROM) < FEWEST_READINGS:
        return Check("watchdog", "fail", "its test was cut short", "Close other programs, and check again")
    angles = np.array([reading.angles for reading in readings])
    _require_motion([*driven, *angles[~judged, 0]])
    if abs(_estimated_volts(fitted, t[judged], angles[judged])) < (mover.volts - fitted["dead_band"]) / 2:
        # An encoder that froze in the silence would look the same.
        nudge = mover.perform("watchdog", lambda actuator: actuator.hold(mover.volts, MAX_SILENCE))
        _require_motion(nudge.x[:, 0].tolist())
        finding = f"the motor had stopped {JUDGED_FROM * 1e3:.0f} ms after the last write"
        return Check("watchdog", "pass", finding)
    finding = f"there is no watchdog that works: the motor was still driven {SILENCE * 1e3:.0f} ms after the last write"
    return Check("watchdog", "fail", finding, kind.watchdog_remedy)


def _require_motion(angles: list[float]) -> None:
    if np.ptp(angles) < 1.5 * RADIANS_PER_COUNT:
        raise CheckFailed("watchdog", "the motor was driven, and its encoder gave no count", REPAIR)


def _estimated_volts(p: Mapping[str, float], t: Array, angles: Array) -> float:
    """The motor's voltage, from the change in angular momentum about its axis. The pendulum's swing cancels out."""
    arm = angles[:, 0]
    moment = p["J"] * arm if "J" in p else p["Jr"] * arm - p["mp"] * p["r"] * p["l"] * np.sin(angles[:, 1])
    torque, speed = 2 * np.polyfit(t, moment, 2)[0], np.polyfit(t, arm, 1)[0]
    return float(torque * p["Rm"] / p["km"] + p["km"] * speed)
