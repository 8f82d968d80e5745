"""A Koopman model of a rig: its default settings, its states, its file, and the interface common to all models."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from qube_rt.models.data.dataset import Dataset, unbroken
from qube_rt.models.koopman.dictionary import Dictionary
from qube_rt.models.koopman.estimator import FOLDS, Koopman, choose_koopman
from qube_rt.models.physics.parameters import rig_from_text
from qube_rt.models.prediction import LearnedModel, Past
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.rig_file import rig_toml
from qube_rt.rt_core.io.store import About, Stored, reporting_damage
from qube_rt.rt_core.plant import Array, wrap
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig

KIND = "koopman"
# A difference of angles spans the last period, and latency reaches into the one before.
INPUT_DELAYS = 2
SMOOTHING_TIME = 0.03  # s
RIDGES = (1e-7, 1e-5, 1e-4, 1e-3, 3e-3, 1e-2)


def default_koopman(plant: str, form: str, period: float, **changes: Any) -> Koopman:
    """The default settings for this plant and form, with `changes` to them or to their dictionary."""
    shapes: dict[str, Any] = {"degree": 1, "harmonics": 0, "centres": 0}
    if PLANTS[plant].has_pendulum:
        shapes |= {"degree": 1, "harmonics": 2} if form == "linear" else {"degree": 2, "harmonics": 5}
    elif not PLANTS[plant].is_rotor:
        shapes["harmonics"] = 1
    shapes |= {name: changes.pop(name) for name in list(shapes) if name in changes}
    dictionary = Dictionary(**shapes, angles=(len(PLANTS[plant].joints) - 1,))
    # Hundreds of functions need more regularisation.
    ridge = 1e-4 if PLANTS[plant].has_pendulum and form != "linear" else 1e-7
    slow = PLANTS[plant].default("koopman.slowness", 1)
    settings: dict[str, Any] = {
        "ridge": ridge,
        "saturate": form != "linear",
        "smoothing": min(round(slow * SMOOTHING_TIME / period), 100),
        "input_delays": max(INPUT_DELAYS, changes.get("delays", 0)),
    } | changes
    return Koopman(dictionary, form, **settings)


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


def episodes_of(data: Dataset, centre: float, within: float = math.inf) -> tuple[list[Array], list[Array]]:
    """Each episode's states and inputs. With `within`, only while α is that near `centre`, and measured from it."""
    states, inputs = [], []
    for rows in data.episodes:
        x, u = with_rates(data.angles[rows], data.period), data.u[rows][1:]
        pieces = [slice(None)]
        if within < math.inf and PLANTS[data.plant].has_pendulum:
            x[:, 1] = wrap(x[:, 1] - centre)
            pieces = unbroken(np.abs(x[:, 1]) < within, np.abs(np.diff(x[:, 1])) > math.pi)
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
    """α is measured from `centre`. The hidden states are the delayed states minus the present one."""

    def __init__(
        self, rig: Rig, period: float, koopman: Koopman, centre: float, sources: Sequence[str]
    ) -> None:
        super().__init__(rig, period, koopman.layout.input_delays + 1)
        self.koopman, self.centre, self.sources = koopman, centre, list(sources)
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
        if PLANTS[self.plant].has_pendulum:
            origin[:, 1] = x[:, 1] - wrap(x[:, 1] - self.centre)
        states = np.tile(x[:, :n] - origin, self.koopman.delays + 1)
        states[:, n:] += x[:, n:]
        moved = self.koopman.roll(np.hstack([states, earlier]), u[..., None], afresh)
        return moved + origin[:, None]

    def stored(self) -> Stored:
        settings, arrays = pack_koopman(self.koopman)
        details = {"koopman": settings, "centre": self.centre, "rig": rig_toml(self.rig)}
        about = About(KIND, self.plant, self.period, {"sources": self.sources}, details)
        return Stored(about, arrays)

    @classmethod
    def from_stored(cls, stored: Stored, name: str) -> "KoopmanModel":
        about, koopman = stored.about, unpack_koopman(stored, name)
        with reporting_damage(name):
            rig = rig_from_text(about.details["rig"], name)
            return cls(rig, about.period, koopman, float(about.details["centre"]), about.origin["sources"])
