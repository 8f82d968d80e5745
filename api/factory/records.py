"""What a log keeps of a controller."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from qube_rt.controllers.swingup.controller import SwingUp
from qube_rt.factory.lookup import BUILT_IN, NOT_SETTINGS, home_of
from qube_rt.factory.studies import given_settings
from qube_rt.rt_core.io.files import check_input
from qube_rt.rt_core.io.store import Storable
from qube_rt.rt_core.io.user_code import source_of
from qube_rt.rt_core.protocols import Controller

MAX_RECORDED_NUMBERS = 10_000


def record_of(thing: object, given: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """What a log keeps of a controller or an estimator: name, source, public numbers and `given` settings."""
    name = next((name for name, home in BUILT_IN.items() if home == home_of(thing)), type(thing).__name__)
    slots = {name: getattr(thing, name, None) for name in getattr(thing, "__slots__", ())}
    attributes = {**vars(type(thing)), **slots, **getattr(thing, "__dict__", {})}
    plain = {
        key: _plain(value)
        for key, value in attributes.items()
        if key[0] != "_" and key not in ("signals", "is_balancing", *NOT_SETTINGS)
    }
    settings = {key: value for key, value in plain.items() if value is not None}
    asked = {
        key: repr(value) if _plain(value) is None else _plain(value)
        for key, value in given_settings(thing, given).items()
    }
    record = {"name": name, "given": asked, "settings": settings, "source": source_of(thing)}
    return record | {"balance": record_of(thing.balance)} if isinstance(thing, SwingUp) else record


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
    """What a prepared controller was trained into, as a file's content for its log."""
    inner = controller.balance if isinstance(controller, SwingUp) else controller
    if not isinstance(trained := getattr(inner, "trained", None), Storable):
        return {}
    if (file := getattr(trained, "file", None)) and file.is_file():
        check_input(file)
        return {"controller": file.read_bytes()}
    trained.stored().write(content := io.BytesIO())
    return {"controller": content.getvalue()}
