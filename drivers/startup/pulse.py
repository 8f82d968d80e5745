"""One small pulse, with no feedback: do the encoders count, which module is on, and which way do things turn?"""

from collections.abc import Iterator

import numpy as np

from qube_rt.drivers.encoders import RADIANS_PER_COUNT
from qube_rt.drivers.kind import driver_kind
from qube_rt.drivers.startup.checks import REPAIR, Check, CheckFailed, reversal_remedy
from qube_rt.drivers.startup.doublet import check_doublet
from qube_rt.drivers.startup.mover import VOLTS, Actuator, Mover
from qube_rt.rt_core.log.run import Run
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig

# Kicks come in opposite pairs: the second undoes motion that a dead encoder hid, and one may press against a stop.
KICKS, LONGEST_KICK = (1.0, -1.0, -VOLTS, VOLTS), 0.1  # V, s
MOVED, ABOVE_NOISE = 5, 2  # counts: enough to tell a direction; and more than an encoder's flicker
LEAST_CURRENT = 0.03  # A
GAIN_PULSE_TIME = 0.04  # s
# Motion as a share of what the rig's parameters would give with no losses. The right module gives about 0.7;
# the disk accelerates eight times as fast as the pendulum's arm.
TOO_LIGHT, TOO_HEAVY = 2.5, 0.22


class _Pulse:
    """The arm is kicked only until it has moved a few counts, and then put back. So it is slow at any stop."""

    def __init__(self, mover: Mover) -> None:
        self._mover = mover
        self.volts = self.relative_gain = 0.0
        self.arm = self.pendulum = 0  # counts, in the last kick

    def __call__(self, actuator: Actuator) -> None:
        for volts in KICKS:
            self.volts = float(np.clip(volts, -self._mover.volts, self._mover.volts))
            start, swing, seconds = actuator.now.reading.angles[0], actuator.swing, 0.0
            while seconds < LONGEST_KICK - 1e-9 and abs(self.arm) < MOVED and abs(self.pendulum) < 2 * MOVED:
                actuator.apply(self.volts)
                seconds += actuator.now.period
                self.arm = round((actuator.now.reading.angles[0] - start) / RADIANS_PER_COUNT)
                self.pendulum = round((actuator.swing - swing) / RADIANS_PER_COUNT)
            if abs(self.arm) >= MOVED or abs(self.pendulum) >= 2 * MOVED:
                self._put_back(actuator, start, seconds)
                return
            self.arm = self.pendulum = 0

    def measure_gain(self, actuator: Actuator) -> None:
        """Longer kicks, as the disk's first lasts only a tick or two. One each way, so that it ends where it began."""
        seconds = round(GAIN_PULSE_TIME / actuator.now.period) * actuator.now.period
        for sign in (1, -1):
            self.volts, start = sign * self._mover.volts, actuator.now.reading.angles[0]
            actuator.hold(self.volts, seconds)
            self._put_back(actuator, start, seconds)
            actuator.hold(0.0, 2 * GAIN_PULSE_TIME)

    def _put_back(self, actuator: Actuator, start: float, seconds: float) -> None:
        """The turning point is at acceleration × `seconds`² from the start, whatever the latency."""
        farthest = 0.0
        for sign in (-1, -1, 1):
            for _ in range(round(seconds / actuator.now.period)):
                actuator.apply(sign * self.volts)
                farthest = max(farthest, abs(actuator.now.reading.angles[0] - start))
        self.relative_gain = farthest / (self._mover.input_gain * abs(self.volts) * seconds**2)


def check_pulse(rig: Rig, mover: Mover) -> Iterator[Check]:
    """Raises CheckFailed at the first that fails."""
    return _check_qube(rig, mover) if mover.plant.has_motor else check_doublet(rig, mover)


