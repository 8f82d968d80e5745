"""Turning the names that a user asks to tune into ranges, and into starting (`working`) values."""

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from qube_rt.controllers.declarations import BALANCE_PREFIX, declared, own_settings, wrapped
from qube_rt.controllers.tuner.search.space import Range, RangeSpec, Space, Values, make_range, split_entry
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.protocols import Controller

ParameterSpec: TypeAlias = "Mapping[str, RangeSpec | None] | Iterable[str] | None"

FACTOR = 3.0  # a default range runs from this many times smaller to this many times larger


def as_mapping(parameters: ParameterSpec) -> "dict[str, RangeSpec | None]":
    if isinstance(parameters, Mapping):
        return dict(parameters)
    return dict.fromkeys([parameters] if isinstance(parameters, str) else parameters or ())


@dataclass
class Parameters:
    """The parameters of a study. `controller` has been prepared with the `given` settings.

    `fixed` holds the settings that are not tuned, and the whole of each vector whose entries are.
    """

    controller: Controller
    given: Mapping[str, Any]
    is_instance: bool  # the user gave an instance, so values come from its attributes and not its constructor
    unknown: set[str]  # required constructor arguments that are tuned, and so far hold placeholders
    ranges: dict[str, Range] = field(default_factory=dict)
    working: Values = field(default_factory=dict)
    chosen: set[str] = field(default_factory=set)  # the parameters whose working values were given

    def __post_init__(self) -> None:
        self.fixed = dict(self.given)
        self._names: set[str] = set()

    @staticmethod
    def placeholders(
        kind: object, wanted: "Mapping[str, RangeSpec | None]", given: Mapping[str, Any]
    ) -> Values:
        """The middle of its range, for each tuned argument that a class cannot be made without."""
        arguments = inspect.signature(kind).parameters if isinstance(kind, type) else {}
        needed = {name for name, argument in arguments.items() if argument.default is argument.empty}
        needed -= {name.removeprefix(BALANCE_PREFIX) for name in given}
        ranges = {
            n: s for n, s in wanted.items() if n.removeprefix(BALANCE_PREFIX) in needed and s is not None
        }
        return Space(ranges).values(np.full(len(ranges), 0.5)) if ranges else {}

    @property
    def works_in_range(self) -> bool:
        return all(name in self.working and r.holds(self.working[name]) for name, r in self.ranges.items())

    @property
    def tunes_raising(self) -> bool:
        """Whether only a wrapper's law for raising the pendulum is tuned."""
        controller = self.controller
        own = (self._owner(split_entry(name)[0])[0] is controller for name in self.ranges)
        return wrapped(controller) is not None and hasattr(controller, "raised_by") and all(own)

    def start(self, careful: bool) -> Values | None:
        """The first trial. Unless `careful`, a value that the user did not give is moved into its range."""
        working = self.working
        if missing := [name for name in self.ranges if name not in working]:
            if careful:
                raise InputError(
                    f"a careful study starts from values that work. Give {missing[0]} with --set"
                )
            return None
        return {
            name: working[name] if careful or name in self.chosen else min(max(working[name], r.low), r.high)
            for name, r in self.ranges.items()
        }

    def add_usual(self, of_balancer: bool) -> None:
        """Add what the controller declares as `tunable`."""
        controller = wrapped(self.controller) if of_balancer else self.controller
        if not (names := getattr(controller, "tunable", ())):
            raise InputError(f"say what to tune in {type(controller).__name__}, as in --param NAME=LOW:HIGH")
        for name in as_mapping(names):
            self.add(BALANCE_PREFIX * (of_balancer and name in own_settings(self.controller)) + name, None)

    def add(self, name: str, spec: "RangeSpec | None") -> None:
        """A vector's name stands for each of its entries. With no `spec`, the range surrounds the working value."""
        setting, index = split_entry(name)
        owner, own_name, aliases = self._owner(setting)
        self._names.add(own_name)
        for overriding, ignored in declared(owner, "overrides").items():
            given = overriding in self._names or getattr(owner, overriding, None) is not None
            if given and self._names.intersection(ignored):
                raise InputError(
                    f"{' and '.join(ignored)} have no effect once {overriding} is given. "
                    f"Tune {overriding}, or else leave it out"
                )
        key = next((alias for alias in aliases if alias in self.given), None)
        value = self.given[key] if key else self._held(owner, own_name)
        value = declared(owner, "designed").get(own_name) if value is None else value
        entries = None if value is None else _numbers(setting, value)
        for alias in aliases:
            self.fixed.pop(alias, None)
        if entries is None or not entries.ndim:
            if index is not None:
                raise InputError(
                    f"{setting} is not a known vector. Give all of it, as in --set {setting}=1,2"
                )
            named = {name: None if entries is None else entries.item()}
        else:
            self.fixed[setting] = entries.tolist()
            if index is not None and index >= entries.size:
                raise InputError(f"there is no {name}: {setting} has {entries.size} entries, counted from 0")
            every = [i for i in range(entries.size) if spec is not None or entries.flat[i]] or [0]
            named = {f"{setting}[{i}]": entries.flat[i].item() for i in (every if index is None else [index])}
        for each, working in named.items():
            if spec is None and not working:
                raise InputError(
                    f"{each} has no value to set a range by. Check the name, or give --param {each}=LOW:HIGH"
                )
            self.ranges[each] = (
                _usual_range(owner, own_name, working or 0) if spec is None else make_range(each, spec)
            )
            if working is not None:
                self.working[each] = working
            if key:
                self.chosen.add(each)

    def _owner(self, setting: str) -> tuple[Controller, str, list[str]]:
        """The controller that takes a setting, its own name for it, and the names by which it may be given."""
        if (inner := wrapped(self.controller)) is None or setting in (own := own_settings(self.controller)):
            return self.controller, setting, [setting]
        name = setting.removeprefix(BALANCE_PREFIX)
        return inner, name, [BALANCE_PREFIX + name, *[name] * (name not in own)]

    def _held(self, owner: Controller, name: str) -> Any:
        """A setting's present value. The constructor's default comes first, as the attribute may be scaled."""
        if {name, BALANCE_PREFIX + name} & self.unknown:
            return None
        argument = None if self.is_instance else inspect.signature(type(owner)).parameters.get(name)
        if argument and argument.default is not None and argument.default is not argument.empty:
            return argument.default
        return getattr(owner, name, None)


def _usual_range(controller: Controller, name: str, value: float) -> Range:
    """The range that the controller declares, or else one around the working `value`, which is not 0."""
    span = declared(controller, "tuning_ranges").get(name, FACTOR)
    if not isinstance(span, int | float):
        given = make_range(name, span)
        return Range(min(value, given.low), max(value, given.high), given.step, given.log)
    low, high = (float(f"{end:.3g}") for end in sorted([value / span, value * span]))
    return Range(low, high, log=True)


def _numbers(name: str, value: Any) -> "np.ndarray[Any, Any]":
    entries = np.asarray(value)
    if entries.dtype.kind not in "iuf":
        raise InputError(f"{name} is not a number, so it cannot be tuned")
    return entries
