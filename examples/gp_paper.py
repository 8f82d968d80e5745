"""Umlauft et al.'s example, through the ordinary loop: python examples/gp_paper.py [FIGURE.png]

x1' = x2 and x2' = f + g u, with f = 1 − sin x1 + 0.5 / (1 + exp(−x2/10)) and g = 1 + 0.5 sin(x2/2).
The controller knows only that g is positive. It drives x from (3, 2) to zero with kc = λ = 1.
"""

import sys
from dataclasses import dataclass

import matplotlib.pyplot as plt
import numpy as np

import qube_rt
from qube_rt.controllers.gp_fl.law import paper_beta, wanted_rate

RIG = qube_rt.make_rig(
    "sim:link", limits={"voltage": 50, "speed": 50}, simulation={"equations": "umlauft", "counts_per_turn": 0}
)
START, PRIOR_G, NOISE, BETA = [3.0, 2.0], 2.0, 0.01, 3.0
SIZES = (3, 10, 30, 100, 200)
DRAWS = 8  # of the data, since one final error is a matter of luck


def true_f(x):
    return 1 - np.sin(x[:, 0]) + 0.5 / (1 + np.exp(-x[:, 1] / 10))


def true_g(x):
    return 1 + 0.5 * np.sin(x[:, 1] / 2)


class Law:
    """The paper's law. With no process it runs on the prior, and adds the dither that data needs."""

    def __init__(self, gp=None):
        self.gp = gp

    def reset(self):
        self.signals, self.dither = {"sigma": 0.0}, 0.0

    def step(self, obs):
        f, g = self.gp.at(obs.x) if self.gp else (0.0, PRIOR_G)
        u = (wanted_rate(obs.x, 0.0, [1.0], kc=1.0) - f) / max(g, 0.1)
        if self.gp:
            self.signals["sigma"] = self.gp.variance(u) ** 0.5
        elif round(obs.t / obs.period) % 20 == 0:
            self.dither = np.random.uniform(-3, 3)
        return u + self.dither


def gather(seed=0):
    """Noisy samples of x2', from the middles of the dither's steps, in closed loop from several starts."""
    generator, samples = np.random.default_rng(seed), []
    for episode, start in enumerate([START, *generator.uniform(-3, 3, (19, 2))]):
        run = qube_rt.run(Law(), RIG, fast=True, duration=4, x0=start, seed=100 * seed + episode)
        k, q = np.arange(10, len(run.t) - 1, 20), run["q_raw"]
        rate, acceleration = (q[k + 1] - q[k - 1]) / 0.02, (q[k + 1] - 2 * q[k] + q[k - 1]) / 0.01**2
        noisy = acceleration + generator.normal(0, NOISE, len(k))
        samples.append(np.column_stack([q[k], rate, noisy, (run.u[k - 1] + run.u[k]) / 2]))
    rows = generator.permutation(np.vstack(samples))
    return rows[:, :2], rows[:, 2], rows[:, 3]


@dataclass
class Outcome:
    gp: qube_rt.GaussianProcess
    run: qube_rt.Run
    bound: float  # β σmax / kc, with σmax over the run's last 10 s
    error: float  # ‖x‖ at the end


def study(seed=0):
    """The outcome for each N, and samples that none of them saw. All share the kernel fitted to the largest."""
    x, y, u = gather(seed)
    tuned = qube_rt.GaussianProcess(b=PRIOR_G).fit(x[: SIZES[-1]], y[: SIZES[-1]], u[: SIZES[-1]])
    outcomes = {}
    for n in SIZES:
        gp = qube_rt.GaussianProcess(tuned.f, tuned.g, tuned.noise, PRIOR_G).fit(
            x[:n], y[:n], u[:n], optimise=False
        )
        run = qube_rt.run(Law(gp), RIG, fast=True, duration=30, x0=START)
        outcomes[n] = Outcome(gp, run, BETA * run["sigma"][-1000:].max(), float(np.linalg.norm(run.x[-1])))
    return outcomes, x[SIZES[-1] :]


def share_inside(gp, x):
    found = gp.predict(x)
    return np.mean(np.abs(found.f - true_f(x)) < BETA * found.f_variance**0.5)


def typical(studies, name):
    """For each N, the RMS over the draws."""
    return [np.sqrt(np.mean([getattr(outcomes[n], name) ** 2 for outcomes, _ in studies])) for n in SIZES]


def figure(studies):
    outcomes = studies[0][0]
    drawing, (of_f, of_g, paths, shrinking) = plt.subplots(1, 4, figsize=(15, 3.6), layout="constrained")
    along = np.linspace(-4, 4, 200)
    for axes, axis, part, truth in ((of_f, 0, 0, true_f), (of_g, 1, 2, true_g)):
        x = np.outer(along, np.eye(2)[axis])
        for n in (SIZES[1], SIZES[-1]):
            mean, variance = outcomes[n].gp.predict(x)[part : part + 2]
            axes.fill_between(
                along,
                *(mean + side * BETA * variance**0.5 for side in (-1, 1)),
                alpha=0.35,
                label=f"N = {n}, ±3σ",
            )
        axes.plot(along, truth(x), "k--", linewidth=1, label="true")
        axes.set(xlabel=f"x{axis + 1}", ylabel="fg"[axis])
    for n, outcome in outcomes.items():
        paths.plot(*outcome.run.x[1:].T, label=f"N = {n}")
    paths.set(xlabel="x1", ylabel="x2")
    for name, label in (("bound", "ultimate bound, β = 3"), ("error", "final ‖x‖")):
        shrinking.loglog(SIZES, typical(studies, name), "o-", label=label)
    shrinking.set(xlabel="N", xticks=SIZES, xticklabels=SIZES)
    shrinking.minorticks_off()
    for axes in (of_f, paths, shrinking):
        axes.legend()
    return drawing


if __name__ == "__main__":
    studies = [study(seed) for seed in range(DRAWS)]
    for n, bound, error in zip(SIZES, typical(studies, "bound"), typical(studies, "error"), strict=True):
        held = sum(outcomes[n].error < outcomes[n].bound for outcomes, _ in studies)
        inside = np.mean([share_inside(outcomes[n].gp, unseen) for outcomes, unseen in studies])
        beta = paper_beta(1.0, studies[0][0][n].gp.information_gain, n)
        print(
            f"N = {n:3}: error {error:.4f}, inside the bound {bound:.4f} in {held} of {DRAWS} draws;", end=" "
        )
        print(f"{inside:.1%} of unseen f within 3 sigma; the paper's beta is {beta:.0f}")
    figure(studies).savefig(sys.argv[1] if sys.argv[1:] else "gp_paper.png", dpi=90)
