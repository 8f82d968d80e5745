"""An open rig, and the state that carries over from one episode to the next."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from qube_rt.rt_core.protocols import Driver, Pacer, Reading, Setup
from qube_rt.rt_core.safety.faults.detector import Detector
from qube_rt.rt_core.safety.faults.general.detector import GeneralDetector
from qube_rt.rt_core.safety.faults.general.motion import Equations
from qube_rt.rt_core.safety.guard import Guard
from qube_rt.rt_core.safety.machine import Brake, FaultDetector, Heat, Safety

RESTED = 0.5  # share of the heat limit
REST_MOTION, REST_TIME, REST_TIMEOUT = 0.1, 0.7, 30.0  # within this many rad for this many s; time-out in s


@dataclass
class Connection:
    """An open rig. With `strict_timing`, a late write stops the run."""

    setup: Setup
    driver: Driver
    pacer: Pacer
    brake: Brake
    strict_timing: bool = False
    guard: Guard | None = None
    heat: Heat = field(default_factory=Heat)
    protection: str = ""  # what cuts the motor of a real rig that has no guard
    tests_off: Collection[str] | None = None  # the fault tests that are turned off; None for no detector
    equations: Equations | None = None  # for the detector and the start-up of a plant that is no Qube
    rest_angle: float = 0.0  # the angle to which the cable pulls the arm
    # What is still to be done before a controller gets power. It may narrow the limits in `setup`.
    start_up: Callable[[Callable[[], object]], None] | None = None
    in_doubt: bool = False  # a part has failed, so the arm's zero may be wrong

    def __post_init__(self) -> None:
        self.limits_asked = self.setup.limits

    def get_ready(self, cancelled: Callable[[], object] | None = None) -> None:
        """Do the start-up, if it is still due. The rig may move, until `cancelled` returns something true."""
        if self.start_up:
            self.start_up(cancelled or (lambda: False))

    def safety(self) -> Safety:
        """A new safety layer, for one stretch with the amplifier on."""
        return Safety(self.setup, self.brake, self.heat, self._detector(), self.rest_angle)

    def _detector(self) -> FaultDetector | None:
        if self.tests_off is None:
            return None
        if self.equations:
            return GeneralDetector(self.setup, self.tests_off, self.equations)
        return Detector(self.setup, self.tests_off, self.rest_angle)

    @contextmanager
    def powered(self) -> Iterator[str]:
        """Yields what protects the motor if this process dies.

        The guard is armed before the amplifier, and stays armed unless the motor is known to be off.
        """
        if self.guard:
            self.guard.arm()
        try:
            watchdog = "the card's watchdog" if self.driver.enable() else "no watchdog on this card"
            self.pacer.start()
            yield f"{self.guard.description}; {watchdog}" if self.guard else self.protection
        finally:
            try:
                self.driver.disable()
            except BaseException:
                self.close()  # the guard takes over
                raise
            if self.guard:
                self.guard.disarm()

    @property
    def hot(self) -> bool:
        return self.heat.level > RESTED * self.setup.limits.current**2

    def idle(self) -> Reading:
        """Let one tick pass with the amplifier off."""
        reading = self.driver.read(self.pacer.wait()[0])
        self.heat.update(0.0, reading.dt)
        return reading

    def rest(self, tick: Callable[[], Reading], give_up: Callable[[], bool] = lambda: False) -> None:
        """Call `tick`, unpowered, until the motor is cool and the rig nearly still."""
        plant, anchor, still_for, waited = self.setup.plant, tick().angles, 0.0, 0.0
        while (self.hot or (still_for < REST_TIME and waited < REST_TIMEOUT)) and not give_up():
            reading = tick()
            still_for, waited = still_for + reading.dt / plant.slowness, waited + reading.dt / plant.slowness
            moves = zip(reading.angles, anchor, plant.scales, strict=True)
            if max(abs(now - then) / scale for now, then, scale in moves) > REST_MOTION:
                anchor, still_for = reading.angles, 0.0

    def close(self) -> None:
        try:
            self.driver.close()
        finally:
            if guard := self.guard:
                self.guard = None
                guard.close()
