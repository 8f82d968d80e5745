"""From a recording to a data set: splitting it at gaps, jumps and contacts, and resampling it."""

import math
from dataclasses import replace

import numpy as np

from qube_rt.models.data.dataset import MAX_ROWS, MIN_EPISODE_ROWS, Dataset, combine, unbroken
from qube_rt.models.data.importing.contact import blocked
from qube_rt.models.data.importing.recording import ImportOptions, Recording, sample_times
from qube_rt.models.data.importing.timing import Mask
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.plant import Array, Plant
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import AMPLIFIER_VOLTS

# Angles and voltages are for the Qube. Another plant's are in proportion to its scales and its input's limit.
USUAL_PERIOD = 0.01
NEARBY = 9  # rows over which the local time step is estimated
GAP = 1.75  # a step is long beyond this multiple of the local step, or of the new period if that is longer
SLOW_ROW = 0.06  # s: a long step up to this is no gap, if the voltage during it is known
SAME_VOLTAGE, USUAL_LIMIT = 0.1, 8.0  # V of change that count as none, with this limit
CROWDED = 0.25  # of the local step: a row that the next follows this soon was stamped late
JUMP, JUMP_ACCELERATION = 0.03, 4000.0  # rad, rad/s²: a change beyond both together is a glitch, not motion
JUMP_COUNTS = 9  # and a glitch is larger than this, however coarse the encoder
TIMING_ERROR = 0.35  # of a step: the sampling jitter that evenly spaced stamps may hide
LEAST_KEPT = 0.6  # the fraction of the motion that an import must keep
MAX_UNKNOWN_INPUT = 0.05  # the error of holding the input over missing rows, as a fraction of its power
LEAST_MOTION = 0.1  # rad
PAUSE = 0.5  # s: what moves during a longer gap was never recorded
COARSER_PERIODS = (0.02, 0.03, 0.05, 0.1)


class NeedsLongerPeriod(InputError):
    """A refusal that advises `period`. `fault` is its message without that advice."""

    def __init__(self, fault: str, period: float) -> None:
        super().__init__(f"{fault}. A longer period spans the gaps. Use --resample {period:g}")
        self.fault, self.period = fault, period


def to_dataset(recording: Recording, options: ImportOptions, bridged: float = 0.0) -> Dataset:
    """Steps of up to `bridged` seconds are never gaps. Raises InputError rather than lose much of the motion."""
    name, step = recording.name, recording.sample_time
    usual = PLANTS[recording.plant].period
    period = options.resample or (usual if step < 1.05 * usual else float(f"{step:.2g}"))
    if len(recording.t) * step / period > MAX_ROWS:
        raise InputError(f"{name}: at {period:g} s it would be over the limit of {MAX_ROWS:,} rows")
    if options.skip > recording.elapsed[-1]:
        raise InputError(f"{name} is shorter than --skip")
    split = _Split(recording, options.skip, period, bridged)
    if split.fault and not (bridged and split.pieces and split.kept_share >= LEAST_KEPT):
        raise _too_broken(recording, options.skip, period, split)
    parts, contacts = [], []
    for rows in split.pieces:
        t, u, angles = split.t[rows], split.u[rows], split.angles[rows]
        part = _resampled(recording.plant, t, u, angles, options.delay * step, period)
        if len(part) >= MIN_EPISODE_ROWS:
            parts.append(part)
            contacts.append((t[0], blocked(part)))
    if not parts:
        raise InputError(f"{name} has no unbroken stretch of {MIN_EPISODE_ROWS} rows at {period * 1e3:g} ms")
    notes = [*split.repairs, *recording.notes]
    data = combine([_without_contact(part, rows) for part, (_, rows) in zip(parts, contacts, strict=True)])
    if spans := [span for start, rows in contacts for span in _spans(rows, start, period)]:
        joint = "arm" if PLANTS[data.plant].has_pendulum else "disk"
        what = f"the {joint} is on a stop or held still against the motor"
        when = f"t = {', '.join(spans[:5])}{' and later' * (len(spans) > 5)}"
        if not len(data) or _travel(data) < (1 - LEAST_KEPT) * sum(map(_travel, parts)) - LEAST_MOTION:
            raise InputError(f"{name}: {what} ({when}), which leaves too little free motion to use")
        notes.append(f"{sum(map(len, parts)) - len(data)} rows left out where {what}: {when}")
    if not all(_on_grid(np.diff(split.t[rows]), period) for rows in split.pieces):
        notes.append(f"resampled from about {step * 1e3:.3g} ms to {period * 1e3:g} ms")
    return replace(data, sources=(name,), notes=tuple(f"{name}: {note}" for note in notes))


def unknown_input(recording: Recording, bridged: float) -> float:
    """The share of the input's power that is a guess, if steps of up to `bridged` seconds are spanned."""
    return _Split(recording, 0.0, USUAL_PERIOD, bridged).unknown_input


