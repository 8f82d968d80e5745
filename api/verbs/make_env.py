"""Gymnasium environments by a rig's name."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium

from qube_rt.rigs import MAX_SEED, RigSpec, make_rig
from qube_rt.rt_core.connection import Connection
from qube_rt.rt_core.control.estimator import RateFilter
from qube_rt.rt_core.control.reference import make_reference
from qube_rt.rt_core.errors import InputError, number, whole_number
from qube_rt.rt_core.log.recorder import Header, Recorder, tick_columns
from qube_rt.rt_core.loop import Loop
from qube_rt.rt_core.protocols import Setup
from qube_rt.sessions.opening import check_start, check_timing, connect_simulated
from qube_rt.sessions.remote import RemoteSession
from qube_rt.sim.driver import SimulatedDriver
from qube_rt.sim.gym.environments import BatchEnv, RigEnv, start_spread
from qube_rt.sim.gym.stepping import SteppedLoop, Stepper
from qube_rt.sim.variation import start_state

ENV_ID = "qube_rt/Rig-v0"
MAX_ENVS = 100_000


def make_env(
    rig: RigSpec = "sim:furuta", *, duration: float = 10.0, period: float = 0.01, vary: bool = False
) -> RigEnv:
    """A simulated or learned rig runs in virtual time. A real one runs in real time, in a process of its own.

    With `vary`, each episode is on a newly varied rig.
    """
    arguments: dict[str, Any] = {"rig": rig, "duration": duration, "period": period, "vary": vary}
    chosen = make_rig(rig)
    make_rig(chosen, vary=0 if vary else None)
    setup = Setup.of(chosen, check_timing(chosen, period, fast=chosen.simulated))
    duration = number("the duration, in seconds,", duration, period)
    header = Header(plant=chosen.plant, period=period, duration=duration, columns=tick_columns(setup.plant))

    def connect(x0: list[float] | None, seed: int) -> Connection:
        actual = make_rig(chosen, vary=seed) if vary else chosen
        start = x0 or start_state(chosen.plant, seed, start_spread(setup))
        connection = connect_simulated(actual, period, SimulatedDriver(actual, period, start))
        connection.get_ready()
        return connection

    def begin(connection: Connection) -> nullcontext[Loop]:
        recorder = Recorder(header, keep=False)
        return nullcontext(Loop(connection, RateFilter[float](), make_reference(0.0), duration, recorder))

    remote = None if chosen.simulated else RemoteSession(chosen, period, duration)

    def session_from(x0: Any) -> Stepper:
        start = check_start(chosen, x0)
        return remote or SteppedLoop(partial(connect, start), begin)

    env = RigEnv(session_from, setup)
    env.spec = replace(gymnasium.spec(ENV_ID), nondeterministic=not chosen.simulated, kwargs=arguments)
    return env


def make_vector_env(
    count: int,
    rig: RigSpec = "sim:furuta",
    *,
    duration: float = 10.0,
    period: float = 0.01,
    vary: bool = False,
    seed: int = 0,
) -> BatchEnv:
    """`count` simulated or learned rigs, stepped together. With `vary` each is varied once, from `seed` up."""
    chosen = make_rig(rig)
    if not chosen.simulated:
        raise InputError("a vector environment needs a simulated or learned rig")
    first = whole_number("the seed", seed, 0, MAX_SEED - MAX_ENVS)
    seeds = range(first, first + whole_number("the count", count, 1, MAX_ENVS))
    rigs = [make_rig(chosen, vary=seed) if vary else chosen for seed in seeds]
    period = check_timing(chosen, period, fast=True)
    return BatchEnv(
        rigs, period, number("the duration, in seconds,", duration, period), partial(check_start, chosen)
    )


def _make_vector(num_envs: int, **arguments: Any) -> BatchEnv:
    return make_vector_env(num_envs, **arguments)


gymnasium.register(ENV_ID, f"{__name__}:make_env", vector_entry_point=f"{__name__}:_make_vector")
