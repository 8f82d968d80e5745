"""et-irl's bounds: the barrier transform, its features and the fence."""

import math
import runpy
from pathlib import Path

import numpy as np
import pytest

import qube_rt
from qube_rt.controllers.et_irl.controller import EtIrl
from qube_rt.controllers.et_irl.critic import Features, barrier
from qube_rt.controllers.et_irl.settings import Tuning
from qube_rt.rt_core.registry import PLANTS

ROOT = Path(__file__).parents[2]
PAPER = runpy.run_path(ROOT / "examples/et_irl_paper.py")
release = PAPER["release"]
UPRIGHT = [0.2, 0.03, 0, 0]


def run(controller="et-irl", rig="sim:furuta", **options):
    return qube_rt.run(controller, rig, fast=True, **options)


@pytest.mark.parametrize(("lower", "upper"), [(-1.0, 1.0), (-0.2, 3.0), (-math.inf, 0.5)])
def test_the_barrier(lower, upper):
    x = np.linspace(-4, 4, 8001)
    z, slope = np.array([barrier(each, lower, upper, 0.98) for each in x]).T
    inside = (x > 0.98 * lower) & (x < 0.98 * upper)
    np.testing.assert_allclose(
        z[inside], np.log((1 - x[inside] / lower) / (1 - x[inside] / upper)), atol=1e-12
    )
    np.testing.assert_allclose(np.gradient(z, x), slope, rtol=0.06)  # outside too
    assert (slope > 0).all()


@pytest.mark.parametrize("plant", ["link", "furuta"])
def test_h_is_the_features_slope_along_g(plant):
    uniform, n = np.random.default_rng(0).uniform, len(Tuning.of(PLANTS[plant]).start)
    features = Features(
        PLANTS[plant], Tuning.of(PLANTS[plant]).problem.changed("abcd"[:n], bounds=uniform(1, 2, n))
    )
    assert features.size == {"link": 8, "furuta": 10}[plant]
    for _ in range(20):
        x, target, g = uniform(-0.6, 0.6, n), uniform(-0.3, 0.3, n), uniform(1, 2, n // 2)
        features.at(x, target, g)
        psi, h = features.psi.copy(), features.h.copy()
        features.at(x + 1e-7 * np.append(0 * g, g), target, g)
        np.testing.assert_allclose((features.psi - psi) / 1e-7, h, atol=1e-5)


@pytest.mark.parametrize("start", [[0.9, -0.45], [-0.9, 0.0], [0.9, 0.9], [-0.7, 0.9]])
def test_the_paper_s_link_stays_inside_by_the_transform_alone(start):
    for loose in (release(PAPER["Off"], start), release("et-irl", start, bounds="inf")):
        assert np.abs(loose[1]).max() > 1
    result, x = release("et-irl", start, fence=False)
    assert np.abs(x).max() < 1
    assert np.abs(x[500:]).max() < 0.02
    assert 1 < PAPER["cost"](result, x) / PAPER["optimal_cost"](start, 0.04) < 1.1
    assert PAPER["cost"](result, x) < 1.1 * PAPER["cost"](*release("et-irl", start, fence=False, trigger=0))
    assert result["event"].mean() < 0.2


def test_the_example_learns_inside_the_bounds():
    trained = qube_rt.train_et_irl("sim:link", duration=120, seed=1)
    assert not trained.run["outside"].any()
    learned, first = (release(*law, [0.9, 0.0], learn=False) for law in ([trained], [EtIrl(K=[0, 0.1])]))
    assert np.abs(learned[1]).max() < 1
    assert PAPER["cost"](*learned) < 0.85 * PAPER["cost"](*first)
    assert len(PAPER["figure"]({"with the transform": learned}, {"one": trained, "two": trained}).axes) == 8


def test_asymmetric_bounds():
    x = release("et-irl", [0.7, 0.0], bounds=[0.8, 0.3], lower=[-0.05, -0.8])[1]
    assert (x > [-0.05, -0.8]).all()
    assert (x < [0.8, 0.3]).all()
    assert x[:, 1].min() < -0.7


def test_a_reference_does_not_lead_past_the_bounds():
    result = run(rig="sim:disk", reference="square:2,0.5", duration=2, settings={"bounds": [1, 20]})
    assert 0.85 < np.abs(result.x[:, 0]).max() < 1
    assert np.abs(result.x[:, 1]).max() < 20


@pytest.mark.parametrize(
    ("x0", "torque"), [([1, 0], 0), ([1.5, 0.5], 0), ([0, -3], 0), ([-1, -1], 0), ([0, 0], 20), ([0, 0], -12)]
)
def test_it_comes_back_from_outside(x0, torque):
    rig = qube_rt.make_rig("sim:link", simulation={"pushes": [{"at": 1, "torque": torque, "duration": 0.4}]})
    result = run(rig=rig, x0=x0)
    assert result.ok
    assert result["outside"].any()
    assert not result["outside"][500:].any()
    assert all(np.isfinite(result[name]).all() for name in result.all_ticks)
    assert abs(result.x[-1, 0]) < 0.02


def test_a_push_across_the_pendulum_s_bounds_does_not_drop_it():
    rig = qube_rt.make_rig(simulation={"pushes": [{"at": 1, "torque": 0.006}]})
    result = run(
        rig=rig, x0=UPRIGHT, duration=4, settings={"bounds": [0.3, 0.1, 3, 2], "Q": [0.1, 0.1, 0.2, 0.1]}
    )
    assert result["outside"].any()
    assert result["balancing"].all()
    assert result.summary.catch_time < 2
