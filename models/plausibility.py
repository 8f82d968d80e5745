"""Checking a recording against the physics, to catch wrong units, signs, zeros and timing.

Each way of mending it is tried, and judged by how much of the measured acceleration the default
rig's equations then leave unexplained. The motor's strength is left free, so that other rigs pass.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from qube_rt.models import dynamics, smoothing
from qube_rt.models.dataset import Dataset, around
from qube_rt.models.importing import ANGLE_UNITS, ImportOptions, read_recording, to_dataset
from qube_rt.models.parameters import default_rig, pack
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.tables import Table

SAMPLE_ROWS = 12_000
STRENGTHS = (0.2, 6.0)  # relative to the default rig's
AVERAGING = {"furuta": 0.05, "disk": 0.05, "link": 0.25}  # s: enough to drown the encoder's counts
STANDSTILL = 0.004  # rad: RMS acceleration times the averaging time squared
MAX_SHIFT = 0.06  # s
CLEARLY_BETTER = 0.75  # a mend must leave less than this share of what was unexplained
HOPELESS = 0.6  # share unexplained
GRAVITY_RANGE = (0.5, 1.9)
WAY_OUT = "If you are sure of it as it is, pass --no-check"


def check_physics(tables: Sequence[Table], options: ImportOptions) -> None:
    """Raise InputError, naming the options that mend it, if the recording contradicts the physics."""
    tables = _liveliest(tables, options)
    options = replace(options, skip=0.0)  # already done
    recording = read_recording(tables, options)
    best, evidence = options, _Evidence.of(tables, options)
    if evidence and evidence.still:
        return
    least = evidence.unexplained() if evidence else math.inf
    for mended in _mends(options, recording.plant):
        other = _Evidence.of(tables, mended)
        if other and (share := other.unexplained()) < min(CLEARLY_BETTER * least, HOPELESS):
            best, evidence, least = mended, other, share
    if not evidence:
        return  # converting it will say what is wrong
    if (
        not GRAVITY_RANGE[0] < (gravity := evidence.gravity()) < GRAVITY_RANGE[1]
        and gravity > 0
        and least < 0.9
    ):
        raise InputError(
            f"{recording.name}: the pendulum swings too {'fast' if gravity > 1 else 'slowly'} for its time base. "
            f"Its rows seem to be about {recording.sample_time * gravity**0.5:.1g} s apart: check --period. {WAY_OUT}"
        )
    if least > HOPELESS:
        raise InputError(
            f"{recording.name} does not move like a {recording.plant}, whatever its signs and units. "
            f"Check --columns, --plant and the time between rows. {WAY_OUT}"
        )
    if shift := evidence.best_shift():
        best = replace(best, delay=best.delay + round(shift * evidence.period / recording.sample_time))
    if best != options:
        faults, flags = zip(*_differences(options, best), strict=True)
        raise InputError(f"{recording.name}: {', and '.join(faults)}. Use {' '.join(flags)}. {WAY_OUT}")


def _liveliest(tables: Sequence[Table], options: ImportOptions) -> list[Table]:
    """The stretch in which the angles change most."""
    recording = read_recording(tables, options)
    first = int(np.argmax(recording.elapsed >= options.skip))
    motion = np.cumsum(np.minimum(np.nan_to_num(np.abs(np.diff(recording.angles[first:], axis=0))), 1).sum(1))
    if len(motion) > SAMPLE_ROWS:
        first += int(np.argmax(motion[SAMPLE_ROWS:] - motion[:-SAMPLE_ROWS]))
    return [replace(table, values=table.values[first : first + SAMPLE_ROWS]) for table in tables]


def _mends(options: ImportOptions, plant: str) -> Iterator[ImportOptions]:
    """The simplest first. Negating all of u and the angles changes nothing, so one of them is enough."""
    pendulum = plant == "furuta"
    units = [options.angles, *(unit for unit in ANGLE_UNITS if unit != options.angles)]
    zeros = [options.alpha_zero, *({"up", "down"} - {options.alpha_zero} if pendulum else ())]
    flips = [set(), {"u"}, *(({"alpha"}, {"theta"}) if pendulum else ())]
    everything = {"u", "theta", "alpha"} if pendulum else {"u", "q"}
    for unit, zero, flip in itertools.product(units, zeros, flips):
        negate = min(set(options.negate) ^ flip, set(options.negate) ^ flip ^ everything, key=len)
        yield replace(
            options, angles=unit, alpha_zero=zero, negate=sorted(negate) if flip else options.negate
        )


def _differences(given: ImportOptions, best: ImportOptions) -> Iterator[tuple[str, str]]:
    if best.angles != given.angles:
        yield f"the angles seem to be in {best.angles}", f"--angles {best.angles}"
    if best.alpha_zero != given.alpha_zero:
        yield f"α seems to be 0 with the pendulum {best.alpha_zero}", f"--alpha-zero {best.alpha_zero}"
    if best.negate != given.negate:
        yield "a sign is mirrored", f"--negate {','.join(best.negate)}" if best.negate else "no --negate"
    if best.delay != given.delay:
        when = "later" if best.delay > given.delay else "earlier"
        yield f"the voltage acts {when} than its row says", f"--delay {best.delay:g}"


class _Evidence:
    """Measured accelerations beside the equations' drift and input gain, each [row, joint]."""

    def __init__(self, data: Dataset) -> None:
        self.period, self._pendulum = data.period, data.plant == "furuta"
        self._width = max(1, round(AVERAGING[data.plant] / data.period))
        self._shifts = max(1, round(MAX_SHIFT / data.period))
        reach = self._width + self._shifts + smoothing.margin(data.period)
        self._rows = data.starts(reach, reach)
        rig = default_rig(data.plant)
        kind, p = pack(data.plant, {**rig.parameters, "dead_band": 0.0, "coulomb": 0.0})
        drift = dynamics.accelerations_along(kind, p, data.x, 0.0)
        self._gain = dynamics.accelerations_along(kind, p, data.x, 1.0) - drift
        self._drift = smoothing.like_accelerations(drift, data.period)
        self._u = smoothing.like_accelerations(data.u, data.period, held=True)[:, None]
        self._x = data.x
        self._measured = smoothing.accelerations(data.angles, data.period)

    @classmethod
    def of(cls, tables: Sequence[Table], options: ImportOptions) -> "_Evidence | None":
        """None if, read this way, too little of the recording holds together."""
        try:
            recording = read_recording(tables, options)
            data = to_dataset(recording, options)
        except InputError:
            return None
        evidence = cls(data)
        return (
            evidence
            if len(evidence._rows) * data.period > len(recording.t) * recording.sample_time / 4
            else None
        )

    @property
    def still(self) -> bool:
        return bool(
            np.sqrt(np.mean(self._slow(self._measured) ** 2)) * (self._width * self.period) ** 2 < STANDSTILL
        )

    def unexplained(self) -> float:
        """Slow motion only, which a voltage that is a row or two off does not upset."""
        return self._share(*(self._slow(part) for part in self._parts(0)))

    def gravity(self) -> float:
        """The pendulum's own pull, relative to the default rig's. It goes with the square of the time base."""
        if not self._pendulum:
            return 1.0
        _, alpha, theta_rate, _ = self._x.T
        s, c, (arm, pendulum) = np.sin(alpha), np.cos(alpha), self._measured.T
        pull, *terms = self._slow(np.column_stack([pendulum - s * c * theta_rate**2, s, c * arm])).T
        p = default_rig("furuta").parameters
        usual = p["mp"] * dynamics.GRAVITY * p["l"] / p["Jp"]
        return float(np.linalg.lstsq(np.column_stack(terms), pull, rcond=None)[0][0] / usual)

    def best_shift(self) -> int:
        """Rows by which the input should be delayed. Fast motion only, which wrong parameters do not upset."""
        shares = {
            shift: self._share(*(part[self._rows] - self._slow(part) for part in self._parts(shift)))
            for shift in sorted(range(-self._shifts, self._shifts + 1), key=abs)
        }
        best = min(shares, key=shares.__getitem__)
        return best if shares[best] < CLEARLY_BETTER * shares[0] else 0

    def _parts(self, shift: int) -> tuple[Array, Array, Array]:
        return self._measured, self._drift, self._gain * np.roll(self._u, shift, axis=0)

    def _slow(self, values: Array) -> Array:
        near = values[around(self._rows, 1 - self._width, self._width - 1)]
        return np.asarray(smoothing.triangle(self._width) @ near)

    def _share(self, measured: Array, drift: Array, driven: Array) -> float:
        # A pendulum's drift is gravity, which is known. Elsewhere it depends on the load.
        left = measured - drift * self._pendulum
        terms = [driven] if self._pendulum else [driven, drift]
        columns = np.column_stack([term.ravel() for term in terms])
        strengths = np.clip(np.linalg.lstsq(columns, left.ravel(), rcond=None)[0], *STRENGTHS)
        return float(np.sum((left.ravel() - columns @ strengths) ** 2) / (np.sum(measured**2) + 1e-12))
