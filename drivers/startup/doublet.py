"""The pulse for a plant that is no Qube: a kick there and back, with no feedback, beside what its equations predict."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qube_rt.drivers.startup.checks import Check, CheckFailed, reversal_remedy
from qube_rt.drivers.startup.mover import Actuator, Mover
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.rig import Rig, encoder_names

SHARES = (0.25, 0.5, 1.0)  # of the mover's largest input: each is tried until friction can hide nothing
SHORTEST, LONGEST, WATCHING = (
    0.3,
    1.5,
    3.0,
)  # a kick's length, and the wait before it, in the plant's time scale
WANTED, ABOVE_NOISE = 12, 2  # counts that each joint should move; and more than an encoder's flicker
FARTHEST = 0.1  # of the first joint's scale: the most that a kick is planned to move it
# Motion as a share of what the equations give. Outside the outer two, braking could not rely on them.
TOO_LITTLE, ENOUGH, TOO_MUCH = 0.3, 0.6, 2.5
LEEWAY = 3.0  # by which the other joints may be farther off
SUBSTEP = 0.001  # s


class Response(NamedTuple):
    """For each joint: the counts that it moved, and those as a signed share of what the equations give it.

    With a `clarity` of 1 or more, the move that was due stands out from the counts and from any earlier swing.
    """

    u: float
    counts: Array
    shares: Array
    clarity: Array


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

    before: list[tuple[float, ...]] = []

    def move(actuator: Actuator) -> None:
        for _ in range(
            round(WATCHING * mover.plant.time_scale / mover.period) * bool(mover.plant.joints[1:])
        ):
            actuator.apply(0.0)
            before.append(actuator.now.reading.angles)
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
    peak, swing = np.abs(due).max(0), np.ptp(before, axis=0) / resolution if before else 0.0
    clarity = peak * min(1.0, abs(shares[0])) / np.maximum(WANTED / 3, 2 * swing)
    return Response(u, np.abs(shares) * peak, shares, clarity)


def check_doublet(rig: Rig, mover: Mover) -> Iterator[Check]:
    """Raises CheckFailed at the first that fails."""
    names, kicks = mover.plant.joints, []
    for share, way in zip(SHARES, (1.0, -1.0, 1.0), strict=True):  # one way may press against a stop
        kicks.append(last := _kick(mover, way * share * mover.volts))
        if ENOUGH < abs(last.shares[0]) < 1 / ENOUGH or abs(last.shares[0]) > TOO_MUCH:
            break
    pulse = f"a pulse of {abs(last.u):.4g} {mover.plant.input_unit}".rstrip()
    if last.counts[0] < ABOVE_NOISE <= last.counts.max():
        finding = f"the encoder of {names[0]} is dead: another joint moved, and it gave no count"
        raise CheckFailed("encoders", finding, "Check its plug, and the unit in which the driver gives it")
    if last.counts[0] < ABOVE_NOISE:
        remedy = "Check the motor's power, the encoders' plugs, limits.voltage, and that it moves freely"
        raise CheckFailed("encoders", f"nothing counted under {pulse}", remedy)
    # Each other joint is judged by its clearest kick. One that none shows well is left to the fault detector.
    clearest = [kicks[index] for index in np.argmax([kick.clarity for kick in kicks], axis=0)]
    judged = {0: last} | {
        joint: kick for joint, kick in enumerate(clearest) if joint and kick.clarity[joint] >= 1
    }
    for joint, kick in judged.items():
        if kick.counts[joint] < 1:
            finding = f"the encoder of {names[joint]} is dead: {names[0]} moved, and it gave no count"
            raise CheckFailed("encoders", finding, "Check its plug, and that it moves freely")
    moved = " and ".join(f"{name} {count:.0f}" for name, count in zip(names, last.counts, strict=True))
    yield Check("encoders", "pass", f"{pulse} moved {moved} counts")
    yield _check_signs(rig, mover, {joint: kick.shares[joint] < 0 for joint, kick in judged.items()})
    for joint, kick in judged.items():
        share, first = abs(kick.shares[joint]), min(1.0, abs(kick.shares[0]))
        low, high = (TOO_LITTLE * first / LEEWAY, TOO_MUCH * LEEWAY) if joint else (TOO_LITTLE, TOO_MUCH)
        if not low < share < high:
            finding = f"{names[joint]} moved {share:.3g} times as far as the equations say"
            remedy = "Check that the driver has the units of the plant, and that nothing is in its way"
            raise CheckFailed("scale", finding, f"{remedy}. Then mend the parameters")
    yield Check("scale", "pass", f"it moves {abs(last.shares[0]):.2f} times as far as the equations say")
    mover.trust_signs()


def _check_signs(rig: Rig, mover: Mover, backwards: dict[int, bool]) -> Check:
    if not any(backwards.values()):
        untested = (name for joint, name in enumerate(mover.plant.joints) if joint not in backwards)
        caveat = "".join(f"; {name} moved too little to tell" for name in untested)
        return Check("signs", "pass", f"a positive input moves it as the equations say{caveat}")
    if all(backwards.values()):
        parts, finding = ["motor"], "the motor is reversed: every encoder counts against it"
        if len(backwards) == 1:
            finding = "the motor or its encoder is reversed"
    else:
        parts = [encoder_names(mover.plant)[joint] for joint, wrong in backwards.items() if wrong]
        finding = f"the encoder of {' and of '.join(parts)} is reversed"
    raise CheckFailed("signs", finding, reversal_remedy(rig, parts))
