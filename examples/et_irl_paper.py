"""Tian and Liu's example, through the ordinary loop: python examples/et_irl_paper.py [FIGURE.png]

A single link must keep |x| < 1, with rho = 0.9, Q = diag(0.2, 0.2) and R = 10. The controller learns on it from
encoder counts, once with the barrier transform and once without. Both then run frozen and with no fence.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import least_squares

import qube_rt
from qube_rt.models.physics.linear import SmoothModel
from qube_rt.sim.driver import SimulatedDriver

RIG = qube_rt.make_rig("sim:link")
RHO, Q, R = 0.9, 0.2, 10.0
START, PERIOD, DURATION = [0.9, -0.5], 0.01, 6.0


class Off:
    def reset(self): ...

    def step(self, obs):
        return 0.0


def release(controller, start, rig=RIG, **settings):
    """A run, and its true states. The log's own rates come in steps of 0.3 rad/s, too coarse to judge by."""
    run = qube_rt.run(controller, rig, fast=True, duration=DURATION, x0=start, settings=settings)
    link, states = SimulatedDriver(rig, PERIOD, start), []
    link.enable()
    for u in run.u:
        states.append(link.state.copy())
        link.write(u)
        link.advance(1)
    return run, np.array(states)


def cost_terms(x, u, period):
    """Their squares add up to the discounted cost. Each `u` acts between two rows of `x`."""
    z = 2 * np.arctanh(((x[1:] + x[:-1]) / 2).clip(-0.99999, 0.99999))
    weight = np.sqrt(period * np.exp(-RHO * period * (np.arange(len(z)) + 0.5)))
    return (weight[:, None] * np.column_stack([Q**0.5 * z, R**0.5 * u[: len(z)]])).ravel()


def cost(run, x):
    return float(np.sum(cost_terms(x, run.u, PERIOD) ** 2))


def optimal_cost(start, period=0.025):
    """The least of any input, found with the link's equations by optimising the whole course of z2."""
    link = SmoothModel("link", RIG.parameters)
    gravity, damping, inertia = (
        link.input_for([np.pi / 2, 0.0]),
        link.input_for([0.0, 1.0]),
        RIG.parameters["J"],
    )

    def terms(z):
        rate = np.append(start[1], np.tanh(z / 2))
        mean_rate = (rate[1:] + rate[:-1]) / 2
        angle = start[0] + period * np.append(0, mean_rate.cumsum())
        u = (
            inertia * np.diff(rate) / period
            + gravity * np.sin((angle[1:] + angle[:-1]) / 2)
            + damping * mean_rate
        )
        return cost_terms(np.column_stack([angle, rate]), u, period)

    return 2 * least_squares(terms, np.zeros(round(4 / period)), method="lm").cost


def figure(releases, trainings):
    drawing, grid = plt.subplots(4, 2, figsize=(11, 10), layout="constrained")
    (angle, rate), (of_z, of_u), (trigger, events), of_weights = grid
    for label, (run, x) in releases.items():
        for state, axes in enumerate((angle, rate)):
            axes.plot(run.t, x[:, state], ":" if label == "u = 0" else "-", label=label)
    for state, axes in enumerate((angle, rate)):
        axes.hlines([-1, 1], 0, DURATION, "k", "--", linewidth=1)
        axes.set_ylabel(f"x{state + 1}")
    run = releases["with the transform"][0]
    for axes, names in ((of_z, ["z1", "z2"]), (of_u, ["u"]), (trigger, ["gap", "threshold"])):
        for name in names:
            axes.step(run.t, run[name], where="post", label=name)
    times = run.t[run["event"] > 0]
    events.stem(times[1:], np.diff(times), basefmt=" ", label="time since the last event (s)")
    for axes in (angle, of_z, of_u, trigger, events):
        axes.legend()
    for axes, (rule, trained) in zip(of_weights, trainings.items(), strict=True):
        axes.plot(trained.run.t, np.column_stack([trained.run[f"w{i}"] for i in range(1, 9)]), linewidth=1)
        axes.set(xlabel="t (s)", ylabel=f"weights in training, {rule}")
    return drawing


if __name__ == "__main__":
    trainings = {
        rule: qube_rt.train_et_irl(RIG, settings={"rule": rule}) for rule in ("least-squares", "gradient")
    }
    plain = qube_rt.train_et_irl(RIG, settings={"bounds": "inf"}, duration=60)
    releases = {
        "with the transform": release(trainings["least-squares"], START, learn=False, fence=False),
        "without": release(plain, START, learn=False, fence=False),
        "u = 0": release(Off, START),
    }
    for label, (_, x) in releases.items():
        print(
            f"{label}: |x| reaches {np.abs(x).max():.3f}, and is under {np.abs(x[500:]).max():.3f} from 5 s"
        )
    run, x = releases["with the transform"]
    print(f"Cost {cost(run, x):.3f}; the optimum is {optimal_cost(START):.3f}")
    print(f"Events on {run['event'].mean():.0%} of ticks")
    figure(releases, trainings).savefig(sys.argv[1] if sys.argv[1:] else "et_irl_paper.png", dpi=90)
