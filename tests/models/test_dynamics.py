import math

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import qube_rt
from qube_rt.models.physics.linear import with_latency

LOSSLESS = {"km": 1e-12, "br": 0.0, "bp": 0.0, "coulomb": 0.0}
NO_STOPS = {"arm": math.inf, "hard_stop": math.inf}


def test_energy_is_conserved_without_friction():
    rig = qube_rt.make_rig(parameters=LOSSLESS, limits=NO_STOPS)
    batch, p = qube_rt.Batch([rig] * 50), rig.parameters
    batch.reset(np.random.default_rng(0).uniform(-1, 1, (50, 4)) * [1, 3, 8, 15])
    theta, alpha, theta_rate, alpha_rate = batch.rollout(np.zeros((50, 1000))).T
    energy = (
        (p["Jr"] + p["Jp"] * np.sin(alpha) ** 2) * theta_rate**2 / 2
        + p["Jp"] * alpha_rate**2 / 2
        - p["mp"] * p["r"] * p["l"] * np.cos(alpha) * theta_rate * alpha_rate
        + p["mp"] * 9.81 * p["l"] * (1 + np.cos(alpha))
        + p["ks"] * (theta - p["theta0"]) ** 2 / 2
    )
    assert np.abs(energy / energy[0] - 1).max() < 1e-4


def test_the_link_follows_its_equation():
    batch = qube_rt.Batch([qube_rt.make_rig("sim:link")])
    batch.reset([0.9, -0.5])
    slope = lambda t, x: [x[1], 1.5 - 9.81 * 0.5 * math.sin(x[0]) - 2 * x[1]]  # noqa: E731
    expected = solve_ivp(slope, (0, 2), [0.9, -0.5], rtol=1e-10, atol=1e-12).y[:, -1]
    assert batch.rollout(np.full((1, 200), 1.5))[0, -1] == pytest.approx(expected, abs=1e-8)


def test_the_disk_has_the_datasheets_gain_and_time_constant():
    rig = qube_rt.make_rig("sim:disk", parameters={"dead_band": 0.0, "coulomb": 0.0})
    speed = qube_rt.Batch([rig]).rollout(np.ones((1, 200)))[0, :, 1]
    assert (speed[-1], speed[9] / speed[-1]) == pytest.approx((23.8, 0.632), rel=0.01)


@pytest.mark.parametrize("plant", ["sim:furuta", "sim:disk"])
def test_dead_band_and_friction_hold_the_joint(plant):
    rig = qube_rt.make_rig(plant, parameters={"theta0": 0.0} if plant == "sim:furuta" else {})
    p = rig.parameters
    breakaway = p["dead_band"] + p["coulomb"] * p["Rm"] / p["km"]
    held, moved = qube_rt.Batch([rig] * 2).rollout(np.outer([0.98, 1.1], np.full(100, breakaway)))[:, -1, 0]
    assert abs(held) < 1e-12
    assert moved > 1e-3


def test_hard_stops_hold_and_take_energy():
    batch = qube_rt.Batch([qube_rt.make_rig()])
    states = batch.rollout(np.full((1, 300), 8.0))[0]
    assert states[:, 0].max() == 2.4
    assert states[-1, 0] == pytest.approx(2.4, abs=1e-3)
    assert batch.touched_hard_stop.all()


@pytest.mark.parametrize("latency", [0.0, 0.004, 0.01, 0.016, 0.03])
def test_linear_models_match_small_motions_with_latency(latency):
    rig = qube_rt.make_rig(latency=latency, parameters={"dead_band": 0.0, "coulomb": 0.0, "theta0": 0.0})
    u = 1e-4 * np.random.default_rng(0).normal(size=20)
    batch = qube_rt.Batch([rig])
    batch.reset([0, 0, 0, 0])
    a, b = with_latency(qube_rt.linearize(rig, at="up"), 0.01, latency)
    x = np.zeros(len(a))
    for volts in u:
        x = a @ x + b[:, 0] * volts
    assert batch.rollout(u[None])[0, -1] == pytest.approx(x[:4], rel=1e-4)


def test_linearize():
    a, b, c, d = qube_rt.linearize("sim:furuta", at="up", period=0.01)
    assert [matrix.shape for matrix in (a, b, c, d)] == [(4, 4), (4, 1), (2, 4), (2, 1)]
    assert max(abs(np.linalg.eigvals(a))) > 1 > max(abs(np.linalg.eigvals(a - b @ [[-2, 35, -1.5, 3]])))
    assert np.linalg.eigvals(qube_rt.linearize(at="down").A).real.max() < 0
    assert pytest.approx(np.array([[0, 1], [-4.905, -2]])) == qube_rt.linearize("sim:link").A


def test_the_default_rig_predicts_the_real_validation_recordings(recordings):
    starts, volts, angles = [], [], []
    for file in sorted((recordings / "servo2-fall-and-noise" / "validation").glob("*.csv")):
        rows = np.loadtxt(file, delimiter=",")
        for start in range(50, len(rows) - 100, 50):
            starts.append(rows[start, [1, 2, 4, 5]])
            volts.append(-rows[start : start + 100, 0])
            angles.append(rows[start + 1 : start + 101, 1:3])
    batch = qube_rt.Batch([qube_rt.make_rig()] * len(starts))
    batch.reset(starts)
    errors = np.sqrt(np.mean((batch.rollout(volts)[..., :2] - angles) ** 2, axis=(0, 1)))
    assert (errors <= [0.085, 0.032]).all()
