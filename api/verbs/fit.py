"""Fitting models to data, and scoring them."""

import importlib.util
import logging
import math
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from qube_rt.models import scoring
from qube_rt.models.data.dataset import Dataset
from qube_rt.models.dnn.network import NetworkModel
from qube_rt.models.gp.arm import learn_arm
from qube_rt.models.gp.rig_model import GpModel
from qube_rt.models.koopman.estimator import choose_koopman
from qube_rt.models.koopman.rig_model import (
    KoopmanModel,
    averaged,
    default_koopman,
    episodes_of,
    mostly_hangs,
    variants,
    with_best_ridge,
)
from qube_rt.models.loading import load_learned
from qube_rt.models.physics import fitting
from qube_rt.models.physics.fit_faults import fit_faults
from qube_rt.models.physics.fitting import PhysicsFit
from qube_rt.models.physics.inheritance import inherit
from qube_rt.models.physics.model import PhysicsModel
from qube_rt.models.physics.parameters import default_rig
from qube_rt.models.prediction import Model
from qube_rt.models.units import turning
from qube_rt.rigs import MAX_SEED, RigSpec, make_rig
from qube_rt.rt_core.errors import InputError, number, whole_number
from qube_rt.rt_core.io.files import as_path
from qube_rt.rt_core.io.rig_file import logged_rig
from qube_rt.rt_core.io.store import check_fits, is_stored
from qube_rt.rt_core.mechanism.own import is_own
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig
from qube_rt.verbs.data import DataSpec, load_data

if TYPE_CHECKING:
    from matplotlib.figure import Figure

logger = logging.getLogger("qube_rt")

ModelSpec: TypeAlias = RigSpec | Model | PhysicsFit

MIN_NETWORK_TIME, MIN_KOOPMAN_TIME = 20.0, 5.0  # s
MAX_LAYERS, MAX_WIDTH, MAX_MEMBERS, MAX_HORIZON = 6, 1024, 16, 10_000
HELD_OUT = 0.1
CHECK_TIME, CHECK_ROWS = 0.25, 20_000  # s and rows of the held-out check. Longer would mostly measure a fall
CHOICE_TIME = 1.0  # s: the horizon for choosing a Koopman model, if the pendulum mostly hangs
USUAL_ROWS = 60_000  # with more data than this, the network trains for longer


def require_torch() -> None:
    if not importlib.util.find_spec("torch"):
        raise InputError('training needs torch. In the qube-rt folder, run: pip install ".[train]"')


def fit_physics(data: DataSpec, rig: RigSpec | None = None, *, hold: Collection[str] = ()) -> PhysicsFit:
    """Fit the equations' parameters and the latency to data.

    Args:
        data: Logs, runs, data sets, or folders of them.
        rig: Gives the starting values, the held ones and the limits. By default, the plant's simulated rig.
            A plant of your own is named here, as `FILE.py:Class` or by its class.
            The card, the signs, any narrower limits and any tip mass come from the logs.
        hold: Parameters that keep their starting values.

    Returns:
        The fitted `rig`, with its `values`, their standard `errors`, and why others were `held`.

    Raises:
        InputError: If the equations fit poorly, or only with values far from those of `rig`.
    """
    fit, faults = _judged_fit(load_data(data, rig), rig, [hold] if isinstance(hold, str) else hold)
    if faults:
        raise InputError(
            f"this fit gives no rig: {faults}. Check the data's units, signs and delay, and that nothing touched "
            "the rig. If it is far from the starting values, give rough ones in a rig file, with --rig"
        )
    return fit


def _judged_fit(data: Dataset, rig: RigSpec | None, hold: Collection[str] = ()) -> tuple[PhysicsFit, str]:
    start = make_rig(rig or default_rig(data.plant))
    check_fits("the rig", (start.plant, None), data.plant, data.period)
    data.check_joints()
    start = inherit(start, [logged_rig(text) for text in data.rigs])
    fit = fitting.fit_physics(data, start, hold)
    return fit, "; ".join(fit_faults(fit, start))


def _equations(data: Dataset, rig: RigSpec | None = None) -> Rig:
    """The physics fit that is stored with a learned model. A poor fit only warns, as the model may still be good."""
    fit, faults = _judged_fit(data, rig)
    if faults:
        logger.warning("The equations that go with this model fit badly: %s. Check the data.", faults)
    return fit.rig


def fit_dnn(
    data: DataSpec,
    *,
    hidden: Sequence[int] = (200, 200),
    ensemble: int = 1,
    residual: bool = False,
    rig: RigSpec | None = None,
    effort: float = 1.0,
    seed: int = 0,
    progress: Callable[[float], None] = lambda share: None,
) -> NetworkModel:
    """Train a network on rollouts, or with `residual` one that corrects the fitted equations. Needs torch."""
    widths = [whole_number("a layer's width", width, 1, MAX_WIDTH) for width in hidden]
    whole_number("the number of layers", len(widths), 1, MAX_LAYERS)
    members = whole_number("the ensemble's size", ensemble, 1, MAX_MEMBERS)
    seed, effort = whole_number("the seed", seed, 0, MAX_SEED), number("the effort", effort, 0.001, 100)
    rig = make_rig(rig) if rig else None
    data = load_data(data, rig)
    slowness = PLANTS[data.plant].slowness
    data.require(MIN_NETWORK_TIME * slowness, "training a network")
    require_torch()
    from qube_rt.models.dnn.training import train_network

    training, held_out = data.split(HELD_OUT, seed)
    effort *= min(max(len(data) / USUAL_ROWS / max(slowness, 1.0), 1.0) ** 0.4, 4.0)
    equations = _equations(training, rig)
    model = train_network(training, equations, widths, members, residual, effort, seed, progress)
    horizon = max(1, round(CHECK_TIME * slowness / data.period))
    held_out = held_out.take([rows for rows in held_out.episodes if rows.start < CHECK_ROWS * slowness])
    if len(held_out.starts(round(scoring.STRIDE / data.period), horizon)):
        (check,) = scoring.score("", model, held_out, [horizon])
        model.training = replace(model.training, horizon=horizon, held_out=check.rmse)
    return model


