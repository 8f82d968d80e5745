"""The safety layer: a state machine with no I/O. CONTROL → BRAKING → OFF, and never back."""

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from qube_rt.rt_core.control.estimator import RateFilter
from qube_rt.rt_core.plant import Plant, Value, wrap
from qube_rt.rt_core.protocols import Reading, Setup, Status
from qube_rt.rt_core.rig import Limits
from qube_rt.rt_core.safety.causes import Cause, Stop

MAX_SILENCE = 0.05  # s without a write
HEAT_WINDOW = 10.0  # s
LEAST_CURRENT = 0.75  # fraction of the expected current that counts as heat, even if the sensor reads less
# The card warns of a stall whenever the arm is slow above 5 V, as at each reversal of a swing-up.
STALL_WARNING_TIME = 0.3
# These are for the Qube, and are scaled to other plants.
# In s. Within LETTING_GO_TIME of the maximum, braking ends as soon as the released arm would not drift.
MAX_BRAKING_TIME, LETTING_GO_TIME = 2.0, 0.4
QUIET_SPEED, QUIET_SWING, QUIET_TIME = 0.7, 0.5, 0.3  # rad/s, rad from hanging, s
RETREAT, RETURN_RATE = 1.0, 6.0  # rad by which the arm backs away after a contact; position gain in 1/s
FARTHEST = 0.67  # fraction of the hard stop's angle that bounds a retreat, and the cable's rest angle


class Mode(enum.IntEnum):
    CONTROL = 0
    BRAKING = 1
    OFF = 2


class Brake(Protocol):
    """The braking law, and its stopping distance. It needs the plant's physics, so it is passed in."""

    allowed: float  # the largest reach that keeps clear of the hard stops

    def voltage(self, angle: float, rate: float) -> float: ...

    def reach(self, x: Sequence[float], applied: float, request: float) -> float:
        """The arm's largest angle if braking begins after one period of `request`."""

    def drift(self, x: Sequence[float]) -> float:
        """The arm's mean speed if it were let go now: a swinging pendulum would share its momentum with it."""


class FaultDetector(Protocol):
    """The Qube's, or the general one. The arm is the first joint."""

    can_brake_blind: bool  # if not, a frozen encoder cuts the motor

    @property
    def probe(self) -> float | None:
        """A test input, which replaces any other."""

    @property
    def unseen(self) -> tuple[float, float] | None:
        """The arm's reckoned angle and rate beyond its readings, if its encoder has frozen."""

    @property
    def blocked(self) -> tuple[float, float] | None:
        """After a contact: the direction (±1) that was blocked, and the arm's angle there."""

    @property
    def readings_trusted(self) -> bool:
        """Whether readings that show the rig at rest can be believed."""

    def watch(self, reading: Reading, applied: float, braking: bool) -> Stop | None:
        """Take a reading, and the input applied before it. Returns any new fault; each is reported once."""

    def probe_arm(self) -> None:
        """At a run's end, probe the arm's encoder if the arm has been driven and has given no count."""


def subject(plant: Plant) -> str:
    """What messages call the first joint."""
    return "the arm" if plant.has_motor else plant.joints[0]


def excess(limits: Limits, angle: Value, rate: Value) -> tuple[Value, Value]:
    """By how much the arm's angle and speed pass their limits, for one rig or a batch."""
    return abs(angle) - limits.arm, abs(rate) - limits.speed


@dataclass
class Heat:
    """The motor's filtered I², in A². It outlives an episode."""

    level: float = 0.0

    def update(self, current: float, dt: float) -> None:
        self.level += (current * current - self.level) * -math.expm1(-dt / HEAT_WINDOW)


def release_range(rest: float, hard_stop: float) -> tuple[float, float]:
    """The angles at which the arm may be released, so that its cable's overshoot past `rest` misses the stops."""
    rest = max(-FARTHEST * hard_stop, min(FARTHEST * hard_stop, rest))
    return 2 * rest - hard_stop, 2 * rest + hard_stop


