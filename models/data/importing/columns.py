"""Which column of a recording is which signal."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from qube_rt.rt_core.errors import InputError, unknown
from qube_rt.rt_core.io.headings import ANGLE_UNIT_HEADINGS, TIME_HEADINGS, bare_name
from qube_rt.rt_core.io.tables import Table
from qube_rt.rt_core.plant import Plant

ColumnSpec: TypeAlias = str | Sequence[str] | Mapping[str, str | int]
Roles: TypeAlias = dict[str, tuple[Table, int]]  # each role's table and column

MAX_FALLING = 0.1  # fraction of rows in which a time column may fall, as when stamps come out of order
WAVEFORM_TIME = "waveform time"  # the column made from the time base of a TDMS channel
# Each role's usual headings, best first. Case, spacing and a unit in brackets do not matter.
HEADINGS = {
    "t": (*TIME_HEADINGS, WAVEFORM_TIME),
    "u": ("u", "V", "Vm", "volts", "voltage", "motor_voltage", "torque", "mV", "force", "input", "pwm"),
    "theta": ("theta", "θ", "arm", "arm_angle"),
    "alpha": ("alpha", "α", "pendulum", "pendulum_angle"),
    "q": ("q", "angle", "position", *ANGLE_UNIT_HEADINGS),
    "episode": ("episode", "trial", "run"),
}
USUAL_JOINTS = ("theta", "alpha", "q")  # those of the built-in plants


def _headings(plant: Plant | None) -> dict[str, tuple[str, ...]]:
    """For this plant's signals, or for those of any built-in one. The joints come first, and so win a column."""
    usual = not plant or plant.joints in (USUAL_JOINTS[:2], USUAL_JOINTS[2:])
    joints = plant.joints if plant and not usual else USUAL_JOINTS
    named = {joint: (*HEADINGS.get(joint, (joint,)), *[f"{joint}_m"] * (not usual)) for joint in joints}
    waves = {name: (name,) for joint in joints for name in (f"sin_{joint}", f"cos_{joint}")}
    others = {"t": HEADINGS["t"], "u": (*HEADINGS["u"], "u_N", "force_N"), "episode": HEADINGS["episode"]}
    return named | waves | others


def assign(tables: Sequence[Table], spec: ColumnSpec | None, plant: Plant | None = None) -> Roles:
    """Find each signal's column. `spec` lists the signals in order, or pairs some with a heading or a number."""
    places = [(table, index) for table in tables for index in range(len(table.names))]
    known = _headings(plant)
    aliases = {bare_name(heading): role for role in reversed(known) for heading in known[role]}
    # Recorded rates are ignored: they are always computed from the positions.
    rates = [f"{role[4:]}_dot" for role in known if role.startswith("sin_")]
    pairs, by_position = _parse(spec)
    roles: Roles = {}
    for name, column in pairs:
        if bare_name(name) in ("", "skip", *map(bare_name, rates)):
            continue
        if (role := name if name in known else aliases.get(bare_name(name))) is None:
            raise unknown("signal in --columns:", name, [*known, *rates, "_"])
        if role in roles:
            raise InputError(f"--columns names {role} twice")
        if column.isdecimal() and len(column) < 10:
            place = places[int(column) - 1] if 0 < int(column) <= len(places) else None
        else:
            place = _find(tables, [column])
        if place is None:
            raise InputError(f"there is no column {column!r} for {role}. {listing(tables)}")
        roles[role] = place
    for role, headings in () if by_position else known.items():
        place = None if role in roles else _find(tables, headings)
        if place and not any(place[0] is table and place[1] == index for table, index in roles.values()):
            roles[role] = place
    return roles


def reorderings(tables: Sequence[Table], roles: Roles, joints: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each other assignment of the same columns to the signals: as a value of --columns, and in words."""
    places = [(id(table), index) for table in tables for index in range(len(table.names))]
    numbers = {role: places.index((id(table), index)) + 1 for role, (table, index) in roles.items()}
    plain: list[str] = [role for role in ("t", "u", *joints) if role in roles]
    permutations = [dict(zip(plain, order, strict=True)) for order in itertools.permutations(plain)][1:]
    if len(joints) == 2 and any(f"sin_{joint}" in roles for joint in joints):
        permutations = [dict(zip(joints, joints[::-1], strict=True))]
    # Only a column that rises can be the time.
    steps = {role: np.diff(roles[role][0].values[:, roles[role][1]]) for role in plain}
    falling = [role for role in plain if np.mean(steps[role] < 0) > MAX_FALLING]
    for permutation in permutations:
        if any(permutation.get(role) == "t" for role in falling):
            continue
        moved = {}
        for role, number in numbers.items():
            signal = signal_of(role)
            moved[role.removesuffix(signal) + permutation.get(signal, signal)] = number
        names = [role for role in permutation if permutation[role] != role]
        fault = "swapped" if len(names) == 2 else "in another order"
        spec = ",".join(f"{role}={moved[role]}" for role in dict.fromkeys([*plain, *moved]) if role in moved)
        yield spec, f"the columns of {', '.join(names[:-1])} and {names[-1]} seem to be {fault}"


def signal_of(role: str) -> str:
    """The signal that a role gives, as sin_alpha gives alpha."""
    return role.removeprefix("sin_").removeprefix("cos_")


def listing(tables: Sequence[Table]) -> str:
    names = [name for table in tables for name in table.names]
    left_out = "".join(f"; {remark}" for table in tables for remark in table.left_out)
    if not any(names):
        return f"It has {len(names)} columns and no header"
    numbered = ", ".join(f"{number}: {name[:30]}" for number, name in enumerate(names[:30], 1))
    return f"Its columns are {numbered}{left_out}"


def _parse(spec: ColumnSpec | None) -> tuple[list[tuple[str, str]], bool]:
    if spec is None or isinstance(spec, Mapping):
        return [(name, str(column)) for name, column in (spec or {}).items()], False
    entries = [entry.strip() for entry in (spec.split(",") if isinstance(spec, str) else spec)]
    paired = [entry.partition("=") for entry in entries if "=" in entry]
    if paired and len(paired) < len(entries):
        raise InputError("--columns is either a list, as in u,theta,alpha, or pairs, as in u=2,alpha=pend")
    if paired:
        return [(name, column.strip()) for name, _, column in paired], False
    return [(name, str(position)) for position, name in enumerate(entries, 1)], True


def _find(tables: Sequence[Table], headings: Sequence[str]) -> tuple[Table, int] | None:
    found = ((table, table.find(heading)) for heading in headings for table in tables)
    return next(((table, index) for table, index in found if index is not None), None)
