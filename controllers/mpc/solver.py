"""Compiling the solver for one plant and one kind of model."""

import hashlib
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from qube_rt.controllers.mpc import ilqr, problem
from qube_rt.models import compiled, kalman
from qube_rt.models.compiled import copy_kernels, frugal, frugal_part
from qube_rt.models.physics.dynamics import dynamics_of
from qube_rt.rt_core.mechanism import own
from qube_rt.rt_core.plant import Plant
from qube_rt.rt_core.registry import PLANTS

ENTRY_POINTS = ("improve", "observe", "settle", "advance", "fill_transition")


class Solver:
    """The functions of ilqr.py, compiled with those of the `modules` that define a model.

    Each module sees the functions of those before it, the plant's equations, and the sizes. The model has `memory`
    past inputs in its state.
    """

    improve: Callable[..., float]
    observe: Callable[..., None]
    settle: Callable[..., None]
    advance: Callable[..., None]
    fill_transition: Callable[..., None]

    def __init__(self, plant: Plant, memory: int, modules: tuple[str, ...]) -> None:
        self._arguments = plant.name, memory, modules
        joints, dynamics = len(plant.joints), dynamics_of(plant.name)
        known: dict[str, Any] = {
            "JOINTS": joints,
            "LAST": 2 * joints,
            "SIZE": 2 * joints + memory,
            "WRAPS": tuple(state in plant.wraps for state in plant.states),
        }
        sources = [*map(import_module, modules), ilqr]
        digest = hashlib.sha256(repr([known, dynamics.digest]).encode())
        for module in (*sources, problem, compiled, kalman):
            digest.update(Path(str(module.__file__)).read_bytes())
        known |= dynamics.equations
        for module in sources:
            blanks = {name: value for name, value in known.items() if not vars(module).get(name)}
            known |= copy_kernels(
                module,
                blanks,
                digest.hexdigest(),
                lambda name: frugal if name in ENTRY_POINTS else frugal_part,
            )
        vars(self).update({name: known[name] for name in ENTRY_POINTS if name in known})

    def __reduce__(self) -> tuple[Any, ...]:
        return own.reduced(own.version_of(self._arguments[0]), solver_for, *self._arguments)


def solver_for(plant: str, memory: int, modules: tuple[str, ...]) -> Solver:
    return _solver(PLANTS[plant], memory, modules)


_solver = cache(Solver)
