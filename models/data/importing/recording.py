"""From another program's table to a recording: its columns, units, signs and times."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qube_rt.models.data.dataset import MIN_EPISODE_ROWS
from qube_rt.models.data.importing.columns import HEADINGS, ColumnSpec, Roles, assign, listing
from qube_rt.models.data.importing.timing import Mask, sampling_clock, usual_step
from qube_rt.rt_core.errors import InputError, number, unknown
from qube_rt.rt_core.io.headings import UNITS
from qube_rt.rt_core.io.tables import Table
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import AMPLIFIER_VOLTS

ANGLE_UNITS = {unit: UNITS[unit].scale for unit in ("rad", "deg", "counts")}
TIME_UNITS = {unit: UNITS[unit].scale for unit in ("s", "ms", "us", "ns")}
SAMPLE_TIMES = (1e-5, 0.1)  # s: the shortest and the longest plausible time between rows
MAX_BAD_SHARE = 0.2  # of a column's rows. More is a misread format, not a few dropouts
QUANTITIES = {"t": "time", "u": "input", "theta": "angle", "alpha": "angle", "q": "angle"}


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
    """Signals in our units and signs, on the file's own rows. Angles are unwrapped."""

    name: str
    plant: str
    t: Array
    steady: Mask  # the rows that lie on a fixed grid, so that a longer step means that rows are missing
    u: Array
    angles: Array
    episode: Array
    notes: tuple[str, ...] = ()

    @cached_property
    def elapsed(self) -> Array:
        """Time since the first row, through any restart of the clock."""
        steps = np.nan_to_num(np.diff(self.t, prepend=self.t[0]), posinf=0.0)
        return np.cumsum(steps.clip(min=0))

    @cached_property
    def sample_time(self) -> float:
        steps = np.diff(self.t)
        return float(np.median(steps[steps > 0])) if (steps > 0).any() else 0.0


def identify(tables: Sequence[Table], options: ImportOptions) -> tuple[str, str, Roles]:
    """The recording's name and plant, and where its signals are. Several tables are the signals of one recording."""
    name = " + ".join(table.origin for table in tables)
    try:
        roles = assign(tables, options.columns)
        plant = _plant(roles, options, tables)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    needed = {"t", "u", "episode", *PLANTS[plant].joints}
    return name, plant, {role: place for role, place in roles.items() if role.split("_")[-1] in needed}


def read_recording(tables: Sequence[Table], options: ImportOptions) -> Recording:
    name, plant, roles = identify(tables, options)
    home, _ = roles["u"]
    if len(tables) > 1:
        if any(len(table.values) != len(home.values) for table in tables):
            raise InputError(f"{name}: joined files must have the same number of rows")
        clocks = [table.column(i) for table in tables if (i := table.find(*HEADINGS["t"])) is not None]
        if any(not np.allclose(clock, clocks[0], rtol=0, atol=1e-4, equal_nan=True) for clock in clocks):
            raise InputError(f"{name}: joined files must have the same times, row for row")
    notes = [f"left out a signal: {remark}" for table in tables for remark in table.left_out]

    def signal(role: str, scale: float | None = None) -> Array:
        table, index = roles[role]
        return table.column(index, QUANTITIES.get(role)) if scale is None else table.values[:, index] * scale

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
    if options.clip:
        signals["u"] = signals["u"].clip(-options.clip, options.clip)
    episode = np.nan_to_num(signal("episode")) if "episode" in roles else np.zeros(len(home.values))
    for role, (table, index) in roles.items():
        if role != "episode" and (bad := np.mean(~np.isfinite(table.values[:, index]))) > MAX_BAD_SHARE:
            first = table.remarks.get(index, "they are NaN")
            raise InputError(f"{name}: {bad:.0%} of the rows have no number for {role}: {first}")
    if len(episode) < MIN_EPISODE_ROWS:
        raise InputError(f"{name} has {len(episode)} rows, and at least {MIN_EPISODE_ROWS} are needed")
    angles = np.column_stack([_unwrapped(signals[joint]) for joint in joints])
    stamps = signal("t", TIME_UNITS.get(options.time_unit or "")) if "t" in roles else None
    t, steady, remarks = _clock(stamps, angles, options.period)
    recording = Recording(name, plant, t, steady, signals["u"], angles, episode, (*notes, *remarks))
    _check_scales(recording)
    return recording


