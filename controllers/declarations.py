"""What a controller may declare about itself, besides `live`. All of it is optional, and docs/python.md has examples.

    unsuited_to(plant)  A static method: why it cannot control this plant, or None. `prepare` is then refused.
    wraps               The name of the argument and attribute that hold another controller, which --balance replaces.
    balances_only       The pendulum must be raised for it.
    ignores_pendulum    It controls the first joint alone, and lets a pendulum fall.
    raised_by           The name of its law for raising the pendulum.
    trained_type        The `Storable` that it takes as its argument `trained`. The file's kind is its registered name.
    tunable             The settings that are tuned when the user names none.
    tuning_ranges       For a setting, its (low, high), or a factor to each side of its value.
    designed            After `prepare`, the values that it chose for settings that were left out.
    overrides           For a setting, the others that have no effect once it is given.

The functions here take a controller or its class.
"""

import inspect
from collections.abc import Mapping
from typing import Any

from qube_rt.rt_core.plant import Plant

NOT_SETTINGS = (
    *("live", "wraps", "balances_only", "ignores_pendulum", "raised_by"),
    *("tunable", "tuning_ranges", "designed", "overrides"),
)
BALANCE_PREFIX = "balance."  # marks a setting as the wrapped controller's
MAX_DEPTH = 4


def class_of(controller: object) -> type:
    return controller if isinstance(controller, type) else type(controller)


def suits(controller: object, plant: Plant) -> bool:
    return not (hasattr(controller, "unsuited_to") and controller.unsuited_to(plant))


def balances_only(controller: object) -> bool:
    return getattr(controller, "balances_only", False) is True


def drops_pendulum(controller: object, plant: Plant) -> bool:
    return len(plant.joints) > 1 and getattr(controller, "ignores_pendulum", False) is True


def declared(controller: object, name: str) -> Mapping[str, Any]:
    """A declaration that is a dict by setting. It is empty if the controller has none."""
    table = getattr(controller, name, None)
    return table if isinstance(table, Mapping) else {}


def wrapped_attribute(controller: object) -> str | None:
    name = getattr(class_of(controller), "wraps", None)
    return name if isinstance(name, str) else None


def wrapped(controller: object) -> Any:
    """The controller that a wrapper holds, or None."""
    name = wrapped_attribute(controller)
    return getattr(controller, name, None) if name else None


def constructor_arguments(kind: type) -> set[str]:
    """Their names. With **kwargs, "**" is among them."""
    if kind.__init__ is object.__init__:  # type: ignore[misc]
        return set()
    parameters = inspect.signature(kind).parameters.values()
    return {"**" if p.kind is p.VAR_KEYWORD else p.name for p in parameters if p.kind is not p.VAR_POSITIONAL}


def settable_attributes(controller: object) -> set[str]:
    public = (name for name in dir(controller) if name[0] != "_" and name not in NOT_SETTINGS)
    return {name for name in public if not callable(inspect.getattr_static(controller, name, None))}


def own_settings(wrapper: object) -> set[str]:
    """The settings that a wrapper keeps: its constructor's arguments and its class's attributes."""
    kind = class_of(wrapper)
    return (constructor_arguments(kind) | settable_attributes(kind)) - {"**", wrapped_attribute(kind)}


def split_settings(wrapper: object, settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that a wrapper keeps, and those that it passes on, without their prefix."""
    own = own_settings(wrapper)
    passed_on = {name.removeprefix(BALANCE_PREFIX): v for name, v in settings.items() if name not in own}
    return {name: value for name, value in settings.items() if name in own}, passed_on


def raised_by(controller: object) -> str:
    """A prepared controller's `raised_by`, else that of a controller or law that it holds, else "itself"."""
    parts = [controller]
    for _ in range(MAX_DEPTH):
        for part in parts:
            if isinstance(law := getattr(part, "raised_by", None), str):
                return law
        parts = [held for part in parts for held in _held_by(part)]
    return "itself"


def _held_by(controller: object) -> list[object]:
    """The controllers and laws among its attributes, and in its lists and dicts."""
    values: list[object] = []
    for value in getattr(controller, "__dict__", {}).values():
        if isinstance(value, dict):
            values += value.values()
        else:
            values += value if isinstance(value, list | tuple) else [value]
    return [value for value in values if hasattr(type(value), "step") or hasattr(type(value), "raised_by")]
