"""Gymnasium environments by a rig's name."""

from contextlib import nullcontext
from typing import Any

from gymnasium.envs.registration import EnvSpec

from qube_rt.connecting import check_timing
from qube_rt.remote_session import RemoteSession
from qube_rt.rigs import MAX_SEED, RigSpec, make_rig
from qube_rt.rt_core.connection import Connection
from qube_rt.rt_core.errors import InputError, number, whole_number
from qube_rt.rt_core.estimator import RateFilter
from qube_rt.rt_core.loop import Loop
from qube_rt.rt_core.protocols import Setup
from qube_rt.rt_core.record import Header, Recorder, tick_columns
from qube_rt.rt_core.reference import make_reference
from qube_rt.sim.driver import SimulatedDriver, connect_simulated
from qube_rt.sim.environments import BatchEnv, RigEnv, start_spread
from qube_rt.sim.stepping import Session, SteppedLoop
from qube_rt.sim.variation import start_state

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

    def connect(seed: int) -> Connection:
        actual = make_rig(chosen, vary=seed) if vary else chosen
        start = start_state(chosen.plant, seed, start_spread(setup))
        return connect_simulated(actual, period, SimulatedDriver(actual, period, start))

    def begin(connection: Connection) -> nullcontext[Loop]:
        recorder = Recorder(header, keep=False)
        return nullcontext(Loop(connection, RateFilter[float](), make_reference(0.0), duration, recorder))

    session: Session = (
        SteppedLoop(connect, begin) if chosen.simulated else RemoteSession(chosen, period, duration)
    )
    env = RigEnv(session, setup)
    entry = f"{__name__}:{make_env.__name__}"
    env.spec = EnvSpec("qube_rt/Rig-v0", entry, nondeterministic=not chosen.simulated, kwargs=arguments)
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
    return BatchEnv(rigs, period, number("the duration, in seconds,", duration, period))
