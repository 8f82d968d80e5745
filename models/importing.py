"""From another program's table to a data set: units, signs, gaps, resets and resampling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from qube_rt.models.columns import HEADINGS, ColumnSpec, assign, listing
from qube_rt.models.dataset import MAX_ROWS, MIN_EPISODE_ROWS, Dataset, combine, unbroken
from qube_rt.rt_core.errors import InputError, number, unknown
from qube_rt.rt_core.plant import PLANTS, Array, wrap
from qube_rt.rt_core.rig import AMPLIFIER_VOLTS
from qube_rt.rt_core.headings import UNITS
from qube_rt.rt_core.tables import Table

ANGLE_UNITS = {unit: UNITS[unit].scale for unit in ("rad", "deg", "counts")}
TIME_UNITS = {unit: UNITS[unit].scale for unit in ("s", "ms", "us", "ns")}
USUAL_PERIOD = 0.01
SAMPLE_TIMES = (1e-5, 0.1)  # s: the shortest and the longest that are believed
MAX_BAD_SHARE = 0.2  # of a column's rows. More is a misread format, not a few dropouts
GAP = 1.75  # times the sample time, or the new period if that is longer
RESET_JUMP, RESET_ACCELERATION = 0.03, 4000.0  # rad and rad/s²: a change beyond both together is no motion


@dataclass(frozen=True)
class ImportOptions:
    """docs/twin.md explains each. A unit that is None comes from the heading, and is otherwise SI."""

    columns: ColumnSpec | None = None
    plant: str | None = None
    angles: str | None = None
    alpha_zero: str = "up"
    negate: Sequence[str] = ()
    delay: float = 0.0
    period: float | None = None
    time_unit: str | None = None
    resample: float | None = None
    skip: float = 0.0
    clip: float | None = None

    def __post_init__(self) -> None:
        for what, value, choices in (
            ("plant", self.plant, PLANTS),
            ("unit for --angles", self.angles, ANGLE_UNITS),
            ("--alpha-zero", self.alpha_zero, ("up", "down")),
            ("--time-unit", self.time_unit, TIME_UNITS),
        ):
            if value is not None and value not in choices:
                raise unknown(what, value, choices)
        number("--delay", self.delay, -1000, 1000)
        number("--clip", 1.0 if self.clip is None else self.clip, 0.01)
        number("--skip", self.skip, 0)
        for name in ("period", "resample"):
            if getattr(self, name) is not None:
                number(f"--{name}, in seconds,", getattr(self, name), *SAMPLE_TIMES)


@dataclass(frozen=True)
class Recording:
    """Signals in our units and signs, on the file's own rows."""

    name: str
    plant: str
    t: Array
    u: Array
    angles: Array
    episode: Array
    notes: tuple[str, ...] = ()

    @property
    def elapsed(self) -> Array:
        """Time since the first row, through any restart of the clock."""
        return np.asarray(
            np.cumsum(np.nan_to_num(np.diff(self.t, prepend=self.t[0]), posinf=0.0).clip(min=0))
        )

    @property
    def sample_time(self) -> float:
        steps = np.diff(self.t)
        return float(np.median(steps[steps > 0])) if (steps > 0).any() else 0.0


