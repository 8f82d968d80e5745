"""Applying a command between two ticks, in a live run and in its replay alike."""

from typing import Any

import msgspec

from qube_rt.rt_core.bus.commands import (
    Command,
    PushRig,
    SetParameters,
    SetReference,
    Switch,
    describe_command,
)
from qube_rt.rt_core.bus.switch import ControllerSwitch
from qube_rt.rt_core.connection import Connection
from qube_rt.rt_core.control.reference import check_reach, shape_from
from qube_rt.rt_core.errors import InputError, number
from qube_rt.rt_core.log.recorder import Event, Recorder
from qube_rt.rt_core.loop import Loop
from qube_rt.rt_core.safety.machine import Mode


class CommandHandler:
    """Applies commands to a loop, its controllers and its rig, and records each as an event."""

    def __init__(self, panel: ControllerSwitch, loop: Loop, rig: Connection, recorder: Recorder) -> None:
        self._panel, self._loop, self._recorder, self._setup = panel, loop, recorder, rig.setup
        self._push = getattr(rig.driver, "push", None)
        self._nudge = rig.setup.plant.default("push.nudge")
        self._hardest_push = rig.setup.plant.hardest_push

    @property
    def t(self) -> float:
        """The time of the last tick, after which a command applies."""
        return self._recorder.t

    @property
    def state(self) -> dict[str, Any]:
        panel = self._panel
        return {
            "controller": panel.name,
            "offered": list(panel.offered),
            "parameters": panel.parameters,
            "reference": self._loop.reference.record["spec"],
            "missed": self._loop.missed,
            "nudge": self._nudge if self._push else None,
        }

    def apply(self, command: Command) -> dict[str, Any] | None:
        """Apply a command, or return the redesign job that must be done first. Raises InputError if refused."""
        loop, t = self._loop, self.t
        if loop.safety.mode is not Mode.CONTROL:
            raise InputError("the run has stopped, or is resting")
        match command:
            case SetReference():
                reference = shape_from(command.spec, t)
                check_reach(reference, self._setup.limits.arm)
                loop.reference = reference
            case SetParameters():
                if job := loop.between_ticks(self._panel.set, command):
                    return job
            case Switch():
                loop.between_ticks(self._panel.switch, command.controller)
            case PushRig():
                if not self._push:
                    raise InputError("only a simulated rig can be pushed")
                if command.torque is None:
                    command.torque = self._nudge
                number("a push's torque", command.torque, -self._hardest_push, self._hardest_push)
                self._push(command.torque, command.duration, command.on)
        self._recorder.event(
            Event(t, "command", None, describe_command(command), msgspec.to_builtins(command))
        )
        return None
