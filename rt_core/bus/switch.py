"""The controllers that a live run can switch between, presented to the loop as one controller."""

import math
from collections.abc import Mapping
from typing import Any

from qube_rt.rt_core.bus.commands import SetParameters
from qube_rt.rt_core.bus.live_parameters import live_parameters
from qube_rt.rt_core.control.contract import signals_of
from qube_rt.rt_core.errors import InputError, unknown
from qube_rt.rt_core.protocols import Controller, Observation


class ControllerSwitch:
    """Takes prepared controllers, of which the first starts active. The signals of inactive ones are NaN."""

    def __init__(self, offered: Mapping[str, Controller]) -> None:
        self.offered = dict(offered)
        self.name = next(iter(offered))
        self._active = offered[self.name]
        self._parameters = {name: live_parameters(controller) for name, controller in offered.items()}
        self._originals: dict[tuple[int, str], tuple[object, str, object]] = {}
        self._blank = {signal: math.nan for each in offered.values() for signal in signals_of(each)}

    @property
    def signals(self) -> dict[str, float]:
        return {**self._blank, **signals_of(self._active)}

    @property
    def parameters(self) -> dict[str, Any]:
        return {name: parameter.value for name, parameter in self._parameters[self.name].items()}

    def reset(self) -> None:
        self._active.reset()

    def step(self, obs: Observation) -> float:
        return self._active.step(obs)

    def switch(self, name: str) -> None:
        if name not in self.offered:
            raise InputError(
                f"{name!r} is not on offer, only {', '.join(self.offered)}. "
                "A run offers more with --offer NAME, --offer all or --monitor"
            )
        self.offered[name].reset()
        self.name, self._active = name, self.offered[name]

    def set(self, command: SetParameters) -> dict[str, Any] | None:
        """Set all of the values or none. If they need a redesign first, set none and return the redesign job."""
        parameters = self._parameters[self.name]
        for name in command.values.keys() - parameters.keys():
            raise unknown(f"live parameter of {self.name}:", name, parameters)
        changes = [
            (parameters[name], parameters[name].checked(name, v)) for name, v in command.values.items()
        ]
        if holders := [parameter.holder for parameter, _ in changes if parameter.redesigned]:
            holder = holders[0]
            if command.designed is None:
                settings = {name: getattr(holder, name) for name in holder.redesigned}
                settings |= {
                    parameter.attribute: value for parameter, value in changes if parameter.redesigned
                }
                return {"function": holder.designer, "settings": settings}
            vars(holder).update(command.designed)
        for parameter, value in changes:
            holder, attribute = parameter.holder, parameter.attribute
            self._originals.setdefault(
                (id(holder), attribute), (holder, attribute, getattr(holder, attribute))
            )
            setattr(holder, attribute, value)
        return None

    def close(self) -> None:
        """Restore the original parameters, so that the next run, or a replay, starts as this one did."""
        for original in self._originals.values():
            setattr(*original)