def read_recording(tables: Sequence[Table], options: ImportOptions) -> Recording:
    """Several tables are the signals of one recording."""
    name = " + ".join(table.origin for table in tables)
    try:
        roles = assign(tables, options.columns)
        plant = _plant(roles, options, tables)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    home, _ = roles["u"]
    if len(tables) > 1 and any(len(table.values) != len(home.values) for table in tables):
        raise InputError(f"{name}: joined files must have the same number of rows")
    clocks = [
        table.column(index)
        for table in tables[: len(tables) * (len(tables) > 1)]
        if (index := table.find(*HEADINGS["t"])) is not None
    ]
    if any(not np.allclose(clock, clocks[0], rtol=0, atol=1e-4, equal_nan=True) for clock in clocks):
        raise InputError(f"{name}: joined files must have the same times, row for row")
    notes = [f"left out a signal: {remark}" for table in tables for remark in table.left_out]

    def signal(role: str, scale: float | None = None) -> Array:
        table, index = roles[role]
        return table.column(index) if scale is None else table.values[:, index] * scale

    def angle(joint: str) -> Array:
        if joint in roles:
            return signal(joint, ANGLE_UNITS.get(options.angles or ""))
        sine, cosine = signal(f"sin_{joint}"), signal(f"cos_{joint}")
        if np.mean(np.abs(np.hypot(sine, cosine) - 1) > 0.1) > 0.5:
            raise InputError(
                f"{name}: sin_{joint} and cos_{joint} are not a sine and its cosine. Check --columns"
            )
        return np.arctan2(sine, cosine)

    joints = PLANTS[plant].joints
    signals = {"u": signal("u"), **{joint: angle(joint) for joint in joints}}
    for role in options.negate:
        if role not in signals:
            raise unknown("signal to negate", role, signals)
        signals[role] = -signals[role]
    if options.alpha_zero == "down" and "alpha" in signals:
        signals["alpha"] = signals["alpha"] + math.pi
    t = signal("t", TIME_UNITS.get(options.time_unit or "")) if "t" in roles else np.zeros(len(home.values))
    # A time column that agrees with the period still shows where rows are missing.
    if options.period and not (len(t) > 1 and np.mean(np.abs(np.diff(t) / options.period - 1) < 0.02) > 0.5):
        notes += ["its time column disagrees with --period, and is ignored"] if "t" in roles else []
        t = np.arange(len(t), dtype=np.float64) * options.period
    if options.clip:
        signals["u"] = signals["u"].clip(-options.clip, options.clip)
    episode = np.nan_to_num(signal("episode")) if "episode" in roles else np.zeros(len(t))
    for role, (table, index) in roles.items():
        if role != "episode" and (bad := np.mean(~np.isfinite(table.values[:, index]))) > MAX_BAD_SHARE:
            first = table.remarks.get(index, "they are NaN")
            raise InputError(f"{name}: {bad:.0%} of the rows have no number for {role}: {first}")
    recording = Recording(
        name, plant, t, signals["u"], np.column_stack([signals[j] for j in joints]), episode, tuple(notes)
    )
    _check_scales(recording)
    return recording


def _plant(roles: dict[str, tuple[Table, int]], options: ImportOptions, tables: Sequence[Table]) -> str:
    """Also says what the recording lacks. On a plant with one joint, theta may stand for q."""

    def has(joint: str) -> bool:
        return joint in roles or {f"sin_{joint}", f"cos_{joint}"} <= roles.keys()

    plant = options.plant or ("furuta" if has("theta") or has("alpha") or not has("q") else None)
    if plant != "furuta" and not has("q"):
        roles |= {role.replace("theta", "q"): place for role, place in roles.items() if "theta" in role}
    joints = PLANTS[plant or "disk"].joints
    lacks = [f"an angle {joint}" for joint in joints if not has(joint)]
    lacks += [] if "u" in roles else ["a voltage u"]
    lacks += [] if "t" in roles or options.period else ["a time t (or --period)"]
    if lacks:
        advice = "Name the columns, as in --columns t,u,theta,alpha or --columns u=NAME"
        advice += "; for a disk or link give --plant" if plant == "furuta" and not has("alpha") else ""
        advice += "; --join takes signals from several files" if "u" not in roles else ""
        raise InputError(f"it lacks {', '.join(lacks)}. {listing(tables)}. {advice}")
    if plant is None:
        raise InputError("it has one angle. Say whether it is a disk or a link: --plant disk")
    return plant


def _check_scales(recording: Recording) -> None:
    name, step = recording.name, recording.sample_time
    if len(recording.t) < MIN_EPISODE_ROWS:
        raise InputError(f"{name} has {len(recording.t)} rows, and at least {MIN_EPISODE_ROWS} are needed")
    if np.nanmedian(np.diff(recording.t)) <= 0:
        raise InputError(f"{name}: its time does not rise from row to row. Sort it, or give --period")
    if not SAMPLE_TIMES[0] <= step <= SAMPLE_TIMES[1] * 1.001:
        raise InputError(
            f"{name}: its rows are {step:g} s apart. Give --time-unit, or --period for the true spacing"
        )
    peak = np.nanquantile(np.abs(recording.u), 0.99)
    if PLANTS[recording.plant].input_unit == "V" and peak > AMPLIFIER_VOLTS:
        raise InputError(
            f"{name}: u reaches {peak:g}, so it is not the applied voltage in V. "
            "Check --columns; if it is the command before saturation, give --clip with the limit"
        )


