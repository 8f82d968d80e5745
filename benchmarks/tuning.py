"""The tuner: python benchmarks/tuning.py [speed] [regret] [pendulum]

`speed` and `regret` need `pip install optuna bayesian-optimization`.
"""

import statistics
import time

import numpy as np
from measure import run_parts
from threadpoolctl import threadpool_limits
from tuning_problems import PROBLEMS, BayesOpt, Optuna, search

import qube_rt

SEEDS = range(1000, 1030)
QUANSER = {"K": [-2, 35, -1.5, 3]}


class Ours:
    def __init__(self, problem, seed):
        self._study = qube_rt.Study(problem.ranges, seed=seed)
        self.ask, self.tell = self._study.ask, self._study.tell

    def best(self):
        return self._study.best.values


OPTIMISERS = (Ours, Optuna, BayesOpt)


def regret():
    for name, problem in PROBLEMS.items():
        optimum = problem.optimum()
        for kind in OPTIMISERS:
            regrets = [search(kind, problem, seed) - optimum for seed in SEEDS]
            print(
                f"{name}, {kind.__name__}: median regret {np.median(regrets):.3g}, worst {max(regrets):.3g}"
            )


def speed():
    """One ask and tell, from the 11th trial on, when every optimiser uses its model. The first study warms up."""
    for name, problem in PROBLEMS.items():
        for kind in OPTIMISERS:
            times = []
            for seed in SEEDS[:3]:
                optimiser = kind(problem, seed)
                for trial in range(problem.trials):
                    start = time.perf_counter()
                    values = optimiser.ask()
                    asked = time.perf_counter()
                    cost = problem.cost(**values)
                    costed = time.perf_counter()
                    optimiser.tell(values, cost)
                    if trial >= 10 and seed != SEEDS[0]:
                        times.append(asked - start + time.perf_counter() - costed)
            print(
                f"{name}, {kind.__name__}: median {np.median(times) * 1e3:.1f} ms, worst {max(times) * 1e3:.1f}"
            )


def pendulum():
    for label, options in {
        "default": {},
        "without the overshoot penalty": {"cost": "error+effort"},
        "with four times the effort": {"cost": "tracking+4*effort"},
        "started upright": {"x0": [0, 0.03, 0, 0]},
        "bold": {"careful": False},
    }.items():
        cuts, stops, bad, raised = [], [], [], []
        for seed in SEEDS:
            rig = qube_rt.make_rig(vary=seed)
            study = qube_rt.tune("lqr", rig, settings=QUANSER, trials=25, fast=True, seed=seed, **options)
            failures = [trial.failure for trial in study.trials if trial.cost is None]
            cuts.append(1 - study.best.cost / study.trials[0].cost)
            stops.append(sum(not failure.startswith("the pendulum") for failure in failures))
            bad.append(len(failures))
            if "x0" not in options:
                raised.append(qube_rt.evaluate(study, rig, task="swingup", trials=10, seed=seed)[0].success)
        print(
            f"{label}: cut {statistics.median(cuts):.0%}, least {min(cuts):.0%}, "
            f"a quarter or more on {sum(cut >= 0.25 for cut in cuts)} of {len(cuts)}; "
            f"safety stops {statistics.median(stops):g}, most {max(stops)}; "
            f"bad trials {statistics.median(bad):g}, most {max(bad)}"
            + (f"; the results swing up in {statistics.fmean(raised):.1%} of trials" if raised else "")
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        run_parts(speed, regret, pendulum)
