"""One small pulse, with no feedback: do the encoders count, which module is on, and which way do things turn?"""

import json
from collections.abc import Iterator

import numpy as np

from qube_rt.drivers.doctor.findings import REPAIR, Check, Unfit
from qube_rt.drivers.doctor.mover import Hand, Mover
from qube_rt.drivers.encoders import RADIANS_PER_COUNT
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.result import Run
from qube_rt.rt_core.rig import Rig

PULSE_TIME, WATCH_TIME = 0.06, 0.3  # s
MOVED = 5 * RADIANS_PER_COUNT
FLOWING = 0.03  # A
# The top speed, as a share of what the rig's parameters would give with no losses. The right module gives about
# 0.75; the disk is eight times livelier than the pendulum.
TOO_LIGHT, TOO_HEAVY = 2.5, 0.25


def check_pulse(rig: Rig, mover: Mover) -> Iterator[Check]:
    def pulse(hand: Hand) -> None:
        hand.hold(mover.volts, PULSE_TIME)
        hand.hold(0.0, WATCH_TIME)

    run = mover.perform("encoders", pulse)
    watched = run.t < PULSE_TIME + WATCH_TIME
    moves = [(run[f"{joint}_raw"] - run[f"{joint}_raw"][0])[watched] for joint in run.plant.joints]
    arm, *pendulum = directions = [_first_direction(move) for move in moves]
    top_speed = np.abs(run.x[watched, len(moves)]).max()
    liveliness = top_speed / (mover.input_gain * mover.volts * PULSE_TIME)

    if not arm:
        raise _no_arm_count(run, any(pendulum))
    if pendulum == [0] and liveliness <= TOO_LIGHT:
        remedy = "Plug in the pendulum's cable, and check that the pendulum swings freely"
        raise Unfit("encoders", "the pendulum's encoder is dead: the arm moved, and it gave no count", remedy)
    counts = (round(np.abs(move).max() / RADIANS_PER_COUNT) for move in moves)
    moved = " and ".join(f"{name} {count}" for name, count in zip(run.plant.joints, counts, strict=True))
    yield Check("encoders", "pass", f"a pulse of {mover.volts:g} V moved {moved} counts")
    yield _check_module(rig, liveliness, swings=any(pendulum))
    yield _check_signs(rig, directions)
    mover.trust_signs()


def _first_direction(move: Array) -> int:
    far = move[np.abs(move) >= MOVED]
    return int(np.sign(far[0])) if len(far) else 0


def _no_arm_count(run: Run, pendulum_moved: bool) -> Unfit:
    if pendulum_moved:
        return Unfit(
            "encoders", "the arm's encoder is dead: the pendulum moved, and it gave no count", REPAIR
        )
    if np.ptp(run["current"]) < FLOWING:
        finding = "nothing moved, and the motor drew no current"
        return Unfit("encoders", finding, "Check the Qube's own power supply")
    finding = "the motor drew current and nothing counted: its encoder is dead, or it is blocked"
    return Unfit("encoders", finding, f"Check that it turns freely. {REPAIR}")


def _check_module(rig: Rig, liveliness: float, swings: bool) -> Check:
    if rig.plant == "furuta" and not swings:
        name = {"qube2": "--rig qube2-disk", "serial": f"--rig serial-disk:{rig.card}"}.get(rig.driver)
        remedy = "Attach the pendulum, or use " + (name or 'a rig file with plant = "disk"')
        raise Unfit("module", "the disk, or nothing, is attached instead of the pendulum", remedy)
    if rig.plant == "disk" and liveliness < TOO_HEAVY:
        finding = "it is far too slow for the disk: the pendulum is attached instead, or the motor is weak"
        remedy = (
            "Attach the disk, or use the pendulum's rig. If the disk is on, check the Qube's power supply"
        )
        raise Unfit("module", finding, remedy)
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
    file = {
        "driver": rig.driver,
        "card": rig.card,
        "plant": rig.plant,
        "reversed": sorted({*rig.reversed} ^ {part}),
    }
    lines = [f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in file.items()]
    remedy = (
        "Run no controller yet. Save these lines as reversed.toml, or set them in your own rig file, "
        "and pass that to `qube doctor --rig`:"
    )
    raise Unfit("signs", finding, "\n".join([remedy, *lines]))
