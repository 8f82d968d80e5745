"""Errors meant for users, and the checks that raise them."""

import difflib
import math
import numbers
import reprlib
from collections.abc import Iterable


class QubeError(Exception):
    """A failure whose message names its cause and remedy."""


class InputError(QubeError, ValueError):
    """Bad usage or input, found before the motor is on."""


class DeviceError(QubeError, RuntimeError):
    """The rig, or a process that a run depends on, failed."""


_REPR = reprlib.Repr()
_REPR.maxstring = _REPR.maxother = 200
_REPR.maxlist = _REPR.maxtuple = 10
_REPR.maxlevel = 3


def brief(value: object) -> str:
    """The repr of `value`, shortened to fit in a message."""
    try:
        return _REPR.repr(value)
    except ValueError:  # Python prints no integer of thousands of digits
        return "a number with thousands of digits"


def unknown(what: str, name: object, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among `choices`."""
    choices = list(choices)
    close = difflib.get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return InputError(f"unknown {what} {brief(name)}.{hint} Choose from: {', '.join(choices) or 'none'}")


def number(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    """Check that `value` is a finite number from `low` to `high`, and return it as a float."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not _finite(value):
        raise InputError(f"{name} must be a finite number, not {brief(value)}")
    if not low <= float(value) <= high:
        allowed = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise InputError(f"{name} must be {allowed}, not {float(value):g}")
    return float(value)


def _finite(value: numbers.Real) -> bool:
    try:
        return math.isfinite(value)
    except OverflowError:  # an integer beyond any float
        return False


def whole_number(name: str, value: object, low: int, high: int) -> int:
    """Check that `value` is an integer from `low` to `high`, and return it as an int."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low:,} to {high:,}, not {brief(value)}")
    return int(value)


def vector(name: str, values: object, entries: Iterable[str], low: float = -math.inf) -> list[float]:
    """Check that `values` has one finite number for each name in `entries`, and return them as floats."""
    entries = list(entries)
    if hasattr(values, "ravel"):  # a row or a column, as python-control gives
        values = values.ravel().tolist()
    given = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    if len(given) == 1 and isinstance(given[0], list):
        given = given[0]
    if len(given) != len(entries):
        raise InputError(f"{name} needs {len(entries)} numbers ({', '.join(entries)}), not {brief(values)}")
    return [number(f"{name}'s {entry}", value, low) for entry, value in zip(entries, given, strict=True)]
