"""A study's loop on a rig: ask, run, judge, tell."""

import logging
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from qube_rt.controllers.swingup.engagement import RELEASE
from qube_rt.controllers.tuner.costs import Cost, Scoring
from qube_rt.controllers.tuner.search.space import Values, values_text
from qube_rt.controllers.tuner.study import Study
from qube_rt.controllers.tuner.task import Task
from qube_rt.rt_core.episode import Prepared
from qube_rt.rt_core.errors import DeviceError, InputError, QubeError
from qube_rt.rt_core.log.run import Interrupted, Run
from qube_rt.rt_core.safety.causes import TOLERATED_IN_TUNING, Cause, Stop

logger = logging.getLogger("qube_rt")

RAISED, CATCH_SLACK = 0.3, 0.5  # |α| in rad that counts as raised; s allowed beyond the first good trial's
RAISING_TIME, RAISING_SHARE = 4.0, 0.4  # s, and at most this share of a trial, left unscored for a swing-up

Builder: TypeAlias = Callable[[Values], Prepared]
Runner: TypeAlias = Callable[[Prepared], Run | Stop]  # a Stop if that came before the trial


def run_trials(study: Study, trials: int, task: Task, build: Builder, run: Runner) -> None:
    """Run trials until the study has `trials` of them, or is stopped."""
    try:
        while study.done < trials and _try_next(study, build, task, run):
            logger.info("%s", _progress(study, trials))
    finally:
        if study.path and study.done < trials:
            logger.warning(
                "%s has %d of %d trials. Repeat the command to go on.", study.path, study.done, trials
            )


def _try_next(study: Study, build: Builder, task: Task, run: Runner) -> bool:
    """One trial. Returns whether to go on."""
    values = study.ask()
    try:
        prepared = build(values)
    except InputError as error:  # each range is fine alone, but not these values together
        study.tell(values, None, failure=f"refused: {error}")
        return True
    try:
        result = run(prepared)
    except Interrupted as interruption:
        if interruption.run.header.controller == prepared.record:
            _record(study, values, task, interruption.run)
        raise
    if isinstance(result, Run):
        _record(study, values, task, result)
    if stop := result.fault(TOLERATED_IN_TUNING) if isinstance(result, Run) else result:
        if stop.cause.asked_for:
            return False
        raise DeviceError(f"the study ended with the motor off, on {stop.cause}: {stop.detail}")
    check_start_worked(study, ", or pass --bold" * task.rig.simulated)
    return True


def check_start_worked(study: Study, advice: str) -> None:
    """After a trial: a careful study cannot go on until it has a good one."""
    if study.record.careful and not study.first:
        raise QubeError(
            f"the starting values do not work ({study.trials[-1].failure}), so there is nothing to widen from. "
            f"Give values that do with --set{advice}"
        )


def _record(study: Study, values: Values, task: Task, run: Run) -> None:
    """Tell the study the result, unless the trial was cut short by something other than its values."""
    if not (run.summary.cause.may_go_on or run.summary.cause is TOLERATED_IN_TUNING):
        return
    if run.error and not study.done:
        raise QubeError(f"in the first trial, {run.summary.detail}") from run.error
    if not study.done and run.summary.catch_time is not None and run.summary.cause is Cause.FINISHED:
        study.record.balances = True
    cost, failure = judge(run, task.cost, study.record.balances, task.rig.limits.voltage)
    if cost is not None and study.record.balances and "catch" not in task.cost.weights:
        # The swing-up goes unscored, so gains that barely catch the pendulum would otherwise win.
        raised_in = float(run.t[run.plant.fall(run.x, run.reference) > RAISED].max(initial=0.0))
        if study.record.raised_in is None:
            study.record.raised_in = raised_in
        elif raised_in > study.record.raised_in + CATCH_SLACK * run.plant.slowness:
            cost, failure = None, f"the pendulum was not steady until {raised_in:.1f} s"
    study.tell(values, cost, failure=failure, log=str(run.log.resolve()) if run.log else None)


def judge(run: Run, cost: Cost, balances: bool, voltage: float) -> tuple[float | None, str]:
    """The cost, or why this is a bad trial."""
    if run.summary.cause is not Cause.FINISHED:
        return None, f"{run.summary.cause}: {run.summary.detail}"
    first = 0
    if balances:
        down = run.plant.fall(run.x, run.reference) > RELEASE
        if down[0]:
            unscored = min(RAISING_TIME * run.plant.slowness, RAISING_SHARE * run.summary.duration)
            first = int(np.searchsorted(run.t, unscored - 1e-9))
        if down[first if cost.weights.keys() - {"catch"} else -1 :].any():
            return None, "the pendulum was not held up"
    value = cost(Scoring(run, first, voltage))
    if not math.isfinite(value):
        return None, "the pendulum was not caught" if "catch" in cost.weights else f"the cost was {value}"
    return value, ""


def _progress(study: Study, trials: int) -> str:
    trial = study.trials[-1]
    outcome = f"bad, {trial.failure}" if trial.cost is None else f"cost {trial.cost:.5g}"
    return f"{study.done:>{len(str(trials))}}/{trials}  {values_text(trial.values)}  {outcome}"
