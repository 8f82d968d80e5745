"""numba decorators for the numerical kernels. They cache, use IEEE division, and keep type hints."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from numba import njit

from qube_rt.rt_core.plant import Array

Function = TypeVar("Function", bound=Callable[..., Any])


def _decorator(**options: Any) -> Callable[[Function], Function]:
    return partial(njit, error_model="numpy", **options)


compiled = _decorator(cache=True, nogil=True)
inlined = _decorator(cache=True, inline="always")
# With no cache, for functions that are inlined into their compiled callers and may have no file.
embedded = _decorator(forceinline=True)
# Sums may be reordered, so that they can use the processor's vector units. NaN keeps its meaning.
vectorised = _decorator(cache=True, fastmath={"reassoc", "contract"})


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
