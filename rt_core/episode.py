"""One run from start to finish: warm up, open the outputs, run the loop, close them."""

import logging
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from qube_rt.rt_core.connection import Connection
from qube_rt.rt_core.contract import warm_up
from qube_rt.rt_core.interrupts import stop_on_signals
from qube_rt.rt_core.log_writer import LogFile, LoggerProcess, claim_log_name
from qube_rt.rt_core.loop import Loop
from qube_rt.rt_core.pacing import DeadlinePacer
from qube_rt.rt_core.panel import Panel
from qube_rt.rt_core.protocols import Controller, Estimator
from qube_rt.rt_core.realtime import collect_young_garbage, real_time
from qube_rt.rt_core.record import Event, Header, Recorder
from qube_rt.rt_core.reference import Reference
from qube_rt.rt_core.registry import live_runs
from qube_rt.rt_core.rehearsal import rehearsal
from qube_rt.rt_core.result import Interrupted, Run
from qube_rt.rt_core.safety import Cause, Mode
from qube_rt.rt_core.steering import Steering

if TYPE_CHECKING:
    from qube_rt.rt_core.bus import Bus

logger = logging.getLogger("qube_rt")

LOG_FOLDER = Path("runs")


@dataclass(frozen=True)
class Outputs:
    """A `log` of True is a new file under ./runs. `watcher` is given the bus's address, and held open."""

    log: Path | bool = False
    overwrite: bool = False
    bus: "Bus | None" = None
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
        self._log: Path | None = None
        self._steering: Steering | None = None
        self.loop = Loop(rig, estimator, reference, header.duration or float("inf"), self._recorder)

    def run(self, controller: Controller, resume: bool = False) -> Run:
        """Run a prepared controller; a Panel takes commands.

        Raises Interrupted, once all is safe, if a signal ended it.
        """
        if isinstance(controller, Panel):
            self._steering = Steering(controller, self.loop, self._rig, self._recorder)
        if self._live:
            try:
                for each in controller.offered.values() if isinstance(controller, Panel) else [controller]:
                    warm_up(each, self._rig.setup, self._reference)
            except (Exception, SystemExit) as error:
                self.loop.fail("in its warm-up, before the motor was on, the controller", error)
        with self as loop:
            while loop.safety.mode is Mode.CONTROL:
                loop.run(controller)
                if resume and loop.resume():
                    controller.reset()
        if loop.interrupted_by:
            raise Interrupted(self.result)
        return self.result

    def __enter__(self) -> Loop:
        rig, loop, recorder, bus = self._rig, self.loop, self._recorder, self._outputs.bus
        with ExitStack() as stack:
            stack.enter_context(stop_on_signals(loop))
            if rig.hot:
                logger.warning("Letting the motor cool for a few seconds.")
            while rig.hot and not loop.interrupted_by:
                rig.idle()
            if bus and self._outputs.watcher:
                stack.enter_context(self._outputs.watcher(bus.address))
            self._open_log(stack)
            if bus:
                recorder.sinks.append(bus)
                stack.callback(bus.end)
                if stop := bus.begin(recorder.header, rig.setup, self._steering):
                    loop.ask_to_stop(stop)
            if loop.interrupted_by:
                loop.fail("", KeyboardInterrupt())
            granted = []
            if self._live:
                granted = stack.enter_context(real_time(pin=bool(bus) and len(live_runs()) == 1))
                recorder.sinks.append(_Sweeper())
            if isinstance(rig.pacer, DeadlinePacer):
                rig.pacer.rehearse = rehearsal(rig)
            recorder.event(Event(0.0, "start", detail=", ".join(granted)))
            self._exit = stack.pop_all()
        return loop

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        recorder = self._recorder
        with self._exit:
            self.loop.record_stops()
            if any(event.cause for event in recorder.events):
                recorder.event(Event(recorder.t, "end"))
        if error is None:
            self.result = Run(recorder.header, recorder.flush(), recorder.events, recorder.tally, self._log)
            self.result.error = self.loop.error

    def _open_log(self, stack: ExitStack) -> None:
        recorder, wanted = self._recorder, self._outputs.log
        if not wanted:
            return
        path = claim_log_name(LOG_FOLDER, recorder.header.controller["name"]) if wanted is True else wanted
        old = path.stat() if path.exists() and path.stat().st_size else None
        writer = LoggerProcess if self._live else LogFile
        try:
            log = writer(path, recorder.header, self._outputs.overwrite or wanted is True)
        except BaseException:
            if wanted is True:
                path.unlink()
            raise
        self._log = path
        recorder.sinks.append(log)

        def close() -> None:
            if failure := log.close():  # only now is the reason known
                failed_at = next((e.t for e in recorder.events if e.cause is Cause.LOG_FAILED), recorder.t)
                recorder.events[:] = [e for e in recorder.events if e.cause is not Cause.LOG_FAILED]
                recorder.events.append(Event(failed_at, "stop", Cause.LOG_FAILED, failure))
            if old and path.exists() and os.path.samestat(old, path.stat()):
                self._log = None
                logger.warning("The run never got under way, so %s is left as it was.", path)

        stack.callback(close)