def to_dataset(recording: Recording, options: ImportOptions) -> Dataset:
    name, t, step = recording.name, recording.t, recording.sample_time
    period = options.resample or (USUAL_PERIOD if step < 1.05 * USUAL_PERIOD else float(f"{step:.2g}"))
    if len(t) * step / period > MAX_ROWS:
        raise InputError(f"{name}: at {period:g} s it would be over the limit of {MAX_ROWS:,} rows")
    numeric = np.isfinite(t + recording.u + recording.angles.sum(axis=1))
    if PLANTS[recording.plant].input_unit == "V":
        numeric &= np.abs(recording.u) <= 2 * AMPLIFIER_VOLTS  # such as 9999, for a missing value
    repeated = np.r_[False, (np.diff(t) == 0) & (np.diff(recording.angles, axis=0) == 0).all(axis=1)]
    if options.skip > recording.elapsed[-1]:
        raise InputError(f"{name} is shorter than --skip")
    kept = numeric & ~repeated & (recording.elapsed >= options.skip - 1e-9)
    t, u, angles = t[kept], recording.u[kept], recording.angles[kept]
    steps = np.diff(t)
    gaps = (steps > GAP * max(step, period)) | (steps <= 0) | (np.diff(recording.episode[kept]) != 0)
    resets = _resets(t, angles, gaps)
    pieces = unbroken(np.ones(len(t), bool), gaps | resets)
    parts = [_resampled(recording.plant, t[s], u[s], angles[s], options.delay * step, period) for s in pieces]
    parts = [part for part in parts if len(part) >= MIN_EPISODE_ROWS]
    if not parts:
        raise InputError(
            f"{name} has no unbroken stretch of {MIN_EPISODE_ROWS} rows. If its time stamps are coarse, give --period"
        )
    first_bad = f", the first at data row {np.argmin(numeric) + 1}"
    repairs = {
        f"rows with a missing or unreadable value left out{first_bad}": np.count_nonzero(~numeric),
        "repeated rows left out": np.count_nonzero(repeated),
        "splits at gaps or restarts in time": np.count_nonzero(gaps),
        "splits at jumps in an angle": np.count_nonzero(resets),
        "rows in stretches too short to use left out": len(t) - sum(s.stop - s.start for s in pieces),
    }
    notes = [f"{name}: {count} {repair}" for repair, count in repairs.items() if count]
    notes += [f"{name}: {note}" for note in recording.notes]
    if not _on_grid(steps[~gaps], period):
        notes.append(f"{name}: resampled from about {step * 1e3:.3g} ms to {period * 1e3:g} ms")
    return replace(combine(parts), sources=(name,), notes=tuple(notes))


def _resets(t: Array, angles: Array, gaps: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Steps that differ from both of their neighbours by more than any motion can."""
    steps = np.where(gaps, np.nan, np.diff(t))
    padded = np.pad(wrap(np.diff(angles, axis=0)) / steps[:, None], ((1, 1), (0, 0)), constant_values=np.nan)
    surprise = np.fmin(np.abs(padded[1:-1] - padded[:-2]), np.abs(padded[1:-1] - padded[2:]))
    limit = RESET_JUMP / steps + RESET_ACCELERATION * steps
    return np.asarray((surprise > limit[:, None]).any(axis=1))


def _on_grid(steps: Array, period: float) -> bool:
    """Time stamps jitter even when sampling does not."""
    errors = np.abs(steps / period - 1)
    return bool(len(steps) and abs(steps.mean() / period - 1) < 2e-3 and np.mean(errors > 0.05) < 0.01)


def _resampled(plant: str, t: Array, u: Array, angles: Array, delay: float, period: float) -> Dataset:
    """Angles are interpolated. The input keeps its integral over each new period."""
    from scipy.interpolate import CubicSpline

    angles = np.unwrap(angles, axis=0)
    if plant == "furuta":  # whole turns, as from an angle kept within 0 to 2π
        angles -= math.tau * np.round([np.median(angles[:, 0]) / math.tau, angles[0, 1] / math.tau])
    t = t - t[0]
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
