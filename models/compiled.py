"""numba decorators for the numerical kernels. They cache, use IEEE division, and keep type hints."""

from collections.abc import Callable, Mapping
from functools import partial
from types import FunctionType, ModuleType
from typing import Any, TypeVar

from numba import njit

from qube_rt.rt_core.plant import Array

Function = TypeVar("Function", bound=Callable[..., Any])


def _decorator(**options: Any) -> Callable[[Function], Function]:
    return partial(njit, error_model="numpy", **options)


compiled = _decorator(cache=True, nogil=True)
inlined = _decorator(cache=True, inline="always")
# With no cache, for functions that are inlined into their compiled callers and may have no file.
embedded = _decorator(forceinline=True, _nrt=True)
# Sums may be reordered, so that they can use the processor's vector units. NaN keeps its meaning.
vectorised = _decorator(cache=True, fastmath={"reassoc", "contract"})
# These cannot allocate, and so count no references to arrays, which would take most of a small kernel's time.
frugal = _decorator(cache=True, nogil=True, _nrt=False)
frugal_part = _decorator(
    _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True
)  # for compiled callers only


def copy_kernels(
    module: ModuleType, filled: Mapping[str, Any], digest: str, decorator: Callable[[str], Any]
) -> dict[str, Any]:
    """Compile copies of a module's plain functions, in which the globals `filled` replace the module's own.

    numba caches no function that takes another as an argument, and notices changes in only one file. So the copies
    are cached under the `digest` of all that went into them. `decorator` picks one by a function's name.
    """
    namespace, copies = vars(module) | dict(filled), {}
    for name, function in vars(module).items():
        if getattr(function, "__module__", None) != module.__name__:
            continue
        if isinstance(function, FunctionType):
            copy = FunctionType(function.__code__, namespace)
            copy.__qualname__ = f"{name}_{digest[:12]}"
            namespace[name] = decorator(name)(copy)
        copies[name] = namespace[name]
    return copies


@compiled
def assign(out: Array, values: Array) -> None:
    """`out[:] = values`, for vectors. numba takes over two seconds to compile that statement's error message."""
    for index in range(len(out)):
        out[index] = values[index]


@inlined
def sandwich(outer: Array, inner: Array, half: Array, out: Array) -> None:
    """out = outerᵀ inner outer. `half` is scratch, and `out` may be `inner`."""
    half[:] = 0.0
    for i in range(outer.shape[0]):
        for k in range(outer.shape[0]):
            for j in range(outer.shape[1]):
                half[i, j] += inner[i, k] * outer[k, j]
    out[:] = 0.0
    for k in range(outer.shape[0]):
        for i in range(outer.shape[1]):
            for j in range(outer.shape[1]):
                out[i, j] += outer[k, i] * half[k, j]
