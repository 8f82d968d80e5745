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
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import entry_points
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


@dataclass(frozen=True)
class UsersCode:
    """A class or a function that the user has named, in a form that can be pickled for another process.

    It is either the `thing` itself, or its name in a `file`. The file's text is kept, so that every process
    runs the same, whatever becomes of the file.
    """

    thing: Any
    file: Path | None = None
    text: bytes = field(default=b"", compare=False, repr=False)

    @classmethod
    def read(cls, spec: str) -> "UsersCode":
        """From `FILE.py:name`. Nothing is run yet."""
        file, name = (spec, "") if spec.lower().endswith(".py") else spec.rsplit(":", 1)
        check_readable(path := as_path(file), MAX_BYTES)
        return cls(name, path.resolve(), path.read_bytes())

    @property
    def name(self) -> str:
        """Such as `board.Board`."""
        if self.file:
            module, name = self.file.stem, self.thing
        else:  # named as it would be if its file were given
            file = getattr(sys.modules.get(self.thing.__module__), "__file__", None)
            module, name = Path(file).stem if file else "main", self.thing.__name__
        return re.sub(r"\W", "_", module) + f".{name}"

    def load(self, typed: str = "") -> Any:
        """Run the file afresh, under a name that shadows nothing. Messages call it `typed`, if that is given."""
        if not (path := self.file):
            return self.thing
        file, name = typed or path.name, self.thing
        module = types.ModuleType(f"{MODULE_PREFIX}{zlib.crc32(bytes(path)):08x}")
        module.__file__ = str(path)
        sys.modules[module.__name__] = module
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # so that it can import its neighbours
        linecache.checkcache(str(path))
        try:
            exec(compile(self.text, str(path), "exec"), vars(module))
        except (Exception, SystemExit) as error:
            raise InputError(f"{file} fails to load: {describe(error)}") from error
        if name not in vars(module):
            own = [key for key, value in vars(module).items() if inspect.getmodule(value) is module]
            if not name:
                example = shell_words(f"{file}:{own[-1] if own else 'Name'}")
                raise InputError(f"say what to take from the file, as in {example}")
            raise unknown(f"name in {file}:", name, own)
        return vars(module)[name]


def load_object(spec: str) -> Any:
    """Take one object from a file, as in `FILE.py:name`."""
    return UsersCode.read(spec).load(re.sub(r":\w*$", "", spec))


def installed(kind: str, name: str) -> Any:
    """The "plant", "driver" or "controller" that an installed package offers under this name, or None."""
    for entry in entry_points(group=f"qube_rt.{kind}s", name=name):
        try:
            return entry.load()
        except (Exception, SystemExit) as error:
            raise InputError(f"the installed {kind} {name} fails to load: {describe(error)}") from error
    return None


def installed_names(kind: str) -> list[str]:
    return sorted(entry_points(group=f"qube_rt.{kind}s").names)


def place_of(definition: Any, attribute: str = "") -> str:
    """Such as " (board.py, line 12)" for a function, a class or one of its attributes. Empty if that is not known."""
    if attribute:
        definition = next((base for base in definition.__mro__ if attribute in vars(base)), definition)
    with suppress(OSError, TypeError, SyntaxError):
        lines, first = inspect.getsourcelines(definition)
        setting = re.compile(rf"\s*(def {attribute}\b|[\w\s,=]*\b{attribute}\b[^(#]*=)")
        offset = next((index for index, line in enumerate(lines) if attribute and setting.match(line)), 0)
        return f" ({Path(inspect.getfile(definition)).name}, line {first + offset})"
    return ""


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
