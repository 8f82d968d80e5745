"""The simulated rig, behind the same interface as the real one."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from msgspec.structs import replace

from qube_rt.models.physics.dynamics import input_memory
from qube_rt.models.physics.parameters import default_rig, pack_truth
from qube_rt.rt_core.errors import DeviceError, InputError
from qube_rt.rt_core.protocols import Reading
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Push, Rig
from qube_rt.rt_core.safety.machine import MAX_SILENCE
from qube_rt.sim.faults import Faults
from qube_rt.sim.learned import learned_motion
from qube_rt.sim.sensing import count_sizes, quantise

IGNORED_DELAY = (
    0.1  # of a period. A write this soon after its read adds no delay, so that runs repeat exactly
)


class SimulatedDriver:
    """A driver for a simulated rig. `state` and `touched_hard_stop` are true values, which no controller sees.

    In real time, set `clock`, so that a voltage that is written late also acts late.
    """

    def __init__(self, rig: Rig, period: float, x0: Sequence[float] | None = None) -> None:
        self._joints = len(PLANTS[rig.plant].joints)
        off_centre = sum(fault.size or 0.0 for fault in rig.simulation.faults if fault.kind == "off_centre")
        if any(fault.kind == "wrong_module" for fault in rig.simulation.faults):
            rig, x0 = _with_the_other_module(rig), None
        self.state = np.array(PLANTS[rig.plant].rest if x0 is None else x0, dtype=np.float64)
        self.state[0] += off_centre
        self.touched_hard_stop = self.checking = False
        self.u = self.swing = 0.0
        self.clock: Callable[[], float] | None = None
        self._simulation, self._period, self._latency = rig.simulation, period, rig.true_latency
        self._hard_stop = rig.limits.hard_stop
        cable_shift = off_centre * PLANTS[rig.plant].has_motor
        (self._dynamics, self._p), *later = (
            pack_truth(rig, true | {"theta0": true.get("theta0", 0.0) + cable_shift})
            for _, true in [(0.0, rig.true_parameters), *rig.changed_parameters]
        )
        self._changes = [(at, p) for (at, _), (_, p) in zip(rig.changed_parameters, later, strict=True)]
        self._inputs = np.zeros(input_memory(self._latency + period, period))
        self._offsets = [-off_centre, rig.simulation.alpha_offset, 0.0, 0.0][: len(self.state) // 2]
        self._counts, self._rest = count_sizes(rig), (*PLANTS[rig.plant].rest[: len(self._offsets)], math.pi)
        self._max_gap = math.inf if rig.simulation.strict_timing else max(MAX_SILENCE, period)
        self._learned = learned_motion(rig, period, 1)
        self._enabled = self._started = False
        self._ticks = 0
        self._pushes, self._faults = (
            list(rig.simulation.pushes),
            Faults(rig.simulation.faults, PLANTS[rig.plant]),
        )
        self._read_at = self._delay = self._earlier_u = 0.0
        # Load the compiled code now, not in the first tick.
        self._dynamics.step(self._p, self.state.copy(), self._inputs, 0.0, 0.0, period, 1.0, 0.0, 0.0)
        self._dynamics.motor_current(self._p, 0.0, 0.0)

    def enable(self) -> bool:
        self._enabled, self.u = True, 0.0
        return False

    def read(self, periods: int) -> Reading:
        """The first reading is of the starting state."""
        if periods * self._period - self._delay > self._max_gap + 1e-9:
            # A stall of the host, which would stop a real rig, only pauses this one.
            periods = 1 + int(self._delay / self._period)
        if self._started:
            self.advance(periods)
        self._started = True
        if self.clock:
            self._read_at = self.clock()
        state = self.state.tolist()
        angles = [
            quantise(q + zero, count)
            for q, zero, count in zip(state, self._offsets, self._counts, strict=False)
        ]
        u = self.u * self._faults.motor_gain
        current = self._dynamics.motor_current(self._p, u, state[len(angles)])
        if not self._simulation.faults:
            self.swing = angles[1] - self._rest[1] if len(angles) > 1 else 0.0
            return Reading(tuple(angles), current, periods * self._period)
        both = Reading(
            (*angles, math.pi), current, periods * self._period
        )  # the wrong module may have one joint
        reading = self._faults.apply(both, self._ticks * self._period)
        self.swing = reading.angles[1] - self._rest[1]
        return reading._replace(angles=reading.angles[: self._joints])

    def write(self, u: float) -> None:
        if not math.isfinite(u):
            raise DeviceError(f"refused to write {u}")
        self._earlier_u, self.u = self.u, float(u) if self._enabled else 0.0
        if self.clock and self._started:
            delay = self.clock() - self._read_at
            self._delay = delay if delay > IGNORED_DELAY * self._period else 0.0

    def disable(self) -> None:
        self._enabled, self.u, self._delay = False, 0.0, 0.0

    def close(self) -> None:
        self.disable()

    def move_zero(self, angle: float) -> None:
        """From now on the first joint reads 0 where it has read `angle`."""
        self._offsets[0] -= angle

    def push(self, torque: float, duration: float, on: Literal["arm", "pendulum"]) -> None:
        """Start a push now. It replaces any push that is under way, other than the rig file's."""
        if self._learned:
            raise InputError("a learned model takes no pushes: it knows only what it was shown")
        self._pushes = [*self._simulation.pushes, Push(self._ticks * self._period, torque, duration, on)]

    def advance(self, periods: int) -> None:
        for _ in range(periods):
            u, delay = (self._earlier_u, 0.0) if self._delay >= self._period else (self.u, self._delay)
            if self._learned:  # it takes one voltage a period, so it gets the mean
                u += (self._earlier_u - u) * delay / self._period
                self.touched_hard_stop |= bool(
                    self._learned.step(self.state[None], u * self._faults.motor_gain)[0]
                )
            else:
                self._integrate(u * self._faults.motor_gain, self._latency + delay)
            self._ticks, self._delay = self._ticks + 1, max(self._delay - self._period, 0.0)

    def _integrate(self, u: float, latency: float) -> None:
        on_arm = on_pendulum = 0.0
        start = self._ticks * self._period
        while self._changes and start > self._changes[0][0] - 1e-9:
            self._p = self._changes.pop(0)[1]
        for push in self._pushes:
            overlap = min(start + self._period, push.at + push.duration) - max(start, push.at)
            torque = push.torque * max(overlap, 0.0) / self._period
            if push.on == "pendulum" and len(self._offsets) > 1:
                on_pendulum += torque
            else:
                on_arm += torque
        self.touched_hard_stop |= self._dynamics.step(
            *(self._p, self.state, self._inputs, u),
            *(latency, self._period, self._hard_stop, on_arm, on_pendulum),
        )


def _with_the_other_module(rig: Rig) -> Rig:
    """The default disk in place of the pendulum, or the reverse."""
    other = default_rig(
        next(
            name
            for name in PLANTS
            if PLANTS[name].has_motor and PLANTS[name].joints != PLANTS[rig.plant].joints
        )
    )
    return replace(
        other, latency=rig.true_latency, simulation=replace(rig.simulation, parameters={}, changes=())
    )
