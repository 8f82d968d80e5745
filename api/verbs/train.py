"""Training controllers, from data or on a rig."""

import dataclasses
import logging
import zlib
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from qube_rt.controllers.ddpg.policy import Ddpg, TrainedPolicy, merit
from qube_rt.controllers.ddpg.settings import DdpgSettings
from qube_rt.controllers.et_irl.controller import EtIrl
from qube_rt.controllers.et_irl.progress import NoProgress
from qube_rt.controllers.et_irl.settings import Tuning
from qube_rt.controllers.et_irl.start import stabilising_gain
from qube_rt.controllers.et_irl.trained import TrainedIrl
from qube_rt.controllers.gp_fl.controller import TrainedGp
from qube_rt.controllers.koopman_mpc import trained
from qube_rt.factory.controllers import make_controller
from qube_rt.models.data.dataset import Dataset
from qube_rt.models.dnn.network import NetworkModel
from qube_rt.models.gp.arm import learn_arm
from qube_rt.models.physics.model import PhysicsModel
from qube_rt.models.prediction import LearnedModel
from qube_rt.rigs import MAX_SEED, RigSpec, make_rig
from qube_rt.rt_core.errors import DeviceError, InputError, QubeError, number, whole_number
from qube_rt.rt_core.io.destinations import check_apart, protecting_inputs
from qube_rt.rt_core.io.files import PathLike, as_path, check_writable
from qube_rt.rt_core.io.rig_file import amend, rig_toml
from qube_rt.rt_core.io.shell import shell_words
from qube_rt.rt_core.io.store import About, Stored, check_fits, load_stored
from qube_rt.rt_core.log.run import Interrupted
from qube_rt.rt_core.process.pool import count_workers, spread
from qube_rt.rt_core.protocols import Setup
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Simulation
from qube_rt.rt_core.safety.causes import Cause
from qube_rt.sessions.opening import check_timing
from qube_rt.verbs.data import DataSpec, load_data
from qube_rt.verbs.fit import ModelSpec, fit_dnn, load_model, require_torch
from qube_rt.verbs.run import run

logger = logging.getLogger("qube_rt")

MODEL_PREFIX = "model."
MAX_TRAININGS = 1000
USABLE = 0.8  # the share of swing-ups that a full DDPG training should catch inside its model


def train_koopman_mpc(
    data: DataSpec, form: str | None = None, *, rig: RigSpec | None = None
) -> trained.TrainedMpc:
    """Fit the Koopman model that koopman-mpc plans with.

    Args:
        data: Logs, runs or data sets, as for `load_data`.
        form: "bilinear", which swings up and is the pendulum's default, or "linear".
        rig: A plant of your own, as for `load_data`. Its equations are not used in the fit.

    Returns:
        The model, which can be saved or given to `run` as the controller.
    """
    return trained.train(load_data(data, rig=rig), form)


def train_gp_fl(data: DataSpec, *, points: int = 400, seed: int = 0, rig: RigSpec | None = None) -> TrainedGp:
    """Fit the Gaussian process that gp-fl cancels.

    Args:
        data: Logs, runs or data sets, as for `load_data`.
        points: The most data points that the process keeps.
        seed: For the choice of points.
        rig: A plant of your own, so that the data's signs are checked against its equations.

    Returns:
        The process, which can be saved or given to `run` as the controller.
    """
    rig, data = make_rig(rig) if rig else None, load_data(data)
    if rig:
        check_fits("the rig", (rig.plant, None), data.plant, data.period)
    return TrainedGp(learn_arm(data, points, whole_number("the seed", seed, 0, MAX_SEED)))


