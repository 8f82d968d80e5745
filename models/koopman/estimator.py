"""Extended dynamic mode decomposition, for any number of states and inputs."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from qube_rt.models.data import smoothing
from qube_rt.models.koopman import lifting, regression
from qube_rt.models.koopman.dictionary import FORMS, Dictionary, Layout, build_basis, periodic_variables
from qube_rt.rt_core.errors import InputError, number, unknown, whole_number
from qube_rt.rt_core.plant import Array

Episodes: TypeAlias = ArrayLike | Sequence[ArrayLike]
Pairs: TypeAlias = list[tuple[Array, Array]]  # each episode's states and inputs

BLOCK_NUMBERS = 400_000
MAX_DELAYS = 100
FOLDS, BLOCK_HORIZONS, HELD_OUT_WINDOWS = 5, 20, 500


@dataclass
class Koopman:
    """A Koopman model, fitted by extended dynamic mode decomposition (EDMD).

    With ψ the dictionary's functions of the state and its delays, the forms are:

        linear      ψ⁺ = A ψ + B u, and predictions stay lifted
        bilinear    x⁺ = W [ψ, u ⊗ ψ], lifted afresh at each step
        nonlinear   x⁺ = W ψ(x, u), likewise

    Args:
        dictionary, form: As above.
        delays, input_delays: How many past states and past inputs are included.
        ridge, l1: Penalties. They shrink the change over one step, so a large one gives a model that stands still.
        project: For the linear form, multiply A and B by the projection P that best corrects ψ⁺ on the data.
        smoothing: Filter both sides of the regression over this many rows to each side. Exact data gives the same
            fit, and noise in the state biases it less.
        saturate: Clip each function that is lifted afresh to its largest size in the data, so that none blows up.
        seed: For placing the dictionary's centres.
        cyclic: The indices of states that affect no change. Unless the form is linear, no term in them is fitted.
    """

    dictionary: Dictionary = field(default_factory=Dictionary)
    form: str = "linear"
    delays: int = 0
    input_delays: int | None = None  # by default as many as `delays`
    ridge: float = 0.0
    l1: float = 0.0
    project: bool = False
    smoothing: int = 0
    saturate: bool = False
    seed: int = 0
    cyclic: Sequence[int] = ()

    def __post_init__(self) -> None:
        self.ranking: list[tuple[Koopman, float]] = []
        if self.form not in FORMS:
            raise unknown("form", self.form, FORMS)
        for name in ("delays", "input_delays", "smoothing"):
            whole_number(name, getattr(self, name) or 0, 0, MAX_DELAYS)
        number("ridge", self.ridge, 0)
        number("l1", self.l1, 0)
        if self.project and self.form != "linear":
            raise InputError("the projection is for the linear form: the others lift afresh at each step")

    def fit(self, x: Episodes, u: Episodes | None = None) -> Self:
        """Fit the model, and return it.

        Args:
            x, u: `x[row, state]` and `u[row, input]`, or a list of each for several episodes. u[k] leads to x[k + 1].

        Raises:
            InputError: The data is misshapen, not finite, or too short for the dictionary.
        """
        episodes = _episodes(x, u)
        self._arrange_for(episodes)
        return self._solve(*self._products(episodes))

    def _arrange_for(self, episodes: Pairs) -> None:
        self.arrange(episodes[0][0].shape[1], episodes[0][1].shape[1], *self._place_centres(episodes))
        unpaired, width = self.layout.history + 1 + 2 * self.smoothing, len(self.basis.shape)
        if (count := sum(max(len(states) - unpaired, 0) for states, _ in episodes)) < width:
            raise InputError(f"{count} pairs of rows are too few for {width} functions")

    def _solve(self, gram: Array, cross: Array, power: Array, count: Array) -> Self:
        if not count:
            raise InputError("the episodes are too short to hold any data out")
        gram, cross, power = gram / count, cross / count, power / count
        used = np.arange(len(gram))
        if self.form != "linear":  # angles enter only through harmonics, so that a whole turn changes nothing
            used = np.delete(used, [*periodic_variables(self.dictionary, self.layout), *self._cyclic_terms()])
        identity = np.eye(cross.shape[1], len(gram))
        self.weights = identity.copy()
        changes = regression.solve(gram[np.ix_(used, used)], cross[used], power, self.ridge, self.l1)
        self.weights[:, used] += changes
        if self.project:
            fitted, following = self.weights, cross + gram @ identity.T
            self.P = regression.solve(fitted @ gram @ fitted.T, fitted @ following, np.ones(len(fitted)))
            self.weights = self.P @ fitted
        return self

    def _cyclic_terms(self) -> list[int]:
        """The functions that have a cyclic state, or a delayed copy of one, as a factor."""
        layout, basis, found = self.layout, self.basis, [False]
        cyclic = [whole_number("a cyclic state's index", i, 0, layout.states - 1) for i in self.cyclic]
        for parent, factor in zip(basis.parent[1:], basis.factor[1:], strict=True):
            found.append(found[parent] or (factor < layout.state_span and factor % layout.states in cyclic))
        return [index for index, monomial in enumerate(basis.monomial) if found[monomial]]

    def arrange(self, states: int, inputs: int, centres: Array, widths: Array) -> None:
        """Lay out the dictionary. `fit` does this itself."""
        input_delays = self.delays if self.input_delays is None else self.input_delays
        self.layout = Layout(states, inputs, self.delays, input_delays)
        self.basis, self.size = build_basis(self.dictionary, self.layout, self.form, centres, widths)
        self.caps = np.full(len(self.basis.shape), 0.0 if self.saturate else np.finfo(float).max)

    @property
    def A(self) -> Array:
        """The weights of ψ: square in the linear form, and otherwise with only the state's rows."""
        return self.weights[:, : self.size]

    @property
    def B(self) -> Array:
        """The weights of the regressors that hold the input."""
        return self.weights[:, self.size :]

    def lift(self, variables: ArrayLike) -> Array:
        """Evaluate ψ. Each row of `variables` holds the state, its delays, and then the past inputs."""
        rows = np.atleast_2d(variables)
        padded = np.hstack([rows, np.zeros((len(rows), self.layout.inputs))], dtype=np.float64)
        if rows.shape[1] != self.layout.span:
            raise InputError(f"lift() needs rows of {self.layout.span} numbers, not {rows.shape[1]}")
        return lifting.lift(self.basis, padded)[:, : self.size]

    def predict(self, x: ArrayLike, u: ArrayLike) -> Array:
        """The states that follow the last row of `x`, one for each row of `u` from that row on.

        `x` and `u` begin at the same row, and `x` has `layout.history` + 1 rows or more. A leading axis is a batch.
        """
        x, u, layout = np.atleast_2d(x), np.asarray(u, dtype=np.float64), self.layout
        u = u[..., None] if u.ndim < x.ndim else u
        known = x.shape[-2]
        if (x.shape[-1], u.shape[-1], u.shape[:-2]) != (layout.states, layout.inputs, x.shape[:-2]):
            raise InputError(f"predict() needs {layout.states} states and {layout.inputs} inputs a row")
        if not layout.history < known <= u.shape[-2]:
            raise InputError(
                f"predict() needs {layout.history + 1} or more rows of x, and at least as many of u"
            )
        starts = layout.embed(x, u[..., :known, :])[..., -1, :].reshape(-1, layout.span)
        future = u[..., known - 1 :, :]
        states = self.roll(starts, future.reshape(len(starts), *future.shape[-2:]))
        return states.reshape(*future.shape[:-1], layout.states)

    def roll(self, starts: Array, u: Array, afresh: bool = False) -> Array:
        """Simulate from the delay-embedded `starts`, under `u[window, tick, input]`. `afresh` lifts at each step."""
        n, state_span = self.layout.states, self.layout.state_span
        u, starts = np.array(u, order="C"), np.array(starts, order="C")
        if self.form == "linear" and not afresh:
            return lifting.predict_staying_lifted(self.weights.T.copy(), self.lift(starts).copy(), u, n)
        changes = self.weights[:n] - np.eye(n, len(self.caps))
        return lifting.predict_lifting_afresh(self.basis, changes, self.caps, starts, u, state_span)

    def error(self, x: Episodes, u: Episodes | None, horizon: int) -> float:
        """The RMS error up to `horizon` steps ahead, with each state in units of its spread."""
        episodes, known = _episodes(x, u), self.layout.history + 1
        length = known + horizon
        stride = max(1, sum(len(states) for states, _ in episodes) // HELD_OUT_WINDOWS)
        cuts = [(s, i, k) for s, i in episodes for k in range(0, len(s) - length + 1, stride)]
        if not cuts:
            raise InputError(f"no episode is long enough to test {horizon} steps ahead")
        states = np.array([states[k : k + length] for states, _, k in cuts])
        inputs = np.array([inputs[k : k + length - 1] for _, inputs, k in cuts])
        spread = np.median(states.std(axis=1), axis=0) + states.std(axis=1).mean(axis=0) + 1e-12
        with np.errstate(all="ignore"):
            scaled_errors = (self.predict(states[:, :known], inputs) - states[:, known:]) / spread
            return float(np.sqrt(np.mean(np.where(np.isfinite(scaled_errors), scaled_errors, np.inf) ** 2)))

    def _place_centres(self, episodes: Pairs) -> tuple[Array, Array]:
        """Centres at random rows of the data, and widths equal to each state's standard deviation."""
        if not self.dictionary.centres:
            return np.zeros((0, 0)), np.zeros(0)
        states = np.concatenate([states for states, _ in episodes])
        rows = np.random.default_rng(self.seed).integers(len(states), size=self.dictionary.centres)
        return states[rows], states.std(axis=0) + 1e-12

    def _products(self, episodes: Pairs) -> tuple[Array, ...]:
        """Sums over all pairs of rows: XᵀX, XᵀY, Y² and 1, for regressors X and changes Y."""
        width = len(self.basis.shape)
        targets = self.size if self.form == "linear" else self.layout.states
        gram, cross, power, count = np.zeros((width, width)), np.zeros((width, targets)), np.zeros(targets), 0
        for variables in self._blocks(episodes, max(BLOCK_NUMBERS // width, 1000)):
            lifted = lifting.lift(self.basis, variables)
            if self.saturate:
                self.caps = np.maximum(self.caps, np.abs(lifted).max(axis=0))
            if self.smoothing:
                weights = smoothing.triangle(self.smoothing + 1)
                lifted = np.lib.stride_tricks.sliding_window_view(lifted, len(weights), axis=0) @ weights
            now, change = lifted[:-1], np.diff(lifted[:, :targets], axis=0)
            gram += now.T @ now
            cross += now.T @ change
            power += np.einsum("ij,ij->j", change, change)
            count += len(now)
        if not np.isfinite(gram).all():
            raise InputError("the dictionary overflows on this data. Lower its degree, or scale the data")
        return gram, cross, power, np.array(count)

    def _blocks(self, episodes: Pairs, rows: int) -> Iterator[Array]:
        """The embedded data in blocks. They overlap, so that each pair of rows within an episode counts once."""
        history, overlap = self.layout.history, 1 + 2 * self.smoothing
        for states, inputs in episodes:
            for first in range(0, len(states) - history - overlap, rows):
                x, u = (signal[first : first + history + rows + overlap] for signal in (states, inputs))
                yield np.hstack([self.layout.embed(x, u), u[history:]])


def choose_koopman(
    candidates: Iterable[Koopman], x: Episodes, u: Episodes | None = None, horizon: int = 50
) -> Koopman:
    """Choose among Koopman models by five-fold cross-validation. A candidate's error is its geometric mean over folds.

    Args:
        candidates: Models that are not yet fitted. Any that is too large for the data is skipped.
        x, u: As for `Koopman.fit`.
        horizon: How many steps ahead the predictions are judged.

    Returns:
        The best, fitted to all of the data. Its `ranking` lists each candidate with its error, best first.
    """
    episodes = _episodes(x, u)
    folds = _folds(episodes, horizon)
    errors: list[tuple[Koopman, float]] = []
    refusal = InputError("there are no candidates to choose from")
    for _, group in itertools.groupby(candidates, lambda each: replace(each, ridge=0.0, l1=0.0)):
        alike = list(group)
        try:
            errors += zip(alike, _held_out_errors(alike, episodes, folds, horizon), strict=True)
        except InputError as error:  # too large, or too large for this data
            refusal = error
    if not errors:
        raise refusal
    errors.sort(key=lambda pair: pair[1])
    best = replace(errors[0][0]).fit(x, u)
    best.ranking = errors
    return best


def _folds(episodes: Pairs, horizon: int) -> list[Pairs]:
    folds: list[Pairs] = [[] for _ in range(FOLDS)]
    for index, (states, inputs) in enumerate(episodes):
        blocks = max(FOLDS, len(states) // (BLOCK_HORIZONS * horizon))
        if len(states) < 2 * FOLDS * horizon and len(episodes) >= FOLDS:
            blocks = 1
        pieces = zip(np.array_split(states, blocks), np.array_split(inputs, blocks), strict=True)
        for place, piece in enumerate(pieces, index):
            folds[place % FOLDS].append(piece)
    return folds


def _held_out_errors(alike: list[Koopman], episodes: Pairs, folds: list[Pairs], horizon: int) -> list[float]:
    """The errors of candidates that differ only in their penalties, and so can share the costly lifting."""
    trial = replace(alike[0])
    trial._arrange_for(episodes)
    totals = trial._products([piece for fold in folds for piece in fold])
    testable = [fold for fold in folds if any(len(x) > trial.layout.history + horizon for x, _ in fold)]
    errors = []
    for fold in testable or folds:  # with none, `error` says why
        rest = [total - own for total, own in zip(totals, trial._products(fold), strict=True)]
        for each in alike:
            trial.ridge, trial.l1 = each.ridge, each.l1
            errors.append(trial._solve(*rest).error([x for x, _ in fold], [u for _, u in fold], horizon))
    logs = np.log(np.reshape(errors, (-1, len(alike))) + 1e-300)
    return [float(error) for error in np.exp(logs.mean(axis=0))]


def _episodes(x: Episodes, u: Episodes | None) -> Pairs:
    several = isinstance(x, list | tuple) and len(x) > 0 and np.ndim(x[0]) == 2
    states = [np.asarray(each, dtype=np.float64) for each in (x if several else [x])]  # type: ignore[union-attr]
    given = [np.zeros((len(each), 0)) for each in states] if u is None else u if several else [u]
    inputs = [np.asarray(each, dtype=np.float64) for each in given]  # type: ignore[union-attr]
    if len(inputs) != len(states):
        raise InputError(f"there are {len(states)} episodes of x, and {len(inputs)} of u")
    episodes = []
    for index, pair in enumerate(zip(states, inputs, strict=True), 1):
        own_x, own_u = (signal[:, None] if signal.ndim == 1 else signal for signal in pair)
        if own_x.ndim != 2 or own_u.ndim != 2 or len(own_x) - len(own_u) not in (0, 1):
            raise InputError(
                f"episode {index}: x and u need a row for each tick, not {own_x.shape} and {own_u.shape}"
            )
        if not (np.isfinite(own_x).all() and np.isfinite(own_u).all()):
            raise InputError(f"episode {index} holds NaN or infinity. Split it there")
        episodes.append((own_x, np.pad(own_u, ((0, len(own_x) - len(own_u)), (0, 0)))))
    if len({(own_x.shape[1], own_u.shape[1]) for own_x, own_u in episodes}) > 1:
        raise InputError("the episodes differ in their numbers of states or inputs")
    return episodes
