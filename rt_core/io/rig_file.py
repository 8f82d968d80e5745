"""The TOML rig file: reading one, applying it to a built-in rig, and writing one."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from qube_rt.rt_core.errors import InputError, number, unknown
from qube_rt.rt_core.io.files import check_format, read_text, replacing
from qube_rt.rt_core.mechanism import own
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig

FORMAT = 1
MAX_BYTES = 1_000_000
FIRST_LINE, LAST_LINE = "# qube-rt rig file: start", "# qube-rt rig file: end"


def read_rig_file(path: Path) -> dict[str, Any]:
    """The file's settings, with top-level names in lower case."""
    text = read_text(path, MAX_BYTES)
    begins, ends = (mark in text.lower() for mark in (FIRST_LINE.lower(), LAST_LINE.lower()))
    if begins != ends:
        end, mark = ("end", LAST_LINE) if begins else ("start", FIRST_LINE)
        raise InputError(
            f"{path} is cut off at its {end}, so limits or signs may be missing. Copy or make it again. "
            f"If you are sure that it is whole, put back the line: {mark}"
        )
    return parse_rig(text, str(path))


def write_rig_file(path: Path, text: str) -> None:
    """Write `text` between a start line and an end line, so that a truncated copy can be detected."""
    with replacing(path) as scratch:
        scratch.write_text(f"{FIRST_LINE}\n{text.rstrip()}\n\n{LAST_LINE}\n", encoding="utf-8")


def parse_rig(text: str, origin: str) -> dict[str, Any]:
    try:
        settings = tomllib.loads(text)
    except ValueError as error:  # bad syntax, or an integer of thousands of digits
        raise InputError(f"{origin} is not a TOML rig file: {error}") from None
    except RecursionError:
        raise InputError(f"{origin} is not a rig file: its values are nested too deeply") from None
    settings = _respell(settings, ["format", *Rig.__struct_fields__[:-1]], f"setting in {origin}")
    check_format(origin, settings.pop("format", FORMAT), FORMAT)
    if not settings:
        raise InputError(f'{origin} is empty. A rig file starts with a line such as: driver = "sim:furuta"')
    return settings


def logged_rig(text: str) -> Rig:
    """The rig from a log's header, which holds the complete output of `rig_toml`."""
    return msgspec.convert(parse_rig(text, "the log's rig"), Rig)


def amend(rig: Rig, settings: Mapping[str, Any]) -> Rig:
    """A copy of `rig`, overridden by `settings`, which are nested like a rig file."""
    own.select(rig.version)
    parameters = list(dict.fromkeys([*rig.parameters, *PLANTS[rig.plant].extras]))
    merged = _overlay(_settings_of(rig), settings, parameters, "setting") | {"version": rig.version}
    if isinstance(merged["card"], int):
        merged["card"] = str(merged["card"])
    try:
        return msgspec.convert(msgspec.to_builtins(merged, enc_hook=_plain), Rig)  # numpy's scalars too
    except (msgspec.ValidationError, TypeError, OverflowError) as error:
        raise InputError(str(error).replace("`$.", "`")) from None
    except RecursionError:
        raise InputError("the rig's values are nested too deeply") from None


def rig_toml(rig: Rig, portable: bool = False) -> str:
    """The whole rig as a rig file. A portable one names no driver, so alone it moves no motor."""
    settings = _settings_of(rig)
    simulation = settings.pop("simulation")
    omitted_defaults = {"reversed": (), "homing": True, "tests_off": ()} | ({"card": "0"} if portable else {})
    settings = dict(item for item in settings.items() if item not in omitted_defaults.items())
    if portable:
        del settings["driver"]
    elif rig.simulated:
        settings["simulation"] = {name: value for name, value in simulation.items() if value is not None}
    return tomli_w.dumps({"format": FORMAT, **settings})


def _settings_of(rig: Rig) -> dict[str, Any]:
    return {name: value for name, value in msgspec.to_builtins(rig).items() if name != "version"}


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
        name = key if key in names else spelling[bare(key)]  # a plant may have both M and m
        if name in respelled:
            raise InputError(f"the {what} {key!r} is given twice")
        respelled[name] = value
    return respelled
