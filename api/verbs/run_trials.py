"""Running one controller's trials through the ordinary loop, on a simulated rig or an open real one."""

import math
import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import msgspec
import numpy as np
from msgspec.structs import replace

from qube_rt.controllers.declarations import raised_by
from qube_rt.factory.records import record_of, trained_files
from qube_rt.rt_core.control.contract import prepare, signals_of
from qube_rt.rt_core.control.preview import WatchedPreview, WithheldPreview
from qube_rt.rt_core.episode import Outputs, Prepared
from qube_rt.rt_core.log.writer import claim_log_name
from qube_rt.rt_core.protocols import Controller, Observation, Setup
from qube_rt.rt_core.rig import Rig
from qube_rt.rt_core.safety.causes import Stop
from qube_rt.sessions.seeding import seeded
from qube_rt.sessions.session import Session
from qube_rt.sim.driver import SimulatedDriver
from qube_rt.sim.evaluation.results import Condition, Trial
from qube_rt.sim.evaluation.trials import TrialPlan, judge, plan_trial, was_raised
from qube_rt.sim.variation import varied

COAST = 1.0  # s simulated after the motor is off, when the arm may still drift into a stop


class ControllerUnderTest:
    """A prepared controller whose steps are timed, and whose use of `preview` is recorded or prevented."""

    def __init__(
        self, law: Controller, settings: Mapping[str, Any] | None, rig: Rig, period: float, preview: bool
    ) -> None:
        with seeded(0):
            first_draws = _next_draws()
        with seeded(0):
            self._law, self._signals = law, prepare(law, Setup.of(rig, period))
            # If `prepare` draws random numbers, each trial calls it again, as that seed's own run would.
            self._draws = _next_draws() != first_draws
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

    def run_trial(self, session: Session, plan: TrialPlan, seed: int, logs: Path | None) -> Trial:
        """Run and judge one trial. `logs` is the folder for its log."""
        setup = session.connect(plan.x0, plan.rig).setup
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
            if log:
                prepared = Prepared(self, self._signals, self._record, self._files)
                described = plan.reference.record | ({} if self._has_preview else {"preview": False})
                outputs = Outputs(log, overwrite=True)
                run = session.run(
                    prepared, plan.duration, plan.reference, outputs, seed=seed, reference=described
                )
            else:  # with no log, the signals and the full header are not needed
                run = session.episode(plan.duration, plan.reference, Outputs()).run(self)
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
        tested, trials = ControllerUnderTest(self.law, self.settings, self.rig, period, self.preview), []
        session = Session(self.rig, period, fast=True)
        for seed in self.seeds:
            rig = varied(self.rig, seed) if self.vary else self.rig
            if latency is not None:
                rig = replace(rig, simulation=replace(rig.simulation, latency=latency))
            trials.append(tested.run_trial(session, plan_trial(task, rig, seed), seed, self.logs))
            driver = cast(SimulatedDriver, session.connection.driver)
            driver.advance(round(COAST * session.connection.setup.plant.slowness / period))
            trials[-1].hard_stop = driver.touched_hard_stop
        return self.condition, trials
