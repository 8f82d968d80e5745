"""numba decorators for the numerical kernels. They cache, use IEEE division, and keep type hints."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

from numba import njit

from qube_rt.rt_core.plant import Array

P = ParamSpec("P")
R = TypeVar("R")


def compiled(function: Callable[P, R]) -> Callable[P, R]:
    return cast(Callable[P, R], njit(cache=True, error_model="numpy", nogil=True)(function))


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    return cast(Callable[P, R], njit(cache=True, error_model="numpy", inline="always")(function))


def embedded(function: Callable[P, R]) -> Callable[P, R]:
    """Compile with no cache, for functions that are inlined into their compiled callers and may have no file."""
    return cast(Callable[P, R], njit(error_model="numpy", forceinline=True)(function))


def vectorised(function: Callable[P, R]) -> Callable[P, R]:
    """Sums may be reordered, so that they can use the processor's vector units. NaN keeps its meaning."""
    options = {"cache": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
    return cast(Callable[P, R], njit(**options)(function))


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
