"""Converting between tuned parameters, which are single numbers such as `kp` or `K[0]`, and a controller's settings."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from qube_rt.rt_core.errors import InputError


def split_entry(name: str) -> tuple[str, int | None]:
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