def train_et_irl(
    rig: RigSpec = "sim:furuta",
    *,
    start: TrainedIrl | PathLike | None = None,
    duration: float | None = None,
    fast: bool | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    checkpoint: PathLike | None = None,
    **options: Any,
) -> TrainedIrl:
    """Learn a critic on the rig itself, under a probing input. After a limit trip it rests and goes on.

    Args:
        rig: A name, a rig file or a rig. Its motor moves.
        start: A trained critic or its file, to go on from. By default it starts from a stabilising gain,
            which for a plant of your own is a soft LQR.
        duration: In s. By default the plant's.
        fast: Run in virtual time, as a simulated rig does by default.
        seed: For the probing input.
        settings: Those of et-irl.
        checkpoint: Where an interrupt, a fault or a lack of progress leaves what was learned.
        options: Those of `run`.

    Returns:
        The critic, which can be saved or given to `run` as the controller. Its `run` is the training.

    Raises:
        DeviceError: If a fault stops the training.
        QubeError: If there is too little usable motion to learn from.
    """
    path = None if checkpoint is None else as_path(checkpoint)
    log = {"the log": options.get("log")}
    with protecting_inputs({"the checkpoint": path} | log):
        rig = make_rig(rig)
    if not isinstance(start, TrainedIrl | None):
        start = TrainedIrl.from_stored(load_stored(file := as_path(start)), file)
    check_apart(log, [start.file if start else None])
    fast = rig.simulated if fast is None else fast
    setup = Setup.of(rig, check_timing(rig, options.get("period"), fast))
    if reason := EtIrl.unsuited_to(setup.plant):
        raise InputError(reason)
    tuning = Tuning.of(setup.plant)
    if path:  # going on from a checkpoint may replace it
        check_writable(path, bool(start and start.file and start.file.resolve() == path.resolve()))
    probe = tuning.probe * min(1.0, rig.limits.voltage / PLANTS[rig.plant].input_limit)
    defaults = {"probe": probe, "seed": seed, "remember": True} | (
        {} if start else {"K": stabilising_gain(setup)}
    )
    learner = make_controller(start or EtIrl, defaults | dict(settings or {}))
    assert isinstance(learner, EtIrl)
    if not start and learner.K is None:
        raise InputError("et-irl needs a stabilising gain to start from. Leave K out, or give one")
    if not learner.learn:
        raise InputError("training needs learn=true")
    learner.expect_progress(tuning.timeout, setup.plant)
    try:
        result = run(
            learner,
            rig,
            duration=tuning.duration if duration is None else duration,
            fast=fast,
            resume=True,
            **options,
        )
    except Interrupted:
        _save_checkpoint(learner, path)
        raise
    stuck = isinstance(result.error, NoProgress)
    if fault := result.fault(Cause.STOP_COMMAND, *[Cause.CONTROLLER_ERROR] * stuck):
        _save_checkpoint(learner, path)
        raise DeviceError(f"training stopped early, {fault.cause}: {fault.detail}")
    if stuck:
        _save_checkpoint(learner, path)
        raise QubeError(
            f"training stopped early: {result.error}. Check that the start K stabilises this rig, signs "
            "included, and that the probe moves it, within its limits"
        )
    if not learner.signals["updates"]:
        seconds = learner.learned().critic.seconds * setup.plant.slowness
        raise QubeError(
            f"no update was shown to be stable, from {seconds:.0f} s of usable motion. "
            "Train for longer or with a larger probe, and check that the start K stabilises this rig"
        )
    origin = {"driver": rig.driver, "duration": result.summary.duration, "seed": learner.seed}
    return dataclasses.replace(learner.learned(), origin=origin, run=result)


def _save_checkpoint(learner: EtIrl, path: Path | None) -> None:
    if path and (so_far := learner.learned()).critic.seconds:
        so_far.save(path, overwrite=True)
        logger.warning("Saved what was learned so far. Go on with: --from %s", shell_words(path))


def train_ddpg(
    data: DataSpec | None = None,
    *,
    model: ModelSpec | None = None,
    rig: RigSpec | None = None,
    period: float | None = None,
    checkpoint: PathLike | None = None,
    fitting: Callable[[float], None] = lambda share: None,
    report: Callable[[dict[str, float]], None] = lambda point: None,
    **settings: Any,
) -> TrainedPolicy:
    """Fit a network to `data`, or take `model`, and train a swing-up policy inside it. Needs torch.

    Args:
        data: Logs, runs or data sets. Give either this or `model`.
        model: A fitted model or a rig. A rig stands for its `parameters`, never for its hidden `simulation` values.
        rig: The rig whose limits apply. It also names a plant of your own that the data or the model is for.
        period: In s. By default that of the data or model, or else the plant's.
        checkpoint: Where an interrupt leaves the training. The same call goes on from there.
        fitting: Called with the share of the network's fit that is done.
        report: Called with each round's test scores.
        settings: Those of `DdpgSettings`.

    Returns:
        The best round's policy, which can be saved or given to `run` as the controller.
    """
    config, rig = DdpgSettings.of(settings), None if rig is None else make_rig(rig)
    source = _source(data, model, rig)
    period = (
        (source.period or PLANTS[source.plant].period) if period is None else number("the period", period)
    )
    check_fits("the model" if model else "the data", (source.plant, source.period), source.plant, period)
    limits = None
    if rig is not None:
        check_fits("--rig", (rig.plant, None), source.plant, period)
        limits = rig.limits
    checksum = zlib.crc32(repr((config, period, limits, _fingerprint(source))).encode())
    path = None if checkpoint is None else as_path(checkpoint)
    saved = _unfinished(path, checksum)
    require_torch()
    from qube_rt.controllers.ddpg.training import Training

    fitted = None
    if isinstance(source, Dataset):
        source = fitted = (
            _saved_model(saved) if saved else fit_dnn(source, rig=rig, seed=config.seed, progress=fitting)
        )
    world = amend(source.rig, {"limits": msgspec.to_builtins(limits)} if limits else {})
    learned = source if isinstance(source, LearnedModel) else None
    training = Training(world, learned, check_timing(world, period, fast=True), config)
    if saved:
        training.restore(saved)
        logger.warning("Going on from round %d, as saved in %s", len(training.curve), path)
    try:
        policy = training.run(report)
    except KeyboardInterrupt:
        if path:
            _with_job(training.checkpoint, checksum, fitted).save(path, overwrite=True)
            logger.warning("Saved %s. The same command goes on from there.", path)
        raise
    if path:
        path.unlink(missing_ok=True)
    if policy.kept["success"] < USABLE and config.rounds >= DdpgSettings.rounds:
        logger.warning(
            "This policy fails even inside its model, where it catches %.0f%%. Check the model with `qube score`. "
            "Try other seeds, more rounds or a shorter period, or use mpc.",
            100 * policy.kept["success"],
        )
    return dataclasses.replace(policy, origin=policy.origin | {"model": type(source).__name__})


