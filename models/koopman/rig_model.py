"""A Koopman model of a rig: its default settings, its states, its file, and the interface common to all models."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from qube_rt.models.data.dataset import Dataset, unbroken
from qube_rt.models.koopman.dictionary import Dictionary
from qube_rt.models.koopman.estimator import FOLDS, Koopman, choose_koopman
from qube_rt.models.physics.parameters import rig_from_text
from qube_rt.models.prediction import LearnedModel, Past
from qube_rt.models.units import stride, turning
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.rig_file import rig_toml
from qube_rt.rt_core.io.store import About, Stored, reporting_damage
from qube_rt.rt_core.mechanism.own import is_own
from qube_rt.rt_core.plant import Array, Plant, wrap
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig

KIND = "koopman"
# A difference of angles spans the last period, and latency reaches into the one before.
INPUT_DELAYS = 2
SMOOTHING_TIME = 0.03  # s on the Qube
RIDGES = (1e-7, 1e-5, 1e-4, 1e-3, 3e-3, 1e-2)


def default_koopman(plant: str, form: str, period: float, **changes: Any) -> Koopman:
    """The default settings for this plant and form, with `changes` to them or to their dictionary."""
    known, shapes = PLANTS[plant], {"degree": 1, "harmonics": 0, "centres": 0}
    angles, last = _angles(known), len(known.joints) - 1
    if coupled := bool(angles and last):
        shapes |= {"harmonics": 2} if form == "linear" else {"degree": 2}
        shapes |= {} if form == "linear" else {"harmonics": 5 if known.needs_raising else 2}
    elif angles:
        shapes["harmonics"] = 1
    if changes.get("harmonics") and not angles and known.joint_units[last] != "rad":
        raise InputError(f"harmonics are for angles, and the {plant} has none that affects its motion")
    shapes |= {name: changes.pop(name) for name in list(shapes) if name in changes}
    dictionary = Dictionary(**shapes, angles=angles or (last,))
    # Hundreds of functions need more regularisation.
    ridge = 1e-4 if coupled and form != "linear" else 1e-7
    slow = known.default("koopman.slowness", known.slowness)
    settings: dict[str, Any] = {
        "ridge": ridge,
        "saturate": form != "linear",
        "smoothing": min(round(slow * SMOOTHING_TIME / period), 100),
        "input_delays": max(INPUT_DELAYS, changes.get("delays", 0)),
        "cyclic": known.cyclic if is_own(plant) else (),
    } | changes
    return Koopman(dictionary, form, **settings)


def _angles(plant: Plant) -> tuple[int, ...]:
    """The joints that get harmonics: those that turn freely, or else a last one that is an angle."""
    last = len(plant.joints) - 1
    return tuple(turning(plant)) or (last,) * (plant.joint_units[last] == "rad" and last not in plant.cyclic)


def variants(koopman: Koopman) -> list[Koopman]:
    """What `--auto` chooses among: smaller and larger dictionaries, and penalties."""
    own = koopman.dictionary
    harmonics = sorted({own.harmonics // 2 + 1, own.harmonics}) if own.harmonics else [0]
    return [
        replace(koopman, dictionary=replace(own, degree=degree, harmonics=count), ridge=ridge)
        for degree, count, ridge in itertools.product((1, 2, 3), harmonics, (1e-7, 1e-5, 1e-3))
    ]


def with_best_ridge(koopman: Koopman, x: list[Array], u: list[Array], horizon: int) -> Koopman:
    """Fitted with the ridge that predicts held-out data best, or with its own if nothing can be held out."""
    horizon = max(1, min(horizon, max(map(len, x), default=0) // (2 * FOLDS)))
    try:
        return choose_koopman([replace(koopman, ridge=ridge) for ridge in RIDGES], x, u, horizon)
    except InputError:
        return koopman.fit(x, u)


def with_rates(angles: Array, period: float) -> Array:
    """Angles and their backward differences, for all rows but the first.

    Unlike smoothed rates these use no future, and depend exactly on the inputs so far.
    """
    return np.concatenate([angles[..., 1:, :], np.diff(angles, axis=-2) / period], axis=-1)


def averaged(data: Dataset) -> Dataset:
    """A running mean of the positions and the input, for a slow plant, whose rates over one tick are mostly noise.

    The means obey nearly the same equations.
    """
    if (rows := stride(PLANTS[data.plant], data.period)) == 1:
        return data
    angles, u = (sliding_window_view(each, rows, axis=0).mean(axis=-1) for each in (data.angles, data.u))
    whole = [
        slice(each.start, each.stop - rows + 1) for each in data.episodes if each.stop - each.start >= rows
    ]
    return replace(data, angles=angles, u=u).take(whole)


def mostly_hangs(data: Dataset) -> bool:
    """Whether the data is nearer to the rest of a plant that needs raising than to its target."""
    plant = PLANTS[data.plant]
    return plant.needs_raising and bool(np.cos(plant.lean(data.angles, plant.target[0])).mean() < 0)


def episodes_of(
    data: Dataset, centre: Array | float, within: float = math.inf
) -> tuple[list[Array], list[Array]]:
    """Each episode's states and inputs.

    With `within`, only while the `turning` joints are that near to `centre`, and with those measured from it.
    """
    states, inputs, joints = [], [], turning(PLANTS[data.plant])
    for rows in data.episodes:
        x, u = with_rates(data.angles[rows], data.period), data.u[rows][1:]
        pieces = [slice(None)]
        if within < math.inf and joints and len(x):
            x[:, joints] = angles = wrap(x[:, joints] - centre)
            jumps = np.abs(np.diff(angles, axis=0)).max(axis=1) > math.pi
            pieces = unbroken(np.abs(angles).max(axis=1) < within, jumps)
        states += [x[piece] for piece in pieces]
        inputs += [u[piece] for piece in pieces]
    return states, inputs


def pack_koopman(koopman: Koopman) -> tuple[dict[str, Any], dict[str, Array]]:
    """For a file: the settings, and the arrays."""
    return asdict(koopman), {
        "weights": koopman.weights,
        "caps": koopman.caps,
        "centres": koopman.basis.centres,
        "widths": koopman.basis.widths,
    }


def unpack_koopman(stored: Stored, name: str) -> Koopman:
    with reporting_damage(name):
        settings, arrays = stored.about.details["koopman"], stored.arrays
        koopman = Koopman(**settings | {"dictionary": Dictionary(**settings["dictionary"])})
        n = len(PLANTS[stored.about.plant].states)
        centres = np.ascontiguousarray(arrays["centres"], dtype=np.float64)
        widths = np.ascontiguousarray(arrays["widths"], dtype=np.float64)
        koopman.arrange(n, 1, centres, widths)
        koopman.weights = arrays["weights"].astype(np.float64)
        koopman.caps[:] = arrays["caps"]
        count = koopman.dictionary.centres
        targets = koopman.size if koopman.form == "linear" else n
        shapes = (targets, len(koopman.basis.shape)), (count, n * bool(count))
        if (koopman.weights.shape, centres.shape) != shapes or widths.shape != centres.shape[1:]:
            raise ValueError("its arrays do not fit its dictionary")
    return koopman


class KoopmanModel(LearnedModel):
    """The `turning` joints are measured from `centre`. Hidden states are the delayed ones minus the present one."""

    def __init__(
        self, rig: Rig, period: float, koopman: Koopman, centre: Array | float, sources: Sequence[str]
    ) -> None:
        super().__init__(rig, period, koopman.layout.input_delays + 1)
        self.koopman, self.sources, self._turning = koopman, list(sources), turning(PLANTS[rig.plant])
        self.centre = np.zeros(len(self._turning)) + np.array(centre, dtype=np.float64)
        self._n = koopman.layout.states
        self.hidden = koopman.layout.state_span - self._n

    def step(self, x: Array, inputs: Array, period: float) -> Array:
        n, copies = self._n, self.koopman.delays
        moved = self._roll(x, inputs[:, 1:], inputs[:, :1], afresh=True)[:, 0]
        before = np.hstack([0 * x[:, :n], x[:, n:]])[:, : self.hidden]
        return np.hstack([moved, before + np.tile(x[:, :n] - moved, copies)])

    def predict(self, past: Past, u: Array) -> Array:
        layout = self.koopman.layout
        earlier = past.u[:, ::-1][:, : layout.input_delays]
        if self.hidden:  # with delays, no observer is needed
            states = with_rates(past.angles, past.period)[:, ::-1][:, : layout.delays + 1]
            x = np.hstack([states[:, 0], (states[:, 1:] - states[:, :1]).reshape(len(u), -1)])
        else:
            x = self.observe(past)
        return self._roll(x, earlier, u, afresh=False)[..., : self._n // 2]

    def _roll(self, x: Array, earlier: Array, u: Array, afresh: bool) -> Array:
        n = self._n
        origin = np.zeros((len(x), n))
        origin[:, self._turning] = x[:, self._turning] - wrap(x[:, self._turning] - self.centre)
        states = np.tile(x[:, :n] - origin, self.koopman.delays + 1)
        states[:, n:] += x[:, n:]
        moved = self.koopman.roll(np.hstack([states, earlier]), u[..., None], afresh)
        return moved + origin[:, None]

    def stored(self) -> Stored:
        settings, arrays = pack_koopman(self.koopman)
        details = {"koopman": settings, "centre": self.centre.tolist(), "rig": rig_toml(self.rig)}
        about = About(KIND, self.plant, self.period, {"sources": self.sources}, details)
        return Stored(about, arrays)

    @classmethod
    def from_stored(cls, stored: Stored, name: str) -> "KoopmanModel":
        about, koopman = stored.about, unpack_koopman(stored, name)
        with reporting_damage(name):
            rig = rig_from_text(about.details["rig"], name)
            return cls(rig, about.period, koopman, about.details["centre"], about.origin["sources"])
