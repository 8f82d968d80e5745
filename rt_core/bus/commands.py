"""The commands that a live run takes. docs/live.md gives their wire format."""

from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from msgspec import Meta

from qube_rt.rt_core.errors import InputError

MAX_BYTES = 16_384
MAX_PARAMETERS = 256  # of one controller
MAX_ENTRIES = 64  # of one parameter
MAX_PUSH_TIME = 5.0

Name: TypeAlias = Annotated[str, Meta(max_length=100)]
Numbers: TypeAlias = bool | float | Annotated[list[float], Meta(max_length=MAX_ENTRIES)]


class _Command(msgspec.Struct, tag_field="command", forbid_unknown_fields=True, omit_defaults=True):
    pass


class StopRun(_Command, tag="stop"):
    pass


class SetReference(_Command, tag="reference"):
    spec: float | Name


class SetParameters(_Command, tag="set"):
    """`designed` holds the attributes that a redesign computed from `values`. Only the gateway fills it in."""

    values: Annotated[dict[Name, Numbers], Meta(min_length=1, max_length=MAX_ENTRIES)]
    designed: dict[str, Any] | None = None


class Switch(_Command, tag="switch"):
    controller: Name


class PushRig(_Command, tag="push"):
    torque: float | None = None
    duration: Annotated[float, Meta(gt=0, le=MAX_PUSH_TIME)] = 0.05
    on: Literal["arm", "pendulum"] = "pendulum"


Command: TypeAlias = StopRun | SetReference | SetParameters | Switch | PushRig
_decode = msgspec.json.Decoder(Command).decode


def parse_command(message: bytes) -> Command:
    """Decode and validate a client's command."""
    try:
        command: Command = _decode(message)
    except (ValueError, RecursionError) as error:
        raise InputError(f"not a valid command: {str(error)[:200]}") from None
    if isinstance(command, SetParameters) and command.designed is not None:
        raise InputError("not a valid command: `designed` is not a client's to give")
    return command


def describe_command(command: Command) -> str:
    match command:
        case SetReference():
            return f"reference {command.spec}"
        case SetParameters():
            return "set " + " ".join(f"{name}={value}" for name, value in command.values.items())
        case Switch():
            return f"switch to {command.controller}"
        case PushRig():
            return f"push of {command.torque:g} for {command.duration:g} s"
    return "stop"