def train_ddpg_seeds(
    seeds: int,
    data: DataSpec | None = None,
    *,
    model: ModelSpec | None = None,
    rig: RigSpec | None = None,
    period: float | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    fitting: Callable[[float], None] = lambda share: None,
    finished: Callable[[TrainedPolicy], None] = lambda policy: None,
    **settings: Any,
) -> list[TrainedPolicy]:
    """`train_ddpg` for this many seeds, from `seed` up, on all cores or a cluster.

    All train inside the one model, so that their tests can be compared. Other arguments are as for `train_ddpg`.

    Args:
        seeds: How many policies to train.
        workers: How many processes to use.
        scheduler: The address of a cluster, to train there instead.
        finished: Called with each policy as it is done.

    Returns:
        The policies, best first.
    """
    first, rig = DdpgSettings.of(settings).seed, None if rig is None else make_rig(rig)
    source = _source(data, model, rig)
    processes = count_workers(workers, scheduler, whole_number("seeds", seeds, 1, MAX_TRAININGS))
    if isinstance(source, Dataset):
        source = fit_dnn(source, rig=rig, seed=first, progress=fitting)
    train = partial(train_ddpg, model=source, rig=rig, period=period, **settings)
    jobs, policies = (partial(train, seed=seed) for seed in range(first, first + seeds)), []
    with closing(spread(jobs, processes, scheduler)) as results:
        for policy in results:
            finished(policy)
            policies.append(policy)
    return sorted(policies, key=lambda policy: -merit(policy.kept))


def _source(
    data: DataSpec | None, model: ModelSpec | None, rig: RigSpec | None
) -> Dataset | PhysicsModel | LearnedModel:
    if (data is None) == (model is None):
        raise InputError("give either data to fit a network to, or --model with a fitted model or a rig file")
    source = load_data(data, rig) if data is not None else load_model(model or "")
    if not isinstance(source, Dataset | PhysicsModel | LearnedModel):
        raise InputError("this model only predicts, so nothing can be trained inside it")
    if reason := Ddpg.unsuited_to(PLANTS[source.plant]):
        raise InputError(reason)
    if isinstance(source, PhysicsModel):  # a simulated rig's true values are hidden from a trainer
        return PhysicsModel(msgspec.structs.replace(source.rig, simulation=Simulation()))
    return source


def _fingerprint(source: Dataset | PhysicsModel | LearnedModel) -> object:
    if isinstance(source, Dataset):
        return zlib.crc32(source.angles.tobytes() + source.u.tobytes())
    arrays = source.stored().arrays.values() if isinstance(source, LearnedModel) else ()
    return rig_toml(source.rig), [zlib.crc32(array.tobytes()) for array in arrays]


def _unfinished(path: Path | None, job: int) -> Stored | None:
    """The checkpoint at `path`, if there is one. `job` is a checksum of the training's data and settings."""
    if path is None or not path.exists():
        if path:
            check_writable(path, overwrite=False)
        return None
    saved = load_stored(path)
    if saved.about.origin.get("job") != job:
        raise InputError(
            f"{path} is from a training with other data or settings. Delete it, or choose another --out"
        )
    return saved


def _with_job(checkpoint: Stored, job: int, fitted: NetworkModel | None) -> Stored:
    """The checkpoint with the job's checksum, and any network that was fitted for this training."""
    model = fitted.stored() if fitted else None
    origin = {"job": job, "model": model and model.about}
    layers = {MODEL_PREFIX + name: array for name, array in (model.arrays if model else {}).items()}
    return Stored(msgspec.structs.replace(checkpoint.about, origin=origin), checkpoint.arrays | layers)


def _saved_model(saved: Stored) -> NetworkModel:
    layers = {k.removeprefix(MODEL_PREFIX): a for k, a in saved.arrays.items() if k.startswith(MODEL_PREFIX)}
    about = msgspec.convert(saved.about.origin["model"], About)
    return NetworkModel.from_stored(Stored(about, layers), "the checkpoint")
