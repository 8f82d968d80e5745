"""How hot numerics are compiled: cached, with IEEE division, and keeping their type hints."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

from numba import njit

P = ParamSpec("P")
R = TypeVar("R")


def compiled(function: Callable[P, R]) -> Callable[P, R]:
    return cast(Callable[P, R], njit(cache=True, error_model="numpy", nogil=True)(function))


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    return cast(Callable[P, R], njit(cache=True, error_model="numpy", inline="always")(function))


def vectorised(function: Callable[P, R]) -> Callable[P, R]:
    """Sums may be reordered, so that they can use the processor's vector units. NaN keeps its meaning."""
    options = {"cache": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
    return cast(Callable[P, R], njit(**options)(function))
