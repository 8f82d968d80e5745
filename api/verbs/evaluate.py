"""`qube_rt.evaluate`: the same seeded trials for each controller."""

import itertools
import os
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import cloudpickle

from qube_rt.controllers.declarations import balances_only
from qube_rt.factory.controllers import borrow_controller, check_settings_held
from qube_rt.factory.lookup import ControllerSpec, default_controller, raising_controller
from qube_rt.factory.records import record_of
from qube_rt.factory.studies import load_once, unpack
from qube_rt.rigs import MAX_SEED, RigSpec, make_rig
from qube_rt.rt_core.control.contract import prepare, warm_up
from qube_rt.rt_core.control.reference import make_reference
from qube_rt.rt_core.episode import LOG_FOLDER
from qube_rt.rt_core.errors import InputError, number, whole_number
from qube_rt.rt_core.io.files import PathLike, as_path
from qube_rt.rt_core.io.user_code import describe
from qube_rt.rt_core.process.pool import count_workers, pack, spread
from qube_rt.rt_core.protocols import Controller, Setup
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import MAX_LATENCY, Rig
from qube_rt.rt_core.safety.causes import Cause, Stop
from qube_rt.sessions.opening import check_timing
from qube_rt.sessions.seeding import seeded
from qube_rt.sessions.session import Session
from qube_rt.sim.evaluation.results import Condition, Evaluation, Row, Trial
from qube_rt.sim.evaluation.trials import plan_trial, tasks_for
from qube_rt.sim.variation import varied
from qube_rt.verbs.run_trials import ControllerUnderTest, SimulatedTrials

SIMULATED_TRIALS, REAL_TRIALS, MAX_TRIALS = 200, 5, 1_000_000
BATCH = 10  # trials in a job. It is fixed, so that no result depends on the number of workers
TRIALS_PER_WORKER = 30  # the fewest that pay for starting a process
SWINGUP_PREFIX = "swingup+"


