"""A rig's description: its driver, parameters and limits, and a simulated one's true parameters and faults."""

import math
from typing import Any, Literal, TypeAlias

from msgspec import Struct, field, structs

from qube_rt.rt_core.errors import InputError, number, unknown, whole_number
from qube_rt.rt_core.mechanism import own
from qube_rt.rt_core.plant import COUNTS_PER_TURN, Plant
from qube_rt.rt_core.registry import PLANTS

AMPLIFIER_VOLTS = 15.0
CONTINUOUS_AMPS = 0.5
MAX_LATENCY = 0.1
MAX_TRAVEL = 2.7  # rad: past any reported hard stop
ARM_SHARE = 0.8  # the arm's limit, as a fraction of the hard stop's angle
NEAR_ENOUGH = 0.02  # rad by which the travel may fall short of the hard stop without narrowing the limits
FAULTY_JOINTS = {"frozen_encoder": 0, "reversed_arm": 0, "frozen_pendulum": 1, "reversed_pendulum": 1}

FaultTest: TypeAlias = Literal["pulse", "arm_encoder", "pendulum_encoder", "contact", "current", "braking"]


def encoder_names(plant: Plant) -> tuple[str, ...]:
    """What a rig's `reversed` calls each joint's encoder."""
    return plant.joints if own.is_own(plant.name) and not plant.has_motor else ("arm", "pendulum")


class RigSection(Struct, frozen=True, forbid_unknown_fields=True):
    """One table of a rig file."""


class Limits(RigSection, frozen=True):
    """What the safety layer enforces. `inf` means that the plant has no such limit."""

    voltage: float = 8.0
    arm: float = math.inf
    hard_stop: float = math.inf
    speed: float = math.inf
    current: float = CONTINUOUS_AMPS

    def __post_init__(self) -> None:
        number("limits.voltage", self.voltage, 1e-12)
        number("limits.current", self.current, 0.01, CONTINUOUS_AMPS)
        for name in ("arm", "hard_stop", "speed"):
            if not getattr(self, name) > 0:
                raise InputError(f"limits.{name} must be above 0, not {getattr(self, name)}")
        if self.hard_stop < math.inf and self.arm >= self.hard_stop:
            raise InputError(f"limits.arm ({self.arm:g}) must lie inside hard_stop ({self.hard_stop:g})")

    def within(self, reach: float, scale: float = 1.0) -> "Limits":
        """These limits, narrowed for a first joint of this `scale` that can travel only `reach` each way."""
        if reach >= self.hard_stop - NEAR_ENOUGH * scale:
            return self
        stop = round(reach, digits := 2 - math.floor(math.log10(scale)))
        return structs.replace(self, hard_stop=stop, arm=min(self.arm, round(ARM_SHARE * stop, digits)))


class Push(RigSection, frozen=True):
    """A torque on one joint of a simulated rig, from time `at`. A plant that takes no pushes gets it as input."""

    at: float
    torque: float
    duration: float = 0.05
    on: Literal["arm", "pendulum"] = "pendulum"

    def __post_init__(self) -> None:
        number("a push's at", self.at, 0)
        number("a push's torque", self.torque)
        number("a push's duration", self.duration, 0)


class Fault(RigSection, frozen=True, kw_only=True, omit_defaults=True):
    """A failure of a simulated rig, from time `at`. With no `at` it is there when the rig is opened."""

    at: float | None = None
    kind: Literal[
        "amplifier",
        "stall",
        "lost_device",
        "frozen_encoder",
        "frozen_pendulum",
        "slipping_encoder",
        "dead_motor",
        "reversed_motor",
        "reversed_arm",
        "reversed_pendulum",
        "wrong_module",
        "off_centre",
    ]
    size: float | None = None  # counts/s for slipping_encoder, the first joint's unit for off_centre
    joint: str | None = None  # for a frozen or reversed encoder, in place of the joint that its kind implies

    def __post_init__(self) -> None:
        if self.at is not None:
            number("a fault's at", self.at, 0)
            if self.kind in ("wrong_module", "off_centre"):
                raise InputError(f"the fault {self.kind} is there from the start, so it takes no `at`")
        if self.kind in ("slipping_encoder", "off_centre"):
            number(f"the size of the fault {self.kind}", self.size, -1e5, 1e5)
        elif self.size is not None:
            raise InputError(f"the fault {self.kind} has no size")
        if self.joint is not None and self.kind not in FAULTY_JOINTS:
            raise InputError(f"the fault {self.kind} has no joint")


