"""The data set that every model is fitted to: episodes of angles and inputs at a fixed period."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from qube_rt.models.data import smoothing
from qube_rt.rt_core.errors import InputError, number
from qube_rt.rt_core.io.store import DATA_SET, About, Storable, Stored
from qube_rt.rt_core.io.tables import Table
from qube_rt.rt_core.log.run import Run
from qube_rt.rt_core.plant import Array, Plant
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.safety.causes import Cause
from qube_rt.rt_core.safety.machine import Mode

Rows = NDArray[np.int64]

MIN_EPISODE_ROWS = 10
MAX_ROWS = 50_000_000
BLOCK_TIME = 10.0  # s: the longest block that `split` keeps together
LEAST_MOTION = 0.02  # of a joint's scale
LEAST_VOLTS, LEAST_INPUT = 0.05, 0.001  # the change in an input that counts: a Qube's, and in another's limit
DOUBTED_TIME = 0.5  # s of data dropped before a fault is reported, since it may have begun earlier


@dataclass(frozen=True)
class Dataset(Storable):
    """Episodes of angles and inputs, as `collect`, `import_data` and `load_data` return them.

    Attributes:
        plant: The plant's name.
        period: The time between rows, in s.
        angles: The joints' positions, unwrapped, in the plant's units, with a column for each.
        u: The input. `u[k]` acts from row k until row k + 1.
        bounds: The episodes lie end to end: episode i is rows `bounds[i]` up to `bounds[i + 1]`.
        sources, notes: Where the data came from, and what was repaired or left out.
        rigs: The rig files, as text, of the rigs on which it was logged.
        joints: The name and the unit of each column of `angles`. By default those that the plant has now.
    """

    plant: str
    period: float
    angles: Array
    u: Array
    bounds: Rows
    sources: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    rigs: tuple[str, ...] = ()
    joints: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.joints:
            object.__setattr__(self, "joints", _joints_of(PLANTS[self.plant]))

    def __len__(self) -> int:
        return len(self.u)

    def __repr__(self) -> str:
        return (
            f"<Dataset: {self.plant}, {len(self):,} rows at {self.period * 1e3:g} ms "
            f"({len(self) * self.period:.1f} s), episodes: {len(self.episodes)}>"
        )

    @property
    def episodes(self) -> list[slice]:
        """The rows of each episode."""
        return [slice(int(start), int(end)) for start, end in itertools.pairwise(self.bounds)]

    @cached_property
    def x(self) -> Array:
        """The state at each row: unwrapped angles, then rates from a centred smoother."""
        reach = smoothing.REACH * min(1.0, PLANTS[self.plant].slowness)  # or it would blur a fast plant
        rates = [smoothing.rates(self.angles[episode], self.period, reach) for episode in self.episodes]
        return np.hstack([self.angles, np.concatenate([self.angles[:0], *rates])])

    def starts(self, before: int, after: int, stride: int = 1) -> Rows:
        """Every `stride`-th row that has `before` earlier rows and `after` later rows in its own episode."""
        ranges = (np.arange(rows.start + before, rows.stop - after, stride) for rows in self.episodes)
        return np.concatenate([np.zeros(0, np.int64), *ranges])

    def take(self, pieces: Sequence[slice]) -> "Dataset":
        """A new data set with one episode for each slice of rows."""
        ranges = (np.arange(piece.start, piece.stop) for piece in pieces)
        rows = np.concatenate([np.zeros(0, np.int64), *ranges])
        bounds = np.cumsum([0, *(piece.stop - piece.start for piece in pieces)])
        return replace(self, angles=self.angles[rows], u=self.u[rows], bounds=bounds)

    def split(self, share: float = 0.15, seed: int = 0) -> tuple["Dataset", "Dataset"]:
        """Split at random into whole episodes or blocks, so that no window lies in both parts.

        Args:
            share: Roughly the fraction to hold out, from 0.01 to 0.9.
            seed: Of the random choice.

        Returns:
            The training data, and the held-out data.
        """
        number("the held-out share", share, 0.01, 0.9)
        longest = max(MIN_EPISODE_ROWS, min(round(BLOCK_TIME / self.period), round(share * len(self))))
        blocks = []
        for episode in self.episodes:
            count = math.ceil((episode.stop - episode.start) / longest)
            edges = np.linspace(episode.start, episode.stop, count + 1).round().astype(int).tolist()
            blocks += list(map(slice, edges, edges[1:]))
        order = np.random.default_rng(seed).permutation(len(blocks))
        held = set(order[: max(1, round(share * len(blocks)))].tolist())
        rest = [block for index, block in enumerate(blocks) if index not in held]
        out = [block for index, block in enumerate(blocks) if index in held]
        return self.take(rest), self.take(out)

    def check_joints(self) -> None:
        """Raise InputError if the plant that is now loaded under its name has other joints, or other units."""
        if _differ(self.joints, now := _joints_of(PLANTS[self.plant])):
            raise InputError(
                f"{', '.join(self.sources) or 'the data'} was recorded on a {self.plant} with the joints "
                f"{_listed(self.joints)}, but that plant now has {_listed(now)}. Use the plant's file as it was, "
                "or record the data again"
            )

    def require(self, seconds: float, purpose: str, driven: bool = True) -> None:
        """Raise InputError if the data is shorter than `seconds`, has no motion, or (if `driven`) no excitation."""
        if len(self) * self.period < seconds:
            raise InputError(
                f"{purpose} needs at least {seconds:.3g} s of data, not {len(self) * self.period:.1f} s"
            )
        spans = [np.ptp(self.angles[episode], axis=0) for episode in self.episodes]
        if np.divide(spans, PLANTS[self.plant].scales).max() < LEAST_MOTION:
            raise InputError(
                f"{purpose} needs motion, and the rig stands still in this data. Try `qube collect`"
            )
        if driven and not self.input_varies:
            raise InputError(
                f"{purpose} needs an input that varies, and here the input never changes. Try `qube collect`"
            )

    @property
    def input_varies(self) -> bool:
        """Whether the input varies in over 5 % of the rows, so that the braking at a run's end does not count."""
        plant = PLANTS[self.plant]
        least = LEAST_VOLTS if plant.has_motor else LEAST_INPUT * plant.input_limit
        return bool(np.mean(np.abs(self.u - np.median(self.u)) > least) > 0.05)

    def as_table(self) -> Table:
        """For the importer, which can then resample it."""
        episode = np.repeat(np.arange(len(self.episodes)), np.diff(self.bounds))
        values = np.column_stack([np.arange(len(self)) * self.period, self.u, episode, self.angles])
        return Table(", ".join(self.sources), ["t", "u", "episode", *self.joints], values)

    def stored(self) -> Stored:
        origin = {"sources": self.sources, "notes": self.notes, "rigs": self.rigs, "joints": self.joints}
        about = About(DATA_SET, self.plant, self.period, origin)
        return Stored(about, {"angles": self.angles, "u": self.u, "bounds": self.bounds})

    @classmethod
    def from_stored(cls, stored: Stored, name: str) -> "Dataset":
        about = stored.about
        if about.kind != DATA_SET:
            raise InputError(f"{name} holds a {about.kind}, not data")
        angles, u, bounds = (stored.arrays.get(key, np.zeros(0)) for key in ("angles", "u", "bounds"))
        shaped = u.ndim == bounds.ndim == 1 and angles.shape == (len(u), len(PLANTS[about.plant].joints))
        spanning = shaped and len(bounds) > 1 and [bounds[0], bounds[-1]] == [0, len(u)]
        if not (spanning and min(np.diff(bounds)) > 0):
            raise InputError(f"{name} is damaged: its arrays do not fit together")
        rigs = tuple(map(str, about.origin.get("rigs", ())))
        if not isinstance(joints := about.origin.get("joints", {}), dict):
            raise InputError(f"{name} is damaged: its joints make no sense")
        return cls(about.plant, about.period, angles, u, bounds, (name,), rigs=rigs, joints=joints)

    @classmethod
    def from_run(cls, run: Run, name: str = "the run") -> "Dataset":
        """Take only what a real rig measures: encoder angles and applied voltages, braking included."""
        ticks, period = run.all_ticks, run.header.period
        t = ticks["t"]
        good = ticks["mode"] != Mode.OFF
        notes = [f"{name}: {run.summary.detail}"] if run.summary.cause is Cause.CUT_OFF else []
        for event in run.events:
            if event.cause and (event.cause.rig_in_doubt or event.cause is Cause.LATE):
                valid_from = event.t + 2 * period if event.cause is Cause.LATE else math.inf
                good &= (t < event.t - DOUBTED_TIME) | (t > valid_from)
                notes.append(f"{name}: left out the {DOUBTED_TIME:g} s before it stopped ({event.cause})")
        angles = np.column_stack([ticks[f"{joint}_raw"] for joint in run.plant.joints])
        if not run.plant.has_motor:  # one that cannot brake may coast into its stop, which no model includes
            good &= (ticks["mode"] == Mode.CONTROL) | (np.abs(angles[:, 0]) < run.plant.travel)
        bounds, rigs = np.array([0, len(t)]), (run.header.rig,) if run.header.rig else ()
        origin = (name,), tuple(notes), rigs, _joints_of(run.plant)
        whole = cls(run.plant.name, period, angles, ticks["u"], bounds, *origin)
        return whole.take(unbroken(good, np.diff(t) > 1.5 * period))


