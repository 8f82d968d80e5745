"""A plant's equations, compiled together with the integrator of kernels.py.

Each plant gets its own copy of the kernels, whose cache is named by a hash of the plant's code.
"""

import hashlib
import re
from collections import namedtuple
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from qube_rt.models.compiled import compiled, copy_kernels, embedded
from qube_rt.models.physics import kernels
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.user_code import place_of
from qube_rt.rt_core.mechanism import own
from qube_rt.rt_core.plant import Array, Joints, Plant
from qube_rt.rt_core.registry import PLANTS

KNOWN_TO_NUMBA = ("builtins", "math", "cmath", "operator", "numpy", "scipy", "numba")


class Dynamics:
    """The functions of kernels.py, for one plant. `equations` are the names that it fills in there."""

    def __init__(self, plant: Plant) -> None:
        self._name, self._version = plant.name, own.version_of(plant.name)
        self.equations = _tuple_arithmetic(plant)
        self.equations["current"] = _compilable(plant.current or (lambda u, rate, p: 0.0))
        self.digest = hashlib.sha256(plant.digest.encode() + Path(__file__).read_bytes()).hexdigest()
        namespace = copy_kernels(kernels, self.equations, self.digest, lambda name: compiled)
        self.step: Callable[..., bool] = namespace["step"]
        self.rollout: Callable[..., tuple[Array, Array]] = namespace["rollout"]
        self.accelerations: Callable[..., Joints] = namespace["accelerations_at"]
        self.motor_current: Callable[..., float] = namespace["motor_current"]
        self.braking_input: Callable[..., float] = namespace["braking_input"]
        self.braking_reach: Callable[..., float] = namespace["braking_reach"]
        self.braking_reaches: Callable[..., Array] = namespace["braking_reaches"]

    def __reduce__(self) -> tuple[Any, ...]:
        return own.reduced(self._version, dynamics_of, self._name)


def dynamics_of(plant: str) -> Dynamics:
    if not PLANTS[plant].digest:
        own.needs_code(plant)
    return _dynamics(PLANTS[plant])


_dynamics = cache(Dynamics)


def check_compiles(plant: Plant) -> None:
    """Raise InputError, with the line if numba names one, unless the equations can be compiled."""
    try:
        dynamics_of(plant.name).accelerations(
            np.array([*plant.parameters.values()]), plant.rest, 0.0, 0.0, 0.0
        )
    except Exception as error:  # numba raises many kinds
        places = re.findall(r'File "(.*)", line (\d+)', text := str(error))
        file = Path(plant.accelerations.__code__.co_filename).name
        line = next((line for path, line in places if Path(path).name == file), None)
        place = f" ({file}, line {line})" if line else place_of(plant.accelerations)
        reasons = (
            each.strip() for each in text.splitlines() if each.strip() and not each.startswith("Failed in")
        )
        raise InputError(
            f"the equations{place} cannot be compiled: {next(reasons, type(error).__name__)[:200].rstrip(':. ')}. "
            "Use arithmetic, `if`, and the functions of math and numpy"
        ) from None


def _compilable(value: Any, names: tuple[str, ...] = (), outer: tuple[Any, ...] = ()) -> Any:
    """A user's function as one for numba, and so with all that it uses. Of a class or a module, that is `names`."""
    value = _solve if value is np.linalg.solve else getattr(value, "py_func", value)
    home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    if isinstance(value, FunctionType) and home in (None, "builtins"):  # made by exec, with no module
        home = __name__
    holds_solve = "solve" in names and (value is np or value is np.linalg)
    known = not home or (home.partition(".")[0] in KNOWN_TO_NUMBA and not holds_solve)
    if known or any(value is each for each in outer):
        return value
    outer = (*outer, value) if isinstance(value, FunctionType | ModuleType) else outer
    if isinstance(value, type | ModuleType):
        holder = ModuleType(value.__name__)
        vars(holder).update(
            {key: _compilable(getattr(value, key), names, outer) for key in names if hasattr(value, key)}
        )
        return holder
    if not isinstance(value, FunctionType):
        return value
    code, scope = value.__code__, value.__globals__
    names = (
        *code.co_names,
        *(key for each in code.co_consts if isinstance(each, CodeType) for key in each.co_names),
    )
    # numba's cache imports a function's module by its name, and a user's file has none that lasts.
    used = {key: _compilable(scope[key], names, outer) for key in names if key in scope} | {
        "__name__": __name__
    }
    cells = tuple(CellType(_compilable(cell.cell_contents, names, outer)) for cell in value.__closure__ or ())
    return embedded(FunctionType(code, used, None, value.__defaults__, cells))


def _solve(matrix: Array, forces: Array) -> Array:
    """Gauss-Jordan elimination, for np.linalg.solve. At these sizes it compiles and runs much faster."""
    a, x, size = matrix * 1.0, forces * 1.0, len(forces)
    for pivot in range(size):
        best = pivot
        for row in range(pivot, size):
            best = row if abs(a[row, pivot]) > abs(a[best, pivot]) else best
        sign = 1.0 if a[best, pivot] * a[pivot, pivot] >= 0 else -1.0
        x[pivot] += sign * x[best]  # adding the best row does what swapping with it would
        for column in range(size):
            a[pivot, column] += sign * a[best, column]
        for row in range(size):
            factor = a[row, pivot] / a[pivot, pivot] if row != pivot else 0.0
            x[row] -= factor * x[pivot]
            for column in range(size):
                a[row, column] -= factor * a[pivot, column]
    for row in range(size):
        x[row] /= a[row, row]
    return x


def input_memory(latency: float, period: float) -> int:
    """The length that `step` needs its history of `inputs` to have."""
    return int(latency / period + 1e-9) + 2


def _tuple_arithmetic(plant: Plant) -> dict[str, Any]:
    """numba builds no tuple in a loop, so these are written out for the plant's number of joints."""
    count, declared = len(plant.joints), _compilable(plant.accelerations)
    scope = {"Parameters": namedtuple("Parameters", plant.parameters), "declared": declared}

    def written_out(arguments: str, entries: list[str], kind: str = "") -> Any:
        return embedded(
            eval(f"lambda {arguments}: {kind}({''.join(f'{entry}, ' for entry in entries)})", scope)
        )

    # The plant's function may return a tuple, a list or an array, or with one joint a number.
    single = not np.ndim(plant.call(plant.rest, 0.0, plant.parameters))
    scope["floats"] = written_out("a", ["float(a)" if single else f"float(a[{i}])" for i in range(count)])
    arguments = (
        "u, p, push" if plant.takes_pushes else f"u + {' + '.join(f'push[{i}]' for i in range(count))}, p"
    )
    return {
        "JOINTS": count,
        "ZEROS": (0.0,) * count,
        "accelerations": embedded(
            eval(f"lambda q, v, u, p, push: floats(declared(q, v, {arguments}))", scope)
        ),
        "named": written_out("p", [f"p[{i}]" for i in range(len(plant.parameters))], "Parameters"),
        "positions": written_out("x", [f"x[{i}]" for i in range(count)]),
        "rates": written_out("x", [f"x[{count + i}]" for i in range(count)]),
        "add_scaled": written_out("a, scale, b", [f"a[{i}] + scale * b[{i}]" for i in range(count)]),
        "with_first": written_out("a, first", ["first", *(f"a[{i}]" for i in range(1, count))]),
        "pushes": written_out("first, second", ["first", "second", *["0.0"] * count][:count]),
    }
