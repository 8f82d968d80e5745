"""The four problems of tuning.py, and the peers' ask and tell."""

import runpy
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import optimize

tutorial = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "tuning_tutorial.py"))
step_response = tutorial["step_response"]
FILTER = [0.1, 1.0]  # on the derivative


class Problem(NamedTuple):
    cost: Callable[..., float]
    ranges: dict[str, tuple[float, ...]]  # low, high and perhaps a step
    trials: int
    noise: float = 0.0  # the standard deviation, as a share of the cost

    def optimum(self) -> float:
        def on_grid(point):
            return self.cost(**self.rounded(dict(zip(self.ranges, point, strict=True))))

        bounds = [limits[:2] for limits in self.ranges.values()]
        return optimize.differential_evolution(on_grid, bounds, tol=1e-5, rng=0).fun

    def rounded(self, values):
        steps = {name: limits[2] for name, limits in self.ranges.items() if len(limits) == 3}
        return values | {name: round(values[name] / step) * step for name, step in steps.items()}


def pid(kp, ki, kd):
    return np.polyadd(np.convolve([kp, ki], FILTER), [kd, 0, 0]), np.convolve([1, 0], FILTER)


def tracking(y):
    return float(np.sum((1 - y) ** 2) + 100 * max(y.max() - 1, 0))


def with_effort(plant, weight):
    """The tutorial's cost, plus `weight` times the input's squared distance from its final value."""

    def cost(kp, ki, kd):
        top, bottom = pid(kp, ki, kd)
        closed = np.polyadd(np.convolve(bottom, plant), top)
        y = step_response(list(top), closed)
        u = step_response(list(np.convolve(top, plant)), closed)
        return tracking(y) + weight * float(np.sum((u - plant[-1]) ** 2))

    return cost


def cascade(kp, ki, kd, inner_kp, inner_ki, inner_kd):
    """A PID round an actuator with two lags, inside a PID round the tutorial's plant."""
    actuator = np.convolve([0.5, 1], [0.2, 1])
    (outer, lag), (inner, _) = pid(kp, ki, kd), pid(inner_kp, inner_ki, inner_kd)
    around = np.convolve(np.polyadd(np.convolve(lag, actuator), inner), np.convolve(lag, tutorial["PLANT"]))
    through = np.convolve(outer, inner)
    return tracking(step_response(list(through), np.polyadd(around, through)))


GAINS = ("kp", "ki", "kd")
PROBLEMS = {
    "tutorial": Problem(tutorial["cost"], dict.fromkeys(GAINS, (0, 10, 0.1)), 15),
    "interior": Problem(with_effort([1, 2, 1], 0.01), dict.fromkeys(GAINS, (0, 10)), 20),
    "noisy": Problem(with_effort([1, 3, 3, 1], 0.003), dict.fromkeys(GAINS, (0, 5)), 30, noise=0.05),
    "six": Problem(cascade, dict.fromkeys(GAINS, (0, 10)) | {f"inner_{g}": (0, 3) for g in GAINS}, 40),
}


class Optuna:
    def __init__(self, problem, seed):
        import optuna

        warnings.simplefilter("ignore")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._study, self._ranges = (
            optuna.create_study(sampler=optuna.samplers.GPSampler(seed=seed)),
            problem.ranges,
        )

    def ask(self):
        self._trial = trial = self._study.ask()
        return {
            name: trial.suggest_float(name, low, high, step=step[0] if step else None)
            for name, (low, high, *step) in self._ranges.items()
        }

    def tell(self, values, cost):
        self._study.tell(self._trial, cost)

    def best(self):
        return self._study.best_params


class BayesOpt:
    """As its `maximize` does: 5 random points, then its default acquisition. It has no grid, so the cost rounds."""

    def __init__(self, problem, seed):
        from bayes_opt import BayesianOptimization

        bounds, self._rounded = {name: limits[:2] for name, limits in problem.ranges.items()}, problem.rounded
        self._peer = BayesianOptimization(
            None, bounds, random_state=seed, verbose=0, allow_duplicate_points=True
        )

    def ask(self):
        self._asked = self._peer.random_sample(1)[0] if len(self._peer.space) < 5 else self._peer.suggest()
        return self._rounded(self._asked)

    def tell(self, values, cost):
        self._peer.register(self._asked, -cost)

    def best(self):
        return self._rounded(self._peer.max["params"])


def search(kind, problem, seed):
    """The true cost of what it recommends in the end."""
    optimiser, noise = kind(problem, seed), np.random.default_rng(seed)
    for _ in range(problem.trials):
        values = optimiser.ask()
        optimiser.tell(values, problem.cost(**values) * (1 + problem.noise * noise.normal()))
    return problem.cost(**optimiser.best())
