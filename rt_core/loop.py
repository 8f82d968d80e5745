"""The one loop: wait → read → estimate → control → safety → write → record and publish."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from qube_rt.rt_core.connection import Connection
from qube_rt.rt_core.control.contract import as_number, signal_values
from qube_rt.rt_core.control.reference import Reference
from qube_rt.rt_core.errors import DeviceError, InputError
from qube_rt.rt_core.io.user_code import describe
from qube_rt.rt_core.log.recorder import Event, Recorder
from qube_rt.rt_core.protocols import Controller, Estimator, Observation, Reading
from qube_rt.rt_core.safety.causes import Cause, Stop
from qube_rt.rt_core.safety.machine import MAX_SILENCE, Mode

Given = TypeVar("Given")
Result = TypeVar("Result")


class Loop:
    """One run on an open rig."""

    def __init__(
        self,
        connection: Connection,
        estimator: Estimator,
        reference: Reference,
        duration: float,
        recorder: Recorder,
    ) -> None:
        self._rig, self._pacer = connection, connection.pacer
        self._estimator, self.reference, self._recorder = estimator, reference, recorder
        self.interrupted_by: str | None = None
        self.error: BaseException | None = None
        self._caught: tuple[str, BaseException] | None = None
        self._asked_to_stop: Stop | None = None
        self._end = duration - 1e-9
        self._signals = [math.nan] * len(recorder.signals)
        self._tick, self._t, self._written_at = -1, 0.0, 0.0
        self._powered, self._stops_recorded, self.missed = False, 0, 0
        self.renew_safety()

    def run(self, controller: Controller) -> None:
        """Power the rig, control it until a stop, brake, and turn it off."""
        with self.catching_device_errors(), self.powered():
            while self.safety.mode is Mode.CONTROL:
                observation = self.sense()
                request = self.ask(controller, observation)
                self.act(request)

    def sense(self) -> Observation:
        """Wait, read and estimate."""
        periods, lateness = self._pacer.wait()
        self._woke_at = self._pacer.now()
        self._reading = reading = self._rig.driver.read(periods)
        self._missed = periods - 1 if self._tick >= 0 else 0
        self._lateness = lateness + self._missed * self._setup.period  # since the first deadline that passed
        self._tick += 1 + self._missed
        self.missed += self._missed
        self._t = t = round(self._tick * self._setup.period, 9)
        safety, setup = self.safety, self._setup
        safety.watch(reading)
        if stop := self._ending():
            safety.stop(*stop)
        # Braking needs none of the user's code, so the record then shows the safety layer's own estimate.
        self._state, self._target = safety.x, math.nan
        if safety.mode is Mode.CONTROL:
            self.estimate(reading)
        x, period, limits = np.array(self._state), setup.period, setup.limits
        return Observation(
            t, x, self._target, reading, safety.applied, safety.heat, period, limits, self.reference
        )

    # These three call a user's code. Ctrl-C may raise in any call, so every call is inside the try.

    def estimate(self, reading: Reading) -> None:
        try:
            state = list(map(float, self._estimator.update(reading)))
            if len(state) != len(self._state):
                raise ValueError(f"it gave {len(state)} states, not {len(self._state)}")
            self._state, self._target = state, self.reference.value(self._t)
        except BaseException as error:
            self._caught = "the estimator or the reference", error

    def ask(self, controller: Controller, observation: Observation) -> float:
        if self._caught or self.safety.mode is not Mode.CONTROL:
            return math.nan
        try:
            request = as_number(controller.step(observation))
            if self._signals:
                self._signals = signal_values(controller, self._recorder.signals)
        except BaseException as error:
            self._caught = "the controller", error
            return math.nan
        return request

    def between_ticks(self, action: Callable[[Given], Result], argument: Given) -> Result:
        """Run an `action` that changes the controller. If it fails, that may be left half changed, so the run stops."""
        try:
            return action(argument)
        except InputError:
            raise
        except BaseException as error:
            self.fail("under a command, the controller", error)
            message = f"the run is stopping, since the controller failed with {describe(error)}"
            raise InputError(message) from None

    def act(self, request: float) -> None:
        """Pass the request through the safety layer, write, and record."""
        rig, safety, reading = self._rig, self.safety, self._reading
        if self._caught:
            self.fail(*self._caught)
            self._caught = None
        if rig.strict_timing and (silence := self._pacer.now() - self._written_at) > MAX_SILENCE:
            detail = f"no write for {silence * 1e3:.0f} ms. Lighten the controller or the machine's load"
            safety.stop(Cause.LATE, detail)
        u = safety.authorise(request)
        rig.driver.write(u)
        self._written_at = self._pacer.now()
        if self._powered and rig.guard and not rig.guard.beat():
            self.ask_to_stop(Stop(Cause.GUARD_LOST, "the guard process died"))
        row = (
            *(self._t, *self._state, u, request, self._target, reading.current, *reading.angles),
            *(reading.dt, int(reading.status), int(safety.mode), safety.heat),
            *(self._missed, self._lateness, self._written_at - self._woke_at, *self._signals),
        )
        if stop := self._recorder.tick(row):
            self.ask_to_stop(stop)
        if len(safety.stops) > self._stops_recorded:
            self.record_stops()

    @contextmanager
    def powered(self) -> Iterator[None]:
        """However the block ends, the arm is braked before the power goes, if the device still answers."""
        self._estimator.reset()
        with self._rig.powered() as protection:
            if protection:
                self._recorder.event(Event(self._t, "powered", detail=protection))
            self._written_at, self._powered = self._pacer.now(), True
            try:
                yield
            except DeviceError as error:
                self.safety.cut(Cause.DEVICE_LOST, str(error))
            except BaseException as error:
                self.fail("the loop", error)
                raise
            finally:
                while self.safety.mode is Mode.BRAKING:
                    self.coast()
                self._powered = False

    @contextmanager
    def catching_device_errors(self) -> Iterator[None]:
        """A device error ends the run, not the program."""
        try:
            yield
        except DeviceError as error:
            self.safety.mode = Mode.OFF
            if all(stop.cause is not Cause.DEVICE_LOST for stop in self.safety.stops):
                self.safety.stops.append(Stop(Cause.DEVICE_LOST, str(error)))
        finally:
            self.record_stops()

    def coast(self) -> Reading:
        """One tick with no controller."""
        self.sense()
        self.act(math.nan)
        return self._reading

    def resume(self) -> bool:
        """After a limit trip, let the rig rest unpowered and start afresh. Returns whether to go on."""
        if not all(stop.cause.is_limit_trip for stop in self.safety.stops):
            return False
        with self.catching_device_errors():
            self._rig.rest(self.coast, lambda: self._ending() is not None)
            self._recorder.event(Event(self._t, "resume"))
            self.renew_safety()
            if stop := self._ending():
                self.safety.cut(*stop)
        return self.safety.mode is Mode.CONTROL

    def ask_to_stop(self, stop: Stop) -> None:
        self._asked_to_stop = self._asked_to_stop or stop
        self.safety.stop(*stop)

    def fail(self, source: str, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt):
            self.interrupted_by = self.interrupted_by or "SIGINT"
            self.safety.stop(Cause.INTERRUPTED, self.interrupted_by)
        elif self.safety.mode is Mode.CONTROL:
            self.error = error
            self.safety.stop(Cause.CONTROLLER_ERROR, f"{source} failed with {describe(error)}")

    def record_stops(self) -> None:
        stops, self._stops_recorded = self.safety.stops[self._stops_recorded :], len(self.safety.stops)
        for stop in stops:
            self._rig.in_doubt |= stop.cause.rig_in_doubt
            self._recorder.event(Event(self._t, "stop", stop.cause, stop.detail))

    def _ending(self) -> Stop | None:
        if self.interrupted_by:
            return Stop(Cause.INTERRUPTED, self.interrupted_by)
        return self._asked_to_stop or (Stop(Cause.FINISHED, "") if self._t >= self._end else None)

    def renew_safety(self) -> None:
        self._setup, self.safety = self._rig.setup, self._rig.safety()
        self._stops_recorded = 0
