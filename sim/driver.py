"""The simulated rig, behind the same interface as the real one."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from qube_rt.models import dynamics
from qube_rt.models.brake import ModelBrake
from qube_rt.models.parameters import pack_truth
from qube_rt.rt_core.connection import Connection
from qube_rt.rt_core.errors import DeviceError, InputError
from qube_rt.rt_core.pacing import DeadlinePacer, VirtualPacer
from qube_rt.rt_core.plant import PLANTS
from qube_rt.rt_core.protocols import Reading, Setup, Status
from qube_rt.rt_core.rig import Push, Rig
from qube_rt.rt_core.safety import MAX_SILENCE
from qube_rt.sim.learned import learned_motion
from qube_rt.sim.sensing import quantise

_STATUS = {"amplifier": Status.AMPLIFIER_FAULT, "stall": Status.STALL}


class SimulatedDriver:
    """`state` and `touched_hard_stop` are the truth, for judging a run. No controller sees them."""

    def __init__(self, rig: Rig, period: float, x0: Sequence[float] | None = None) -> None:
        self.state = np.array(PLANTS[rig.plant].rest if x0 is None else x0, dtype=np.float64)
        self.touched_hard_stop = False
        self.u = 0.0
        self._simulation, self._period, self._latency = rig.simulation, period, rig.true_latency
        self._hard_stop = rig.limits.hard_stop
        self._kind, self._p = pack_truth(rig)
        self._changes = [(at, pack_truth(rig, changed)[1]) for at, changed in rig.changed_parameters]
        self._inputs = np.zeros(dynamics.input_memory(self._latency, period))
        self._offsets = (0.0, rig.simulation.alpha_offset)[: len(self.state) // 2]
        self._patience = math.inf if rig.simulation.strict_timing else max(MAX_SILENCE, period)
        self._learned = learned_motion(rig, period, 1)
        self._enabled = self._started = False
        self._ticks = 0
        self._pushes = list(rig.simulation.pushes)
        self._reading: Reading | None = None
        # Load the compiled code now, not in the first tick.
        dynamics.step(self._kind, self._p, self.state.copy(), self._inputs, 0.0, 0.0, period, 1.0, 0.0, 0.0)
        dynamics.motor_current(self._kind, self._p, 0.0, 0.0)

    def enable(self) -> bool:
        self._enabled, self.u = True, 0.0
        return False

    def read(self, periods: int) -> Reading:
        """The first reading is of the starting state."""
        if periods * self._period > self._patience + 1e-9:
            periods = 1  # a stall that would stop a real rig only pauses this one
        if self._started:
            self.advance(periods)
        self._started = True
        state, counts = self.state.tolist(), self._simulation.counts_per_turn
        angles = tuple(
            [quantise(q + offset, counts) for q, offset in zip(state, self._offsets, strict=False)]
        )
        current = dynamics.motor_current(self._kind, self._p, self.u, state[len(angles)])
        reading = Reading(angles, current, periods * self._period)
        self._reading = self._with_faults(reading) if self._simulation.faults else reading
        return self._reading

    def write(self, u: float) -> None:
        if not math.isfinite(u):
            raise DeviceError(f"refused to write {u}")
        self.u = float(u) if self._enabled else 0.0

    def disable(self) -> None:
        self._enabled, self.u = False, 0.0

    def close(self) -> None:
        self.disable()

    def push(self, torque: float, duration: float, on: Literal["arm", "pendulum"]) -> None:
        """From now. It replaces a push that is under way, other than the rig file's."""
        if self._learned:
            raise InputError("a learned model takes no pushes: it knows only what it was shown")
        self._pushes = [*self._simulation.pushes, Push(self._ticks * self._period, torque, duration, on)]

    def advance(self, periods: int) -> None:
        for _ in range(periods):
            if self._learned:
                self.touched_hard_stop |= bool(self._learned.step(self.state[None], self.u)[0])
            else:
                self._integrate()
            self._ticks += 1

    def _integrate(self) -> None:
        on_arm = on_pendulum = 0.0
        start = self._ticks * self._period
        while self._changes and start > self._changes[0][0] - 1e-9:
            self._p = self._changes.pop(0)[1]
        for push in self._pushes:
            overlap = min(start + self._period, push.at + push.duration) - max(start, push.at)
            torque = push.torque * max(overlap, 0.0) / self._period
            if push.on == "pendulum" and len(self._offsets) == 2:
                on_pendulum += torque
            else:
                on_arm += torque
        self.touched_hard_stop |= dynamics.step(
            *(self._kind, self._p, self.state, self._inputs, self.u),
            *(self._latency, self._period, self._hard_stop, on_arm, on_pendulum),
        )

    def _with_faults(self, reading: Reading) -> Reading:
        for fault in self._simulation.faults:
            if self._ticks * self._period < fault.at - 1e-9:
                continue
            if fault.kind == "lost_device":
                raise DeviceError("the simulated rig was unplugged")
            if fault.kind != "frozen_encoder":
                reading = reading._replace(status=reading.status | _STATUS[fault.kind])
            elif self._reading:
                reading = reading._replace(angles=(self._reading.angles[0], *reading.angles[1:]))
        return reading


def connect_simulated(rig: Rig, period: float, driver: SimulatedDriver, fast: bool = True) -> Connection:
    setup = Setup.of(rig, period)
    pacer = VirtualPacer() if fast else DeadlinePacer(period)
    return Connection(setup, driver, pacer, ModelBrake(setup), rig.simulation.strict_timing)
