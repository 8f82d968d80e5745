"""A plant's equations, compiled together with the integrator of kernels.py.

Each plant gets its own copy of the kernels, whose cache is named by a hash of the plant's code.
"""

import hashlib
from collections import namedtuple
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

from qube_rt.models.compiled import compiled, copy_kernels, embedded
from qube_rt.models.physics import kernels
from qube_rt.rt_core.plant import Array, Joints, Plant
from qube_rt.rt_core.registry import PLANTS


class Dynamics:
    """The functions of kernels.py, for one plant. `equations` are the names that it fills in there."""

    def __init__(self, plant: Plant) -> None:
        self._name, self._hash = plant.name, hashlib.sha256(repr([*plant.parameters, plant.joints]).encode())
        own = _tuple_arithmetic(plant)
        own["accelerations"] = equations = self._with_helpers(plant.accelerations)
        if not plant.takes_pushes:  # then a push acts as the input does
            own["accelerations"] = embedded(lambda q, v, u, p, push: equations(q, v, u + push[0], p))
        own["current"] = self._with_helpers(plant.current or (lambda u, rate, p: 0.0))
        self.equations, self.digest = own, self._hash.hexdigest()
        namespace = copy_kernels(kernels, own, self.digest, lambda name: compiled)
        self.step: Callable[..., bool] = namespace["step"]
        self.rollout: Callable[..., tuple[Array, Array]] = namespace["rollout"]
        self.accelerations: Callable[..., Joints] = namespace["accelerations_at"]
        self.motor_current: Callable[..., float] = namespace["motor_current"]
        self.braking_input: Callable[..., float] = namespace["braking_input"]
        self.braking_reach: Callable[..., float] = namespace["braking_reach"]
        self.braking_reaches: Callable[..., Array] = namespace["braking_reaches"]

    def __reduce__(self) -> tuple[Callable[[str], "Dynamics"], tuple[str]]:
        return dynamics_of, (self._name,)

    def _with_helpers(self, function: Any) -> Any:
        """Compile `function` and the plain Python functions that it calls. Their code and constants join the hash."""
        code = function.__code__
        used = {name: function.__globals__[name] for name in code.co_names if name in function.__globals__}
        constants = {name: value for name, value in used.items() if isinstance(value, int | float | tuple)}
        self._hash.update(repr([code.co_code, code.co_consts, code.co_names, constants]).encode())
        helpers = {
            name: self._with_helpers(value) for name, value in used.items() if isinstance(value, FunctionType)
        }
        return embedded(FunctionType(code, function.__globals__ | helpers))


def dynamics_of(plant: str) -> Dynamics:
    return _dynamics(PLANTS[plant])


_dynamics = cache(Dynamics)


def input_memory(latency: float, period: float) -> int:
    """The length that `step` needs its history of `inputs` to have."""
    return int(latency / period + 1e-9) + 2


def _tuple_arithmetic(plant: Plant) -> dict[str, Any]:
    """numba builds no tuple in a loop, so these are written out for the plant's number of joints."""
    count = len(plant.joints)
    scope = {"Parameters": namedtuple("Parameters", plant.parameters)}

    def written_out(arguments: str, entries: list[str], kind: str = "") -> Any:
        return embedded(eval(f"lambda {arguments}: {kind}({', '.join(entries)},)", scope))

    return {
        "JOINTS": count,
        "ZEROS": (0.0,) * count,
        "named": written_out("p", [f"p[{i}]" for i in range(len(plant.parameters))], "Parameters"),
        "positions": written_out("x", [f"x[{i}]" for i in range(count)]),
        "rates": written_out("x", [f"x[{count + i}]" for i in range(count)]),
        "add_scaled": written_out("a, scale, b", [f"a[{i}] + scale * b[{i}]" for i in range(count)]),
        "with_first": written_out("a, first", ["first", *(f"a[{i}]" for i in range(1, count))]),
        "pushes": written_out("first, second", ["first", "second", *["0.0"] * count][:count]),
    }
