"""Checking a recording against any plant's own equations, to catch wrong units, signs, zeros, delays and columns.

The equations' accelerations along the recording are integrated twice over short windows, and compared with the
recorded positions. The misfit is the share of the motion that is left unexplained, in the worst joint.
A Qube has a sharper check, in plausibility.py.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from qube_rt.models.data import smoothing
from qube_rt.models.data.dataset import Dataset, around
from qube_rt.models.data.importing.columns import reorderings
from qube_rt.models.data.importing.episodes import to_dataset
from qube_rt.models.data.importing.recording import (
    WAY_OUT,
    ImportOptions,
    identify,
    liveliest,
    read_recording,
    swinging_joint,
)
from qube_rt.models.data.importing.units import ANGLE_UNITS, LENGTH_UNITS
from qube_rt.models.physics.model import simulate
from qube_rt.models.physics.parameters import pack
from qube_rt.models.physics.unknowns import Unknowns
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.tables import Table
from qube_rt.rt_core.plant import Array, Plant
from qube_rt.rt_core.registry import PLANTS

WINDOW, MIN_WINDOW_ROWS, MAX_WINDOWS = 3.0, 8, 80  # the window is in time scales
LEAST_MOTION = 0.003  # of a joint's scale, and at least a count: less than that is noise
MAX_FACTOR, EVALUATIONS = 4.0, 8  # by which a parameter may be off; that the search for them may take
FROM_ZERO = 5.0  # of its scale: a large move for a parameter that is given as 0, as friction often is
EXCELLENT, GOOD, HOPELESS = 0.01, 0.15, 0.4  # misfits
CLEARLY_WORSE, MARGIN = 2.0, 0.003  # a misfit is clearly worse than another beyond this factor and this sum
ABOUT_AS_GOOD = 1.25
FINALISTS = 6  # readings for which the parameters are searched
DELAYS, LATENCY = range(-4, 13), 0.025  # in the data set's rows; the s of delay that are left for the fit


@dataclass(frozen=True)
class _Reading:
    """One way to read a recording. `changes` are its differences from the user's: each fault, and its option."""

    options: ImportOptions
    data: Dataset
    changes: tuple[tuple[str, str], ...] = ()

    @property
    def complexity(self) -> tuple[int, int, bool]:
        """Symmetry makes some readings fit equally well, and the simplest of them is advised."""
        return len(self.changes), len(self.options.negate), "u" not in self.options.negate