class Safety:
    """Checks each reading (`watch`), and decides the voltage to apply (`authorise`).

    It estimates rates for itself, because a user may have replaced the loop's estimator. `rest` is the angle to
    which the cable pulls the arm.
    """

    def __init__(
        self, setup: Setup, brake: Brake, heat: Heat, detector: FaultDetector | None, rest: float
    ) -> None:
        self.mode = Mode.CONTROL
        self.stops: list[Stop] = []
        self.applied = 0.0
        self._limits, self._brake, self._heat, self._detector = setup.limits, brake, heat, detector
        plant = setup.plant
        motor = setup.parameters if plant.has_motor else {"km": 0.0, "Rm": math.inf}
        self._back_emf, self._least_conductance = motor["km"], LEAST_CURRENT / motor["Rm"]
        # Another motor's load counts as the same share of `limits.current` as it is of its own ratings.
        self._per_amp = max(float(plant.has_motor), setup.limits.current / plant.current_limit)
        self._per_input = setup.limits.current / plant.continuous_input
        self._rating = f"{setup.limits.current:g} A" if plant.has_motor else "its rating"
        self._slowness = max(1.0, plant.slowness)
        self._retreat, self._return_rate = RETREAT * plant.scales[0], RETURN_RATE / self._slowness
        self._quiet_speed = QUIET_SPEED * plant.scales[0] / self._slowness
        self._hanging = [(i, plant.rest[i]) for i, _ in plant.wrapping if i not in plant.cyclic]
        self._units = (
            plant.units.get(plant.states[0], ""),
            plant.units.get(plant.states[len(plant.joints)], ""),
        )
        self._subject = subject(plant)
        self._release_range = release_range(rest, setup.limits.hard_stop)
        self._estimator = RateFilter[float]().for_plant(plant)
        self.x = list(setup.plant.rest)
        self._angle = math.nan
        self._rate = self._stalling_for = self._braking_for = self._quiet_for = 0.0

    @property
    def heat(self) -> float:
        """The motor's heat as a share of its limit."""
        return self._heat.level / self._limits.current**2

    def stop(self, cause: Cause, detail: str) -> None:
        """Take authority from the controller, and brake."""
        if self.mode is Mode.CONTROL:
            self.mode = Mode.BRAKING
            self.stops.append(Stop(cause, detail))
            if cause is Cause.FINISHED and self._detector:
                self._detector.probe_arm()

    def cut(self, cause: Cause, detail: str) -> None:
        """Go to 0 V at once: the rig cannot be trusted to brake."""
        if self.mode is not Mode.OFF:
            self.mode = Mode.OFF
            self.stops.append(Stop(cause, detail))

    def watch(self, reading: Reading) -> None:
        if not math.isfinite(sum(reading.angles) + reading.current):
            self.cut(Cause.DEVICE_LOST, f"the rig gave a reading that is not a number: {reading}")
            return
        self._watch_device(reading)
        if (
            self._detector
            and self.mode is not Mode.OFF
            and (fault := self._detector.watch(reading, self.applied, self.mode is Mode.BRAKING))
        ):
            self._respond(fault)
        self.x = self._estimator.estimate(reading.angles, reading.dt)
        self._angle, self._rate = self.x[0], self.x[len(reading.angles)]
        implied = (self.applied - self._back_emf * self._rate) * self._least_conductance
        loads = self._per_amp * abs(reading.current), abs(implied), self._per_input * abs(self.applied)
        self._heat.update(max(loads), reading.dt)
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
                motion = f"{self._position_text()} and {self._rate_text()}"
                self.stop(Cause.ARM_LIMIT, f"{self._subject} was heading for its hard stop, at {motion}")
        if self._detector and (probe := self._detector.probe) is not None:
            u = probe
        elif self.mode is Mode.BRAKING:
            u = self._braking_voltage()
        self.applied = 0.0 if self.mode is Mode.OFF else max(-limit, min(limit, u))
        return self.applied

    def _respond(self, fault: Stop) -> None:
        """Record a fault, even during braking. Braking starts afresh, unless it cannot work."""
        blind = fault.cause is Cause.FROZEN_ENCODER and self._detector and not self._detector.can_brake_blind
        if fault.cause is Cause.BRAKING_FAILED or blind:
            self.cut(*fault)
        else:
            self.mode, self._braking_for, self._quiet_for = Mode.BRAKING, 0.0, 0.0
            self.stops.append(fault)

    def _braking_voltage(self) -> float:
        angle, rate, detector = self._angle, self._rate, self._detector
        if detector and (unseen := detector.unseen):
            angle, rate = angle + unseen[0], rate + unseen[1]
        elif detector and (blocked := detector.blocked):  # the stops are not where they were thought to be
            (side, place), farthest = blocked, min(FARTHEST * self._limits.hard_stop, self._limits.arm)
            goal = max(side * place - self._retreat, -farthest)
            return self._brake.voltage(0.0, rate + self._return_rate * (angle - side * goal))
        low, high = self._release_range
        return self._brake.voltage(angle, rate + self._return_rate * (angle - max(low, min(high, angle))))

    def _watch_device(self, reading: Reading) -> None:
        if not (status := reading.status):
            self._stalling_for = 0.0
            return
        self._stalling_for = self._stalling_for + reading.dt if Status.STALL_WARNING in status else 0.0
        if Status.AMPLIFIER_FAULT in status:
            self.cut(Cause.AMPLIFIER_FAULT, "the amplifier reports a fault. Let it cool, and check its power")
        elif Status.STALL in status or _reached(self._stalling_for, STALL_WARNING_TIME):
            self.cut(Cause.STALL, f"the motor stalled. Free {self._subject}")
        elif Status.WATCHDOG_EXPIRED in status:
            self.stop(Cause.LATE, "the card's watchdog expired. Lighten the controller or the machine's load")

    def _watch_limits(self) -> None:
        limits, angle, rate = self._limits, self._angle, self._rate
        past_limit, past_speed = excess(limits, angle, rate)
        if past_limit > 0:
            self.stop(
                Cause.ARM_LIMIT,
                f"{self._subject} reached {self._position_text()}; its limit is ±{limits.arm:g}",
            )
        elif past_speed > 0:
            self.stop(
                Cause.SPEED_LIMIT, f"the speed reached {self._rate_text()}; its limit is {limits.speed:g}"
            )
        elif self.heat > 1:
            self.stop(Cause.OVERHEAT, f"the motor's heat passed that of {self._rating}. Let it rest")

    def _position_text(self) -> str:
        return f"{self._angle:+.2f} {self._units[0]}".rstrip()

    def _rate_text(self) -> str:
        return f"{self._rate:+.1f} {self._units[1]}".rstrip()

    def _watch_braking(self, reading: Reading) -> None:
        # A raised pendulum is about to throw the arm, however still the arm is now.
        raised = any(abs(wrap(reading.angles[i] - rest)) > QUIET_SWING for i, rest in self._hanging)
        unsure = self._detector and not self._detector.readings_trusted
        restless = raised or unsure or abs(self._rate) > self._quiet_speed
        self._quiet_for = 0.0 if restless else self._quiet_for + reading.dt / self._slowness
        self._braking_for += reading.dt / self._slowness
        late = self._braking_for > MAX_BRAKING_TIME - LETTING_GO_TIME
        late = late and abs(self._brake.drift(self.x)) < self._quiet_speed
        if late or _reached(self._quiet_for, QUIET_TIME) or _reached(self._braking_for, MAX_BRAKING_TIME):
            self.mode = Mode.OFF


def _reached(elapsed: float, limit: float) -> bool:
    """`elapsed >= limit`, allowing for rounding: ten periods of 0.01 add up to slightly less than 0.1."""
    return elapsed > limit - 1e-9
