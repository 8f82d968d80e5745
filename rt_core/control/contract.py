"""Checking that a controller follows the protocol: before a run, in a tick, and in users' tests."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from qube_rt.rt_core.control.reference import Reference, make_reference
from qube_rt.rt_core.errors import InputError, QubeError
from qube_rt.rt_core.io.user_code import describe
from qube_rt.rt_core.log.recorder import tick_columns
from qube_rt.rt_core.protocols import Controller, Observation, Reading, Setup

MAX_SIGNALS = 256
CHECK_TICKS = 300


class ContractError(QubeError, AssertionError):
    """`check_controller` found that a controller breaks the protocol. The message says how."""


def as_number(value: Any) -> float:
    """Convert a real number, or an array or tensor that holds just one, to a float."""
    if type(value) is float:
        return value
    item = value.item() if hasattr(value, "item") and math.prod(value.shape) == 1 else value
    if isinstance(item, bool) or not isinstance(item, int | float):
        raise TypeError(f"step() must return one number, not {type(value).__name__}")
    return float(item)


def signals_of(controller: Controller) -> Mapping[str, float]:
    return getattr(controller, "signals", {})


def signal_values(controller: Controller, names: Sequence[str]) -> list[float]:
    signals = signals_of(controller)
    return [float(signals[name]) for name in names]


def prepare(controller: Controller, setup: Setup) -> tuple[str, ...]:
    """Design and reset the controller. Returns the names of its signals."""
    name = type(controller).__name__
    for method in ("reset", "step"):
        if not callable(getattr(controller, method, None)):
            raise InputError(f"{name} has no {method}() method. A controller needs reset() and step(obs)")
    try:
        if hasattr(controller, "unsuited_to") and (reason := controller.unsuited_to(setup.plant)):
            raise InputError(reason)
        if hasattr(controller, "prepare"):
            controller.prepare(setup)
        controller.reset()
    except QubeError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{name} failed to get ready: {describe(error)}") from error
    signals = signals_of(controller)
    if not isinstance(signals, Mapping) or len(signals) > MAX_SIGNALS:
        raise InputError(f"{name}.signals must be a dict of at most {MAX_SIGNALS} numbers")
    for signal in signals:
        # Names become CSV headings and MATLAB variables.
        if not re.fullmatch(r"[A-Za-z]\w{0,62}", str(signal), re.ASCII):
            raise InputError(f"name the signal {signal!r} with letters, digits and _, starting with a letter")
        # "file" and "allow_pickle" are arguments of numpy.savez.
        if signal in (*tick_columns(setup.plant), "seq", "file", "allow_pickle"):
            raise InputError(f"the signal name {signal!r} is taken. Choose another")
    return tuple(signals)


def synthetic_observation(
    setup: Setup, state: Sequence[float], reference: Reference, t: float = 0.0
) -> Observation:
    """A synthetic observation of `state`, for calling a controller with no rig."""
    reading = Reading(tuple(state[: len(setup.plant.joints)]), 0.0, setup.period)
    x = np.array(state, dtype=np.float64)
    return Observation(t, x, reference(t), reading, 0.0, 0.0, setup.period, setup.limits, reference)


def warm_up(controller: Controller, setup: Setup, reference: Reference) -> None:
    """Step the controller at rest and upright, then reset it, so that no real tick compiles or imports."""
    for state in (setup.plant.rest, setup.plant.target):
        for _ in range(2):
            as_number(controller.step(synthetic_observation(setup, state, reference)))
    controller.reset()


def check(controller: Controller, setup: Setup) -> None:
    """Raise ContractError unless the outputs are finite, and are the same again after `reset`."""
    signals = prepare(controller, setup)
    passes = []
    for _ in range(2):
        controller.reset()
        passes.append([_checked_step(controller, signals, obs) for obs in _test_observations(setup)])
    for tick, (first, second) in enumerate(zip(*passes, strict=True)):
        if first != second:
            raise ContractError(
                f"after reset() the same observations gave {second:g} instead of {first:g} at tick {tick}. "
                "Clear all state, and seed any random numbers, in reset()"
            )


def _test_observations(setup: Setup) -> Iterator[Observation]:
    """The rest and the target, then random ones from tiny to the edge of the limits."""
    generator = np.random.default_rng(0)
    plant, target = setup.plant, np.array(setup.plant.target)
    reference = make_reference(f"sine:{0.5 * plant.scales[0]},0.5")
    first = min(setup.limits.arm, math.pi if plant.joints[0] in plant.wraps else 10.0 * plant.scales[0])
    reach = np.r_[first, math.pi * np.array(plant.scales[1:]), 30.0 * np.array(plant.scales) / plant.slowness]
    states = [list(plant.rest), list(plant.target)]
    for scale in np.geomspace(1e-3, 1, CHECK_TICKS):
        states.append((target + scale * generator.uniform(-reach, reach)).tolist())
    return (
        synthetic_observation(setup, state, reference, tick * setup.period)
        for tick, state in enumerate(states)
    )


def _checked_step(controller: Controller, signals: tuple[str, ...], obs: Observation) -> float:
    where = f"at x = {np.round(obs.x, 3).tolist()}"
    try:
        request = as_number(controller.step(obs))
        signal_values(controller, signals)
    except Exception as error:
        raise ContractError(f"step() failed {where}: {describe(error)}") from error
    if not math.isfinite(request):
        raise ContractError(f"step() returned {request} {where}")
    if unrecorded := set(signals_of(controller)) - set(signals):
        raise ContractError(f"the signals {sorted(unrecorded)} are not recorded unless reset() creates them")
    return request