def _check_qube(rig: Rig, mover: Mover) -> Iterator[Check]:
    run = mover.perform("encoders", pulse := _Pulse(mover))
    swings = abs(pulse.pendulum) >= ABOVE_NOISE
    if abs(pulse.arm) < ABOVE_NOISE:
        raise _no_arm_count(run, swings, mover.volts)
    if mover.plant.has_pendulum and not swings and pulse.relative_gain <= TOO_LIGHT:
        finding = (
            "the pendulum's encoder is dead, or no pendulum is attached: the arm moved, and it gave no count"
        )
        remedy = "Plug in the pendulum's cable, and check that the pendulum swings freely"
        raise CheckFailed("encoders", finding, remedy)
    counts = dict(zip(run.plant.joints, (pulse.arm, pulse.pendulum), strict=False))
    moved = " and ".join(f"{joint} {abs(count)}" for joint, count in counts.items())
    yield Check("encoders", "pass", f"a pulse of {abs(pulse.volts):g} V moved {moved} counts")
    directions = [int(np.sign(count * pulse.volts)) for count in counts.values()]
    if not mover.plant.has_pendulum and not swings:  # the pendulum may be on, with its cable unplugged
        mover.perform("module", pulse.measure_gain)
    yield _check_module(rig, pulse.relative_gain, swings)
    yield _check_signs(rig, directions)
    mover.trust_signs()


def _no_arm_count(run: Run, pendulum_moved: bool, volts: float) -> CheckFailed:
    if pendulum_moved:
        finding = "the arm's encoder is dead: the pendulum moved, and it gave no count"
        return CheckFailed("encoders", finding, REPAIR)
    if volts < max(KICKS):
        finding = f"nothing moved at {volts:g} V"
        return CheckFailed("encoders", finding, "Raise limits.voltage, and check the Qube's own power supply")
    forth, back = (run["current"][1:][run.u[:-1] * sign >= volts] for sign in (1, -1))
    if abs(np.median(forth) - np.median(back)) < 2 * LEAST_CURRENT:  # which cancels the sensor's offset
        finding = "nothing moved, and the motor drew no current"
        return CheckFailed("encoders", finding, "Check the Qube's own power supply")
    finding = "the motor drew current and nothing counted: its encoder is dead, or it is blocked"
    return CheckFailed("encoders", finding, f"Check that it turns freely. {REPAIR}")


def _disk_rig(rig: Rig) -> str:
    """How to ask for the disk on this rig's driver."""
    kind = driver_kind(rig.driver)
    for name, plant in kind.rig_names().items():
        if plant and PLANTS[plant].is_rotor:
            return f"--rig {name}:{rig.card}" if kind.card_in_name else f"--rig {name}"
    return 'a rig file with plant = "disk"'


def _check_module(rig: Rig, relative_gain: float, swings: bool) -> Check:
    pendulum = PLANTS[rig.plant].has_pendulum
    if pendulum and not swings:
        remedy = f"Attach the pendulum, or use {_disk_rig(rig)}"
        raise CheckFailed("module", "the disk, or nothing, is attached instead of the pendulum", remedy)
    remedy = "Attach the disk, or use the pendulum's rig"
    if not pendulum and swings:
        finding = "the pendulum is attached instead of the disk: its encoder counts"
        raise CheckFailed("module", finding, remedy)
    if not pendulum and relative_gain < TOO_HEAVY:
        finding = "it is far too slow for the disk: the pendulum is attached instead, or the motor is weak"
        remedy += (
            ". If the disk is on, check the Qube's power supply. If it carries a load, raise J in a rig file"
        )
        raise CheckFailed("module", finding, remedy)
    return Check("module", "pass", f"the {'pendulum' if swings else 'disk'} is attached")


def _check_signs(rig: Rig, directions: list[int]) -> Check:
    """Positive volts raise θ, and the hanging pendulum is left behind, which lowers α."""
    wrong = [seen != right for seen, right in zip(directions, (1, -1), strict=False)]
    if not any(wrong):
        return Check("signs", "pass", "positive volts turn everything the right way")
    if len(wrong) == 1:
        part, finding = "motor", "the motor or its encoder is reversed"
    elif all(wrong):
        part, finding = "motor", "the motor is reversed: both encoders count against it"
    else:
        part = "arm" if wrong[0] else "pendulum"
        finding = f"the {part}'s encoder is reversed"
    raise CheckFailed("signs", finding, reversal_remedy(rig, [part]))
