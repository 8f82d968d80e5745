"""References for the first joint: constant, step, square, sine, a file or a function of time."""

import bisect
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from qube_rt.rt_core.errors import InputError, number
from qube_rt.rt_core.io.files import PathLike, as_path, check_readable
from qube_rt.rt_core.io.headings import ANGLE_UNIT_HEADINGS, TIME_HEADINGS, UNITS, name_and_unit
from qube_rt.rt_core.io.tables import Table, read_table
from qube_rt.rt_core.io.user_code import describe, is_code_spec, load_object, source_of
from qube_rt.rt_core.plant import Array, Plant

ReferenceSpec: TypeAlias = "float | PathLike | Callable[[float], float] | Reference"
SHAPES = "a number, step:RAD[,AT], square:RAD[,HZ], sine:RAD[,HZ]"
USAGE = f"{SHAPES}, FILE.csv or FILE.py:function"
DIFFERENCE_STEP = 1e-3
MAX_BYTES = 100_000_000


@dataclass(frozen=True)
class Reference:
    """A function of time, in rad. `record` describes it in a log. `peak` is its largest known magnitude."""

    value: Callable[[float], float]
    record: dict[str, Any]
    peak: float
    derivatives: Callable[[float], tuple[float, float]] = lambda t: (0.0, 0.0)

    def __call__(self, t: float) -> float:
        return self.value(t)


def make_reference(spec: ReferenceSpec, plant: Plant | None = None) -> Reference:
    if isinstance(spec, Reference):
        return spec
    if callable(spec):
        return _function(spec, getattr(spec, "__name__", None) or repr(spec))
    text = str(spec).strip()
    if is_code_spec(text):
        return _function(load_object(text), text)
    if shape := _shape(text):
        return shape
    if as_path(text).is_file():
        return _from_file(as_path(text), plant)
    raise InputError(f"the reference {text!r} is neither a file nor understood. Give {USAGE}")


def shape_from(spec: float | str, start: float) -> Reference:
    """A reference that needs no file or code, with its time counted from `start`."""
    if not (shape := _shape(str(spec).strip())):
        raise InputError(f"the reference {spec!r} is not understood. A live run takes {SHAPES}")
    return Reference(
        lambda t: shape.value(t - start), shape.record, shape.peak, lambda t: shape.derivatives(t - start)
    )


def recorded_reference(record: dict[str, Any], t: Array, values: Array) -> Reference:
    """Rebuild a log's reference. A user's function is not run again: its logged `values` are interpolated."""
    if "t" in record:
        return piecewise_linear(record["t"], record["reference"], record["spec"])
    shape = None if "source" in record else _shape(record.get("spec", "0"))
    known = np.isfinite(values)
    return shape or piecewise_linear(
        t[known].tolist() or [0.0], values[known].tolist() or [0.0], record["spec"]
    )


def check_reach(reference: Reference, limit: float) -> None:
    if reference.peak >= limit:
        raise InputError(f"the reference reaches {reference.peak:g}; the arm's limit is {limit:g}")


def _shape(text: str) -> Reference | None:
    """A constant, step, square or sine, or None if `text` is none of these."""
    kind, *arguments = re.split(r"\s*[:,]\s*", text)
    try:
        if kind.lower() in _SHAPES and 1 <= len(arguments) <= 2:
            return _SHAPES[kind.lower()](*(number("the reference", float(value)) for value in arguments))
        level = number("the reference", float(text))
    except InputError:
        raise
    except ValueError:
        return None
    return Reference(lambda t: level, {"spec": repr(level)}, abs(level))


def _step(size: float, at: float = 1.0) -> Reference:
    return Reference(lambda t: size if t >= at - 1e-9 else 0.0, {"spec": f"step:{size},{at}"}, abs(size))


