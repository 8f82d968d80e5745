"""The pulse for a plant that is no Qube: a kick there and back, with no feedback, beside what its equations predict."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qube_rt.drivers.startup.checks import Check, CheckFailed, reversal_remedy
from qube_rt.drivers.startup.mover import Actuator, Mover
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.rig import Rig, encoder_names

SHARES = (0.25, 0.5, 1.0)  # of the mover's largest input: each is tried until one overcomes friction
SHORTEST, LONGEST = 0.3, 1.5  # a kick's length, in the plant's time scale
WANTED, ABOVE_NOISE = 12, 2  # counts that each joint should move; and more than an encoder's flicker
FARTHEST = 0.1  # of the first joint's scale: the most that a kick is planned to move it
# Motion as a share of what the equations give. Outside the outer two, braking could not rely on them.
TOO_LITTLE, ENOUGH, TOO_MUCH = 0.3, 0.6, 2.5
SUBSTEP = 0.001  # s


class Response(NamedTuple):
    """For each joint: the counts that the equations give it, and the share of those that it moved."""

    u: float
    due: Array
    shares: Array


def plan(mover: Mover, u: float) -> tuple[int, Array]:
    """The ticks of a kick that moves every joint enough, if any short one does, and the `_predicted` counts."""
    plant, period = mover.plant, mover.period
    ticks = max(1, round(SHORTEST * plant.time_scale / period))
    farthest = max(FARTHEST * plant.scales[0] / plant.resolution[0], WANTED)
    while ticks > 1 and np.abs(_predicted(mover, u, ticks)[:, 0]).max() > farthest:
        ticks -= 1
    counts = _predicted(mover, u, ticks)
    while np.abs(counts).max(0).min() < WANTED and ticks * period < LONGEST * plant.time_scale:
        longer = _predicted(mover, u, more := ticks + 1 + ticks // 8)
        if np.abs(longer[:, 0]).max() > farthest:
            break
        ticks, counts = more, longer
    return ticks, counts


def _predicted(mover: Mover, u: float, ticks: int) -> Array:
    """Each joint's counts from rest, after each tick of `u` and then of `-u`."""
    plant, count, steps = mover.plant, len(mover.plant.joints), int(np.ceil(mover.period / SUBSTEP))
    x, rows = np.array(plant.rest), []
    assert mover.equations
    for sign in [1.0] * ticks + [-1.0] * ticks:
        for _ in range(steps):
            x[count:] += np.multiply(mover.equations.accelerations(tuple(x), sign * u), mover.period / steps)
            x[:count] += x[count:] * mover.period / steps
        rows.append((x - plant.rest)[:count] / plant.resolution)
    return np.array(rows)


def _kick(mover: Mover, u: float) -> Response:
    ticks, due = plan(mover, u)
    seen, resolution = np.zeros_like(due), mover.plant.resolution

    def move(actuator: Actuator) -> None:
        start, length = actuator.now.reading.angles, 0
        for tick in range(4 * ticks):
            length += (
                length == tick < ticks and abs(seen[tick - 1, 0]) < TOO_MUCH * np.abs(due[:, 0]).max() / 2
            )
            if tick >= 4 * length:  # a kick that goes too far is cut short, and so is its way back
                break
            actuator.apply(-u if length <= tick < 3 * length else u)
            if tick < len(seen):
                seen[tick] = np.subtract(actuator.now.reading.angles, start) / resolution
        if length < ticks:
            due[length:] = 0.0

    mover.perform("encoders", move)
    # A joint that swings is compared only up to its first turn, since its frequency is not known well.
    turned = np.diff(np.abs(due), axis=0, prepend=0.0) < 0
    due[turned.cumsum(0) > 0] = 0.0
    shares = (seen * due).sum(0) / np.maximum((due * due).sum(0), 1e-12)
    return Response(u, np.abs(due).max(0), shares)


def check_doublet(rig: Rig, mover: Mover) -> Iterator[Check]:
    """Raises CheckFailed at the first that fails."""
    plant = mover.plant
    for share, way in zip(SHARES, (1.0, -1.0, 1.0), strict=True):  # one way may press against a stop
        u, due, shares = _kick(mover, way * share * mover.volts)
        if abs(shares[0]) > ENOUGH:
            break
    counts, pulse = np.abs(shares) * due, f"a pulse of {abs(u):.3g} {plant.input_unit}".rstrip()
    if counts[0] < ABOVE_NOISE:
        if counts.max() >= ABOVE_NOISE:
            finding = f"the encoder of {plant.joints[0]} is dead: another joint moved, and it gave no count"
            raise CheckFailed(
                "encoders", finding, "Check its plug, and the unit in which the driver gives it"
            )
        remedy = "Check the motor's power, the encoders' plugs, limits.voltage, and that it moves freely"
        raise CheckFailed("encoders", f"nothing counted under {pulse}", remedy)
    # A joint that the pulse can barely move is left to the fault detector.
    tested = due * min(1.0, abs(shares[0])) >= WANTED / 3
    tested[0] = True
    for joint in np.flatnonzero(tested & (counts < 1)):
        finding = (
            f"the encoder of {plant.joints[joint]} is dead: {plant.joints[0]} moved, and it gave no count"
        )
        raise CheckFailed("encoders", finding, "Check its plug, and that it moves freely")
    moved = " and ".join(f"{joint} {count:.0f}" for joint, count in zip(plant.joints, counts, strict=True))
    yield Check("encoders", "pass", f"{pulse} moved {moved} counts")
    yield _check_signs(rig, mover, tested, shares < 0)
    for joint in np.flatnonzero(tested):
        # Friction in the first joint takes as much from the others.
        share = abs(shares[joint]) / (1.0 if joint == 0 else min(1.0, abs(shares[0])))
        if not TOO_LITTLE / (1 + 2 * (joint > 0)) < share < TOO_MUCH * (1 + 2 * (joint > 0)):
            finding = (
                f"{plant.joints[joint]} moved {abs(shares[joint]):.3g} times as far as the equations say"
            )
            remedy = "Check that the driver has the units of the plant, and that nothing is in its way. "
            raise CheckFailed("scale", finding, f"{remedy}Then mend the parameters")
    yield Check("scale", "pass", f"it moves {abs(shares[0]):.2f} times as far as the equations say")
    mover.trust_signs()


def _check_signs(rig: Rig, mover: Mover, tested: Array, backwards: Array) -> Check:
    joints, wrong = mover.plant.joints, np.flatnonzero(tested & backwards)
    if not len(wrong):
        untested = "".join(f"; {joint} moved too little to tell" for joint in np.array(joints)[~tested])
        return Check("signs", "pass", f"a positive input moves it as the equations say{untested}")
    if len(wrong) == tested.sum():
        parts, finding = ["motor"], "the motor is reversed: every encoder counts against it"
        if len(wrong) == 1:
            finding = "the motor or its encoder is reversed"
    else:
        parts = [encoder_names(mover.plant)[joint] for joint in wrong]
        finding = f"the encoder of {' and of '.join(parts)} is reversed"
    raise CheckFailed("signs", finding, reversal_remedy(rig, parts))
