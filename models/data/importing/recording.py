"""From another program's table to a recording: its columns, units, signs and times."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qube_rt.models.data.dataset import MIN_EPISODE_ROWS
from qube_rt.models.data.importing.columns import HEADINGS, ColumnSpec, Roles, assign, listing, signal_of
from qube_rt.models.data.importing.timing import Mask, sampling_clock, usual_step
from qube_rt.models.data.importing.units import ANGLE_UNITS, LENGTH_UNITS, in_plants_unit, is_angle
from qube_rt.rt_core.errors import InputError, number, unknown
from qube_rt.rt_core.io.headings import UNITS
from qube_rt.rt_core.io.tables import Table
from qube_rt.rt_core.mechanism.own import is_own
from qube_rt.rt_core.plant import PERIODS, Array, Plant
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import AMPLIFIER_VOLTS

TIME_UNITS = {unit: UNITS[unit].scale for unit in ("s", "ms", "us", "ns")}
SAMPLE_TIMES = (1e-5, 0.1)  # s: the shortest and the longest plausible time between a Qube's rows
MAX_BAD_SHARE = 0.2  # of a column's rows. More is a misread format, not a few dropouts
SAMPLE_ROWS = 12_000  # that are checked against the physics
WAY_OUT = "If you are sure of it as it is, pass --no-check"


def sample_times(plant: str | None) -> tuple[float, float]:
    """The shortest and the longest plausible time between rows."""
    slowness = max(1.0, PLANTS[plant].slowness) if plant else 1.0
    return SAMPLE_TIMES[0], min(SAMPLE_TIMES[1] * slowness, PERIODS[1])


def swinging_joint(plant: Plant) -> int | None:
    """The index of the joint that --alpha-zero is for: the only one that hangs at rest and is to be raised."""
    return plant.upright[0] if plant.needs_raising and len(plant.upright) == 1 else None


@dataclass(frozen=True)
class ImportOptions:
    """docs/twin.md explains each. A unit that is None comes from the heading, and is otherwise the plant's."""

    columns: ColumnSpec | None = None
    plant: str | None = None
    angles: str | None = None
    lengths: str | None = None
    alpha_zero: str | None = None
    negate: Sequence[str] = ()
    delay: float = 0.0
    period: float | None = None
    time_unit: str | None = None
    resample: float | None = None
    skip: float = 0.0
    clip: float | None = None

    def __post_init__(self) -> None:
        if is_own(str(self.plant)) and self.plant not in PLANTS:
            raise InputError("a plant of your own is named with --rig FILE.py:Class, not with --plant")
        for what, value, choices in (
            ("plant", self.plant, PLANTS),
            ("unit for --angles", self.angles, ANGLE_UNITS),
            ("unit for --lengths", self.lengths, LENGTH_UNITS),
            ("--alpha-zero", self.alpha_zero, ("up", "down")),
            ("--time-unit", self.time_unit, TIME_UNITS),
        ):
            if value is not None and value not in choices:
                raise unknown(what, value, choices)
        number("--delay", self.delay, -1000, 1000)
        number("--clip", 1.0 if self.clip is None else self.clip, 1e-9)
        number("--skip", self.skip, 0)
        for name in ("period", "resample"):
            if getattr(self, name) is not None:
                number(f"--{name}, in seconds,", getattr(self, name), *sample_times(self.plant))


@dataclass(frozen=True)
class Recording:
    """Signals in the plant's units and signs, on the file's own rows. Angles are unwrapped."""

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
        roles = assign(tables, options.columns, PLANTS[options.plant] if options.plant else None)
        plant = _plant(roles, options, tables)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    needed = {"t", "u", "episode", *PLANTS[plant].joints}
    return name, plant, {role: place for role, place in roles.items() if signal_of(role) in needed}


