"""What follows from a plant's equations: its linear model, its own time and sizes, and how its joints behave.

Methods state their defaults in these terms, so that they hold in any units and at any speed.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from qube_rt.rt_core.plant import COUNTS_PER_TURN, Array, Plant

NUDGE = 1e-6  # of a joint's scale, for a derivative
CREEP = 0.3  # of its scale in a second: a rate at which dry friction no longer changes
NEGLIGIBLE = 0.02  # of the fastest mode, below which a mode neither falls nor swings
FREQUENCIES = np.geomspace(1e-3, 1e4, 281)  # rad/s, among which a stable plant's own is sought
SAMPLES = 24
ROUGH = ("dead_band", "coulomb")  # parameters of effects that have no derivative
PUSH_TIME, PUSH_LEAN = 0.05, 0.4  # s on the Qube; the rate that a push gives a joint, in its scales


class Scales(NamedTuple):
    """The sizes that are usual for a plant.

    Attributes:
        frequency: In 1/s. It is that of the slowest fall from the target, or else what the input can bring about.
        fastest: The fastest mode at the target, in 1/s.
        positions: A large move, for each joint.
        falls: Whether the target is unstable.
    """

    frequency: float
    fastest: float
    positions: Array
    falls: bool


def smooth(parameters: Mapping[str, float]) -> dict[str, float]:
    """The parameters without dead band and dry friction."""
    return {**parameters, **dict.fromkeys(ROUGH, 0.0)}


def slopes(
    plant: Plant, parameters: Mapping[str, float], x: Sequence[float], u: float = 0.0
) -> tuple[Array, Array]:
    """A and B in x' = A x + B u, about `x` and `u`, from the uncompiled equations.

    B spans half the input's range, and the rates are nudged about a slow motion, so that neither a dead band nor
    dry friction shows, whatever the plant calls them.
    """
    p, count, push = smooth(parameters), len(plant.joints), plant.input_limit / 2
    a = np.eye(2 * count, k=count)
    for index, scale in enumerate([*plant.scales, *plant.scales]):
        nudge = np.eye(2 * count)[index] * scale
        for side in (1.0, -1.0):
            about = np.add(x, side * CREEP * nudge * (index >= count))
            ahead, behind = (plant.evaluate((about + way * NUDGE * nudge).tolist(), u, p) for way in (1, -1))
            a[count:, index] += (ahead - behind) / (4 * NUDGE * scale)
    gains = (plant.evaluate(x, u + push, p) - plant.evaluate(x, u - push, p)) / (2 * push)
    return a, np.concatenate([np.zeros(count), gains])


def scales_of(plant: Plant, parameters: Mapping[str, float], input_limit: float, travel: float) -> Scales:
    """For a rig with these parameters and limits."""
    a, b = slopes(plant, parameters, plant.target)
    count, poles = len(plant.joints), np.linalg.eigvals(a)
    fastest, angles = float(np.abs(poles).max()), [unit == "rad" for unit in plant.joint_units]

    def response(frequency: float) -> Array:
        """How far the full input moves each joint. The frequency is complex, to keep clear of poles and zeros."""
        s = frequency * (1 + 1j) / math.sqrt(2)
        return np.asarray(np.abs(np.linalg.solve(s * np.eye(2 * count) - a, b))[:count] * input_limit)

    bound = travel / 2 if travel < math.inf else 1.0 if angles[0] else math.inf
    if len(falls := poles.real[poles.real > NEGLIGIBLE * fastest + 1e-6]):
        frequency = float(falls.min())
        first = min(bound, abs(b[count]) * input_limit / frequency**2 or response(frequency)[0])
    else:
        moves = np.array([response(frequency)[0] for frequency in FREQUENCIES])
        if bound == math.inf:  # with no other clue, as many counts as a radian has on the Qube
            bound = abs(plant.target[0] - plant.rest[0]) or plant.resolution[0] * COUNTS_PER_TURN / math.tau
        first = min(bound, moves.max() / 2)
        swings = poles.imag[(poles.imag > NEGLIGIBLE * fastest + 1e-6) & (count > 1)]
        frequency = float(min([FREQUENCIES[moves >= first].max(), *swings]))
    # A joint that does not wrap is measured by how far it moves with the first.
    shares = response(frequency) / (response(frequency)[0] or 1.0)
    others = [
        1.0 if plant.joints[j] in plant.wraps else first * max(shares[j], 1e-6) for j in range(1, count)
    ]
    return Scales(frequency, fastest, np.array([first, *others]), bool(len(falls)))


def sample_states(plant: Plant) -> Array:
    """The same few states each time, spread over the motion that is usual, with an input as their last entry."""
    wraps = [joint in plant.wraps for joint in plant.joints]
    reach = [
        *np.where(wraps, math.pi, plant.scales),
        *np.divide(plant.scales, plant.time_scale),
        plant.input_limit,
    ]
    shares = np.random.default_rng(0).uniform(-1, 1, (SAMPLES, len(reach)))
    return np.asarray([*plant.target, 0.0] + shares * reach)


def is_unchanged_by(plant: Plant, joint: int, move: float) -> bool:
    """Whether moving a joint by this much leaves the accelerations as they are."""
    for *x, u in sample_states(plant)[:4].tolist():
        moved = [*x[:joint], x[joint] + move, *x[joint + 1 :]]
        before, after = (plant.evaluate(each, u, plant.parameters) for each in (x, moved))
        if not np.allclose(before, after, 1e-7, 1e-12):
            return False
    return True


@cache
def can_brake(plant: Plant) -> bool:
    """Whether the input accelerates the first joint the same way in every state."""
    p, u = smooth(plant.parameters), plant.input_limit / 2
    gains = [
        plant.evaluate(x, u, p)[0] - plant.evaluate(x, -u, p)[0] for *x, _ in sample_states(plant).tolist()
    ]
    return bool(min(gains) > 0 or max(gains) < 0)


def steady_slopes(plant: Plant) -> tuple[float, ...]:
    """How the joints move with the first, among the states near the target that a steady input holds.

    They are all 0 if there is no such state, as when a flywheel would have to speed up for ever.
    """
    count, (a, b) = len(plant.joints), slopes(plant, plant.parameters, plant.target)
    sizes, usual = (
        np.array([*plant.scales[1:], plant.input_limit]),
        np.divide(plant.scales, plant.time_scale**2),
    )
    by_others = np.column_stack([a[count:, 1:count], b[count:]]) * sizes / usual[:, None]
    by_first = a[count:, 0] * plant.scales[0] / usual
    found = np.linalg.lstsq(by_others, -by_first, 1e-6)[0]
    if np.abs(by_others @ found + by_first).max() > 1e-3:
        return (0.0,) * count
    return (1.0, *((found * sizes)[:-1] / plant.scales[0] * (np.abs(found[:-1]) > 1e-5) + 0.0).tolist())


def strongest_push(plant: Plant) -> float:
    """A push that disturbs the plant about as much as the push trial's does the Qube."""
    small, p = 1e-3 * plant.input_limit, smooth(plant.parameters)
    if plant.takes_pushes:
        gains = (plant.evaluate(plant.target, 0.0, p, small) - plant.evaluate(plant.target, 0.0, p)) / small
    else:
        gains = slopes(plant, p, plant.target)[1][len(plant.joints) :]
    rate = np.abs(gains / plant.scales).max() * PUSH_TIME * plant.slowness * plant.time_scale
    return float(PUSH_LEAN / rate if rate else plant.input_limit)