def _unwrapped(angle: Array) -> Array:
    """Unwrap an angle. One that was never wrapped keeps its steps, which on a fast disk can be over half a turn."""
    from scipy.ndimage import median_filter

    known = np.isfinite(angle)
    steps = np.diff(angle[known])
    turns = np.round(steps / math.tau)
    if turns.any() and np.ptp(angle[known]) > 1.01 * math.tau:
        usual = median_filter(steps, 5)
        turns = np.round((steps - usual) / math.tau) * (np.abs(steps - usual) > math.pi + 6 * np.abs(usual))
    unwrapped = np.full(len(angle), np.nan)
    unwrapped[known] = angle[known] - math.tau * np.r_[0, np.cumsum(turns)]
    return unwrapped


def _clock(stamps: Array | None, angles: Array, period: float | None) -> tuple[Array, Mask, list[str]]:
    """`t`, `steady` and notes on any repair. Stamps that agree with `period` are kept, as they show lost rows."""
    if period and (stamps is None or not _agrees(stamps, period)):
        notes = [] if stamps is None else ["its time column disagrees with --period, and is ignored"]
        return np.arange(len(angles), dtype=np.float64) * period, np.ones(len(angles), bool), notes
    assert stamps is not None
    same_time = np.r_[False, np.diff(stamps) == 0]
    repeated = same_time & np.r_[False, (np.diff(angles, axis=0) == 0).all(axis=1)]
    coarse = np.count_nonzero(same_time & ~repeated) > 2  # then rows at rest only look repeated
    timed = np.isfinite(stamps) & (coarse | ~repeated)
    t, steady = np.full(len(stamps), np.nan), np.zeros(len(stamps), bool)
    t[timed], steady[timed] = sampling_clock(stamps[timed], angles[timed])
    moved = np.abs(t - stamps)[timed].max()
    notes = [f"its time stamps jitter by up to {moved * 1e3:.2g} ms, and were evened out"]
    copies = np.flatnonzero(np.isfinite(stamps) & ~timed)
    originals = np.maximum.accumulate(np.arange(len(t)) * timed)[copies]
    t[copies], steady[copies] = t[originals], steady[originals]
    return t, steady, notes if moved > 0.05 * usual_step(t[timed]) else []


def _agrees(stamps: Array, period: float) -> bool:
    steps = np.diff(stamps) / period
    near = np.abs(steps - 1) < 0.5
    return bool(near.mean() > 0.5 and abs(steps[near].mean() - 1) < 0.02)


def _plant(roles: Roles, options: ImportOptions, tables: Sequence[Table]) -> str:
    """The plant's name. Raises InputError if a signal is missing. With one joint, theta may stand for q."""

    def has(joint: str) -> bool:
        return joint in roles or {f"sin_{joint}", f"cos_{joint}"} <= roles.keys()

    # Only one plant has an arm and a pendulum by these names. Several have the one joint q.
    joints: tuple[str, ...] = ("theta", "alpha") if has("theta") or has("alpha") or not has("q") else ("q",)
    fitting = [name for name in PLANTS if PLANTS[name].joints == joints]
    plant = options.plant or (fitting[0] if len(fitting) == 1 else None)
    joints = PLANTS[plant].joints if plant else joints
    if joints == ("q",) and not has("q"):
        roles |= {role.replace("theta", "q"): place for role, place in roles.items() if "theta" in role}
    lacks = [f"an angle {joint}" for joint in joints if not has(joint)]
    lacks += [] if "u" in roles else ["a voltage u"]
    lacks += [] if "t" in roles or options.period else ["a time t (or --period)"]
    if lacks:
        advice = "Name the columns, as in --columns t,u,theta,alpha or --columns u=NAME"
        advice += "; for a disk or link give --plant" if "alpha" in joints and not has("alpha") else ""
        advice += "; --join takes signals from several files" if "u" not in roles else ""
        raise InputError(f"it lacks {', '.join(lacks)}. {listing(tables)}. {advice}")
    if plant is None:
        raise InputError("it has one angle. Say whether it is a disk or a link: --plant disk")
    return plant


def _check_scales(recording: Recording) -> None:
    name, step = recording.name, recording.sample_time
    if np.nanmedian(np.diff(recording.t)) <= 0:
        raise InputError(
            f"{name}: its time does not rise from row to row. Check --columns, and the order of the rows"
        )
    if not SAMPLE_TIMES[0] <= step <= SAMPLE_TIMES[1] * 1.001:
        raise InputError(
            f"{name}: its rows are {step:g} s apart. "
            "Give its time's unit with --time-unit, or the true spacing with --period"
        )
    peak = np.nanquantile(np.abs(recording.u), 0.99)
    if PLANTS[recording.plant].has_motor and peak > AMPLIFIER_VOLTS:
        raise InputError(
            f"{name}: u reaches {peak:g}, so it is not the applied voltage in V. "
            "Check --columns; if it is the command before saturation, give --clip with the limit"
        )
