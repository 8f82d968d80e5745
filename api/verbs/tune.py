"""Tuning a controller: from names to a study, and its trials on a rig."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

from qube_rt.controllers.tuner.bench import Bench, Prepared
from qube_rt.controllers.tuner.costs import CostSpec
from qube_rt.controllers.tuner.parameters import ParameterSpec, as_mapping
from qube_rt.controllers.tuner.search.space import Values, make_range
from qube_rt.controllers.tuner.storage.resuming import back_up, resumed, usual_path
from qube_rt.controllers.tuner.study import BETA, MAX_TRIALS
from qube_rt.controllers.tuner.study import Study as Study
from qube_rt.controllers.tuner.task import Task, is_upright
from qube_rt.controllers.tuner.trials import Runner, run_trials
from qube_rt.factory.candidate import Candidate
from qube_rt.factory.lookup import ControllerSpec
from qube_rt.factory.records import record_of
from qube_rt.rigs import RigSpec, make_rig
from qube_rt.rt_core.bus.addresses import ANY_PORT
from qube_rt.rt_core.bus.publisher import Bus
from qube_rt.rt_core.control.estimator import RateFilter
from qube_rt.rt_core.control.reference import ReferenceSpec
from qube_rt.rt_core.episode import Outputs
from qube_rt.rt_core.errors import whole_number
from qube_rt.rt_core.io.destinations import check_apart, kept_apart
from qube_rt.rt_core.io.files import PathLike, as_path
from qube_rt.rt_core.log.run import Run
from qube_rt.rt_core.protocols import Setup
from qube_rt.sessions.opening import check_start, check_timing, connect
from qube_rt.sim.variation import start_state
from qube_rt.verbs.run import describe_run

logger = logging.getLogger("qube_rt")


def load_study(path: PathLike) -> Study:
    """A study from its file. What it is told is saved there."""
    return Study.load(path)


def tune(
    controller: ControllerSpec | None = None,
    rig: RigSpec = "sim:furuta",
    params: ParameterSpec = None,
    *,
    trials: int = 25,
    cost: CostSpec | None = None,
    reference: "ReferenceSpec | None" = None,
    duration: float = 10.0,
    period: float = 0.01,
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

    If `out` holds this same study, it goes on from there. With `fast`, nothing is written unless `out` or `log`
    asks. With `operator`, no rig is opened: the study is returned, to ask and tell. `check` is given the study, new
    or resumed, before anything is run or written. docs/tuning.md has the rest.
    """
    with kept_apart({"--out": out}):
        rig, wanted = make_rig(rig), as_mapping(params)
        check_apart({"--out": out}, [earlier, rig.simulation.model])
        period = check_timing(rig, period, fast)
        whole_number("the number of trials", trials, 1, MAX_TRIALS)
        start = check_start(rig, x0)
        search: dict[str, Any] = {"beta": beta, "seed": seed}
        if operator and controller is None:
            study, label = _bare_study(wanted, dict(settings or {}), careful, search), ""
        else:
            candidate = Candidate.of(controller, settings, balance, Setup.of(rig, period), start)
            found, label = candidate.parameters(wanted), candidate.label
            raising = found.tunes_raising
            task = Task.of(rig, period, start, cost, reference, duration, raising)
            balances = candidate.balances or is_upright(start) or "catch" in task.cost.weights
            if operator and wanted and not found.chosen:
                found.working.clear()  # their rig need not be the one that our designs know
            if careful is None and operator:
                careful = len(found.working) == len(found.ranges)
            elif careful is None:  # most values that are far from working ones drop the pendulum
                careful = not rig.simulated or (balances and not raising and found.works_in_range)
            study = Study(found.ranges, start=found.start(careful), careful=careful, **search)
            record = study.record
            record.subject = candidate.subject(found.fixed)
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
    with _opened(task, study, fast, not fast if log is None else log, f"tuning {label}") as run:
        save()  # only now, so that a rig that fails to open leaves no file
        run_trials(study, trials, task, partial(candidate.at, study), run)
    return study


def _bare_study(wanted: dict[str, Any], start: Values, careful: bool | None, search: dict[str, Any]) -> Study:
    """For an operator whose controller is not ours to see."""
    ranges = {name: make_range(name, "" if spec is None else spec) for name, spec in wanted.items()}
    return Study(ranges, start=start or None, careful=bool(start) if careful is None else careful, **search)


@contextmanager
def _opened(task: Task, study: Study, fast: bool, log: bool, title: str) -> Iterator[Runner]:
    """A real rig is opened and zeroed once. A simulated one starts afresh each time, as in `qube run`."""
    rig, record = task.rig, study.record
    with ExitStack() as stack:
        bus = None if fast else stack.enter_context(closing(Bus(ANY_PORT, f"{title} on {rig.driver}")))
        if bus:
            logger.info("Telemetry on %s. Ctrl-C or `qube ctl stop` ends the study.", bus.address)
        describe = partial(describe_run, rig, estimator=record_of(RateFilter[float]()))
        bench = Bench(describe, Outputs(log, bus=bus), task.reference, task.duration)
        real = None if rig.simulated else stack.enter_context(connect(rig, task.period, fast))

        def run(law: Prepared) -> Run | None:
            if real:
                return bench.run(real, law) if bench.settle(real) else None
            x0 = (
                start_state(rig.plant, record.seed * MAX_TRIALS + study.done)
                if task.varies_start
                else task.x0
            )
            with connect(rig, task.period, fast, x0) as simulated:
                return bench.run(simulated, law, x0)

        yield run