class _Split:
    """The usable rows, their continuous `pieces`, and `kept_share`, the fraction of the motion that is in those."""

    def __init__(self, recording: Recording, skip: float, period: float, bridged: float = 0.0) -> None:
        numeric = np.isfinite(recording.t + recording.u + recording.angles.sum(axis=1))
        self._plant, self._longest = PLANTS[recording.plant], sample_times(recording.plant)[1]
        if self._plant.has_motor:
            numeric &= np.abs(recording.u) <= 2 * AMPLIFIER_VOLTS  # such as 9999, for a missing value
        steps = np.diff(recording.t, append=np.inf)
        plausible = np.nan_to_num(steps, nan=recording.sample_time).clip(0, self._longest)
        nearby = _local_steps(plausible).min(axis=0)
        crowded = (steps < CROWDED * nearby) & (steps > -GAP * nearby)
        crowded &= np.diff(recording.episode, append=0) == 0
        kept = numeric & ~crowded & (recording.elapsed >= skip - 1e-9)
        if np.count_nonzero(kept) < MIN_EPISODE_ROWS:
            raise InputError(f"{recording.name} has fewer than {MIN_EPISODE_ROWS} usable rows")
        self.t, self.u, self.angles = recording.t[kept], recording.u[kept], recording.angles[kept]
        restarts = (np.diff(self.t) < 1e-9) | (np.diff(recording.episode[kept]) != 0)
        # Where rows were lost, and not just sampled slowly, the voltage in between is unknown.
        missing = recording.steady[kept][1:] | (np.diff(np.cumsum(~numeric)[kept]) > 0)
        gaps = restarts | self._gaps(missing, period, bridged)
        jumps = self._jumps(gaps)
        self.has_jumps, position = bool(jumps.any()), "an angle" if self._plant.has_motor else "a position"
        self.pieces = [
            rows
            for rows in unbroken(np.ones(len(self.t), bool), gaps | jumps)
            if self.t[rows.stop - 1] - self.t[rows.start] > (MIN_EPISODE_ROWS - 1.01) * period
        ]
        used = np.zeros(len(self.t), bool)
        for rows in self.pieces:
            used[rows] = True
        between_used = used[1:] & used[:-1]
        pauses = np.diff(self.t) > PAUSE * max(1.0, self._plant.slowness)
        motion = _motion(self._plant, self.angles).sum(axis=1) * ~(restarts | pauses | (jumps & between_used))
        self.kept_share = 1 - motion[gaps | ~between_used].sum() / max(motion.sum(), LEAST_MOTION)
        spanned = missing & ~gaps & between_used
        lost = spanned * (np.diff(self.t) / recording.sample_time - 1).round().clip(0)
        self.unknown_input = float(lost @ np.diff(self.u) ** 2 / (self.u @ self.u + 1e-9))
        first_bad = f", the first at data row {np.argmin(numeric) + 1}"
        counts = {
            f"rows with a missing or unreadable value left out{first_bad}": np.count_nonzero(~numeric),
            "rows with a repeated time left out": np.count_nonzero(crowded),
            "missing rows filled in": int(lost.sum()),
            "splits at gaps or restarts in time": np.count_nonzero(gaps),
            f"splits at jumps in {position}": np.count_nonzero(jumps),
            "rows in stretches too short to use left out": np.count_nonzero(~used),
        }
        self.repairs = [f"{count} {repair}" for repair, count in counts.items() if count]

    @property
    def fault(self) -> str | None:
        """Why the pieces do not represent the recording well enough, or None."""
        if not self.pieces or self.kept_share < LEAST_KEPT:
            share = f"only {self.kept_share:.0%} of its motion" if self.pieces else "nothing"
            return f"{share} lies in unbroken stretches of {MIN_EPISODE_ROWS} rows"
        if self.unknown_input > MAX_UNKNOWN_INPUT:
            signal = "voltage" if self._plant.has_motor else "input"
            return f"too many rows are missing to tell what its fast-changing {signal} was"
        return None

    def _gaps(self, missing: Mask, period: float, bridged: float) -> Mask:
        steps = np.diff(self.t)
        usual = _local_steps(steps.clip(0, self._longest)).max(axis=0)
        same = SAME_VOLTAGE * (1.0 if self._plant.has_motor else self._plant.input_limit / USUAL_LIMIT)
        changes = np.convolve(np.abs(np.diff(self.u)), np.ones(3), "same") > same
        long = steps > np.maximum(GAP * np.maximum(usual, period), bridged)
        return np.asarray(long & ((steps > SLOW_ROW * self._plant.slowness) | (missing & changes)))

    def _jumps(self, gaps: Mask) -> Mask:
        """Steps whose rate differs from both neighbours' by more than motion or timing error could explain."""
        steps = np.pad(np.where(gaps, np.nan, np.diff(self.t)), 1, constant_values=np.nan)[:, None]
        plant = self._plant
        jump = np.maximum(JUMP, JUMP_COUNTS * np.divide(plant.resolution, plant.scales))
        acceleration = JUMP_ACCELERATION / min(1.0, plant.slowness) ** 2
        rates = np.pad(np.diff(self.angles / plant.scales, axis=0), ((1, 1), (0, 0))) / steps
        step, rate, excesses = steps[1:-1], rates[1:-1], []
        for side in (slice(None, -2), slice(2, None)):
            shorter, longer = np.minimum(step, steps[side]), np.maximum(step, steps[side])
            mistimed = np.abs(rates[side]) * (TIMING_ERROR + longer / shorter - 1)
            excesses.append(np.abs(rate - rates[side]) - jump / step - acceleration * longer - mistimed)
        return np.asarray((np.fmin(*excesses) > 0).any(axis=1))


