"""Telling whether a user's controller or cost is still the one that a study was made with.

Studies store these numbers, so the method cannot change. Nor would a library serve: the hashes of cloudpickle and dask
differ between runs of a script that defines a class, and joblib's refuses closures and misses an edited function.
"""

import functools
import inspect
import logging
import sys
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from qube_rt.controllers.tuner.study import Study
from qube_rt.rt_core.io.user_code import MODULE_PREFIX
from qube_rt.rt_core.log.run import Run

PLAIN = (type(None), bool, int, float, complex, str, bytes, np.generic)
IGNORED = (ModuleType, logging.Logger, Run, Study)  # a cost may collect its runs, and still be the same cost


def fingerprint(thing: object) -> int:
    """A checksum of its code and of the values that it holds, however deep. It is the same in every process."""
    checksum, waiting = 0, [thing]
    seen: dict[int, object] = {}  # it keeps them alive, so that no id is used twice
    while waiting:
        if isinstance(item := waiting.pop(), PLAIN):
            checksum = zlib.crc32(f"{item!r},".encode(errors="replace"), checksum)
        elif id(item) not in seen and not isinstance(item, IGNORED):
            seen[id(item)] = item
            with suppress(Exception):  # such as an open file, which has no value to compare
                waiting.extend(_parts(item))
    return checksum


def _parts(item: Any) -> Iterator[object]:
    if isinstance(item, Mapping):
        yield from item.items()
    elif isinstance(item, list | tuple):
        yield from item
    elif isinstance(item, set | frozenset):
        yield from sorted(map(fingerprint, item))
    elif isinstance(item, np.ndarray):
        yield item.shape, item.tolist() if item.dtype.hasobject else zlib.crc32(item.tobytes())
    elif isinstance(item, functools.partial):
        yield item.func, item.args, item.keywords
    elif inspect.ismethod(item):
        yield item.__func__, item.__self__
    elif isinstance(item, CodeType):
        yield item.co_code, item.co_consts, item.co_names
    elif inspect.isclass(item) or inspect.isroutine(item):
        yield from _definition(item)
    elif hasattr(item, "__wrapped__"):  # compiled or cached
        yield item.__wrapped__
    elif hasattr(type(item), "tolist"):  # a tensor
        yield item.tolist()
    else:
        yield type(item)
        if isinstance(item, property):
            yield item.fget
        # What a copy would be made from: attributes, slots, or an extension's own state.
        yield [list(part) if isinstance(part, Iterator) else part for part in item.__reduce_ex__(4)[1:]]


def _definition(item: Any) -> Iterator[object]:
    yield item.__qualname__
    if inspect.isfunction(item):
        for cell in item.__closure__ or ():
            with suppress(ValueError):  # not yet filled
                yield cell.cell_contents
    if _is_library(item.__module__):
        return
    yield (source := _source(item))
    if inspect.isclass(item):
        members = vars(item).items()
        yield item.__bases__, {k: v for k, v in members if not k.startswith("__") or inspect.isfunction(v)}
    else:
        used = {name: item.__globals__[name] for name in _names(item.__code__) if name in item.__globals__}
        yield item.__defaults__, item.__kwdefaults__, used, None if source else item.__code__


def _is_library(name: str | None) -> bool:
    package = (name or "builtins").partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    installed = package != "__main__" and ("site-packages" in file or "dist-packages" in file)
    return installed or package == "qube_rt" or package in sys.stdlib_module_names


def _source(definition: Any) -> str | None:
    """Of a script, the definition alone; of FILE.py:name, the file."""
    with suppress(OSError, TypeError):
        whole_file = definition.__module__.startswith(MODULE_PREFIX)
        return inspect.getsource(inspect.getmodule(definition) or definition if whole_file else definition)
    return None


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