def fit_koopman(
    data: DataSpec, form: str = "bilinear", *, auto: bool = False, rig: RigSpec | None = None, **settings: Any
) -> KoopmanModel:
    """Fit a Koopman model of the rig.

    Args:
        data: Logs, runs, data sets, or folders of them.
        form: "linear", "bilinear" or "nonlinear".
        auto: Also choose the degree and the harmonics, by the error on held-out data.
        rig: As for `fit_physics`, whose result is stored with the model. A plant of your own must be named here.
        settings: Those of `Koopman` and its `Dictionary`. Without `ridge` or `l1`, the ridge is the one that
            predicts held-out data best.

    Returns:
        A model to `save`, `score` or use as a rig. Its `koopman.ranking` lists what was tried.
    """
    rig = make_rig(rig) if rig else None
    data = load_data(data, rig)
    plant = PLANTS[data.plant]
    data.require(MIN_KOOPMAN_TIME * plant.slowness, "fitting a Koopman model")
    if auto and (chosen := sorted(settings.keys() & {"degree", "ridge"})):
        raise InputError(f"--auto chooses the {chosen[0]} itself. Give one or the other")
    koopman = default_koopman(data.plant, form, data.period, **settings)
    equations, hangs = _equations(data, rig), mostly_hangs(data)
    pose = np.array(plant.rest if hangs else plant.target)[turning(plant)]
    centre = pose * (form == "linear")  # only that form is tied to one pose
    x, u = episodes_of(averaged(data), centre, math.pi if form == "linear" else math.inf)
    horizon = max(1, round((CHOICE_TIME if hangs else CHECK_TIME) * plant.slowness / data.period))
    if auto:
        koopman = choose_koopman(variants(koopman), x, u, horizon)
    elif settings.keys() & {"ridge", "l1"}:
        koopman.fit(x, u)
    else:
        koopman = with_best_ridge(koopman, x, u, horizon)
    return KoopmanModel(equations, data.period, koopman, centre, data.sources)


def fit_gp(data: DataSpec, *, points: int = 400, seed: int = 0, rig: RigSpec | None = None) -> GpModel:
    """Learn the first joint's acceleration, f + g u, from this many well-spread points.

    `rig` is as for `fit_physics`, whose result is stored with the model. A plant of your own must be named there.
    """
    rig, data = make_rig(rig) if rig else None, load_data(data)
    arm = learn_arm(data, points, whole_number("the seed", seed, 0, MAX_SEED))
    return GpModel(_equations(data, rig), arm)


def load_model(spec: ModelSpec) -> Model:
    """A model file, a rig's name or file, or the result of a fit."""
    if isinstance(spec, Model):
        return spec
    if isinstance(spec, str | os.PathLike) and is_stored(as_path(spec)):
        return load_learned(as_path(spec))
    rig = make_rig(spec.rig if isinstance(spec, PhysicsFit) else spec)
    return load_learned(as_path(rig.simulation.model)) if rig.simulation.model else PhysicsModel(rig)


@dataclass(frozen=True)
class Scores:
    """One `Score` for each model and horizon, in that order."""

    rows: list[scoring.Score]
    models: dict[str, Model] = field(repr=False)
    data: Dataset = field(repr=False)

    def __getitem__(self, index: int) -> scoring.Score:
        return self.rows[index]

    def plot(self) -> "Figure":
        from qube_rt.models.score_plots import plot_scores

        return plot_scores(self.models, self.data, self.rows)


def score(
    models: ModelSpec | Iterable[ModelSpec],
    data: DataSpec,
    horizons: int | Sequence[int] = 100,
    *,
    rig: str | type | None = None,
) -> Scores:
    """How well each model predicts the data's positions, from the inputs alone.

    Args:
        models: Model files, rigs, rig files, or the results of fits.
        data: Logs, runs, data sets, or folders of them.
        horizons: How many ticks ahead.
        rig: A plant of your own, as `FILE.py:Class` or its class, for the models that need its equations.
    """
    ticks = horizons if isinstance(horizons, Iterable) else [horizons]
    ticks = sorted({whole_number("the horizon", horizon, 1, MAX_HORIZON) for horizon in ticks})
    own_rig = make_rig(rig) if rig else None
    named: dict[str, Model] = {}
    for spec in (
        [models] if isinstance(models, str | os.PathLike | type | Rig | Model | PhysicsFit) else models
    ):
        kind = spec if isinstance(spec, type) else type(spec)
        name = os.fspath(spec) if isinstance(spec, str | os.PathLike) else kind.__name__
        if (
            rig
            and own_rig
            and is_own(own_rig.plant)
            and name.lower().endswith(".toml")
            and ".py:" not in name
        ):
            spec = make_rig(name, plant=rig) if isinstance(rig, type) else f"{rig}:{name}"
        named[f"{name} {len(named) + 1}" if name in named else name] = load_model(spec)
    data = load_data(data, own_rig)
    for name, model in named.items():
        check_fits(name, (model.plant, model.period), data.plant, data.period)
    rows = [row for name, model in named.items() for row in scoring.score(name, model, data, ticks)]
    return Scores(rows, named, data)
