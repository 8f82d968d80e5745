"""A controller's live parameters: finding them, checking new values, and setting them.

A controller's `live` is a tuple of attribute names, or a dict from each name to its (low, high). An attribute
that is itself a controller contributes its own live parameters. Attributes listed in `redesigned` take effect only
through a new design, by the function that `designer` names.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from qube_rt.rt_core.bus.commands import MAX_ENTRIES, MAX_PARAMETERS
from qube_rt.rt_core.errors import InputError, number

ANY, POSITIVE = (-math.inf, math.inf), (0.0, math.inf)
_PLAIN = (int, float, list, tuple, np.ndarray, np.generic)


class Parameter(NamedTuple):
    holder: Any
    attribute: str
    low: float
    high: float

    @property
    def value(self) -> Any:
        present = getattr(self.holder, self.attribute)
        return np.ravel(present).tolist() if np.ndim(present) else np.asarray(present).item()

    @property
    def redesigned(self) -> bool:
        return self.attribute in getattr(self.holder, "redesigned", ())

    def checked(self, name: str, value: Any) -> Any:
        """Validate a new `value`, and convert it to the shape and type of the present one."""
        present = getattr(self.holder, self.attribute)
        if isinstance(present, bool | np.bool_):
            if value not in (0, 1):
                raise InputError(f"{name} is true or false, not {value!r}")
            return bool(value)
        if not np.ndim(present):
            value = number(name, value, self.low, self.high)
            return int(value) if isinstance(present, int) and value.is_integer() else value
        given = value if isinstance(value, list) else [value]
        if len(given) != np.size(present):
            raise InputError(f"{name} needs {np.size(present)} numbers, not {len(given)}")
        entries = [number(f"each entry of {name}", entry, self.low, self.high) for entry in given]
        shaped = np.reshape(entries, np.shape(present))
        return (
            shaped
            if isinstance(present, np.ndarray)
            else tuple(shaped.tolist())
            if isinstance(present, tuple)
            else shaped.tolist()
        )


def live_parameters(holder: object) -> dict[str, Parameter]:
    """A prepared controller's, by name. An inner controller's name that clashes becomes `attribute.name`."""
    owner, declared = type(holder).__name__, getattr(holder, "live", ())
    if not isinstance(declared, Mapping | tuple | list):
        raise InputError(f"{owner}.live must be a tuple of attribute names, as in live = ('kp',)")
    found: dict[str, Parameter] = {}
    inner: dict[str, object] = {}
    for name in declared:
        if not isinstance(name, str) or not hasattr(holder, name):
            raise InputError(f"{owner}.live names {name!r}, which is not one of its attributes")
        value = getattr(holder, name)
        if hasattr(value, "live") or hasattr(value, "step"):
            inner[name] = value
            continue
        try:
            low, high = map(float, declared[name]) if isinstance(declared, Mapping) else ANY
            entries = np.asarray(value if isinstance(value, _PLAIN) else None)
        except (TypeError, ValueError):
            raise InputError(
                f"the live parameter {owner}.{name} needs numbers, and a range (low, high)"
            ) from None
        if entries.dtype.kind not in "biuf" or not 0 < entries.size <= MAX_ENTRIES:
            raise InputError(
                f"the live parameter {owner}.{name} must be a number, or a list or numpy array of up to {MAX_ENTRIES}"
            )
        found[name] = Parameter(holder, name, low, high)
    for prefix, part in inner.items():
        for name, parameter in live_parameters(part).items():
            found[f"{prefix}.{name}" if name in found else name] = parameter
    if len(found) > MAX_PARAMETERS:
        raise InputError(f"{owner} has more than {MAX_PARAMETERS} live parameters")
    return found
