"""One episode from start to finish: warm up, open the outputs, run the loop, close them."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path

from qube_rt.rt_core.connection import Connection
from qube_rt.rt_core.contract import warm_up
from qube_rt.rt_core.interrupts import stop_on_signals
from qube_rt.rt_core.log_writer import LogFile, LoggerProcess
from qube_rt.rt_core.loop import Loop
from qube_rt.rt_core.pacing import DeadlinePacer
from qube_rt.rt_core.protocols import Controller, Estimator
from qube_rt.rt_core.realtime import collect_young_garbage, real_time
from qube_rt.rt_core.record import Event, Header, Recorder
from qube_rt.rt_core.reference import Reference
from qube_rt.rt_core.rehearsal import rehearsal
from qube_rt.rt_core.result import Interrupted, Run
from qube_rt.rt_core.safety import Cause, Mode

logger = logging.getLogger("qube_rt")


@dataclass(frozen=True)
class Outputs:
    """`watcher` is given the bus's address, and is held open while the run lasts."""

    log: Path | None = None
    overwrite: bool = False
    bus: str | None = None
    keep: bool = True
    watcher: Callable[[str], AbstractContextManager[object]] | None = None


class _Sweeper:
    """A sink, so that it runs after the write."""

    def send(self, topic: bytes, message: bytes) -> None:
        collect_young_garbage()


class Episode:
    """A context in which `loop` may be run. On leaving it, `result` is the finished run."""

    result: Run

    def __init__(
        self, rig: Connection, header: Header, estimator: Estimator, reference: Reference, outputs: Outputs
    ) -> None:
        self._rig, self._reference, self._outputs = rig, reference, outputs
        self._recorder = Recorder(header, outputs.keep)
        self._live = header.clock != "virtual"
        self._exit = ExitStack()
        self.loop = Loop(rig, estimator, reference, header.duration or float("inf"), self._recorder)

    def run(self, controller: Controller) -> Run:
        """Run a prepared controller. Raises Interrupted, once all is safe, if a signal ended it."""
        if self._live:
            try:
                warm_up(controller, self._rig.setup, self._reference)
            except Exception as error:
                self.loop.fail("in its warm-up, before the motor was on, the controller", error)
        with self:
            if self.loop.safety.mode is Mode.CONTROL:
                self.loop.run(controller)
        if self.loop.interrupted_by:
            raise Interrupted(self.result)
        return self.result

    def __enter__(self) -> Loop:
        with ExitStack() as stack:
            stack.enter_context(stop_on_signals(self.loop))
            if self._rig.hot:
                logger.warning("Letting the motor cool for a few seconds.")
            while self._rig.hot and not self.loop.interrupted_by:
                self._rig.idle()
            alone = self._open_bus(stack)
            self._open_log(stack)
            granted = stack.enter_context(real_time(pin=alone)) if self._live else []
            if self._live:
                self._recorder.sinks.append(_Sweeper())
            if isinstance(self._rig.pacer, DeadlinePacer):
                self._rig.pacer.rehearse = rehearsal(self._rig)
            self._recorder.event(Event(0.0, "start", detail=", ".join(granted)))
            self._exit = stack.pop_all()
        return self.loop

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        recorder = self._recorder
        with self._exit:
            self.loop.record_stops()
            if error is None:
                recorder.event(Event(recorder.t, "end"))
        if error is None:
            rows = recorder.flush()
            self.result = Run(recorder.header, rows, recorder.events, recorder.tally, self._outputs.log)
            self.result.error = self.loop.error

    def _open_bus(self, stack: ExitStack) -> bool:
        """Returns whether this is the only live run."""
        if not self._outputs.bus:
            return False
        from qube_rt.rt_core.bus import Bus
        from qube_rt.rt_core.registry import live_runs

        bus = Bus(self._outputs.bus, self._recorder.header)
        stack.callback(bus.close)
        self._recorder.sinks.append(bus)
        if self._outputs.watcher:
            stack.enter_context(self._outputs.watcher(bus.address))
        return len(live_runs()) == 1

    def _open_log(self, stack: ExitStack) -> None:
        if not self._outputs.log:
            return
        recorder = self._recorder
        writer = LoggerProcess if self._live else LogFile
        log = writer(self._outputs.log, recorder.header, self._outputs.overwrite)
        recorder.sinks.insert(0, log)

        def close() -> None:
            if failure := log.close():  # only now is the reason known
                failed_at = next((e.t for e in recorder.events if e.cause is Cause.LOG_FAILED), recorder.t)
                recorder.events[:] = [e for e in recorder.events if e.cause is not Cause.LOG_FAILED]
                recorder.events.append(Event(failed_at, "stop", Cause.LOG_FAILED, failure))

        stack.callback(close)