def _square(size: float, hertz: float = 0.25) -> Reference:
    number("the reference's frequency", hertz, 1e-6, 1e3)
    return Reference(
        lambda t: -size if math.floor(2 * hertz * t + 1e-9) % 2 else size,
        {"spec": f"square:{size},{hertz}"},
        abs(size),
    )


def _sine(size: float, hertz: float = 0.25) -> Reference:
    omega = math.tau * number("the reference's frequency", hertz, 1e-6, 1e3)
    return Reference(
        lambda t: size * math.sin(omega * t),
        {"spec": f"sine:{size},{hertz}"},
        abs(size),
        lambda t: (size * omega * math.cos(omega * t), -size * omega**2 * math.sin(omega * t)),
    )


_SHAPES: dict[str, Callable[..., Reference]] = {"step": _step, "square": _square, "sine": _sine}


def _function(function: Callable[[float], float], name: str) -> Reference:
    def value(t: float) -> float:
        return number(f"the reference at {t:g} s", np.asarray(function(t)).item())

    def derivatives(t: float) -> tuple[float, float]:
        t = max(t, DIFFERENCE_STEP)  # the function need not exist before 0
        before, now, after = value(t - DIFFERENCE_STEP), value(t), value(t + DIFFERENCE_STEP)
        return (after - before) / (2 * DIFFERENCE_STEP), (after - 2 * now + before) / DIFFERENCE_STEP**2

    try:
        start = value(0.0)
    except Exception as error:
        raise InputError(f"the reference {name} fails at t = 0: {describe(error)}") from error
    return Reference(value, {"spec": name, "source": source_of(function)}, abs(start), derivatives)


def _from_file(path: Path, plant: Plant | None) -> Reference:
    check_readable(path, MAX_BYTES)
    table = read_table(path)
    time = table.find(*TIME_HEADINGS)
    angle = table.find("reference", "ref", "r", "setpoint", "angle", "value", *ANGLE_UNIT_HEADINGS)
    if len(table.names) == 2:
        angle_first = angle == 0 or table.quantity(0) in ("angle", "length") or table.quantity(1) == "time"
        time = time if time is not None else int(angle_first)
        angle = 1 - time
    if time is None or angle is None:
        raise InputError(f"{path} needs two columns, time then angle, or columns named t and reference")
    times, angles = table.complete(time, "time").tolist(), _positions(table, angle, plant).tolist()
    if (backwards := np.flatnonzero(np.diff(times) < 0)).size:
        raise InputError(f"{path}: time runs backwards after t = {times[backwards[0]]:g}")
    return piecewise_linear(times, angles, path.name)


def _positions(table: Table, index: int, plant: Plant | None) -> Array:
    """The column in the first joint's unit, which is rad if no plant is given."""
    stated, wanted = name_and_unit(table.names[index])[1], plant.joint_units[0].lower() if plant else "rad"
    if not table.quantity(index):
        return table.complete(index, None)
    if plant and UNITS[stated] == UNITS["counts"]:
        return table.complete(index, None) / UNITS[stated].scale * plant.resolution[0]
    if not (unit := UNITS.get(wanted)) or not unit.quantity:
        raise InputError(
            f"{table.origin} is in {stated}, and the plant does not say what it is in. Declare its `units`"
        )
    return table.complete(index, unit.quantity) / unit.scale


def piecewise_linear(times: list[float], angles: list[float], name: str) -> Reference:
    """Linear interpolation between the points. The first and last values are held beyond them."""

    def line(t: float) -> tuple[float, float]:
        after = bisect.bisect_right(times, t + 1e-12)
        if after in (0, len(times)):
            return angles[max(after - 1, 0)], 0.0
        slope = (angles[after] - angles[after - 1]) / (times[after] - times[after - 1])
        return angles[after - 1] + slope * (t - times[after - 1]), slope

    record = {"spec": name, "t": times, "reference": angles}
    return Reference(lambda t: line(t)[0], record, max(map(abs, angles)), lambda t: (line(t)[1], 0.0))
