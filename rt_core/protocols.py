"""What the loop expects of drivers, clocks, estimators and controllers, and what it hands them."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from msgspec.structs import asdict

from qube_rt.rt_core.control.reference import Reference
from qube_rt.rt_core.mechanism import own
from qube_rt.rt_core.plant import Array, Plant
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Limits, Rig


class Status(enum.IntFlag):
    """What a device reports about itself."""

    OK = 0
    AMPLIFIER_FAULT = 1
    STALL_WARNING = 2
    STALL = 4
    WATCHDOG_EXPIRED = 8


class Reading(NamedTuple):
    """One sample. Angles are unwrapped, in rad; `dt` is the device's time since the last sample."""

    angles: tuple[float, ...]
    current: float
    dt: float
    status: Status = Status.OK


class Driver(Protocol):
    """A connected rig. It is powered only between `enable` and `disable`. Failures are `DeviceError`s."""

    def enable(self) -> bool:
        """Turn the amplifier on, at 0 V. Returns whether a watchdog in the device is running."""

    def read(self, periods: int) -> Reading:
        """The newest sample, `periods` after the previous one."""

    def write(self, u: float) -> None:
        """Apply `u` until the next write."""

    def disable(self) -> None:
        """0 V, amplifier off."""

    def close(self) -> None:
        """Disable, and let go of the device. Safe to repeat."""


class Pacer(Protocol):
    """The one clock that owns a loop's pace."""

    name: str

    def start(self) -> None:
        """Forget the time that has passed; the next wait counts as one period."""

    def wait(self) -> tuple[int, float]:
        """Block until a tick. Returns the periods since the last one, and how late this one is."""

    def now(self) -> float:
        """Seconds, for measuring the work in a tick."""


class Estimator(Protocol):
    def reset(self) -> None: ...

    def update(self, reading: Reading) -> Sequence[float]:
        """The state: angles, then rates."""


@dataclass(frozen=True)
class Setup:
    """What a controller's `prepare(setup)` is told about the rig.

    Attributes:
        plant: Its joints, states and equations.
        parameters: The model's parameters, in SI units. A simulated rig's true ones may differ.
        limits: What the safety layer enforces.
        period, latency: The sample period, and the delay from a reading to its voltage, in s.
    """

    plant: Plant
    parameters: Mapping[str, float]
    limits: Limits
    period: float
    latency: float
    handed_over: bool = False  # another controller raises the pendulum, and takes it back if it falls

    @classmethod
    def of(cls, rig: Rig, period: float) -> "Setup":
        own.select(rig.version)
        return cls(PLANTS[rig.plant], dict(rig.parameters), rig.limits, period, rig.latency)

    def as_builtins(self) -> dict[str, Any]:
        """As plain data, for a process that this one has started."""
        plant = [self.plant.name, own.packed(own.version_of(self.plant.name))]
        return vars(self) | {"plant": plant, "limits": asdict(self.limits)}

    @classmethod
    def from_builtins(cls, fields: dict[str, Any]) -> "Setup":
        name, code = fields["plant"]
        own.unpack(code)
        fields = dict(fields, plant=PLANTS[name], limits=Limits(**fields["limits"]))
        return cls(**fields)


@dataclass(slots=True)
class Observation:
    """What a controller's `step(obs)` sees in one tick. Each tick gets a new one, so it may be kept.

    Attributes:
        t: The time since the run began, in s.
        x: The estimated state: angles in rad, then rates in rad/s.
        reference: The first joint's reference now, in rad. `trajectory` gives it at any time.
        reading: The raw sample that `x` was estimated from.
        last_u: The input that was applied at the previous tick, after clamping.
    """

    t: float
    x: Array
    reference: float
    reading: Reading
    last_u: float
    heat: float  # 0 is cold; the run stops at 1
    period: float
    limits: Limits
    trajectory: Reference

    @property
    def reference_rate(self) -> float:
        return self.trajectory.derivatives(self.t)[0]

    @property
    def reference_acceleration(self) -> float:
        return self.trajectory.derivatives(self.t)[1]

    def preview(self, ticks: int) -> Array:
        """The reference at each of the next `ticks` ticks."""
        return np.array([self.trajectory(self.t + k * self.period) for k in range(1, ticks + 1)])


class Controller(Protocol):
    """Plain arithmetic, with no I/O and no clock.

    Optional: `prepare(setup)`, called before the run and again if homing narrows the limits, and
    `signals`, a dict of numbers that is recorded with each tick. Its keys are fixed once `reset` has returned.
    `live` names the attributes that may be changed between ticks.
    """

    def reset(self) -> None: ...

    def step(self, obs: Observation) -> float:
        """The voltage to apply."""