def read_recording(tables: Sequence[Table], options: ImportOptions) -> Recording:
    name, plant_name, roles = identify(tables, options)
    plant = PLANTS[plant_name]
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
        return (
            table.column(index, "time" if role == "t" else None)
            if scale is None
            else table.values[:, index] * scale
        )

    def position(joint: str) -> Array:
        if joint in roles:
            unit = options.angles if is_angle(plant, joint) else options.lengths
            return in_plants_unit(*roles[joint], plant, joint, unit)
        sine, cosine = signal(f"sin_{joint}"), signal(f"cos_{joint}")
        if np.mean(np.abs(np.hypot(sine, cosine) - 1) > 0.1) > 0.5:
            raise InputError(
                f"{name}: sin_{joint} and cos_{joint} are not a sine and its cosine. Check --columns"
            )
        return np.arctan2(sine, cosine)

    joints = plant.joints
    _check_options(options, plant)
    signals = {"u": in_plants_unit(*roles["u"], plant, "u"), **{joint: position(joint) for joint in joints}}
    for role in options.negate:
        if role not in signals:
            raise unknown("signal to negate", role, signals)
        signals[role] = -signals[role]
    if options.alpha_zero and (swinging := swinging_joint(plant)) is not None:
        zero = (plant.target if options.alpha_zero == "up" else plant.rest)[swinging]
        signals[joints[swinging]] = signals[joints[swinging]] + zero
    if options.clip:
        signals["u"] = signals["u"].clip(-options.clip, options.clip)
    episode = np.nan_to_num(signal("episode")) if "episode" in roles else np.zeros(len(home.values))
    for role, (table, index) in roles.items():
        if role != "episode" and (bad := np.mean(~np.isfinite(table.values[:, index]))) > MAX_BAD_SHARE:
            first = table.remarks.get(index, "they are NaN")
            raise InputError(f"{name}: {bad:.0%} of the rows have no number for {role}: {first}")
    if len(episode) < MIN_EPISODE_ROWS:
        raise InputError(f"{name} has {len(episode)} rows, and at least {MIN_EPISODE_ROWS} are needed")
    signals |= {joint: _unwrapped(signals[joint]) for joint in joints if plant.units.get(joint) == "rad"}
    angles = np.column_stack([signals[joint] for joint in joints])
    stamps = signal("t", TIME_UNITS.get(options.time_unit or "")) if "t" in roles else None
    t, steady, remarks = _clock(stamps, angles / plant.scales, options.period)
    recording = Recording(name, plant_name, t, steady, signals["u"], angles, episode, (*notes, *remarks))
    _check_scales(recording)
    return recording


def liveliest(tables: Sequence[Table], options: ImportOptions) -> list[Table]:
    """The stretch in which the positions change most, or the start if they cannot be read."""
    try:
        recording = read_recording(tables, options)
    except InputError:
        return [replace(table, values=table.values[:SAMPLE_ROWS]) for table in tables]
    first = int(np.argmax(recording.elapsed >= options.skip))
    bends = np.nan_to_num(np.abs(np.diff(recording.angles[first:], n=2, axis=0)))
    motion = np.cumsum((bends / PLANTS[recording.plant].scales).clip(0, 1).sum(1))
    if len(motion) > SAMPLE_ROWS:
        first += int(np.argmax(motion[SAMPLE_ROWS:] - motion[:-SAMPLE_ROWS]))
    return [replace(table, values=table.values[first : first + SAMPLE_ROWS]) for table in tables]


def _check_options(options: ImportOptions, plant: Plant) -> None:
    """Refuse an option that would be ignored, where a user may expect it to act."""
    angles = [is_angle(plant, joint) for joint in plant.joints]
    if options.angles and not any(angles):
        raise InputError(f"--angles is for angles, and the {plant.name} has none. Declare its `units`")
    if options.lengths and all(angles):
        raise InputError(f"--lengths is for lengths, and the {plant.name} has only angles")
    if options.alpha_zero and swinging_joint(plant) is None and len(plant.joints) > 1:
        raise InputError(f"--alpha-zero is for one pendulum that is to be raised, unlike the {plant.name}")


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
    qube = not plant or PLANTS[plant].has_motor
    lacks = [f"{'an angle' if qube else 'the joint'} {joint}" for joint in joints if not has(joint)]
    lacks += [] if "u" in roles else ["a voltage u" if qube else "an input u"]
    lacks += [] if "t" in roles or options.period else ["a time t (or --period)"]
    if lacks:
        advice = f"Name the columns, as in --columns t,u,{','.join(joints)} or --columns u=NAME"
        if not options.plant and not all(map(has, joints)):
            advice += "; for a disk or link give --plant, and for a plant of your own --rig FILE.py:Class"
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
    shortest, longest = sample_times(recording.plant)
    if not shortest <= step <= longest * 1.001:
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
