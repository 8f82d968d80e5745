"""Short, gentle movements through the ordinary loop, on a rig that is not yet trusted."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Protocol, cast

import msgspec

from qube_rt.drivers.startup.checks import CheckFailed
from qube_rt.rt_core.connection import Connection
from qube_rt.rt_core.control.estimator import RateFilter
from qube_rt.rt_core.control.reference import make_reference
from qube_rt.rt_core.episode import Episode, Outputs
from qube_rt.rt_core.log.recorder import Header, tick_columns
from qube_rt.rt_core.log.run import Run
from qube_rt.rt_core.loop import Loop
from qube_rt.rt_core.protocols import Driver, Reading
from qube_rt.rt_core.safety.causes import Cause
from qube_rt.rt_core.safety.machine import Mode

VOLTS = 1.5  # the most that a check applies, unless a cable needs more
INPUT_SHARE = 0.5  # the same for a plant that is no Qube, as a share of its input's limit
DAMPING_RATE = 16.0  # 1/s on the Qube: slow enough to stay stable with several periods of latency


class Checkable(Driver, Protocol):
    """A driver that the start-up can use, real or simulated."""

    checking: bool  # keeps the LED yellow

    @property
    def swing(self) -> float:
        """The pendulum's angle from hanging at the last reading, even if the rig says that the disk is on."""

    def move_zero(self, angle: float) -> None:
        """From now on the first joint reads 0 where it has read `angle`."""


class Cancelled(Exception):
    """The job was told to stop."""


@dataclass
class _Damper:
    """Viscous damping, in place of the usual brake, which keeps the arm from its stops and assumes correct signs."""

    gain: float = 0.0
    allowed: float = math.inf

    def voltage(self, angle: float, rate: float) -> float:
        return -self.gain * rate

    def reach(self, x: Sequence[float], applied: float, request: float) -> float:
        return 0.0

    def drift(self, x: Sequence[float]) -> float:
        return x[len(x) // 2]


class _Stopped(Exception):
    """The safety layer has taken over."""


class Actuator:
    """Applies a movement's voltages through the loop and its safety layer. `now` is the latest observation."""

    def __init__(self, loop: Loop, connection: Connection, cancelled: Callable[[], object]) -> None:
        self._loop, self._guard, self._cancelled = loop, connection.guard, cancelled
        self._driver = cast(Checkable, connection.driver)
        self.now = loop.sense()

    @property
    def swing(self) -> float:
        return self._driver.swing

    def apply(self, u: float) -> None:
        """For one tick."""
        if self._loop.safety.mode is not Mode.CONTROL or self._cancelled():
            raise _Stopped
        self._loop.act(float(u))
        self.now = self._loop.sense()

    def hold(self, u: float, seconds: float) -> None:
        for _ in range(max(1, round(seconds / self.now.period))):
            self.apply(u)

    def stop_writing(self, u: float, seconds: float) -> list[Reading]:
        """Write `u`, and then only read, as if this program had died. The guard still gets its heartbeat."""
        self.apply(u)
        readings, end = [self.now.reading], self.now.t + seconds
        while self.now.t < end and not self._loop.interrupted_by:
            if self._guard:
                self._guard.beat()
            self.now = self._loop.sense()
            readings.append(self.now.reading)
        return readings


class Mover:
    """Runs test movements. Until `trust_signs` each ends by coasting: with a reversed sign, braking would run away."""

    def __init__(
        self, connection: Connection, input_gain: float, cancelled: Callable[[], object] = lambda: False
    ) -> None:
        self._connection, self._damper, self._cancelled = connection, _Damper(), cancelled
        self.plant = connection.setup.plant
        self.parameters, self.limits = connection.setup.parameters, connection.setup.limits
        self.period, self.equations = connection.setup.period, connection.equations
        most = VOLTS if self.plant.has_motor else INPUT_SHARE * self.plant.input_limit
        self.volts = min(most, self.limits.voltage)
        self.angle = 0.0  # where the last movement left the first joint
        self.input_gain = input_gain  # rad/s² per V, as the rig's parameters have it
        self.damping = DAMPING_RATE / max(1.0, self.plant.slowness) / input_gain  # V per rad/s
        self.announce: Callable[[str], None] = lambda check: None  # called before each movement

    def trust_signs(self) -> None:
        self._damper.gain = self.damping

    def perform(
        self,
        check: str,
        movement: Callable[[Actuator], object],
        arm: float = math.inf,
        expected: Collection[Cause] = (),
        volts: float | None = None,
        tests_off: Collection[str] | None = None,
    ) -> Run:
        """The amplifier is on only within this call. A stop that is not `expected` fails the `check`.

        The fault detector runs only if `tests_off` is given, and then without those tests and the rig's own.
        """
        setup = self._connection.setup
        volts = volts or self.volts
        limits = msgspec.structs.replace(setup.limits, voltage=volts, arm=arm, hard_stop=math.inf)
        setup = replace(setup, limits=limits)
        off = None if tests_off is None else {*tests_off, *(self._connection.tests_off or ())}
        rig = replace(self._connection, setup=setup, brake=self._damper, tests_off=off)
        columns, clock = tick_columns(setup.plant), rig.pacer.name
        header = Header(
            plant=setup.plant.name, period=setup.period, duration=None, columns=columns, clock=clock
        )
        if self._cancelled():
            raise Cancelled
        self.announce(check)
        episode = Episode(
            rig, header, RateFilter[float]().for_plant(rig.setup.plant), make_reference(0.0), Outputs()
        )
        with episode as loop:
            if loop.safety.mode is Mode.CONTROL:
                with self._showing_yellow(), loop.catching_device_errors(), loop.powered():
                    with suppress(_Stopped):
                        movement(Actuator(loop, rig, self._cancelled))
                    loop.safety.stop(Cause.FINISHED, "")
                    loop.act(math.nan)
        self._connection.guard = rig.guard  # None if the rig was lost and the guard has taken over
        if loop.interrupted_by:
            raise KeyboardInterrupt
        if self._cancelled():
            raise Cancelled
        for stop in loop.safety.stops:
            if stop.cause not in (Cause.FINISHED, *expected):
                raise CheckFailed.because(check, f"stopped because {stop.detail}")
        self.angle = loop.safety.x[0]
        return episode.result

    @contextmanager
    def _showing_yellow(self) -> Iterator[None]:
        driver = cast(Checkable, self._connection.driver)
        driver.checking = True
        try:
            yield
        finally:
            driver.checking = False
