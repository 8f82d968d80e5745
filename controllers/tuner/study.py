"""A study: ask for values, try them anywhere, and tell it the cost."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from qube_rt.controllers.tuner.search.acquisition import RIG_MARGIN, Search
from qube_rt.controllers.tuner.search.space import LARGEST, RangeSpec, Space, Values, with_values
from qube_rt.controllers.tuner.storage.experiments import read_experiments
from qube_rt.controllers.tuner.storage.record import Record, TuningTrial, read_record
from qube_rt.rt_core.errors import InputError, number, whole_number
from qube_rt.rt_core.io.files import PathLike, as_path, check_writable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BETA = 1.0
MAX_TRIALS = 1000


class Study:
    """The search for the values that cost least. docs/tuning.md explains the method.

    What it asks next depends only on the seed and the trials so far. Once saved, it saves itself after each trial.

    Args:
        ranges: For each parameter, (low, high) or text such as "1:10:log".
        start: The values of the first trial.
        careful: Stay within a small step of values that have worked. It needs `start`.
        beta: How many standard deviations the acquisition takes off the expected cost. More explores more.
        seed: For the search's random choices.
    """

    def __init__(
        self,
        ranges: Mapping[str, RangeSpec],
        *,
        start: Mapping[str, float] | None = None,
        careful: bool = False,
        beta: float = BETA,
        seed: int = 0,
    ) -> None:
        self.space = space = Space(ranges)
        if start is not None:
            start = space.checked(start)
            for name, limits in space.ranges.items():
                if not limits.holds(start[name]):
                    raise InputError(
                        f"{name} starts at {start[name]:g}, outside its range {limits}. "
                        f"Widen the range, or give a value that works with --set"
                    )
            on_grid = space.values(space.points([start])[0])
            start = {name: (on_grid if space.ranges[name].step else start)[name] for name in start}
        elif careful:
            raise InputError("a careful study needs values that work, to start from. Give them with --set")
        self.record = Record(
            ranges=space.ranges,
            start=start,
            careful=bool(careful),
            beta=number("beta", beta, 0, 100),
            seed=whole_number("the seed", seed, 0, 2**32 - 1),
        )
        self.path: Path | None = None
        self._search: Search | None = None

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """A study from its file. Further trials are saved there."""
        record = read_record(path := as_path(path))
        try:
            study = cls(
                record.ranges, start=record.start, careful=record.careful, beta=record.beta, seed=record.seed
            )
            study._check(record.trials)
        except InputError as error:
            raise InputError(f"{path} is damaged: {error}") from None
        study.record, study.path = record, path.absolute()
        return study

    def __repr__(self) -> str:
        return f"<Study of {', '.join(self.space.ranges)}: {len(self.trials)} trials>"

    @property
    def trials(self) -> tuple[TuningTrial, ...]:
        return tuple(self.record.trials)

    @property
    def done(self) -> int:
        """How many trials it has made itself."""
        return sum(not trial.earlier for trial in self.trials)

    @property
    def first(self) -> TuningTrial | None:
        """The first good trial of its own: that of the starting values, if they worked."""
        return next((trial for trial in self.trials if trial.cost is not None and not trial.earlier), None)

    @property
    def best(self) -> TuningTrial:
        """The good trial, within the ranges, that is expected to cost least. Noise can make another look better."""
        if not (best := self._best()):
            raise InputError("this study has no good trial yet")
        return best

    @property
    def settings(self) -> dict[str, Any]:
        """The best values with the fixed settings, as `qube_rt.run` takes them."""
        subject = self.record.subject
        return with_values(subject.settings, self.best.values) if subject else dict(self.best.values)

    @property
    def search(self) -> Search:
        if not self._search:
            record, trials = self.record, self.trials
            costs = np.array([trial.cost for trial in trials], dtype=np.float64)
            own = np.array([not trial.earlier for trial in trials])
            points = self.space.points([trial.values for trial in trials])
            margin = RIG_MARGIN if "rig" in record.conditions else 0.0
            self._search = Search(self.space, points, costs, own, record.beta, record.careful, margin)
        return self._search

    def ask(self) -> Values:
        """The values to try next."""
        record = self.record
        if record.start and (not self.first if record.careful else not self.done):
            return dict(record.start)
        return self.space.values(self.search.next_point(record.seed))

    def tell(
        self, values: Mapping[str, float], cost: float | None, *, failure: str = "", log: str | None = None
    ) -> TuningTrial:
        """Add the result of a trial, and return its record.

        Args:
            values: One for each parameter. They need not be those that `ask` gave.
            cost: None, NaN or infinity marks a bad trial.
            failure: Why the trial was bad.
            log: The path of its log.
        """
        trial = self._trial(values, cost, failure=failure, log=log)
        self._set_trials([*self.trials, trial])
        return trial

    def tell_earlier(self, path: PathLike) -> None:
        """Add experiments from another study's file, or a table. They replace any that came from that file before."""
        trials, source = [], str(as_path(path).resolve())
        for row, (values, cost) in enumerate(read_experiments(as_path(path), self.record, MAX_TRIALS), 1):
            try:
                trials.append(self._trial(values, cost, earlier=True, source=source))
            except InputError as error:
                raise InputError(f"{path}, row {row}: {error}") from None
        kept = [trial for trial in self.trials if trial.source != source]
        known = [(trial.values, trial.cost) for trial in kept]
        place = next((i for i, trial in enumerate(self.trials) if trial.source == source), len(kept))
        kept[place:place] = [trial for trial in trials if (trial.values, trial.cost) not in known]
        self._set_trials(kept)

    def undo(self) -> TuningTrial:
        """Remove the last trial, and return it."""
        if not self.trials or self.trials[-1].earlier:
            raise InputError("there is no trial to undo")
        *kept, trial = self.trials
        self._set_trials(kept)
        return trial

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write it to a JSON file, now and after each further trial."""
        path = as_path(path).absolute()
        check_writable(path, overwrite or path == self.path)
        self.record.best = best.values if (best := self._best()) else None
        self.record.write(path)
        self.path = path

    def plot(self, response: Callable[[Values], tuple[ArrayLike, ArrayLike]] | None = None) -> "Figure":
        """Convergence, the posterior with the acquisition, and the response before and after.

        That comes from the trials' logs, or from `response`, which gives times and outputs for some values.
        """
        from qube_rt.controllers.tuner.plots import plot_study

        return plot_study(self.trials, self.first or self.best, self.best, self.search, response)

    def _best(self) -> TuningTrial | None:
        trials, on_rig = self.trials, "rig" in self.record.conditions  # then only its own trials count
        eligible = [
            i
            for i, trial in enumerate(trials)
            if trial.cost is not None and self.space.holds(trial.values) and not (on_rig and trial.earlier)
        ]
        if not eligible:
            return None
        ranking = [trial.cost for trial in trials] if self.record.repeatable else self.search.ranking
        eligible = [i for i in eligible if self.search.trusted[i]] or eligible
        return trials[min(eligible, key=lambda i: ranking[i] or 0.0)]

    def _trial(
        self, values: Mapping[str, float], cost: float | None, failure: str = "", **more: Any
    ) -> TuningTrial:
        if cost is None or (isinstance(cost, float | np.floating) and (math.isnan(cost) or cost > LARGEST)):
            return TuningTrial(self.space.checked(values), None, failure or "failed", **more)
        return TuningTrial(self.space.checked(values), number("the cost", cost), **more)

    def _check(self, trials: list[TuningTrial]) -> None:
        whole_number("the number of trials in a study", len(trials), 0, MAX_TRIALS)
        for trial in trials:
            self.space.checked(trial.values)
            number("the cost", trial.cost or 0.0, -LARGEST, LARGEST)

    def _set_trials(self, trials: list[TuningTrial]) -> None:
        self._check(trials)
        self.record.trials = trials
        self._search = None
        if self.path:
            self.save(self.path)
