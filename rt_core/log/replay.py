"""Replay: feeding a log's readings and commands to a controller again, through the same loop."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from qube_rt.rt_core.bus.commands import Command
from qube_rt.rt_core.bus.steering import CommandHandler
from qube_rt.rt_core.bus.switch import ControllerSwitch
from qube_rt.rt_core.connection import Connection
from qube_rt.rt_core.control.estimator import RateFilter
from qube_rt.rt_core.control.reference import Reference
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.user_code import describe
from qube_rt.rt_core.log.recorder import Event, Recorder, tick_columns
from qube_rt.rt_core.log.run import Run
from qube_rt.rt_core.loop import Loop
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.protocols import Estimator, Reading, Setup, Status
from qube_rt.rt_core.registry import FIGURES
from qube_rt.rt_core.safety.machine import Mode

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Replay:
    """The logged and the replayed voltage requests, at each tick where a controller had authority.

    `skipped` lists the logged commands that did not apply, and `error` is what the controller raised.
    """

    t: Array = field(repr=False)
    logged: Array = field(repr=False)
    replayed: Array = field(repr=False)
    skipped: list[str]
    error: str | None

    @property
    def differs(self) -> Array:
        """The times at which the replayed request differs from the logged one."""
        return np.asarray(self.t[self._difference > 0])

    @property
    def stretches(self) -> list[tuple[float, float]]:
        """The first and last time of each run of ticks that differ."""
        edges = np.flatnonzero(np.diff(np.r_[False, self._difference > 0, False]))
        return list(zip(self.t[edges[::2]].tolist(), self.t[edges[1::2] - 1].tolist(), strict=True))

    @property
    def same(self) -> bool:
        return not len(self.differs)

    @property
    def largest(self) -> tuple[float, float]:
        """The largest difference, and its time."""
        worst = int(self._difference.argmax())
        return float(self._difference[worst]), float(self.t[worst])

    @property
    def _difference(self) -> Array:
        both_failed = ~np.isfinite(self.logged) & ~np.isfinite(self.replayed)
        return np.where(
            both_failed,
            0.0,
            np.nan_to_num(np.abs(self.replayed - self.logged), nan=math.inf, posinf=math.inf),
        )

    def plot(self) -> "Figure":
        figure: Figure = FIGURES["replay"](self)
        return figure


class _Playback:
    """Plays a log back as the loop's driver, clock, brake and estimator. Voltages written to it are discarded."""

    name, allowed = "virtual", math.inf

    def __init__(self, run: Run) -> None:
        self._plant = run.plant
        self.row: dict[str, float] = {}

    def wait(self) -> tuple[int, float]:
        return 1 + int(self.row["missed"]), 0.0

    def read(self, periods: int) -> Reading:
        row = self.row
        angles = tuple(row[f"{joint}_raw"] for joint in self._plant.joints)
        return Reading(angles, row["current"], row["dt"], Status(int(row["status"])))

    def update(self, reading: Reading) -> Sequence[float]:
        return [self.row[name] for name in self._plant.states]

    def enable(self) -> bool:
        return False

    def _zero(self, *arguments: object) -> float:
        return 0.0

    def _nothing(self, *arguments: object) -> None:
        pass

    now = voltage = reach = drift = _zero
    start = write = disable = close = reset = push = _nothing


def replay(run: Run, panel: ControllerSwitch, setup: Setup, reference: Reference) -> Replay:
    """Replay in open loop: whatever it requests, the controller sees the logged readings and applied voltages."""
    playback, recorded = _Playback(run), run.header.estimator
    recorder = Recorder(msgspec.structs.replace(run.header, columns=tick_columns(run.plant)), keep=False)
    estimator: Estimator = playback  # a user's own is not loaded; its estimates are in the log
    if recorded.get("name") == RateFilter.__name__ and not recorded.get("source"):
        estimator = RateFilter[float](recorded["settings"]["cutoff"]).for_plant(setup.plant)
    rig = Connection(setup, playback, playback, playback)
    loop = Loop(rig, estimator, reference, math.inf, recorder)
    steering = CommandHandler(panel, loop, rig, recorder)
    events_at: dict[float, list[Event]] = defaultdict(list)
    for event in run.events:
        events_at[event.t].append(event)
    ticks, skipped = run.all_ticks, []
    failed_at = [event.t for event in run.events if event.cause == "controller_error"]
    in_control = (
        (ticks["mode"] == Mode.CONTROL) | np.isfinite(ticks["u_request"]) | np.isin(ticks["t"], failed_at)
    )
    replayed = np.full(len(in_control), math.nan)
    for tick, row in enumerate(zip(*ticks.values(), strict=True)):
        playback.row = logged = dict(zip(ticks, map(float, row), strict=True))
        observation = loop.sense()
        observation.heat = logged["heat"]
        if in_control[tick]:
            replayed[tick] = loop.ask(panel, observation)
        loop.act(logged["u_request"] if in_control[tick] else 0.0)
        loop.safety.applied = logged["u"]  # the fault detector may have applied a test voltage
        if loop.error:
            break
        for event in events_at.get(logged["t"], ()):
            if event.command:
                try:
                    if steering.apply(msgspec.convert(event.command, Command)):
                        raise InputError("it needs a redesign that the log does not hold")
                except (InputError, msgspec.ValidationError) as error:
                    skipped.append(f"{event.detail} at {event.t:g} s: {error}")
            elif event.kind == "resume":
                loop.renew_safety()
                estimator.reset()
                panel.reset()
    error_text = describe(loop.error) if loop.error else None
    return Replay(
        ticks["t"][in_control], ticks["u_request"][in_control], replayed[in_control], skipped, error_text
    )
