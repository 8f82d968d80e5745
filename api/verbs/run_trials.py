"""Running one controller's trials through the ordinary loop, on a simulated rig or an open real one."""

import math
import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from qube_rt.controllers.declarations import raised_by
from qube_rt.factory.records import record_of, trained_files
from qube_rt.rt_core.bus.publisher import Bus
from qube_rt.rt_core.connection import Connection
from qube_rt.rt_core.control.contract import prepare, signals_of
from qube_rt.rt_core.control.estimator import RateFilter
from qube_rt.rt_core.control.preview import WatchedPreview, WithheldPreview
from qube_rt.rt_core.episode import Episode, Outputs
from qube_rt.rt_core.log.recorder import Header, tick_columns
from qube_rt.rt_core.log.writer import claim_log_name
from qube_rt.rt_core.protocols import Controller, Observation, Setup
from qube_rt.rt_core.rig import Rig
from qube_rt.rt_core.safety.causes import Stop
from qube_rt.sessions.opening import connect_simulated
from qube_rt.sim.driver import SimulatedDriver
from qube_rt.sim.evaluation.results import Condition, Trial
from qube_rt.sim.evaluation.trials import Plan, judge, plan_trial, was_raised
from qube_rt.sim.variation import varied
from qube_rt.verbs.run import describe_run, seeded

COAST = 1.0  # s watched after the motor is off, when the arm may still drift into a stop


class Contestant:
    """A prepared controller whose steps are timed, and whose `preview` is watched or else withheld."""

    def __init__(
        self, law: Controller, settings: Mapping[str, Any] | None, rig: Rig, period: float, preview: bool
    ) -> None:
        with seeded(0):
            untouched = _next_draws()
        with seeded(0):
            self._law, self._signals = law, prepare(law, Setup.of(rig, period))
            self._draws = _next_draws() != untouched  # then each trial prepares it, as that seed's run does
        self.fault: Stop | None = None  # of the last trial
        self._record, self._files = record_of(law, settings), trained_files(law)
        self._has_preview, self._raised_by = preview, raised_by(law)

    @property
    def signals(self) -> Mapping[str, float]:
        return signals_of(self._law)

    def prepare(self, setup: Setup) -> None:
        prepare(self._law, setup)

    def reset(self) -> None:
        self._law.reset()
        self._times: list[float] = []

    def step(self, obs: Observation) -> float:
        obs = self._preview.show(obs)
        start = time.perf_counter()
        u = self._law.step(obs)
        self._times.append(time.perf_counter() - start)
        return u

    def attempt(
        self, plan: Plan, seed: int, rig: Connection, logs: Path | None, bus: Bus | None = None
    ) -> Trial:
        estimator, setup = RateFilter[float](), rig.setup
        if logs:
            about = {
                "controller": self._record,
                "reference": plan.reference.record | ({} if self._has_preview else {"preview": False}),
                "estimator": record_of(estimator),
            }
            header = describe_run(
                plan.rig, rig, plan.duration, self._signals, self._files, seed=seed, x0=plan.x0, **about
            )
        else:  # nobody sees the signals or the description
            columns = tick_columns(setup.plant)
            header = Header(
                plant=setup.plant.name, period=setup.period, duration=plan.duration, columns=columns
            )
        log = logs and claim_log_name(logs, f"{self._record['name']}-{plan.task}-{seed}")
        with seeded(seed):
            self._times = []
            self._preview: WatchedPreview | WithheldPreview = (
                WatchedPreview() if self._has_preview else WithheldPreview()
            )
            if self._draws:
                prepare(self._law, setup)
            else:
                self._law.reset()
            run = Episode(rig, header, estimator, plan.reference, Outputs(log or False, True, bus)).run(self)
        self.fault = run.fault()
        tick_time = float(np.quantile(self._times, 0.99)) if self._times else math.inf
        return Trial(
            **msgspec.structs.asdict(judge(plan, run)),
            seed=seed,
            hard_stop=None,
            tick_time=tick_time,
            log=str(log) if log else None,
            looks_ahead=self._preview.used,
            raised_by=self._raised_by if was_raised(plan, run) else None,
        )


def _next_draws() -> tuple[float, float]:
    return random.random(), np.random.random()


@dataclass(frozen=True)
class SimulatedTrials:
    """A job that any process can do. `law` is not prepared yet."""

    law: Controller
    settings: Mapping[str, Any] | None
    rig: Rig
    condition: Condition
    seeds: Sequence[int]
    vary: bool
    preview: bool
    logs: Path | None

    def __call__(self) -> tuple[Condition, list[Trial]]:
        _, task, period, latency = self.condition
        contestant, trials = Contestant(self.law, self.settings, self.rig, period, self.preview), []
        for seed in self.seeds:
            rig = varied(self.rig, seed) if self.vary else self.rig
            if latency is not None:
                rig = replace(rig, simulation=replace(rig.simulation, latency=latency))
            plan = plan_trial(task, rig, seed)
            driver = SimulatedDriver(plan.rig, period, plan.x0)
            trials.append(
                contestant.attempt(plan, seed, connect_simulated(plan.rig, period, driver), self.logs)
            )
            driver.advance(round(COAST / period))
            trials[-1].hard_stop = driver.touched_hard_stop
        return self.condition, trials
