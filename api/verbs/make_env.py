"""Gymnasium environments by a rig's name."""

from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium

from qube_rt.rigs import MAX_SEED, RigSpec, make_rig
from qube_rt.rt_core.connection import Connection
from qube_rt.rt_core.errors import InputError, number, whole_number
from qube_rt.rt_core.protocols import Setup
from qube_rt.sessions.opening import check_start, check_timing
from qube_rt.sessions.remote import RemoteStepper
from qube_rt.sessions.session import Session
from qube_rt.sim.gym.environments import BatchEnv, RigEnv, start_spread
from qube_rt.sim.gym.stepping import SteppedLoop, Stepper
from qube_rt.sim.variation import start_state

ENV_ID = "qube_rt/Rig-v0"
MAX_ENVS = 100_000


def make_env(
    rig: RigSpec = "sim:furuta", *, duration: float = 10.0, period: float | None = None, vary: bool = False
) -> RigEnv:
    """Make a Gymnasium environment. docs/twin.md has its observation, action and reward.

    Args:
        rig: A simulated or learned rig runs in virtual time. A real one runs in real time, in a process of its own.
        duration, period: Of an episode and of a step, in seconds.
        vary: Run each episode on a newly varied rig.

    Raises:
        InputError: If an argument is wrong. A real rig is opened only at the first `reset`.
    """
    arguments: dict[str, Any] = {"rig": rig, "duration": duration, "period": period, "vary": vary}
    chosen = make_rig(rig)
    make_rig(chosen, vary=0 if vary else None)  # raises now if this rig cannot be varied
    period = check_timing(chosen, period, fast=chosen.simulated)
    setup = Setup.of(chosen, period)
    duration = number("the duration, in seconds,", duration, period)

    def connect(session: Session, x0: list[float] | None, seed: int) -> Connection:
        variant = make_rig(chosen, vary=seed) if vary else None
        connection = session.connect(x0 or start_state(chosen.plant, seed, start_spread(setup)), variant)
        connection.get_ready()
        return connection

    remote = None if chosen.simulated else RemoteStepper(chosen, period, duration)

    def stepper_from(x0: Any) -> Stepper:
        start = check_start(chosen, x0)
        if remote:
            return remote
        session = Session(chosen, period, fast=True)
        return SteppedLoop(partial(connect, session, start), partial(session.stepped_episode, duration))

    env = RigEnv(stepper_from, setup)
    env.spec = replace(gymnasium.spec(ENV_ID), nondeterministic=not chosen.simulated, kwargs=arguments)
    return env


def make_vector_env(
    count: int,
    rig: RigSpec = "sim:furuta",
    *,
    duration: float = 10.0,
    period: float | None = None,
    vary: bool = False,
    seed: int = 0,
) -> BatchEnv:
    """Make a Gymnasium vector environment of simulated or learned rigs, which are stepped together.

    Args:
        count: How many rigs.
        rig, duration, period: As for `make_env`.
        vary, seed: Vary each rig once, with seeds from `seed` up.

    Raises:
        InputError: If an argument is wrong, or the rig is real.
    """
    chosen = make_rig(rig)
    if not chosen.simulated:
        raise InputError("a vector environment needs a simulated or learned rig")
    first = whole_number("the seed", seed, 0, MAX_SEED - MAX_ENVS)
    seeds = range(first, first + whole_number("the count", count, 1, MAX_ENVS))
    rigs = [make_rig(chosen, vary=seed) if vary else chosen for seed in seeds]
    period = check_timing(chosen, period, fast=True)
    duration = number("the duration, in seconds,", duration, period)
    return BatchEnv(rigs, period, duration, partial(check_start, chosen))


def _make_vector(num_envs: int, **arguments: Any) -> BatchEnv:
    return make_vector_env(num_envs, **arguments)


gymnasium.register(ENV_ID, f"{__name__}:make_env", vector_entry_point=f"{__name__}:_make_vector")
