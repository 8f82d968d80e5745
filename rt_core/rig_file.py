"""The TOML rig file: reading one, laying it over a built-in rig, and writing one."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from qube_rt.rt_core.errors import InputError, number, unknown
from qube_rt.rt_core.files import check_format, read_text
from qube_rt.rt_core.rig import Rig

FORMAT = 1
MAX_BYTES = 1_000_000


def read_rig_file(path: Path) -> dict[str, Any]:
    """The file's settings, with top-level names in lower case."""
    return parse_rig(read_text(path, MAX_BYTES), str(path))


def parse_rig(text: str, origin: str) -> dict[str, Any]:
    try:
        settings = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{origin} is not a TOML rig file: {error}") from None
    settings = _respell(settings, ["format", *Rig.__struct_fields__], f"setting in {origin}")
    check_format(origin, settings.pop("format", FORMAT), FORMAT)
    if not settings:
        raise InputError(f'{origin} is empty. A rig file starts with a line such as: driver = "sim:furuta"')
    return settings


def amend(rig: Rig, settings: Mapping[str, Any]) -> Rig:
    """`rig` with `settings`, shaped like a rig file, laid over it."""
    merged = _overlay(msgspec.to_builtins(rig), settings, list(rig.parameters), "setting")
    if isinstance(merged["card"], int):
        merged["card"] = str(merged["card"])
    try:
        return msgspec.convert(msgspec.to_builtins(merged, enc_hook=_plain), Rig)  # numpy's scalars too
    except (msgspec.ValidationError, TypeError) as error:
        raise InputError(str(error).replace("`$.", "`")) from None


def rig_toml(rig: Rig, portable: bool = False) -> str:
    """The whole rig as a rig file. A portable one names no driver, and has nothing of one."""
    settings = msgspec.to_builtins(rig)
    simulation = settings.pop("simulation")
    if not rig.reversed:
        del settings["reversed"]
    if portable:
        del settings["driver"], settings["card"]
    elif rig.simulated:
        settings["simulation"] = {name: value for name, value in simulation.items() if value is not None}
    return tomli_w.dumps({"format": FORMAT, **settings})


def _plain(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else float(value)


def _overlay(
    base: dict[str, Any], changes: Mapping[str, Any], parameters: list[str], what: str
) -> dict[str, Any]:
    merged = dict(base)
    for name, value in _respell(changes, parameters if what == "parameter" else list(base), what).items():
        if isinstance(base.get(name), dict) and isinstance(value, Mapping):
            inner = "parameter" if name == "parameters" else f"setting in [{name}]"
            merged[name] = _overlay(base[name], value, parameters, inner)
        else:
            merged[name] = number(f"the parameter {name}", value) if what == "parameter" else value
    return merged


def _respell(table: Mapping[str, Any], names: list[str], what: str) -> dict[str, Any]:
    """`table` with its keys spelled as in `names`, whatever their case and underscores."""

    def bare(name: str) -> str:
        return "".join(filter(str.isalnum, name.lower()))

    spelling = {bare(name): name for name in names}
    respelled = {}
    for key, value in table.items():
        if bare(key) not in spelling:
            raise unknown(what, key, names)
        if spelling[bare(key)] in respelled:
            raise InputError(f"the {what} {key!r} is given twice")
        respelled[spelling[bare(key)]] = value
    return respelled
