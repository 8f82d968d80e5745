"""et-irl's figures: python benchmarks/et_irl.py {link,events,riccati,rigs,speed}. Only `speed` is timed."""

import runpy
import time
from pathlib import Path

import numpy as np
import psutil
from measure import run_parts
from msgspec.structs import replace
from scipy.linalg import solve_continuous_are

import qube_rt
from qube_rt.controllers.et_irl.controller import EtIrl
from qube_rt.controllers.et_irl.settings import Tuning
from qube_rt.rt_core.registry import PLANTS

PAPER = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "et_irl_paper.py"))
SEEDS = range(2000, 2020)  # that no tuning used
EXACT = {"counts_per_turn": 0}


def riccati_gain(rig, problem):
    """The continuous discounted optimum for what a simulated rig truly is."""
    a, b, _, _ = qube_rt.linearize(replace(rig, parameters=rig.true_parameters))
    p = solve_continuous_are(a - problem.rho / 2 * np.eye(len(a)), b, np.diag(problem.Q), problem.R)
    return (b.T @ p)[0] / problem.R


def distance(gain, best):
    return np.linalg.norm(gain - best) / np.linalg.norm(best)


def link():
    release, cost = PAPER["release"], PAPER["cost"]
    axis = np.linspace(-0.9, 0.9, 9)
    starts = [[a, b] for a in axis for b in axis if abs(a) + abs(b) > 0.01]
    best = [PAPER["optimal_cost"](start) for start in starts[: len(starts) // 2]]
    best = np.array(best + best[::-1])  # the link is symmetric
    plain = qube_rt.train_et_irl("sim:link", settings={"bounds": "inf"})
    left = [
        np.array([np.abs(release(law, x0)[1]).max() >= 1 for x0 in starts]) for law in (PAPER["Off"], plain)
    ]
    print(
        f"Of {len(starts)} starts, both u = 0 and the untransformed law leave from {np.sum(left[0] & left[1])}"
    )
    gradient = qube_rt.train_et_irl("sim:link", settings={"rule": "gradient"}, seed=SEEDS[0])
    for name, law, rig, settings in (
        ("shipped", "et-irl", PAPER["RIG"], {}),
        ("no fence", "et-irl", PAPER["RIG"], {"fence": False}),
        ("every tick", "et-irl", PAPER["RIG"], {"trigger": 0}),
        ("exact encoder", "et-irl", qube_rt.make_rig("sim:link", simulation=EXACT), {}),
        ("gradient rule", gradient, PAPER["RIG"], {}),
    ):
        runs = [release(law, x0, rig, **settings) for x0 in starts]
        costs, x = np.array([cost(*run) for run in runs]), np.abs([x for _, x in runs])
        print(
            f"{name}: peak {x.max():.3f}, from 5 s {x[:, 500:].max():.3f}; cost {costs.mean():.3f} against "
            f"{best.mean():.3f}, over by median {np.median(costs / best) - 1:.1%}, "
            f"worst {max(costs / best) - 1:.1%}, by over 10% at {np.sum(costs > 1.1 * best)}; "
            f"most events {max(run['event'].mean() for run, _ in runs):.1%}"
        )
    for own in (False, True):
        rigs = [qube_rt.make_rig("sim:link", vary=seed) for seed in SEEDS[:10]]
        laws = [qube_rt.train_et_irl(rig) if own else "et-irl" for rig in rigs]
        peaks = np.array(
            [
                np.abs(release(law, x0, rig)[1]).max()
                for law, rig in zip(laws, rigs, strict=True)
                for x0 in starts[:40]
            ]
        )
        print(f"Varied links, own critic {own}: {np.mean(peaks < 1):.1%} inside, peak {peaks.max():.3f}")


def balancing_cost(controller, rig, seed, rho=0.0, **settings):
    """Of 10 s from a random lean, and the share of ticks that were events."""
    lean = np.random.default_rng(seed).uniform(-1, 1, 4) * [0.3, 0.05, 0, 0]
    run = qube_rt.run(controller, rig, fast=True, x0=lean, settings=settings)
    problem = Tuning.of(PLANTS["furuta"]).problem
    spent = 0.01 * np.exp(-rho * run.t) @ (run.x**2 @ problem.Q + problem.R * run.u**2)
    return spent if run.ok else np.inf, run["event"].mean()


def events():
    for name, rigs in (
        ("default", ["sim:furuta"] * len(SEEDS)),
        ("varied", [qube_rt.make_rig(vary=seed) for seed in SEEDS]),
    ):
        some, every = (
            np.array([balancing_cost("et-irl", *case, **s) for case in zip(rigs, SEEDS, strict=True)])
            for s in ({}, {"trigger": 0})
        )
        print(
            f"{name}: events on {some[:, 1].mean():.1%} of ticks, at most {some[:, 1].max():.1%}; "
            f"cost {some[:, 0].sum() / every[:, 0].sum():.3f} of every tick's, "
            f"at most {max(some[:, 0] / every[:, 0]):.3f}"
        )


def riccati():
    disk = qube_rt.make_rig("sim:disk", parameters={"coulomb": 0, "dead_band": 0}, simulation=EXACT)
    for period in (0.02, 0.01, 0.005, 0.001):
        trained = qube_rt.train_et_irl(disk, period=period, seed=SEEDS[0])
        errors = trained.gain / riccati_gain(disk, trained.problem) - 1
        print(f"{period * 1e3:g} ms: the worse entry is off by {np.abs(errors).max():.3%}")


def rigs():
    rows = []
    for seed in SEEDS:
        true = qube_rt.make_rig(vary=seed)
        fitted = qube_rt.fit_physics(qube_rt.collect(true, duration=60, fast=True, seed=seed)).rig
        truth = replace(true.simulation, parameters=true.true_parameters)
        rig = replace(true, parameters=fitted.parameters, latency=fitted.latency, simulation=truth)
        best = riccati_gain(rig, Tuning.of(PLANTS["furuta"]).problem)
        start = best * np.random.default_rng(seed).uniform(1.5, 1.7, 4)
        trained = qube_rt.train_et_irl(rig, duration=60, seed=seed, settings={"K": start})
        before = balancing_cost("et-irl", rig, seed, trained.problem.rho, K=start, learn=False)[0]
        after = balancing_cost(trained, rig, seed, trained.problem.rho, learn=False)[0]
        rows.append(
            (
                distance(start, best),
                distance(trained.gain, best),
                max(abs(trained.gain / best - 1)),
                after / before,
            )
        )
        print(seed, np.round(rows[-1], 3), flush=True)
    print("The start's error, the learned gain's, its worst entry's, and its cost over the start's")
    print(f"Cheaper than the start on {sum(row[3] < 1 for row in rows)} of {len(rows)} rigs")
    print("median", np.median(rows, axis=0).round(3), "worst", np.max(rows, axis=0).round(3))


class Timed(EtIrl):
    """Notes the time of each step, whether it worked on the critic, and now and then the memory in use."""

    def prepare(self, setup):
        super().prepare(setup)
        self._ticks, self._memory = np.full((360_000, 2), np.nan), []

    def _learning(self):
        return self.signals["residual"], self.signals["updates"], self.signals["refusals"]

    def step(self, obs):
        before, start = self._learning(), time.perf_counter()
        u = super().step(obs)
        tick = round(obs.t / obs.period)
        self._ticks[tick] = time.perf_counter() - start, self._learning() != before or self._learner.busy
        if tick % 6000 == 5999:
            self._memory.append(psutil.Process().memory_info().rss / 1e6)
        return u


def speed():
    for plant in ("furuta", "link"):
        controller = Timed(probe=Tuning.of(PLANTS[plant]).probe)
        assert qube_rt.run(controller, f"sim:{plant}", fast=True, duration=3600, keep=False).ok
        micros, learning = controller._ticks[:, 0] * 1e6, controller._ticks[:, 1] > 0
        for name, times in (("all ticks", micros), ("ticks that update the critic", micros[learning])):
            print(f"{plant}, {name}: median, p99, worst {np.percentile(times, [50, 99, 100]).round()} µs")
        print(
            f"Memory after a minute {controller._memory[0]:.1f} MB, and after an hour {controller._memory[-1]:.1f}"
        )
        start = time.perf_counter()
        controller.reset()
        print(f"reset() takes {(time.perf_counter() - start) * 1e6:.0f} µs")
    live = qube_rt.run("et-irl", duration=30, settings={"probe": 2}).summary
    print(f"In real time, read to write: p99 {live.busy_p99 * 1e6:.0f} µs, worst {live.busy_max * 1e6:.0f}")


if __name__ == "__main__":
    run_parts(link, events, riccati, rigs, speed)
