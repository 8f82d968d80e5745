"""The ranges that are searched, and their values: in the unit cube, and in a controller's settings."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import msgspec
import numpy as np

from qube_rt.rt_core.errors import InputError, brief, number
from qube_rt.rt_core.plant import Array

Values: TypeAlias = dict[str, float]
RangeSpec: TypeAlias = "Range | str | Sequence[float | str]"

MAX_PARAMETERS = 20
RESOLUTION = 1e-4  # of a range. Values are rounded to this, so that a person can type them
LARGEST = 1e100
USAGE = "LOW:HIGH, LOW:HIGH:STEP or LOW:HIGH:log"


class Range(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """With a `step`, values are `low` plus a multiple of it."""

    low: float
    high: float
    step: float | None = None
    log: bool = False

    def __post_init__(self) -> None:
        number("LOW", self.low, -LARGEST, LARGEST)
        if not number("HIGH", self.high, -LARGEST, LARGEST) > self.low:
            raise InputError(f"LOW ({self.low:g}) must be below HIGH ({self.high:g})")
        if self.step is not None and not 0 < number("STEP", self.step) <= (self.high - self.low) * (1 + 1e-9):
            raise InputError(f"STEP must be above 0 and fit in the range, unlike {self.step:g}")
        if self.log and self.low <= 0 <= self.high:
            raise InputError("a log scale cannot include 0")

    def __str__(self) -> str:
        numbers = (f"{value:g}" for value in (self.low, self.high, self.step) if value is not None)
        return ":".join([*numbers, *["log"] * self.log])

    @property
    def whole(self) -> bool:
        return self.step is not None and self.step % 1 == self.low % 1 == 0

    def holds(self, value: float) -> bool:
        return self.low <= value <= self.high

    def share(self, values: Array) -> Array:
        """0 at `low` and 1 at `high`."""
        if self.log:
            return np.log(values / self.low) / math.log(self.high / self.low)
        return (values - self.low) / (self.high - self.low)

    def at(self, shares: Array) -> Array:
        """The inverse of `share`, clipped to the range and rounded to its grid."""
        low, high, shares = self.low, self.high, np.clip(shares, 0, 1)
        values = low * (high / low) ** shares if self.log else low + (high - low) * shares
        if not self.step:
            return np.asarray(values)
        steps = np.minimum(np.round((values - low) / self.step), math.floor((high - low) / self.step + 1e-9))
        return np.asarray(low + steps * self.step)

    def tidy(self, value: float) -> float:
        """The value rounded to the range's resolution. A grid of whole numbers gives an int."""
        if self.whole:
            return round(value)
        width = abs(value) * abs(math.log(self.high / self.low)) if self.log else self.high - self.low
        finest = self.step * 1e-9 if self.step else width * RESOLUTION
        return min(max(round(value, -math.floor(math.log10(finest))), self.low), self.high) + 0.0


def make_range(name: str, spec: RangeSpec) -> Range:
    if isinstance(spec, Range):
        return spec
    try:
        parts = [part.strip().lower() for part in spec.split(":")] if isinstance(spec, str) else list(spec)
        numbers = [float(part) for part in parts if part != "log"]
        if len(numbers) not in (2, 3):
            raise ValueError
        low, high, *step = numbers
        return Range(low, high, step[0] if step else None, "log" in parts)
    except InputError as error:
        raise InputError(f"in the range of {name}, {error}") from None
    except (ValueError, TypeError, OverflowError):
        raise InputError(f"the range of {name} must be {USAGE}, not {brief(spec)}") from None


class Space:
    def __init__(self, ranges: Mapping[str, RangeSpec]) -> None:
        if not isinstance(ranges, Mapping) or not 1 <= len(ranges) <= MAX_PARAMETERS:
            raise InputError(f"give 1 to {MAX_PARAMETERS} parameters to tune, as in --param kp=0:10")
        self.ranges = {name: make_range(name, spec) for name, spec in ranges.items()}

    def __len__(self) -> int:
        return len(self.ranges)

    def checked(self, values: Mapping[str, float]) -> Values:
        """One number for each parameter. It may lie outside its range, but not off its scale."""
        if not isinstance(values, Mapping) or set(values) != set(self.ranges):
            raise InputError(f"expected a value for each of {', '.join(self.ranges)}, not {brief(values)}")
        for name, limits in self.ranges.items():
            if number(name, values[name], -LARGEST, LARGEST) * limits.low <= 0 and limits.log:
                raise InputError(f"{name} = {values[name]:g} is not on the log scale {limits}")
        return {name: v if type(v := values[name]) is int else float(v) for name in self.ranges}

    def holds(self, values: Values) -> bool:
        return all(limits.holds(values[name]) for name, limits in self.ranges.items())

    def points(self, rows: Sequence[Values]) -> Array:
        columns = [r.share(np.array([row[name] for row in rows], float)) for name, r in self.ranges.items()]
        return np.column_stack(columns)

    def snapped(self, points: Array) -> Array:
        """The points, clipped to the unit cube and rounded to the grid."""
        points = np.clip(points, 0, 1)
        for axis, limits in enumerate(self.ranges.values()):
            if limits.step:
                points[:, axis] = limits.share(limits.at(points[:, axis]))
        return points

    def values(self, point: Array) -> Values:
        pairs = zip(self.ranges.items(), point, strict=True)
        return {name: limits.tidy(float(limits.at(share))) for (name, limits), share in pairs}


def values_text(values: Mapping[str, float]) -> str:
    return "  ".join(f"{name}={value:.8g}" for name, value in values.items())


def split_entry(name: str) -> tuple[str, int | None]:
    """A parameter is one number: a setting such as `kp`, or an entry of one, such as `K[0]`."""
    match = re.fullmatch(r"(.+)\[(\d{1,9})\]", name)
    return (match[1], int(match[2])) if match else (name, None)


def with_values(settings: Mapping[str, Any], values: Mapping[str, float]) -> dict[str, Any]:
    """The settings with these values put in. `settings` must hold the whole of each vector."""
    result = dict(settings)
    for name, value in values.items():
        setting, index = split_entry(name)
        if index is None:
            result[name] = value
            continue
        entries = np.array(result.get(setting, ()), dtype=object)
        if index >= entries.size:
            raise InputError(f"there is no {name}: {setting} has {entries.size} entries, counted from 0")
        entries.flat[index] = value
        result[setting] = entries.tolist()
    return result
