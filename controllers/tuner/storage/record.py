"""A study's file: JSON with a format version. It holds numbers and names, and never code to run."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
from msgspec.structs import replace

from qube_rt.controllers.tuner.search.space import Range
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.files import check_format, read_text, replacing

FORMAT = 1
KIND = "qube-rt study"
MAX_BYTES = 20_000_000
Numbers: TypeAlias = dict[str, int | float]  # whole numbers stay whole


class TuningTrial(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A bad trial has no `cost`, and `failure` says why. An `earlier` one was read from `source`."""

    values: Numbers
    cost: float | None
    failure: str = ""
    log: str | None = None
    earlier: bool = False
    source: str | None = None


class Part(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A controller: a built-in's name, perhaps with a trained file, or else the class name of a user's `own`."""

    name: str
    own: bool = False
    trained: str | None = None
    checksum: int | None = None


class Subject(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What is tuned. `settings` are those that stay fixed, and the whole of a vector whose entries are tuned."""

    controller: Part
    balance: Part | None
    plant: str
    period: float
    settings: dict[str, Any]


class Record(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """Paths are absolute here, and in the file they are relative to its folder."""

    kind: str = KIND
    format: int = FORMAT
    subject: Subject | None = None
    conditions: dict[str, Any] = {}  # under which costs were measured
    ranges: dict[str, Range]
    start: Numbers | None = None
    careful: bool = False
    beta: float
    seed: int
    balances: bool = False  # whether a trial in which the pendulum is not held up is a bad one
    raised_in: float | None = None  # s that the first good trial took to raise the pendulum
    repeatable: bool = False  # whether the same values always cost the same
    plot: str | None = None  # the file that it was drawn in, and may be drawn in again
    best: Numbers | None = None
    trials: list[TuningTrial] = []

    def differences(self, other: "Record") -> list[str]:
        """The names of what differs between the two studies, leaving out their trials."""
        mine, theirs = (
            {
                **(msgspec.structs.asdict(record.subject) if record.subject else {"controller": None}),
                **record.conditions,
                **{name: getattr(record, name) for name in ("ranges", "start", "careful", "beta", "seed")},
            }
            for record in (self, other)
        )
        return [name for name in mine | theirs if mine.get(name) != theirs.get(name)]

    def write(self, path: Path) -> None:
        with replacing(path) as scratch, scratch.open("wb") as file:
            record = _with_paths(self, lambda name: _relative(name, path.parent))
            file.write(msgspec.json.format(msgspec.json.encode(record)) + b"\n")
            file.flush()
            os.fsync(file.fileno())


def is_study(path: Path) -> bool:
    """By content, whatever the name. One that was cut short still counts, so that it is reported as such."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(64).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")


def read_record(path: Path) -> Record:
    try:
        fields = msgspec.json.decode(read_text(path, MAX_BYTES), type=dict[str, Any])
        if fields.get("kind") != KIND:
            raise InputError(f"{path} was not made by `qube tune`")
        check_format(path, fields.get("format"), FORMAT)
        record = msgspec.convert(fields, Record)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or was not made by `qube tune`: {error}") from None
    return _with_paths(record, lambda name: str((path.parent / name).resolve()))


def _relative(name: str, folder: Path) -> str:
    with suppress(ValueError):  # another drive
        return Path(os.path.relpath(name, folder.resolve())).as_posix()
    return name


def _with_paths(record: Record, convert: Callable[[str], str]) -> Record:
    def moved(part: Part) -> Part:
        return replace(part, trained=part.trained and convert(part.trained))

    if subject := record.subject:
        balance = subject.balance and moved(subject.balance)
        subject = replace(subject, controller=moved(subject.controller), balance=balance)
    trials = [
        replace(trial, log=trial.log and convert(trial.log), source=trial.source and convert(trial.source))
        for trial in record.trials
    ]
    return replace(record, plot=record.plot and convert(record.plot), subject=subject, trials=trials)
