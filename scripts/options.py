"""Options that commands share, and the parsing of their values."""

import ast
import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from qube_rt.rt_core.errors import InputError, brief, number

MAX_NESTING = 8

Log = Annotated[Path, Argument(metavar="LOG", help="A run's .mcap log.")]
Address = Annotated[
    str | None,
    Argument(metavar="[ADDRESS]", help="A run's bus address or port. By default the one live run."),
]
Key = Annotated[
    Path | None, Option(metavar="FILE", help="A key from `qube keys`, for a bus that crosses machines.")
]
Settings = Annotated[list[str] | None, Option("--set", metavar="NAME=VALUE", help="A setting. Repeatable.")]
Balance = Annotated[str | None, Option(metavar="CONTROLLER", help="What swingup hands over to.")]
Workers = Annotated[int | None, Option(metavar="N", help="Processes to use. By default one for each core.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Use this Dask cluster instead of the local cores.")
]
Rig = Annotated[
    str,
    Option(
        metavar="NAME|FILE",
        help="sim:furuta, sim:disk, sim:link, qube2, qube2-disk, qube3, qlabs, serial:PORT, a rig or model file, "
        "or FILE.py:Class for your own plant or driver.",
    ),
]
Data = Annotated[list[Path], Argument(metavar="DATA...", help="Logs, data sets, or folders of them.")]
Seed = Annotated[int, Option(metavar="N", help="For the random numbers.")]
Points = Annotated[int, Option(metavar="N", help="How many points the Gaussian process keeps.")]
Period = Annotated[
    float | None,
    Option(metavar="S", help="The loop's period. By default 0.01, or less for a fast plant of your own."),
]
Fast = Annotated[bool, Option("--fast", help="Virtual time; simulated rigs only.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Replace files that exist.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def passed_on(context: Context, but: Collection[str]) -> dict[str, Any]:
    """A command's arguments, for the Python call that has the same names. Paths are text here, and lists tuples."""
    return {name: value for name, value in context.params.items() if name not in but}


def split_commas(given: list[str] | None) -> list[str]:
    """Flatten an option that may be repeated, or given as a comma-separated list."""
    return [part.strip() for text in given or () for part in text.split(",")]


def parse_value(text: str) -> Any:
    """A number, true or false, a list of numbers with or without brackets, or else the text itself."""
    if text.strip().lower() in ("true", "false"):
        return text.strip().lower() == "true"
    for candidate in (text.strip(), re.sub(r"(?<=[\d.])[\s;]+(?=[-+\d.])", ",", text.strip())):
        try:
            value = ast.literal_eval(candidate)
        except (ValueError, SyntaxError, TypeError):
            continue
        except (RecursionError, MemoryError, OverflowError):
            raise InputError(f"the value {brief(text)} is too long, or too deeply nested") from None
        _check_size(value)
        return list(value) if isinstance(value, tuple) else value
    return text


def parse_values(given: list[str] | None) -> list[Any]:
    return [parse_value(text) for text in split_commas(given)]


def _check_size(value: object, depth: int = 0) -> None:
    if depth > MAX_NESTING:
        raise InputError(f"a value is too deeply nested: the limit is {MAX_NESTING} levels")
    if isinstance(value, list | tuple | set | dict):
        for entry in value.items() if isinstance(value, dict) else value:
            _check_size(entry, depth + 1)
    elif type(value) is int:
        number("a value", value)


def parse_settings(pairs: list[str] | None) -> dict[str, Any]:
    settings = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals or not name.strip():
            raise InputError(f"a setting is NAME=VALUE, not {brief(pair)}")
        settings[name.strip()] = parse_value(value)
    return settings


def value_text(value: Any) -> str:
    """Format a value to five digits, in a form that `parse_value` reads."""
    if isinstance(value, list):
        return ", ".join(map(value_text, value))
    return str(value).lower() if isinstance(value, bool) or value is None else f"{value:.5g}"
