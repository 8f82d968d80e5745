"""The safety layer: a state machine with no I/O. CONTROL → BRAKING → OFF, and never back."""

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from qube_rt.rt_core.estimator import RateFilter
from qube_rt.rt_core.plant import Value, wrap
from qube_rt.rt_core.protocols import Reading, Setup, Status
from qube_rt.rt_core.rig import Limits

MAX_SILENCE = 0.05  # s without a write
HEAT_WINDOW = 10.0  # s
LEAST_CURRENT = 0.75  # share of what the voltage implies, counted as heat even if the sensor reads less
FROZEN_VOLTS, FROZEN_TIME = 2.0, 0.1
# The card warns of a stall whenever the arm is slow above 5 V, as at each reversal of a swing-up.
STALL_WARNING_TIME = 0.3
MAX_BRAKING_TIME = 2.0
QUIET_SPEED, QUIET_SWING, QUIET_TIME = 0.7, 0.5, 0.3  # rad/s, rad from hanging, s


class Mode(enum.IntEnum):
    CONTROL = 0
    BRAKING = 1
    OFF = 2


class Cause(enum.StrEnum):
    """Why a run ended. These words are stored in logs."""

    FINISHED = "finished"
    INTERRUPTED = "interrupted"
    STOP_COMMAND = "stop_command"
    CONTROLLER_ERROR = "controller_error"
    ARM_LIMIT = "arm_limit"
    SPEED_LIMIT = "speed_limit"
    OVERHEAT = "overheat"
    LATE = "late"
    AMPLIFIER_FAULT = "amplifier_fault"
    STALL = "stall"
    FROZEN_ENCODER = "frozen_encoder"
    DEVICE_LOST = "device_lost"
    LOG_FAILED = "log_failed"
    GUARD_LOST = "guard_lost"
    BUS_LOST = "bus_lost"
    KILLED = "killed"
    CUT_OFF = "cut_off"


ASKED_FOR = (Cause.FINISHED, Cause.STOP_COMMAND, Cause.INTERRUPTED)
LIMIT_TRIPS = (Cause.ARM_LIMIT, Cause.SPEED_LIMIT, Cause.OVERHEAT)  # after which a long job may go on


class Stop(NamedTuple):
    cause: Cause
    detail: str


class Brake(Protocol):
    """How a rig is slowed, and how far that takes. It needs the physics, so it is handed in."""

    allowed: float  # the largest reach that keeps clear of the hard stops

    def voltage(self, angle: float, rate: float) -> float: ...

    def reach(self, x: Sequence[float], applied: float, request: float) -> float:
        """The arm's largest angle if braking begins after one period of `request`."""


def excess(limits: Limits, angle: Value, rate: Value) -> tuple[Value, Value]:
    """By how much the arm's angle and speed pass their limits, for one rig or a batch."""
    return abs(angle) - limits.arm, abs(rate) - limits.speed


@dataclass
class Heat:
    """The motor's filtered I², in A². It outlives an episode."""

    level: float = 0.0

    def update(self, current: float, dt: float) -> None:
        self.level += (current * current - self.level) * -math.expm1(-dt / HEAT_WINDOW)


