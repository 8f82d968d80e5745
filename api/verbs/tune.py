"""Tuning a controller: from names to a study, and its trials on a rig."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from qube_rt.controllers.tuner.costs import CostSpec
from qube_rt.controllers.tuner.parameters import ParameterSpec, as_mapping
from qube_rt.controllers.tuner.search.space import Values, make_range
from qube_rt.controllers.tuner.storage.resuming import back_up, resumed, usual_path
from qube_rt.controllers.tuner.study import BETA, MAX_TRIALS
from qube_rt.controllers.tuner.study import Study as Study
from qube_rt.controllers.tuner.task import Task, is_upright
from qube_rt.controllers.tuner.trials import run_trials
from qube_rt.factory.candidate import Candidate
from qube_rt.factory.lookup import ControllerSpec
from qube_rt.rigs import RigSpec, make_rig
from qube_rt.rt_core.control.reference import ReferenceSpec
from qube_rt.rt_core.episode import LOG_FOLDER, Outputs, Prepared
from qube_rt.rt_core.errors import whole_number
from qube_rt.rt_core.io.destinations import check_apart, protecting_inputs
from qube_rt.rt_core.io.files import PathLike, as_path
from qube_rt.rt_core.log.run import Run
from qube_rt.rt_core.protocols import Setup
from qube_rt.rt_core.safety.causes import Stop
from qube_rt.sessions.opening import check_start, check_timing
from qube_rt.sessions.session import Session
from qube_rt.sim.variation import start_state

logger = logging.getLogger("qube_rt")


def load_study(path: PathLike) -> Study:
    """Open a study's file. Whatever the study is then told is saved there."""
    return Study.load(path)


def tune(
    controller: ControllerSpec | None = None,
    rig: RigSpec = "sim:furuta",
    params: ParameterSpec = None,
    *,
    trials: int = 25,
    cost: CostSpec | None = None,
    reference: "ReferenceSpec | None" = None,
    duration: float | None = None,
    period: float | None = None,
    fast: bool = False,
    x0: Sequence[float] | None = None,
    settings: Mapping[str, Any] | None = None,
    balance: ControllerSpec | None = None,
    careful: bool | None = None,
    beta: float = BETA,
    seed: int = 0,
    earlier: PathLike | None = None,
    operator: bool = False,
    out: PathLike | None = None,
    overwrite: bool = False,
    log: bool | None = None,
    check: Callable[[Study], None] = lambda study: None,
) -> Study:
    """Search `params` for the values that cost least, until the study has `trials` trials.

    docs/tuning.md explains the ranges, the costs and the search.

    Args:
        controller, rig, reference, duration, period, fast, x0, settings, balance: As for `run`, for each trial.
            By default it is 10 s of a square wave on the Qube, and in proportion on another plant.
        params: The parameters' names, or a dict of their ranges. By default, those that the controller declares.
        trials: How many the study should have in all.
        cost: Weighted terms, or a function of a `Run`.
        careful: Keep each trial near a good one. It is the default on hardware, and when balancing.
        beta: How much the search explores.
        seed: For the search, and for a simulated rig's starts.
        earlier: Another study, to learn from.
        operator: Open no rig, and return the study, to `ask` and `tell`.
        out: The study's file. If it holds this same study, that goes on. With `fast`, there is none by default.
        overwrite: Let a different study replace `out`, of which a backup is kept.
        log: Whether each trial is logged. By default, unless `fast`.
        check: Called with the study, new or resumed, before anything is run or written.

    Returns:
        The study. Its `best` is the result.

    Raises:
        InputError: If an argument is wrong.
        DeviceError: If the rig fails. The study's file keeps the trials so far.
        QubeError: If a careful study's starting values do not work.
    """
    with protecting_inputs({"--out": out}):
        rig, wanted = make_rig(rig), as_mapping(params)
        check_apart({"--out": out}, [earlier, rig.simulation.model])
        period = check_timing(rig, period, fast)
        whole_number("the number of trials", trials, 1, MAX_TRIALS)
        start = check_start(rig, x0)
        search: dict[str, Any] = {"beta": beta, "seed": seed}
        if operator and controller is None:
            study, label = _bare_study(wanted, dict(settings or {}), careful, search), ""
        else:
            setup = Setup.of(rig, period)
            candidate = Candidate.of(controller, settings, balance, setup, start)
            if candidate.starts_upright and rig.simulated:
                start = start or list(setup.plant.target)
            parameters, label = candidate.parameters(wanted), candidate.label
            raising = parameters.tunes_raising
            task = Task.of(rig, period, start, cost, reference, duration, raising)
            balances = candidate.balances or is_upright(setup.plant, start) or "catch" in task.cost.weights
            if operator and wanted and not parameters.chosen:
                parameters.working.clear()  # default gains are designed for our model, not the operator's rig
            if careful is None and operator:
                careful = len(parameters.working) == len(parameters.ranges)
            elif careful is None:  # most values that are far from working ones drop the pendulum
                careful = not rig.simulated or (balances and not raising and parameters.works_in_range)
            study = Study(parameters.ranges, start=parameters.start(careful), careful=careful, **search)
            record = study.record
            record.subject = candidate.subject(parameters.fixed)
            if not operator:
                record.conditions, record.balances = task.conditions(), balances
                record.repeatable = rig.simulated and not task.varies_start
            record.conditions |= candidate.fingerprints()

    path = None if out is None else as_path(out)
    if path is None and (log or not fast):
        path = usual_path(study, label, earlier)
    fresh, study = study, resumed(study, path, overwrite) if path else study
    if earlier is not None:
        study.tell_earlier(earlier)
    check(study)

    def save() -> None:
        if path and study is fresh and path.exists():
            back_up(path)
            study.path = path.absolute()  # the first trial's result replaces the file
        elif path:
            study.save(path, overwrite=True)

    if operator or study.done >= trials:
        save()
        return study
    with Session(rig, period, fast) as session:
        if not fast:
            bus = session.open_bus(f"tuning {label}")
            logger.info("Telemetry on %s. Ctrl-C or `qube ctl stop` ends the study.", bus.address)
        session.connect()
        save()  # only now, so that a rig that fails to open leaves no file
        run = partial(_run_trial, session, task, study, not fast if log is None else log)
        run_trials(study, trials, task, partial(candidate.at, study), run)
    return study


def _bare_study(wanted: dict[str, Any], start: Values, careful: bool | None, search: dict[str, Any]) -> Study:
    """A study with ranges and no controller, for an operator who runs the trials outside this program."""
    ranges = {name: make_range(name, "" if spec is None else spec) for name, spec in wanted.items()}
    return Study(ranges, start=start or None, careful=bool(start) if careful is None else careful, **search)


def _run_trial(session: Session, task: Task, study: Study, log: bool, prepared: Prepared) -> Run | Stop:
    """The trial's run, or the stop that came before it."""
    if stop := session.settle(LOG_FOLDER if log else None):
        return stop
    seed = study.record.seed * MAX_TRIALS + study.done
    session.connect(start_state(task.rig.plant, seed) if task.varies_start else task.x0)
    return session.run(prepared, task.duration, task.reference, Outputs(log))
