"""swingup, gp-fl and et-irl on plants in other units and conventions."""

# ruff: noqa: RUF012 (a plant is declared as users write one)

from math import pi, sin

import numpy as np
import plants
import pytest
from scipy.linalg import solve_continuous_are

import qube_rt
from qube_rt.models.gp.rig_model import GpModel
from qube_rt.models.physics.linear import SmoothModel


class ShortTrack:
    """Its angle runs the other way, and is measured from the horizontal."""

    joints, wraps = ("x", "alpha"), ("alpha",)
    parameters = {"M": 0.6, "m": 0.15, "l": 0.44, "g": 9.81}
    rest, target = (0, -pi / 2), (0, pi / 2)
    input_limit, travel, resolution = 12.0, 0.4, (2e-5, 2 * pi / 4096)

    @staticmethod
    def accelerations(q, v, u, p):
        cart, pole = plants.cart_pole(u, pi / 2 - q[1], v[1], p)
        return cart, -pole


class ReactionWheel:
    joints = wraps = ("wheel", "alpha")
    parameters = {"Jw": 0.001, "J": 0.02, "weight": 1.0}
    rest, target, input_limit = (0, pi), (0, 0), 0.5

    @staticmethod
    def accelerations(q, v, u, p):
        alpha = (p.weight * sin(q[1]) - u) / p.J
        return u / p.Jw - alpha, alpha


class Stage:
    """In mm, driven backwards, and held against a spring."""

    joints, units = ("height",), ("mm",)
    parameters = {"m": 2.0, "k": 60.0, "b": 3.0}
    rest, target = (0,), (40,)
    input_limit, travel, resolution = 100, 200, (0.01,)

    @staticmethod
    def accelerations(q, v, u, p):
        return (-400 * u - p.k * q[0] - p.b * v[0]) / p.m


def passes_every_trial(controller, plant, **options):
    rows = qube_rt.evaluate(controller, plant, trials=1, vary=True, workers=1, **options)
    return {row.success for row in rows} == {1}


def test_swingup_raises_a_pendulum_on_a_short_track():
    assert passes_every_trial("swingup", ShortTrack, task="swingup")


@pytest.mark.parametrize("plant", [plants.Millimetres, plants.Pendulum, Stage])
def test_et_irl_learns_the_optimal_gain_from_a_softer_one(plant):
    trained = qube_rt.train_et_irl(plant)
    known, problem = trained.run.plant, trained.problem
    a, b, *_ = SmoothModel(known.name, known.parameters).linearize(known.target)
    best = b.T[0] @ solve_continuous_are(
        a - problem.rho / 2 * np.eye(len(a)), b, np.diag(problem.Q), problem.R
    )
    assert trained.run["k2"][0] / best[1] < 0.88
    assert trained.gain == pytest.approx(best, rel=0.06)
    trained.save("mine.npz")
    assert passes_every_trial("mine.npz", plant)


def test_et_irls_fence_holds_a_joint_that_is_driven_backwards():
    settings = {"K": [-0.2, -0.001], "bounds": [50, 100], "learn": False}
    options = {"fast": True, "duration": 2, "x0": [40, 0], "reference": 80}
    speeds = [
        np.abs(qube_rt.run("et-irl", Stage, settings=settings | {"fence": fence}, **options).x[:, 1]).max()
        for fence in (True, False)
    ]
    assert speeds[0] < 105 < 130 < speeds[1]


@pytest.mark.parametrize("plant", [plants.Millimetres, plants.Pendulum, Stage])
def test_gp_fl_trains_and_controls(plant):
    trained = qube_rt.train_gp_fl(run := qube_rt.collect(plant, duration=60, fast=True), points=150)
    trained.save("mine.npz")
    assert passes_every_trial("mine.npz", plant)
    model = GpModel(rig := qube_rt.make_rig(plant), trained.arm)
    x = np.array(run.x[200:1200:10])
    u = np.array(run.u[200:1200:10])
    true = np.array(
        [SmoothModel(rig.plant, rig.parameters).derivative(*row) for row in zip(x, u, strict=True)]
    )
    learned = (model.step(x, u[:, None], 1e-6) - x) / 1e-6
    assert np.all(np.median(np.abs(learned - true), axis=0) < 0.1 * true.std(axis=0))


@pytest.mark.parametrize("name", ["swingup", "gp-fl", "et-irl"])
def test_a_plant_that_does_not_suit_is_refused(name):
    with pytest.raises(qube_rt.InputError, match=r"moves the pendulum's pivot sideways.*Try mpc"):
        qube_rt.run(name, ReactionWheel, fast=True)
    with pytest.raises(qube_rt.InputError, match=r"Crane.*Try lqr or mpc"):
        qube_rt.run(name, plants.Crane, fast=True)


def test_a_missing_default_names_the_commands_that_train_one():
    rig = "--rig plants.py:Millimetres"
    with pytest.raises(
        qube_rt.InputError, match=f"qube collect {rig} --out data.mcap; qube train gp-fl data"
    ):
        qube_rt.run("gp-fl", plants.Millimetres, fast=True)
    with pytest.raises(qube_rt.InputError, match=f"qube train et-irl {rig}; qube run et-irl.npz {rig}"):
        qube_rt.run("et-irl", plants.Millimetres, fast=True)