class Safety:
    """Estimates rates for itself, because a user may have replaced the loop's estimator."""

    def __init__(self, setup: Setup, brake: Brake, heat: Heat) -> None:
        self.mode = Mode.CONTROL
        self.stops: list[Stop] = []
        self.applied = 0.0
        self._limits, self._brake, self._heat = setup.limits, brake, heat
        self._frozen_volts = FROZEN_VOLTS if setup.plant.input_unit == "V" else math.inf
        self._back_emf = setup.parameters.get("km", 0.0)
        self._least_conductance = LEAST_CURRENT / setup.parameters.get("Rm", math.inf)
        self._estimator = RateFilter[float]()
        self.x = list(setup.plant.rest)
        self._angle = math.nan
        self._rate = self._frozen_for = self._stalling_for = self._braking_for = self._quiet_for = 0.0

    @property
    def heat(self) -> float:
        """The motor's heat as a share of its limit."""
        return self._heat.level / self._limits.current**2

    def stop(self, cause: Cause, detail: str) -> None:
        """Take authority from the controller, and brake."""
        if self.mode is Mode.CONTROL:
            self.mode = Mode.BRAKING
            self.stops.append(Stop(cause, detail))

    def cut(self, cause: Cause, detail: str) -> None:
        """Go to 0 V at once: the encoders or the amplifier cannot be trusted to brake."""
        if self.mode is not Mode.OFF:
            self.mode = Mode.OFF
            self.stops.append(Stop(cause, detail))

    def watch(self, reading: Reading) -> None:
        if not math.isfinite(sum(reading.angles) + reading.current):
            self.cut(Cause.DEVICE_LOST, f"the rig gave a reading that is not a number: {reading}")
            return
        self._watch_device(reading)
        self.x = self._estimator.estimate(reading.angles, reading.dt)
        self._angle, self._rate = self.x[0], self.x[len(reading.angles)]
        implied = (self.applied - self._back_emf * self._rate) * self._least_conductance
        self._heat.update(max(abs(reading.current), abs(implied)), reading.dt)
        if self.mode is Mode.CONTROL:
            self._watch_limits()
        elif self.mode is Mode.BRAKING:
            self._watch_braking(reading)

    def authorise(self, request: float) -> float:
        """The voltage to write. `request` counts only while the controller has authority."""
        limit = self._limits.voltage
        u = max(-limit, min(limit, request))
        if self.mode is Mode.CONTROL:
            if not math.isfinite(request):
                self.stop(Cause.CONTROLLER_ERROR, f"the controller returned {request}")
            elif self._brake.reach(self.x, self.applied, u) > self._brake.allowed:
                motion = f"{self._angle:+.2f} rad and {self._rate:+.1f} rad/s"
                self.stop(Cause.ARM_LIMIT, f"the arm was heading for its hard stop, at {motion}")
        if self.mode is Mode.BRAKING:
            u = max(-limit, min(limit, self._brake.voltage(self._angle, self._rate)))
        self.applied = 0.0 if self.mode is Mode.OFF else u
        return self.applied

    def _watch_device(self, reading: Reading) -> None:
        if reading.angles[0] != self._angle:
            self._frozen_for = 0.0
        elif abs(self.applied) > self._frozen_volts:
            self._frozen_for += reading.dt
        if _reached(self._frozen_for, FROZEN_TIME):
            self.cut(Cause.FROZEN_ENCODER, "the arm gave no count under power. Check that it turns freely")
        if not (status := reading.status):
            self._stalling_for = 0.0
            return
        self._stalling_for = self._stalling_for + reading.dt if Status.STALL_WARNING in status else 0.0
        if Status.AMPLIFIER_FAULT in status:
            self.cut(Cause.AMPLIFIER_FAULT, "the amplifier reports a fault. Let it cool, and check its power")
        elif Status.STALL in status or _reached(self._stalling_for, STALL_WARNING_TIME):
            self.cut(Cause.STALL, "the motor stalled. Free the arm")
        elif Status.WATCHDOG_EXPIRED in status:
            self.stop(Cause.LATE, "the card's watchdog expired. Lighten the controller or the machine's load")

    def _watch_limits(self) -> None:
        limits, angle, rate = self._limits, self._angle, self._rate
        past_limit, past_speed = excess(limits, angle, rate)
        if past_limit > 0:
            self.stop(Cause.ARM_LIMIT, f"the arm reached {angle:+.2f} rad; its limit is ±{limits.arm:g}")
        elif past_speed > 0:
            self.stop(
                Cause.SPEED_LIMIT, f"the speed reached {rate:+.1f} rad/s; its limit is {limits.speed:g}"
            )
        elif self.heat > 1:
            self.stop(Cause.OVERHEAT, f"the motor's heat passed that of {limits.current:g} A. Let it rest")

    def _watch_braking(self, reading: Reading) -> None:
        # A raised pendulum is about to throw the arm, however still the arm is now.
        raised = any(abs(wrap(alpha - math.pi)) > QUIET_SWING for alpha in reading.angles[1:])
        self._quiet_for = 0.0 if raised or abs(self._rate) > QUIET_SPEED else self._quiet_for + reading.dt
        self._braking_for += reading.dt
        if _reached(self._quiet_for, QUIET_TIME) or _reached(self._braking_for, MAX_BRAKING_TIME):
            self.mode = Mode.OFF


def _reached(elapsed: float, limit: float) -> bool:
    """Ten periods of 0.01 add up to slightly less than 0.1."""
    return elapsed > limit - 1e-9