def evaluate(
    controllers: ControllerSpec | Iterable[ControllerSpec] | None = None,
    rig: RigSpec = "sim:furuta",
    *,
    task: str | Iterable[str] | None = None,
    trials: int | None = None,
    vary: bool = False,
    seed: int = 0,
    period: float | Iterable[float] | None = None,
    latency: float | Iterable[float] | None = None,
    settings: Mapping[str, Any] | None = None,
    preview: bool = True,
    logs: PathLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[float], None] = lambda share: None,
) -> Evaluation:
    """Give each controller the same seeded trials. docs/eval.md defines them.

    Args:
        controllers: One or several, each as for `run`. A dict names them. `swingup` raises the pendulum for
            a controller that only balances.
        rig: A name, a rig file or a `Rig`.
        task: Any of "swingup", "tracking" and "push". By default, all that the rig allows.
        trials: For each task: by default 200, or 5 on hardware.
        vary: Give each trial a varied rig, which the controller is not told about.
        seed: Of the first trial.
        period, latency: In seconds. Several values make a sweep. The latency is the simulated rig's true one.
        settings: For every controller, for this call only.
        preview: Whether the controllers may see the reference's future.
        logs: A folder for a log of each trial.
        workers, scheduler: How many local processes to use, or a Dask cluster's address.
        progress: Called with the share of the trials that is done.

    Returns:
        A row for each task, controller, period and latency. `stopped` says why a real rig's trials ended early.

    Raises:
        InputError: If an argument is wrong, or a controller fails its warm-up.
        DeviceError: If the rig cannot be opened, or fails its start-up.
        KeyboardInterrupt: Its `evaluation` holds the trials that were finished.
    """
    rig = make_rig(rig)
    tasks = tasks_for(rig, _listed(task))
    asked = [None] if period is None else _listed(period)
    periods = list(dict.fromkeys(check_timing(rig, each, rig.simulated) for each in asked))
    if not rig.simulated and (latency is not None or vary or scheduler or workers or len(periods) > 1):
        raise InputError(
            "--vary, --latency, --workers, --scheduler and several periods are for simulated rigs"
        )
    latencies: list[float | None] = list(
        dict.fromkeys(number("the latency, in seconds,", each, 0, MAX_LATENCY) for each in _listed(latency))
    ) or [None]
    trials = (SIMULATED_TRIALS if rig.simulated else REAL_TRIALS) if trials is None else trials
    first = whole_number("the seed", seed, 0, MAX_SEED - MAX_TRIALS)
    seeds = range(first, first + whole_number("trials", trials, 1, MAX_TRIALS))
    with ExitStack() as job:
        with seeded(0):
            specs = default_controller(rig.plant) if controllers is None else controllers
            laws = _named(job, specs, rig, settings)
        combinations = itertools.product(tasks, laws, periods, latencies)
        conditions = [Condition(name, kind, dt, delay) for kind, name, dt, delay in combinations]
        total = len(conditions) * len(seeds)
        if not 0 < total <= MAX_TRIALS:
            raise InputError(f"that makes {total:,} trials. The limits are 1 and {MAX_TRIALS:,}")
        if vary:
            varied(rig, first)  # raises now if this rig cannot be varied
        processes = count_workers(workers, scheduler, total // TRIALS_PER_WORKER) if rig.simulated else 1
        # Packed before `prepare` fills it with solvers. Each job then starts from the same controller.
        packed = {name: pack(law, name) for name, law in laws.items()} if processes > 1 else {}
        where = f"{'varied ' if vary else ''}{rig.driver} ({rig.plant})"
        caveat = "" if preview else ", without preview"
        title = f"{len(seeds)} trials each on {where}, from seed {first}{caveat}"
        evaluation = Evaluation(title, PLANTS[rig.plant])
        allowed = {
            name: _periods_allowed(name, law, settings, rig, periods, evaluation.skipped)
            for name, law in laws.items()
        }
        done: dict[Condition, list[Trial]] = {
            each: [] for each in conditions if each.period in allowed[each.controller]
        }
        folder = None if logs is None else as_path(logs).absolute()
        if rig.simulated:
            jobs = (
                SimulatedTrials(
                    cloudpickle.loads(packed[each.controller]) if packed else laws[each.controller],
                    *(settings, rig, each, seeds[start : start + BATCH], vary, preview, folder),
                )
                for each in done
                for start in range(0, len(seeds), BATCH)
            )
            results = spread(jobs, processes, scheduler)
        else:
            results = _on_hardware(
                laws, settings, preview, rig, list(done), seeds, folder or LOG_FOLDER, evaluation
            )
        try:
            with closing(results):
                count = 0
                for condition, batch in results:
                    done[condition] += batch
                    count += len(batch)
                    progress(count / len(done) / len(seeds))
        except KeyboardInterrupt as interruption:
            evaluation.stopped = Stop(Cause.INTERRUPTED, "")
            vars(interruption)["evaluation"] = evaluation
            raise
        finally:
            evaluation.rows = [Row(condition, batch) for condition, batch in done.items() if batch]
    return evaluation


def _listed(given: Any) -> list[Any]:
    one = isinstance(given, str) or not isinstance(given, Iterable)
    return [] if given is None else [given] if one else list(given)


def _named(job: ExitStack, specs: Any, rig: Rig, settings: Mapping[str, Any] | None) -> dict[str, Controller]:
    """The controllers, by their names in the results. `swingup+X` is a swing-up that hands over to X."""
    pairs = specs.items() if isinstance(specs, Mapping) else [(None, spec) for spec in _listed(specs)]
    laws: dict[str, Controller] = {}
    raiser = raising_controller(PLANTS[rig.plant])
    for name, spec in pairs:
        text = os.fspath(spec) if isinstance(spec, str | os.PathLike) else ""
        if wrap := text.lower().startswith(SWINGUP_PREFIX):
            spec = text = text[len(SWINGUP_PREFIX) :]
        elif raiser:
            request = unpack(spec, None, None)
            loaded = load_once(request.spec)[0]
            spec, wrap = spec if request.studies else loaded, balances_only(loaded)
        if wrap:
            law = borrow_controller(job, raiser or SWINGUP_PREFIX.rstrip("+"), settings, spec)
            name = name or SWINGUP_PREFIX + (text or record_of(law)["balance"]["name"])
        else:
            law = borrow_controller(job, spec, settings)
        name = str(name or text or record_of(law)["name"])
        if name in laws:
            raise InputError(f"two controllers are called {name}. In Python, name each in a dict")
        laws[name] = law
    return laws


def _periods_allowed(
    name: str,
    law: Controller,
    settings: Mapping[str, Any] | None,
    rig: Rig,
    periods: list[float],
    notes: list[str],
) -> list[float]:
    """The periods that the controller accepts. Refusals go to `notes`. This also compiles it, ahead of the trials."""
    allowed, refusals = [], []
    for period in periods:
        try:
            prepare(law, setup := Setup.of(rig, period))
        except InputError as error:
            refusals.append(f"{name} is left out at {period * 1e3:g} ms: {error}")
            if len(refusals) == len(periods):
                raise
            continue
        check_settings_held(law, settings)
        try:
            warm_up(law, setup, make_reference(0.0))
        except (Exception, SystemExit) as error:
            raise InputError(f"{name} failed in its warm-up: {describe(error)}") from error
        allowed.append(period)
    notes += refusals
    return allowed


def _on_hardware(
    laws: Mapping[str, Controller],
    settings: Mapping[str, Any] | None,
    preview: bool,
    rig: Rig,
    conditions: list[Condition],
    seeds: range,
    logs: Path,
    evaluation: Evaluation,
) -> Generator[tuple[Condition, list[Trial]], None, None]:
    """The controllers take turns, so that a rig that warms up or drifts treats them alike."""
    period = conditions[0].period
    tested = {name: ControllerUnderTest(law, settings, rig, period, preview) for name, law in laws.items()}
    with Session(rig, period, fast=False) as session:
        session.open_bus("eval")
        session.connect()
        for seed, condition in itertools.product(seeds, conditions):
            if stop := session.settle(logs):
                evaluation.stopped = stop
                return
            controller = tested[condition.controller]
            trial = controller.run_trial(session, plan_trial(condition.task, rig, seed), seed, logs)
            if controller.fault:
                evaluation.stopped = controller.fault
                return
            yield condition, [trial]