def _local_steps(steps: Array) -> Array:
    """The local time step, in two rows: the median of the NEARBY steps up to each step, and of those from it on."""
    from scipy.ndimage import median_filter

    return np.array([median_filter(steps, NEARBY, origin=side * (NEARBY // 2)) for side in (1, -1)])


def _motion(plant: Plant, angles: Array) -> Array:
    """How far each joint travels in each step, in its scale, ignoring one count of encoder noise."""
    beyond_noise = np.abs(np.diff(angles, axis=0)) - np.multiply(1.1, plant.resolution)
    return np.asarray(beyond_noise.clip(0) / plant.scales)


def _travel(data: Dataset) -> float:
    return sum(float(_motion(PLANTS[data.plant], data.angles[rows])[:, 0].sum()) for rows in data.episodes)


def _too_broken(recording: Recording, skip: float, period: float, split: _Split) -> InputError:
    causes = f" ({'; '.join(split.repairs)})" if split.repairs else ""
    message = f"{recording.name}: {split.fault}{causes}"
    for coarser in (each for each in COARSER_PERIODS if each > period):
        if not (other := _Split(recording, skip, coarser)).fault and other.kept_share > (1 + LEAST_KEPT) / 2:
            return NeedsLongerPeriod(message, coarser)
    if split.has_jumps and not PLANTS[recording.plant].has_motor:
        message += ". Check that its positions are in the units of the plant's equations"
    return InputError(message)


def _without_contact(part: Dataset, contact: Mask) -> Dataset:
    return part.take(unbroken(~contact, np.zeros(len(part) - 1, bool))) if contact.any() else part


def _spans(rows: Mask, start: float, period: float) -> list[str]:
    edges = start + period * np.flatnonzero(np.diff(rows, prepend=False, append=False))
    return [f"{first:.2f} to {end - period:.2f} s" for first, end in edges.reshape(-1, 2)]


def _on_grid(steps: Array, period: float) -> bool:
    errors = np.abs(steps / period - 1)
    return bool(abs(steps.mean() / period - 1) < 2e-3 and errors.max() < 0.05)


def _resampled(plant: str, t: Array, u: Array, angles: Array, delay: float, period: float) -> Dataset:
    """Angles are interpolated. The input keeps its integral over each new period."""
    from scipy.interpolate import CubicSpline

    # Whole turns, as from an angle kept within 0 to 2π.
    if PLANTS[plant].has_pendulum and PLANTS[plant].joint_units == ("rad", "rad"):
        angles = angles - math.tau * np.round([np.median(angles[:, 0]) / math.tau, angles[0, 1] / math.tau])
    t = t - t[0]
    ticks = np.round(t / period)
    if np.diff(ticks).min() > 0 and _on_grid(np.diff(t) / np.diff(ticks), period):
        t = ticks * period
    if as_is := _on_grid(np.diff(t), period):
        t = np.arange(len(t), dtype=np.float64) * period
    edges = np.append(t, 2 * t[-1] - t[-2]) + delay
    ticks = np.arange(int(t[-1] / period + 1e-6) + 1)
    ticks = ticks[(ticks * period > edges[0] - 1e-9) & (ticks * period < edges[-1] - 1e-9)]
    grid = ticks * period
    if as_is and abs(delay / period - round(delay / period)) < 0.02:
        inputs = u[np.clip(ticks - round(delay / period), 0, len(u) - 1)]
    else:
        integral, ends = np.r_[0, np.cumsum(u * np.diff(edges))], np.minimum(grid + period, edges[-1])
        inputs = (np.interp(ends, edges, integral) - np.interp(grid, edges, integral)) / (ends - grid)
    sampled = angles[ticks] if as_is else CubicSpline(t, angles)(grid)
    return Dataset(plant, period, sampled, inputs, np.array([0, len(ticks)]))