class Change(RigSection, frozen=True):
    """New true parameters for a simulated rig, from time `at`."""

    at: float
    parameters: dict[str, float]

    def __post_init__(self) -> None:
        number("a change's at", self.at, 0)


class Simulation(RigSection, frozen=True):
    """What is true of a simulated rig and is never told to a controller."""

    parameters: dict[str, float] = field(default_factory=dict)
    latency: float | None = None
    alpha_offset: float = 0.0
    counts_per_turn: int = COUNTS_PER_TURN  # it scales the plant's `resolution`, and 0 is a perfect encoder
    strict_timing: bool = False
    model: str = ""  # a learned model's file, which then stands in for the equations
    pushes: tuple[Push, ...] = ()
    faults: tuple[Fault, ...] = ()
    changes: tuple[Change, ...] = ()
    equations: str = "own"  # or the name of another plant with the same joints, to simulate instead

    def __post_init__(self) -> None:
        if self.latency is not None:
            number("simulation.latency", self.latency, 0, MAX_LATENCY)
        number("simulation.alpha_offset", self.alpha_offset, -math.pi, math.pi)
        whole_number("simulation.counts_per_turn", self.counts_per_turn, 0, 2**32)


class Rig(RigSection, frozen=True):
    """Controllers are designed from `parameters` and `latency`. The true values in `simulation` may differ."""

    driver: str
    plant: str
    parameters: dict[str, float]
    limits: Limits
    latency: float = 0.0
    card: str = "0"
    simulation: Simulation = Simulation()
    reversed: tuple[
        str, ...
    ] = ()  # parts of a real rig with flipped signs: "motor", or any of `encoder_names`
    homing: bool = True  # without it, a real arm's zero is where it rests
    tests_off: tuple[FaultTest, ...] = ()
    version: str = ""  # of a user's plant, which may be edited and loaded again. No file holds it

    def __post_init__(self) -> None:
        own.select(self.version)
        if self.plant not in PLANTS:
            raise unknown("plant", self.plant, PLANTS)
        number("latency", self.latency, 0, MAX_LATENCY)
        for part in self.reversed:
            if part not in (parts := ("motor", *encoder_names(PLANTS[self.plant]))):
                raise unknown("part in `reversed`:", part, parts)
        if "pulse" in self.tests_off and self.homing and PLANTS[self.plant].homed:
            raise InputError("homing relies on the pulse. To turn that off, set homing = false too")
        if PLANTS[self.plant].has_motor:
            number("limits.voltage", self.limits.voltage, 0.1, AMPLIFIER_VOLTS)

    def __reduce__(self) -> tuple[Any, ...]:
        return own.reduced(self.version, Rig, *structs.astuple(self))

    @property
    def simulated(self) -> bool:
        return self.driver == "sim"

    @property
    def true_parameters(self) -> dict[str, float]:
        return self.parameters | self.simulation.parameters

    @property
    def changed_parameters(self) -> list[tuple[float, dict[str, float]]]:
        """All the true parameters after each change, in order of time."""
        history = [(0.0, self.true_parameters)]
        for change in sorted(self.simulation.changes, key=lambda change: change.at):
            history.append((change.at, history[-1][1] | change.parameters))
        return history[1:]

    @property
    def true_latency(self) -> float:
        return self.latency if self.simulation.latency is None else self.simulation.latency
