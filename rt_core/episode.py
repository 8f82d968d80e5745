"""One run from start to finish: warm up, open the outputs, run the loop, close them."""

import logging
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from qube_rt.rt_core.bus.discovery import live_runs
from qube_rt.rt_core.bus.steering import CommandHandler
from qube_rt.rt_core.bus.switch import ControllerSwitch
from qube_rt.rt_core.connection import Connection
from qube_rt.rt_core.control.contract import prepare, warm_up
from qube_rt.rt_core.control.reference import Reference, check_reach
from qube_rt.rt_core.io.rig_file import logged_rig, rig_toml
from qube_rt.rt_core.log.recorder import Event, Header, Recorder
from qube_rt.rt_core.log.run import Interrupted, Run
from qube_rt.rt_core.log.writer import LogFile, LoggerProcess, claim_log_name
from qube_rt.rt_core.loop import Loop
from qube_rt.rt_core.process.interrupts import stop_on_signals
from qube_rt.rt_core.protocols import Controller, Estimator
from qube_rt.rt_core.safety.causes import Cause
from qube_rt.rt_core.safety.machine import Mode
from qube_rt.rt_core.timing.cache_warming import rehearsal
from qube_rt.rt_core.timing.pacing import DeadlinePacer
from qube_rt.rt_core.timing.realtime import collect_young_garbage, real_time

if TYPE_CHECKING:
    from qube_rt.rt_core.bus.publisher import Bus

logger = logging.getLogger("qube_rt")

LOG_FOLDER = Path("runs")
MANY_MISSED, FEW_TICKS = 0.05, 100
MISSED = (
    "The run missed %.0f %% of its ticks, so it did not keep its period. Lighten the controller, "
    "close other programs or lengthen the period. `qube doctor` checks this computer's timing."
)


@dataclass(frozen=True)
class Outputs:
    """Where an episode's ticks go.

    Attributes:
        log: A file, or True for a new one under ./runs.
        overwrite: Whether the log may replace a file.
        keep: Whether the ticks are kept in memory, for the `Run`.
        watcher: Called with the bus's address. It returns a context that is held open during the episode.
    """

    log: Path | bool = False
    overwrite: bool = False
    keep: bool = True
    watcher: Callable[[str], AbstractContextManager[object]] | None = None


class Prepared(NamedTuple):
    """A controller that is ready to run, and what its log keeps of it."""

    controller: Controller
    signals: tuple[str, ...]
    record: dict[str, Any]
    files: dict[str, bytes]


class _GarbageCollector:
    """Collects garbage as one of the recorder's sinks, so that it runs after the voltage is written."""

    def send(self, topic: bytes, message: bytes) -> None:
        collect_young_garbage()


class Episode:
    """A context in which `loop` may be run. On leaving it, `result` is the finished run."""

    result: Run

    def __init__(
        self,
        rig: Connection,
        header: Header,
        estimator: Estimator,
        reference: Reference,
        outputs: Outputs,
        bus: "Bus | None" = None,
    ) -> None:
        self._rig, self._reference, self._outputs, self._bus = rig, reference, outputs, bus
        self._recorder = Recorder(header, outputs.keep)
        self._live = header.clock != "virtual"
        self._exit = ExitStack()
        self._log: Path | None = None
        self._steering: CommandHandler | None = None
        self.loop = Loop(rig, estimator, reference, header.duration or float("inf"), self._recorder)

    def run(self, controller: Controller, resume: bool = False) -> Run:
        """Start the rig up if need be, and run a prepared controller; a ControllerSwitch takes commands.

        Raises Interrupted, once all is safe, if a signal ended it.
        """
        controllers = (
            controller.offered.values() if isinstance(controller, ControllerSwitch) else [controller]
        )
        rig = self._rig
        try:
            for each in controllers if self._live else ():
                warm_up(each, rig.setup, self._reference)
        except (Exception, SystemExit) as error:
            self.loop.fail("in its warm-up, before the motor was on, the controller", error)
        else:
            rig.get_ready(self._bus.take_commands if self._bus else None)
            if rig.setup.limits != rig.limits_asked:
                check_reach(self._reference, rig.setup.limits.arm)
                for each in controllers:
                    prepare(each, rig.setup)
            self.loop.renew_safety()
        if isinstance(controller, ControllerSwitch):
            self._steering = CommandHandler(controller, self.loop, rig, self._recorder)
        with self as loop:
            while loop.safety.mode is Mode.CONTROL:
                loop.run(controller)
                if resume and loop.resume():
                    controller.reset()
        if loop.interrupted_by:
            raise Interrupted(self.result)
        return self.result

    def __enter__(self) -> Loop:
        rig, loop, recorder, bus = self._rig, self.loop, self._recorder, self._bus
        with ExitStack() as stack:
            stack.enter_context(stop_on_signals(loop))
            if rig.hot:
                logger.warning("Letting the motor cool for a few seconds.")
            while rig.hot and not loop.interrupted_by:
                rig.idle()
            if bus and self._outputs.watcher:
                stack.enter_context(self._outputs.watcher(bus.address))
            self._record_limits()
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
                recorder.sinks.append(_GarbageCollector())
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
            missed, ticks = self.loop.missed, recorder.t / recorder.header.period
            if missed > MANY_MISSED * max(ticks, FEW_TICKS):
                logger.warning(MISSED, 100 * missed / (ticks + 1))

    def _record_limits(self) -> None:
        header, asked, limits = self._recorder.header, self._rig.limits_asked, self._rig.setup.limits
        if header.rig and limits != asked:
            header.rig = rig_toml(replace(logged_rig(header.rig), limits=limits))
            header.narrowed_from = asked.arm, asked.hard_stop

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
