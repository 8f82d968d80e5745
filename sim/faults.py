"""Fault injection for a simulated rig: altering its readings and its motor's gain."""

from qube_rt.rt_core.errors import DeviceError
from qube_rt.rt_core.plant import Plant
from qube_rt.rt_core.protocols import Reading, Status
from qube_rt.rt_core.rig import FAULTY_JOINTS, Fault

_FLAGS = {"amplifier": Status.AMPLIFIER_FAULT, "stall": Status.STALL}
_MOTOR_GAINS = {"reversed_motor": -1.0, "dead_motor": 0.0}


class Faults:
    """`motor_gain` multiplies the voltage: 1 if healthy, 0 if dead, -1 if reversed, as of the last reading."""

    def __init__(self, faults: tuple[Fault, ...], plant: Plant) -> None:
        self._faults, self._count, self._joints = faults, plant.resolution[0], plant.joints
        self._onsets: dict[Fault, tuple[float, ...]] = {}  # the angles when each fault began
        self._last: tuple[float, ...] = ()
        self.motor_gain = 1.0

    def apply(self, reading: Reading, t: float) -> Reading:
        """What the rig reports at time `t`, in place of this true reading."""
        angles, current, status = list(reading.angles), reading.current, reading.status
        self.motor_gain = 1.0
        for fault in self._faults:
            kind, since = fault.kind, t - (fault.at or 0.0)
            if since < -1e-9:
                continue
            onset = self._onsets.setdefault(fault, self._last or reading.angles)
            if kind == "lost_device":
                raise DeviceError("the simulated rig was unplugged")
            if kind in _FLAGS:
                status |= _FLAGS[kind]
            elif kind in _MOTOR_GAINS:
                self.motor_gain *= _MOTOR_GAINS[kind]
                current *= _MOTOR_GAINS[kind]
            elif kind == "slipping_encoder":
                angles[0] += round((fault.size or 0.0) * since) * self._count
            elif (joint := FAULTY_JOINTS.get(kind)) is not None:
                joint = self._joints.index(fault.joint) if fault.joint else joint
                backwards = 2 * onset[joint] - angles[joint]
                angles[joint] = onset[joint] if kind.startswith("frozen") else backwards
        self._last = tuple(angles)
        return Reading(self._last, current, reading.dt, status)
