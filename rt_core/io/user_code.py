"""Loading `FILE.py:name`, and describing users' code and its errors."""

import functools
import inspect
import linecache
import re
import sys
import sysconfig
import traceback
import types
import zlib
from pathlib import Path
from typing import Any

from qube_rt.rt_core.errors import InputError, unknown
from qube_rt.rt_core.io.files import as_path, check_readable
from qube_rt.rt_core.io.shell import shell_words

MAX_BYTES = 10_000_000
MODULE_PREFIX = "qube_user_"
_LIBRARIES = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), "<")


def is_code_spec(spec: str) -> bool:
    return re.search(r"\.py(:\w*)?$", spec, re.IGNORECASE) is not None


def load_object(spec: str) -> Any:
    """Run the file afresh, under a name that shadows nothing, and take one object from it."""
    file, name = (spec, "") if spec.lower().endswith(".py") else spec.rsplit(":", 1)
    path = as_path(file)
    check_readable(path, MAX_BYTES)
    path = path.resolve()
    module = types.ModuleType(f"{MODULE_PREFIX}{zlib.crc32(bytes(path)):08x}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # so that it can import its neighbours
    linecache.checkcache(str(path))
    try:
        exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(f"{file} fails to load: {describe(error)}") from error
    if name not in vars(module):
        own = [key for key, value in vars(module).items() if inspect.getmodule(value) is module]
        if not name:
            example = shell_words(f"{file}:{own[-1] if own else 'Name'}")
            raise InputError(f"say what to take from the file, as in {example}")
        raise unknown(f"name in {file}:", name, own)
    return vars(module)[name]


def source_of(thing: Any) -> str | None:
    """Source code for a log: the user's file that defines `thing`, else its definition alone, else None."""
    thing = thing.func if isinstance(thing, functools.partial) else thing
    definition = thing if inspect.isroutine(thing) else type(thing)
    module = inspect.getmodule(definition)
    if module and module.__name__.startswith("qube_rt."):
        return None  # the log names our version
    try:
        whole_file = module and module.__name__.startswith((MODULE_PREFIX, "__main__"))
        return inspect.getsource(module if module and whole_file else definition)
    except (OSError, TypeError):
        # A notebook has no file, but keeps the text of each function.
        methods = [member for member in vars(definition).values() if inspect.isfunction(member)]
        return "\n".join(source for method in methods if (source := source_of(method))) or None


def describe(error: BaseException) -> str:
    """One line: the error and its place in the user's code. It reads no file, so a tick may call it."""
    try:
        text = f"{type(error).__name__}: {error}".removesuffix(": ")[:500].encode(errors="replace").decode()
    except Exception:
        text = type(error).__name__
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    users = [place for place in places if not place[0].startswith(_LIBRARIES)]
    if not users or isinstance(error, SyntaxError):
        return text
    file, line = users[-1]
    return f"{text} ({Path(file).name.encode(errors='replace').decode()}, line {line})"