def _joints_of(plant: Plant) -> dict[str, str]:
    return dict(zip(plant.joints, plant.joint_units, strict=True))


def _differ(joints: dict[str, str], others: dict[str, str]) -> bool:
    """A unit that one of them does not know is no difference."""
    return list(joints) != list(others) or any(
        unit and others[joint] and unit != others[joint] for joint, unit in joints.items()
    )


def _listed(joints: dict[str, str]) -> str:
    return ", ".join(f"{joint} ({unit})" if unit else joint for joint, unit in joints.items())


def unbroken(good: NDArray[np.bool_], breaks: NDArray[np.bool_]) -> list[slice]:
    """The stretches of good rows that are long enough to use. `breaks[k]` marks a gap after row k."""
    edges = [0, *(np.flatnonzero(breaks | (good[1:] != good[:-1])) + 1).tolist(), len(good)]
    return [slice(a, b) for a, b in itertools.pairwise(edges) if b - a >= MIN_EPISODE_ROWS and good[a]]


def combine(parts: Sequence[Dataset]) -> Dataset:
    first = parts[0]
    for part in parts:
        names = f"{', '.join(first.sources)} and {', '.join(part.sources)}"
        if part.plant != first.plant:
            raise InputError(f"{names} are of different plants: {first.plant} and {part.plant}")
        if _differ(first.joints, part.joints):
            raise InputError(
                f"{names} have different joints: {_listed(first.joints)}, and {_listed(part.joints)}"
            )
        if not math.isclose(part.period, first.period, rel_tol=1e-6):
            periods = f"{first.period * 1e3:g} and {part.period * 1e3:g} ms"
            raise InputError(
                f"{names} have different periods, {periods}. `qube import --resample` converts them"
            )
    if sum(map(len, parts)) > MAX_ROWS:
        raise InputError(f"the data is over the limit of {MAX_ROWS:,} rows")
    if len(parts) == 1:
        return first
    return Dataset(
        first.plant,
        first.period,
        np.concatenate([part.angles for part in parts]),
        np.concatenate([part.u for part in parts]),
        np.cumsum(np.concatenate([[0], *(np.diff(part.bounds) for part in parts)])),
        tuple(source for part in parts for source in part.sources),
        tuple(note for part in parts for note in part.notes),
        tuple(dict.fromkeys(rig for part in parts for rig in part.rigs)),
        first.joints,
    )


def around(rows: Rows, first: int, last: int) -> Rows:
    """Indices of the rows at offsets `first` to `last` from each of `rows`. The offsets may count down."""
    direction = 1 if last >= first else -1
    return rows[:, None] + np.arange(first, last + direction, direction)
