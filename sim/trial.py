"""The swing-up trial: hanging at rest, 10 s, through the ordinary loop."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field

from qube_rt.rt_core.contract import prepare
from qube_rt.rt_core.episode import Episode, Outputs
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.estimator import RateFilter
from qube_rt.rt_core.protocols import Controller, Setup
from qube_rt.rt_core.record import Header, tick_columns
from qube_rt.rt_core.reference import make_reference
from qube_rt.rt_core.rig import Rig
from qube_rt.rt_core.safety import Cause
from qube_rt.rt_core.summary import Summary
from qube_rt.sim.driver import SimulatedDriver, connect_simulated
from qube_rt.sim.variation import start_state, varied

DURATION = 10.0
CATCH_BY = 6.0
COAST = 1.0  # s watched after the motor is off, when the arm may still drift into a stop


@dataclass(frozen=True)
class Trial:
    seed: int
    summary: Summary
    touched_hard_stop: bool

    @property
    def success(self) -> bool:
        caught = self.summary.catch_time
        return self.summary.cause is Cause.FINISHED and caught is not None and caught <= CATCH_BY


@dataclass(frozen=True)
class TrialResults:
    """Times and steady values are medians over all trials; one that never caught counts as infinite."""

    success: float
    catch_time: float
    steady_alpha: float
    steady_theta: float
    steady_u: float
    safety_stops: int
    hard_stops: int
    trials: list[Trial] = field(repr=False)

    @property
    def failed_seeds(self) -> list[int]:
        return [trial.seed for trial in self.trials if not trial.success]


def run_trials(
    controller: Controller, rig: Rig, period: float, seeds: Iterable[int], vary: bool
) -> TrialResults:
    if not rig.simulated or rig.plant != "furuta":
        raise InputError("the swing-up trial needs a simulated pendulum, such as sim:furuta")
    setup = Setup.of(rig, period)
    columns = (*tick_columns(setup.plant), *prepare(controller, setup))
    header = Header(plant=rig.plant, period=period, duration=DURATION, columns=columns)
    trials = [_run_one(controller, varied(rig, seed) if vary else rig, header, seed) for seed in seeds]

    def median(figure: str) -> float:
        values = (getattr(trial.summary, figure) for trial in trials)
        return statistics.median(math.inf if value is None else value for value in values)

    return TrialResults(
        success=statistics.fmean(trial.success for trial in trials),
        catch_time=median("catch_time"),
        steady_alpha=median("steady_alpha"),
        steady_theta=median("steady_error"),
        steady_u=median("steady_u"),
        safety_stops=sum(trial.summary.cause is not Cause.FINISHED for trial in trials),
        hard_stops=sum(trial.touched_hard_stop for trial in trials),
        trials=trials,
    )


def _run_one(controller: Controller, rig: Rig, header: Header, seed: int) -> Trial:
    driver = SimulatedDriver(rig, header.period, start_state(rig.plant, seed))
    connection = connect_simulated(rig, header.period, driver)
    controller.reset()
    run = Episode(connection, header, RateFilter[float](), make_reference(0.0), Outputs()).run(controller)
    driver.advance(round(COAST / header.period))
    return Trial(seed, run.summary, driver.touched_hard_stop)
