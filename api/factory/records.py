"""What a log keeps of a controller."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from qube_rt.controllers.declarations import NOT_SETTINGS, wrapped
from qube_rt.factory.lookup import registered_name
from qube_rt.factory.studies import given_settings
from qube_rt.rt_core.io.files import check_input
from qube_rt.rt_core.io.store import Storable
from qube_rt.rt_core.io.user_code import source_of
from qube_rt.rt_core.protocols import Controller

MAX_RECORDED_NUMBERS = 10_000


def record_of(thing: object, given: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """What a log keeps of a controller or an estimator: name, source, public numbers and `given` settings."""
    registered = registered_name(type(thing))
    slots = {name: getattr(thing, name, None) for name in getattr(thing, "__slots__", ())}
    attributes = {**vars(type(thing)), **slots, **getattr(thing, "__dict__", {})}
    plain = {
        key: _plain(value)
        for key, value in attributes.items()
        if key[0] != "_" and key not in ("signals", "is_balancing", *NOT_SETTINGS)
    }
    settings = {key: value for key, value in plain.items() if value is not None}
    given_values = {
        key: repr(value) if _plain(value) is None else _plain(value)
        for key, value in given_settings(thing, given).items()
    }
    name, source = (registered, None) if registered else (type(thing).__name__, source_of(thing))
    record = {"name": name, "given": given_values, "settings": settings, "source": source}
    return record if (inner := wrapped(thing)) is None else record | {"balance": record_of(inner)}


def _plain(value: object) -> object:
    if type(value) is str:
        return value
    if isinstance(value, int | float | list | tuple | np.ndarray | np.generic):
        try:
            array = np.asarray(value)
        except (ValueError, TypeError, RuntimeError):
            return None
        if array.dtype.kind in "biuf" and array.size <= MAX_RECORDED_NUMBERS:
            return array.tolist()
    return None


def trained_files(controller: Controller) -> dict[str, bytes]:
    """The content of a prepared controller's trained file, for its log."""
    if (inner := wrapped(controller)) is not None:
        return trained_files(inner)
    if not isinstance(trained := getattr(controller, "trained", None), Storable):
        return {}
    if (file := getattr(trained, "file", None)) and file.is_file():
        check_input(file)
        return {"controller": file.read_bytes()}
    trained.stored().write(content := io.BytesIO())
    return {"controller": content.getvalue()}
