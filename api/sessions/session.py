"""`Session`: the one way in which a job opens a rig and runs episodes on it."""

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec.structs import replace

import qube_rt
from qube_rt.factory.records import record_of
from qube_rt.rt_core.bus.addresses import ANY_PORT
from qube_rt.rt_core.bus.keys import Key
from qube_rt.rt_core.bus.publisher import Bus
from qube_rt.rt_core.connection import Connection
from qube_rt.rt_core.control.contract import prepare
from qube_rt.rt_core.control.estimator import make_estimator
from qube_rt.rt_core.control.reference import Reference, make_reference
from qube_rt.rt_core.episode import Episode, Outputs, Prepared
from qube_rt.rt_core.errors import DeviceError
from qube_rt.rt_core.io.rig_file import rig_toml
from qube_rt.rt_core.log.recorder import Header, Recorder, tick_columns
from qube_rt.rt_core.log.run import Run
from qube_rt.rt_core.log.writer import claim_log_name
from qube_rt.rt_core.loop import Loop
from qube_rt.rt_core.mechanism.own import outline_of
from qube_rt.rt_core.protocols import Estimator, Setup
from qube_rt.rt_core.rig import Rig
from qube_rt.rt_core.safety.causes import Cause, Stop
from qube_rt.sessions.centring import Centring
from qube_rt.sessions.opening import connect, connect_simulated

# rad from its rest angle, within which the first joint counts as centred. A cable may hold an arm farther off.
ARM_CENTRED, ROTOR_CENTRED = 0.3, 0.05


class Session(ExitStack):
    """A job's bus and rig, and the episodes that it runs on them.

        with Session(rig, period, fast=False) as session:
            session.open_bus("my job")
            session.connect()
            if not session.settle(logs):
                run = session.run(prepared, duration, reference, Outputs(log=True))

    Leaving it closes the rig, the bus and whatever else the job has entered in it, in reverse order.

    Args:
        rig, period, fast: Already checked by `check_timing`.
        estimator: For every episode: a name, or an object with `reset` and `update`.
    """

    connection: Connection  # set by `connect`

    def __init__(self, rig: Rig, period: float, fast: bool, estimator: str | Estimator = "default") -> None:
        super().__init__()
        self._rig, self._period, self._fast = rig, period, fast
        self._estimator = make_estimator(estimator, Setup.of(rig, period))
        self._outline = outline_of(rig.plant)
        self._bus: Bus | None = None
        self._x0: list[float] | None = None

    def open_bus(self, job: str, address: str = ANY_PORT, key: Key | None = None) -> Bus:
        """Publish every episode, and take commands. A stop command holds for all later episodes."""
        self._bus = self.enter_context(closing(Bus(address, f"{job} on {self._rig.driver}", key)))
        return self._bus

    def connect(self, x0: list[float] | None = None, variant: Rig | None = None) -> Connection:
        """The rig for the next episode, unpowered.

        A real rig is opened and zeroed at the first call, and stays open. A simulated one is made afresh at each
        call, in the state `x0`. A `variant`, such as one with other true values, replaces it from then on.
        """
        if self._rig.simulated:
            self._rig, self._x0 = variant or self._rig, x0
            self.connection = connect_simulated(self._rig, self._period, self._fast, x0)
        elif not hasattr(self, "connection"):
            self.connection = self.enter_context(connect(self._rig, self._period, self._fast))
        return self.connection

    def settle(self, logs: Path | None) -> Stop | None:
        """Make a real rig's episodes start alike: started up, cool, still and centred.

        Args:
            logs: The folder for the log of a centring run, if one is needed.

        Returns:
            A stop that must end the job, if one came meanwhile.

        Raises:
            DeviceError: If the rig fails its start-up.
        """
        if self._rig.simulated:
            return None
        connection = self.connection
        connection.get_ready(self._bus.take_commands if self._bus else None)
        tolerance = ROTOR_CENTRED if connection.setup.plant.is_rotor else ARM_CENTRED
        try:
            connection.rest(connection.idle)
            if abs((angle := connection.idle().angles[0]) - connection.rest_angle) > tolerance:
                if stop := self._centre(angle, logs):
                    return stop
                connection.rest(connection.idle)
        except DeviceError as error:
            return Stop(Cause.DEVICE_LOST, str(error))
        return None

    def run(
        self,
        prepared: Prepared,
        duration: float,
        reference: Reference,
        outputs: Outputs,
        /,
        resume: bool = False,
        **details: Any,
    ) -> Run:
        """Run one episode, after the start-up if that is still due. `details` are fields of its header.

        With `resume`, the episode goes on after a limit trip. Raises Interrupted once the motor is off.
        """
        controller, signals, record, files = prepared
        episode = self.episode(duration, reference, outputs, signals, files, controller=record, **details)
        return episode.run(controller, resume)

    def episode(
        self,
        duration: float,
        reference: Reference,
        outputs: Outputs,
        /,
        signals: Sequence[str] = (),
        files: Mapping[str, bytes] | None = None,
        **details: Any,
    ) -> Episode:
        """An episode that has not begun. With no `details`, its header has only what the loop needs, to save time."""
        rig, header = self._rig, self._header(duration, signals)
        if details:
            model = rig.simulated and rig.simulation.model
            header = replace(
                header,
                version=qube_rt.__version__,
                started=None if header.clock == "virtual" else datetime.now().astimezone().isoformat(),
                plant_source=self.connection.setup.plant.source,
                driver=rig.driver,
                rig=rig_toml(rig),
                files={**(files or {}), **({"rig": Path(model).read_bytes()} if model else {})},
                estimator=self._estimator_record,
                x0=self._x0,
                **{"reference": reference.record, **details},
            )
        return Episode(self.connection, header, self._estimator, reference, outputs, self._bus)

    def stepped_episode(self, duration: float) -> AbstractContextManager[Loop]:
        """An episode for Gymnasium, whose caller advances the loop. A real rig's is logged."""
        reference = make_reference(0.0)
        if self._rig.simulated:  # with no outputs to open, and no signals to catch
            recorder = Recorder(self._header(duration), keep=False)
            return nullcontext(Loop(self.connection, self._estimator, reference, duration, recorder))
        outputs = Outputs(log=True, keep=False)
        return self.episode(duration, reference, outputs, controller={"name": "gymnasium"})

    def _centre(self, angle: float, logs: Path | None) -> Stop | None:
        controller = Centring(angle)
        prepared = Prepared(controller, prepare(controller, self.connection.setup), {"name": "centring"}, {})
        outputs = Outputs(claim_log_name(logs, "centring") if logs else False, overwrite=True)
        run = self.run(prepared, controller.duration, make_reference(0.0), outputs)
        if (stop := run.fault()) or run.ok:
            return stop
        detail = f"the arm could not be centred ({run.summary.detail}). Centre it by hand"
        return Stop(run.summary.cause, detail)

    def _header(self, duration: float, signals: Sequence[str] = ()) -> Header:
        """The minimal header: only the fields that the loop itself needs."""
        return Header(
            plant=self._rig.plant,
            outline=self._outline,
            period=self._period,
            duration=None if duration == math.inf else float(duration),
            columns=(*tick_columns(self.connection.setup.plant), *signals),
            clock=self.connection.pacer.name,
        )

    @cached_property
    def _estimator_record(self) -> dict[str, Any]:
        """Taken once, before the estimator has any state."""
        return record_of(self._estimator)
