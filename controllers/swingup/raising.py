"""Who raises the pendulum, from what a controller declares."""

MAX_DEPTH = 4


def balances_only(controller: object) -> bool:
    """Whether a controller, or its class, declares that the pendulum must be raised for it."""
    return getattr(controller, "balances_only", False) is True


def raised_by(controller: object) -> str:
    """A prepared controller's `raised_by`, else that of a controller or law that it holds, else "itself"."""
    parts = [controller]
    for _ in range(MAX_DEPTH):
        for part in parts:
            if isinstance(declared := getattr(part, "raised_by", None), str):
                return declared
        parts = [held for part in parts for held in _held_by(part)]
    return "itself"


def _held_by(controller: object) -> list[object]:
    """Among its attributes, and in its lists and dicts."""
    values: list[object] = []
    for value in getattr(controller, "__dict__", {}).values():
        if isinstance(value, dict):
            values += value.values()
        else:
            values += value if isinstance(value, list | tuple) else [value]
    return [value for value in values if hasattr(type(value), "step") or hasattr(type(value), "raised_by")]