class _Misfit:
    """Of one data set, for parameters near those given."""

    def __init__(self, data: Dataset, parameters: Mapping[str, float]) -> None:
        self._data, self._plant = data, PLANTS[data.plant]
        self._parameters = parameters
        self._dynamics, self._p = pack(data.plant, parameters)
        width = max(MIN_WINDOW_ROWS, round(WINDOW * self._plant.time_scale / data.period))
        width = min(width, int(np.diff(data.bounds).max()) // 2)
        starts = data.starts(smoothing.margin(data.period), width + smoothing.margin(data.period), width)
        self._rows = around(starts[:: math.ceil(len(starts) / MAX_WINDOWS) or 1], 0, width - 1)
        self._line = np.linalg.qr(np.vander(np.arange(width), 2))[0]
        self._recorded = self._bends(data.angles[self._rows])
        noise = np.maximum(self._plant.resolution, np.multiply(LEAST_MOTION, self._plant.scales))
        self._energy = np.square(self._recorded).sum(axis=(0, 1)) + self._rows.size * noise**2

    def __call__(self, delay: int = 0) -> float:
        """With the input acting `delay` rows later."""
        return float(np.square(self._errors(self._p, delay)).sum(axis=(0, 1)).max())

    def least(self, delay: int = 0) -> float:
        """With the parameters that suit the data best. They are kept for later calls."""
        from scipy.optimize import least_squares

        if len(self._p) and len(self._rows):
            given, most = pack(self._data.plant, self._parameters)[1], math.log(MAX_FACTOR)
            scales = Unknowns(self._plant, self._parameters).scales
            reach = FROM_ZERO * (given == 0) * [scales.get(name, 0.0) for name in self._plant.parameters]

            def moved(z: Array) -> Array:
                """z starts from 1, as the solver sizes its first step by the starting point."""
                return np.asarray(given * np.exp(z - 1) + reach * (z - 1))

            found = least_squares(
                lambda z: self._errors(moved(z), delay).ravel(),
                np.ones(len(given)),
                bounds=(1 - most, 1 + most),
                diff_step=1e-4,
                ftol=0.01,
                max_nfev=EVALUATIONS,
            )
            self._p = moved(found.x)
        return self(delay)

    def _errors(self, p: Array, delay: int) -> Array:
        data, rows, joints = self._data, self._rows.ravel(), len(self._plant.joints)
        x, u = data.x[rows], data.u[(rows - delay).clip(0, len(data) - 1), None]
        x = (x + data.x[rows + 1]) / 2  # half way through the period in which u acts
        instant = 1e-4 * data.period
        with np.errstate(all="ignore"):
            later = simulate(self._dynamics, p, 0.0, x, u[:, :0], u, instant)[:, 0]
            gained = ((later - x)[:, joints:] * data.period / instant).reshape(self._recorded.shape)
            moves = (np.cumsum(gained, axis=1) - gained / 2) * data.period
            errors = (self._bends(np.cumsum(moves, axis=1) - moves) - self._recorded) / np.sqrt(self._energy)
        return np.asarray(np.nan_to_num(errors, nan=1e3).clip(-1e3, 1e3))

    def _bends(self, positions: Array) -> Array:
        """[window, row, joint], less each window's best line, which is its unknown start."""
        return np.asarray(positions - self._line @ (self._line.T @ positions))


def check_agreement(tables: Sequence[Table], options: ImportOptions, parameters: Mapping[str, float]) -> None:
    """Raise InputError if the recording contradicts the equations. It names the options that mend it, if it can."""
    name, plant, _ = identify(tables, options)
    sample, unskipped = liveliest(tables, options), replace(options, skip=0.0)
    given = _read(sample, unskipped)
    own = _Misfit(given.data, parameters).least() if given else math.inf
    best, least = given, own
    if own > EXCELLENT:
        others = sorted(_other_readings(sample, unskipped), key=lambda each: _Misfit(each.data, parameters)())
        judged = [(_Misfit(each.data, parameters).least(), each) for each in others[:FINALISTS]]
        lowest = min((misfit for misfit, _ in judged), default=math.inf)
        if lowest < GOOD and _clearly_worse(own, lowest):
            rivals = (each for each in judged if not _clearly_worse(each[0], lowest))
            least, best = min(rivals, key=lambda each: each[1].complexity)
    changes = [*best.changes, *_delay(best, sample, parameters)] if best else []
    if changes:
        faults, flags = zip(*changes, strict=True)
        raise InputError(f"{name}: {', and '.join(faults)}. Use {' '.join(flags)}. {WAY_OUT}")
    if least > HOPELESS:
        to_dataset(
            read_recording(tables, options), options
        )  # which names any fault that is not in the physics
        raise InputError(
            f"{name} does not move like a {plant} as it is read, and the motion does not single out the cause. "
            "Compare its columns, units, signs and time between rows with the program that wrote it, and the "
            f"plant's parameters with your rig. {WAY_OUT}"
        )


def _clearly_worse(misfit: float, other: float) -> bool:
    return misfit > CLEARLY_WORSE * other + MARGIN


def _read(tables: Sequence[Table], options: ImportOptions, *changes: tuple[str, str]) -> _Reading | None:
    try:
        recording = read_recording(tables, options)
        data = to_dataset(recording, options)
    except InputError:
        return None
    # A few rows can be fitted in any unit.
    too_few = changes and len(data) * data.period < len(recording.t) * recording.sample_time / 2
    return None if too_few else _Reading(options, data, changes)


def _other_readings(tables: Sequence[Table], options: ImportOptions) -> Iterator[_Reading]:
    """With other units, signs and zeros, or else with the columns in another order."""
    _, name, roles = identify(tables, options)
    plant, seen = PLANTS[name], set()
    for angles, lengths in itertools.product((None, *ANGLE_UNITS), (None, *LENGTH_UNITS)):
        units = {kind: unit for kind, unit in (("angles", angles), ("lengths", lengths)) if unit}
        changes = [(f"the {kind} seem to be in {unit}", f"--{kind} {unit}") for kind, unit in units.items()]
        mended = replace(options, angles=angles or options.angles, lengths=lengths or options.lengths)
        if (reading := _read(tables, mended, *changes)) and (
            key := reading.data.angles.tobytes()
        ) not in seen:
            seen.add(key)
            for zeroed in (reading, *_other_zero(plant, reading)):
                yield from (each for each in _with_each_sign(plant, zeroed) if each.changes)
    for columns, fault in reorderings(tables, roles, plant.joints) if len(plant.joints) < 3 else ():
        if reading := _read(tables, replace(options, columns=columns), (fault, f"--columns {columns}")):
            yield from _with_each_sign(plant, reading)


def _other_zero(plant: Plant, reading: _Reading) -> Iterator[_Reading]:
    if (joint := swinging_joint(plant)) is None:
        return
    zeros = {"up": plant.target[joint], "down": plant.rest[joint]}
    present = zeros.get(reading.options.alpha_zero or "", 0.0)
    for where, zero in zeros.items():
        if zero != present:
            angles = reading.data.angles + (zero - present) * (np.arange(len(plant.joints)) == joint)
            change = f"{plant.joints[joint]} seems to be 0 with the pendulum {where}", f"--alpha-zero {where}"
            options = replace(reading.options, alpha_zero=where)
            yield _Reading(options, replace(reading.data, angles=angles), (*reading.changes, change))


def _with_each_sign(plant: Plant, reading: _Reading) -> Iterator[_Reading]:
    signals, data = ("u", *plant.joints), reading.data
    yield reading
    for signs in list(itertools.product((1, -1), repeat=len(signals)))[1:]:
        flipped = {signal for signal, sign in zip(signals, signs, strict=True) if sign < 0}
        negate = sorted(flipped ^ set(reading.options.negate))
        change = "a sign is mirrored", f"--negate {','.join(negate)}" if negate else "no --negate"
        mirrored = replace(data, u=signs[0] * data.u, angles=data.angles * signs[1:])
        yield _Reading(replace(reading.options, negate=negate), mirrored, (*reading.changes, change))


def _delay(
    reading: _Reading, tables: Sequence[Table], parameters: Mapping[str, float]
) -> Iterator[tuple[str, str]]:
    """A fault, if the input acts before its row, or later than a latency explains."""
    misfit, period = _Misfit(reading.data, parameters), reading.data.period
    best = 0
    for _ in range(2):  # parameters that were found for a wrong delay make up for a part of it
        misfit.least(best)
        by_delay = {delay: misfit(delay) for delay in DELAYS}
        # In doubt, advise too little: a fit takes the rest as latency, which cannot be negative.
        best = min(each for each in DELAYS if by_delay[each] <= ABOUT_AS_GOOD * min(by_delay.values()))
    as_timed = min(found for delay, found in by_delay.items() if 0 <= delay * period <= LATENCY)
    if by_delay[best] < GOOD and _clearly_worse(as_timed, by_delay[best]) and DELAYS[0] < best < DELAYS[-1]:
        rows = reading.options.delay + round(
            best * period / read_recording(tables, reading.options).sample_time
        )
        yield f"the input acts {'later' if best > 0 else 'earlier'} than its row says", f"--delay {rows:g}"
