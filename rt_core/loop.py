"""The one loop: wait → read → estimate → control → safety → write → record and publish."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from qube_rt.rt_core.connection import Connection
from qube_rt.rt_core.contract import as_number, signal_values
from qube_rt.rt_core.errors import DeviceError
from qube_rt.rt_core.protocols import Controller, Estimator, Observation
from qube_rt.rt_core.record import Event, Recorder
from qube_rt.rt_core.reference import Reference
from qube_rt.rt_core.safety import MAX_SILENCE, Cause, Mode, Safety, Stop
from qube_rt.rt_core.user_code import describe


class Loop:
    """One episode on an open rig."""

    def __init__(
        self,
        connection: Connection,
        estimator: Estimator,
        reference: Reference,
        duration: float,
        recorder: Recorder,
    ) -> None:
        self._rig, self._setup, self._pacer = connection, connection.setup, connection.pacer
        self._estimator, self._reference, self._recorder = estimator, reference, recorder
        has_motor = self._setup.plant.input_unit == "V"
        self.safety = Safety(self._setup.limits, connection.brake, connection.heat, has_motor)
        self.interrupted_by: str | None = None
        self.error: BaseException | None = None
        self._caught: BaseException | None = None
        self._end = duration - 1e-9
        self._state_count = len(self._setup.plant.states)
        self._signals = [math.nan] * len(recorder.signals)
        self._tick, self._t = -1, 0.0
        self._stops_recorded = 0

    def run(self, controller: Controller) -> None:
        with self.powered():
            while self.safety.mode is not Mode.OFF:
                observation = self.sense()
                request = self.ask(controller, observation)
                self.act(request)

    @contextmanager
    def powered(self) -> Iterator[None]:
        """A device error ends the episode, not the program."""
        self._estimator.reset()
        try:
            with self._rig.powered() as protection:
                if protection:
                    self._recorder.event(Event(0.0, "powered", detail=protection))
                self._written_at = self._pacer.now()
                yield
        except DeviceError as error:
            self.safety.mode = Mode.OFF
            self.safety.stops.append(Stop(Cause.DEVICE_LOST, str(error)))
        finally:
            self.record_stops()

    def sense(self) -> Observation:
        periods, self._lateness = self._pacer.wait()
        self._woke_at = self._pacer.now()
        self._reading = reading = self._rig.driver.read(periods)
        self._missed = periods - 1 if self._tick >= 0 else 0
        self._tick += 1 + self._missed
        self._t = t = round(self._tick * self._setup.period, 9)
        safety = self.safety
        safety.watch(reading)
        if self.interrupted_by:
            safety.stop(Cause.INTERRUPTED, self.interrupted_by)
        elif t >= self._end:
            safety.stop(Cause.FINISHED, "")
        try:  # both may be a user's code
            state = list(map(float, self._estimator.update(reading)))
            if len(state) != self._state_count:
                raise ValueError(f"the estimator gave {len(state)} states, not {self._state_count}")
            target = self._reference.value(t) if safety.mode is Mode.CONTROL else math.nan
        except Exception as error:
            self.fail("the estimator or the reference", error)
            state, target = [math.nan] * self._state_count, math.nan
        self._state, self._target = state, target
        period, limits = self._setup.period, self._setup.limits
        return Observation(
            t, np.array(state), target, reading, safety.applied, safety.heat, period, limits, self._reference
        )

    def ask(self, controller: Controller, observation: Observation) -> float:
        """The controller's request. A signal raises in whatever this calls, so all calls are in the try."""
        if self.safety.mode is not Mode.CONTROL:
            return math.nan
        try:
            request = as_number(controller.step(observation))
            if self._signals:
                self._signals = signal_values(controller, self._recorder.signals)
        except BaseException as error:
            self._caught = error
            return math.nan
        return request

    def act(self, request: float) -> None:
        rig, safety, reading = self._rig, self.safety, self._reading
        if self._caught:
            self.fail("the controller", self._caught)
            self._caught = None
        if rig.strict_timing and (silence := self._pacer.now() - self._written_at) > MAX_SILENCE:
            detail = f"no write for {silence * 1e3:.0f} ms. Lighten the controller or the machine's load"
            safety.stop(Cause.LATE, detail)
        u = safety.authorise(request)
        rig.driver.write(u)
        self._written_at = self._pacer.now()
        if rig.guard and not rig.guard.beat():
            safety.stop(Cause.GUARD_LOST, "the guard process died")
        row = (
            *(self._t, *self._state, u, request, self._target, reading.current, *reading.angles),
            *(reading.dt, int(reading.status), int(safety.mode), safety.heat),
            *(self._missed, self._lateness, self._written_at - self._woke_at, *self._signals),
        )
        if stop := self._recorder.tick(row):
            safety.stop(*stop)
        if len(safety.stops) > self._stops_recorded:
            self.record_stops()

    def fail(self, culprit: str, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt):
            self.interrupted_by = self.interrupted_by or "SIGINT"
            self.safety.stop(Cause.INTERRUPTED, self.interrupted_by)
        elif self.safety.mode is Mode.CONTROL:
            self.error = error
            self.safety.stop(Cause.CONTROLLER_ERROR, f"{culprit} failed with {describe(error)}")

    def record_stops(self) -> None:
        for stop in self.safety.stops[self._stops_recorded :]:
            self._recorder.event(Event(self._t, "stop", stop.cause, stop.detail))
        self._stops_recorded = len(self.safety.stops)
