"""Choosing the next trial: the least lower confidence bound, among the places that are allowed."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from qube_rt.controllers.tuner.search.space import RESOLUTION, Space
from qube_rt.controllers.tuner.search.surrogate import Surrogate
from qube_rt.rt_core.plant import Array

INITIAL_SPREAD = 0.7  # the share of each range over which the first trials are spread
CANDIDATES, KEPT, PERTURBATIONS = 300, 5, 30
REFINEMENTS = (0.1, 0.04, 0.015, 0.005)
# A careful step's length, in the unit cube. It grows with each good trial and shrinks with each failure.
FIRST_STEP, SHORTEST_STEP, LONGEST_STEP, GROWTH, SHRINKAGE = 0.08, 0.04, 0.12, 1.05, 0.6
# How many times further a trial must be from any failure than from a good trial.
CLEARANCE, CAREFUL_CLEARANCE = 1.5, 3.0
RIG_MARGIN = 0.06  # `Search`'s margin for trials on a rig, in the unit cube
CONVERGED = 1e-3  # the local search ends when the expected improvement is under this share of that so far
UNEXPLORED = 0.5  # of the greatest distance from any trial
PESSIMISM, CAREFUL_PESSIMISM = 0.3, 1.0
NOISY = 0.1  # of the warped costs' spread. Below it, costs are taken as measured, and no trial is repeated


class Search:
    """One decision, from the trials so far. `own` marks those made in this study, as against earlier ones.

    A good trial within `margin` of a bad one may have been luck, and is not `trusted`.
    """

    def __init__(
        self,
        space: Space,
        points: Array,
        costs: Array,
        own: Array,
        beta: float,
        careful: bool,
        margin: float = 0.0,
    ) -> None:
        self.space, self._points, self._costs = space, points, costs
        self._beta, self._careful = beta, careful
        self._own, self._good = own.astype(bool), np.isfinite(costs)
        to_failure = cdist(points, points[~self._good]).min(axis=1, initial=math.inf)
        self.trusted = self._good & (to_failure >= margin)
        self.trusted[np.flatnonzero(self._good & self._own)[:1]] = True  # the start is always trusted
        self._proven = self.trusted & (self._own if careful else True)
        self._step = FIRST_STEP
        for good in self._good[self._own][1:]:
            self._step = min(max(self._step * (GROWTH if good else SHRINKAGE), SHORTEST_STEP), LONGEST_STEP)

    @cached_property
    def surrogate(self) -> Surrogate:
        ends = [0 if r.log else (r.low >= 0) - (r.high <= 0) for r in self.space.ranges.values()]
        pessimism = CAREFUL_PESSIMISM if self._careful else PESSIMISM
        return Surrogate(self._points, self._costs, np.array(ends), pessimism)

    @cached_property
    def ranking(self) -> Array:
        """A score for each trial, lowest best: its measured cost, or the posterior mean if costs are noisy."""
        return self.surrogate.expected if self.surrogate.noise > NOISY else self._costs

    def bound(self, points: Array) -> Array:
        mean, deviation = self.surrogate.predict(points)
        return mean - self._beta * deviation

    def allowed(self, points: Array, cautious: bool = False) -> NDArray[np.bool_]:
        """Clear of failures, and if careful, within a step of a good trial."""
        allowed = np.ones(len(points), dtype=bool)
        if self._proven.any() and (self._careful or not self._good.all()):
            distances = cdist(points, self._points)
            to_good = distances[:, self._proven].min(axis=1)
            clearance = CAREFUL_CLEARANCE if self._careful or cautious else CLEARANCE
            allowed = distances[:, ~self._good].min(axis=1, initial=math.inf) >= clearance * to_good
            if self._careful:
                allowed &= to_good <= self._reach(points)
        return allowed

    def next_point(self, seed: int) -> Array:
        count, size = self._points.shape
        random = np.random.default_rng([seed, count])
        if not self._careful and count <= size:
            initial = self.space.snapped(_initial_design(size, seed)[count : count + 1])
            if self._is_new(initial)[0] and self.allowed(initial)[0]:
                return np.asarray(initial[0])
        candidates = self.space.snapped(random.random((CANDIDATES, size)))
        if not self._proven.any():  # as far as can be from every failure
            return np.asarray(candidates[cdist(candidates, self._points).min(axis=1).argmax()])
        best = self._points[np.where(self._proven, self.ranking, math.inf).argmin()]
        scales = random.choice([0.03, 0.1, 0.3], (CANDIDATES, 1))
        near = best + scales * random.normal(size=(CANDIDATES, size))
        kept = self._best_candidates(np.vstack([best, candidates, near]))
        for scale in REFINEMENTS:
            moved = np.repeat(kept, PERTURBATIONS, axis=0)
            kept = self._best_candidates(np.vstack([kept, moved + scale * random.normal(size=moved.shape)]))
        if not self._careful and count % 3 and self._has_converged(kept[:1]):  # every third still refines
            room = cdist(candidates, self._points).min(axis=1) * self.allowed(candidates, cautious=True)
            kept = self._best_candidates(candidates[room >= UNEXPLORED * room.max()])
        return np.asarray(kept[0])

    def _has_converged(self, point: Array) -> bool:
        """Whether even the best candidate is expected to gain next to nothing, so that it is time to explore."""
        costs = self._costs[self._good]
        gained = np.median(costs[: len(self.space) + 1]) - costs.min()
        expected = costs.min() - self.surrogate.cost(self.bound(point))[0]
        return bool(self.surrogate.noise < NOISY and expected < CONVERGED * gained)

    def _best_candidates(self, candidates: Array) -> Array:
        candidates = self.space.snapped(candidates)
        repeats = ~self._is_new(candidates) & (self.surrogate.noise < NOISY or len(self._points) < 10)
        return candidates[np.lexsort((self.bound(candidates), repeats, ~self.allowed(candidates)))[:KEPT]]

    def _is_new(self, points: Array) -> NDArray[np.bool_]:
        return np.asarray(cdist(points, self._points, "chebyshev").min(axis=1, initial=1.0) > 10 * RESOLUTION)

    def _reach(self, points: Array) -> Array:
        """How far a careful trial may be from a good one: a step, or one grid spacing if that is larger."""
        reach = np.full(len(points), self._step)
        for axis, limits in enumerate(self.space.ranges.values()):
            if limits.step:
                values = limits.at(points[:, axis])
                for side in (-limits.step, limits.step):
                    gap = limits.share(np.clip(values + side, limits.low, limits.high)) - points[:, axis]
                    reach = np.maximum(reach, np.abs(gap) + 1e-9)
        return reach


def _initial_design(size: int, seed: int) -> Array:
    """The centre, then a Latin hypercube with a row for each parameter."""
    random = np.random.default_rng(seed)
    cells = random.permuted(np.tile(np.arange(size), (size, 1)).T, axis=0)
    shares = (cells + random.random((size, size))) / size
    return np.vstack([np.full(size, 0.5), 0.5 + INITIAL_SPREAD * (shares - 0.5)])
