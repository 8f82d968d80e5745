from pathlib import Path
from types import SimpleNamespace

import numpy as np
import plants
import pytest
import scipy.optimize
from parts import swing_up

import qube_rt
from qube_rt.controllers.mpc.controller import Mpc
from qube_rt.controllers.mpc.planner import Planner
from qube_rt.controllers.mpc.problem import Rollout
from qube_rt.models.dnn.network import NetworkModel, TrainingRecord
from qube_rt.models.loading import load_learned
from qube_rt.rt_core.control.contract import prepare

FIXTURES, EXAMPLES = Path(__file__).parents[1] / "fixtures", Path(__file__).parents[2] / "examples"


def run(rig="sim:furuta", duration=4, **options):
    return qube_rt.run("mpc", rig, fast=True, duration=duration, **options)


def planner_for(rig="sim:furuta", **settings):
    prepare(controller := Mpc(**settings), qube_rt.Setup.of(qube_rt.make_rig(rig), 0.01))
    return controller.planner


def advance(planner, s, u, errors, slopes=None):
    out = np.empty(len(s))
    planner._kernels.advance(
        planner.model, s.copy(), u, errors, out, np.empty((0, 0)) if slopes is None else slopes
    )
    return out


def test_the_trials():
    default = swing_up("mpc", trials=5)
    assert (default.success, default.catch_time <= 0.55) == (1, True)
    rows = qube_rt.evaluate(["mpc"], trials=4, vary=True, workers=1)
    assert [(row.success, row.safety_stops) for row in rows] == [(1, 0)] * 3


@pytest.mark.parametrize("plant", [plants.Millimetres, f"{EXAMPLES}/pendubot.py:Pendubot"])
def test_it_passes_the_trials_on_other_plants_with_no_settings(plant):
    rows = qube_rt.evaluate(["mpc"], rig=plant, trials=2, vary=True, workers=1)
    assert [(row.success, row.safety_stops) for row in rows] == [(1, 0)] * 3
    assert rows[0].steady_alpha < 0.02  # a plan that ends in a fall would hold it askew


def test_a_weak_motor_takes_several_swings():
    result = run(qube_rt.make_rig(plants.Millimetres, vary=0), 8, settings={"voltage": 30})
    assert (result.ok, 1 < result.summary.catch_time < 6) == (True, True)


def test_an_input_that_reaches_the_first_joint_only_through_another():
    result = run(qube_rt.make_rig(plants.BallAndBeam, vary=1), 8, reference=0.2)
    assert (result.ok, result.summary.steady_error < 0.005) == (True, True)


@pytest.mark.parametrize("plant", ["furuta", "disk", "link"])
def test_no_steady_offset_under_a_load_on_a_varied_rig(plant):
    load = {"at": 0, "duration": 99, "on": "arm", "torque": 1.0 if plant == "link" else 0.003}
    rig = qube_rt.make_rig(f"sim:{plant}", vary=4, simulation={"pushes": [load], "alpha_offset": 0.02})
    ticks = 3000 if plant == "link" else 1400
    result = run(rig, ticks / 100, reference=0.6)
    assert result.x[ticks // 2 : ticks, 0].mean() == pytest.approx(0.6, abs=0.004)


def test_what_it_has_learned_does_not_drift_while_it_balances():
    rig, learned = qube_rt.make_rig(vary=10), []
    for duration in (3, 30):
        qube_rt.run(controller := Mpc(), rig, fast=True, duration=duration)
        learned.append(controller.observer.errors[2:])
    assert learned[0] == pytest.approx(learned[1], abs=0.02)


@pytest.mark.parametrize(("period", "latency"), [(0.002, 0.005), (0.01, 0.025), (0.025, 0.0)])
def test_other_periods_and_latencies(period, latency):
    result = run(qube_rt.make_rig(latency=latency), 3, period=period)
    assert (result.ok, result.summary.catch_time < 1.5) == (True, True)


def test_limits():
    free, held = run(), run(settings={"voltage": 4, "arm_limit": 0.5}, duration=6)
    assert held.summary.catch_time < 4
    assert np.abs(held.u[:600]).max() == 4
    assert np.abs(held.x[:600, 0]).max() < 0.6 < np.abs(free.x[:, 0]).max()
    assert 19 < run("sim:disk", 1, reference=10, settings={"speed_limit": 20}).x[:, 1].max() < 22


@pytest.mark.parametrize("torque", [-0.04, 0.03])
def test_it_recovers_after_a_knock_down(torque):
    result = run(qube_rt.make_rig(simulation={"pushes": [{"at": 2, "torque": torque}]}), 5)
    assert (result.ok, 2 < result.summary.catch_time < 4) == (True, True)


def test_the_solver_finds_the_optimum_of_the_stated_cost():
    planner = planner_for("sim:link", horizon=15, speed_limit=0.5, voltage=3)
    goal, start, errors, references = (
        planner.objective,
        np.array([0.2, 0.0, 1.0]),
        np.zeros(4),
        np.full(15, 1.0),
    )

    def cost(inputs):
        s, total = start, 0.0
        for k, u in enumerate(inputs):
            total += goal.effort * (u - goal.goal[2]) ** 2 + goal.smoothness * (u - s[2]) ** 2
            error = (s := advance(planner, s, u, errors))[:2] - [1.0, 0.0]
            form = error @ (goal.terminal if k == 14 else np.diag(goal.weights)) @ error
            total += goal.knee * (1 + np.log(form / goal.knee)) if k == 14 and form > goal.knee else form
            total += goal.walls[1] * max(0, abs(s[1]) - 0.5) ** 2
        return total

    best, plan = scipy.optimize.minimize(cost, np.zeros(15), bounds=[(-3, 3)] * 15), Rollout.blank(15, 3)
    found = [planner._improve(start, errors, references, plan, 0.0) for _ in range(50)]
    assert 0 < np.sum(best.x > 2.999) < 15
    assert found == sorted(found, reverse=True)
    assert found[-1] == pytest.approx(cost(plan.u.clip(-3, 3)))
    assert found[-1] == pytest.approx(best.fun, rel=0.005)


def test_the_slopes_by_the_state_the_input_and_the_errors():
    planner, slopes = planner_for(), np.empty((2, 10))

    def moved(point, slopes=None):
        return advance(planner, point[:5], point[5], np.r_[0.0, 0.0, point[6:]], slopes)[2:4]

    for point in np.random.default_rng(0).uniform(-1, 1, (10, 10)) * [1, 3, 8, 20, 8, 8, 0.3, 0, 0.3, 0.1]:
        moved(point, slopes)
        assert slopes == pytest.approx(scipy.optimize.approx_fprime(point, moved, 1e-7), abs=1e-3)


@pytest.fixture(scope="module")
def data():
    return qube_rt.collect(duration=100, fast=True)


@pytest.mark.parametrize("fit", [qube_rt.fit_koopman, lambda data: qube_rt.fit_gp(data, points=200)])
def test_it_swings_up_on_a_learned_model_and_the_log_keeps_that(data, fit):
    (model := fit(data)).save("model.npz")
    result = run(duration=3, settings={"model": "model.npz"}, log="run.mcap")
    assert (result.ok, result.summary.catch_time < 2) == (True, True)
    assert not np.array_equal(result.u[:50], run(duration=1).u[:50])
    np.testing.assert_equal(result.u[:50], run(duration=1, settings={"model": model}).u[:50])
    Path("model.npz").unlink()
    assert qube_rt.replay("run.mcap").same
    same_as_the_model(model)


def same_as_the_model(model):
    planner = planner_for(f"sim:{model.plant}", model=model)
    n, memory = len(planner.objective.weights), planner.plan.gains.shape[1] - len(planner.objective.weights)
    errors, generator = np.zeros(n + 2), np.random.default_rng(0)
    for _ in range(10):
        x, hidden, u = (
            generator.uniform(-2, 2, n),
            generator.uniform(-1, 1, model.hidden),
            generator.uniform(-4, 4),
        )
        inputs = np.r_[u, generator.uniform(-4, 4, memory)]
        if getattr(model, "residual", False):  # there the controller makes up for friction and latency
            inputs[:] = u
        ours = advance(planner, np.r_[x, inputs[1:], hidden], u, errors)
        theirs = model.step(np.r_[x, hidden][None], inputs[None, : model.memory(0.01)], 0.01)[0]
        # The GP's own step includes friction, and is another second-order rule.
        tolerance = 0.1 if hasattr(model, "arm") else 5e-3
        assert np.r_[ours[:n], ours[n + memory :]] == pytest.approx(theirs, abs=tolerance)


@pytest.mark.parametrize("residual", [False, True])
def test_the_compiled_network_is_the_trained_one(residual):
    normal, rig = np.random.default_rng(0).normal, qube_rt.make_rig(parameters={"dead_band": 0, "coulomb": 0})
    shapes = (13, 16), (1, 16), (16, 9), (1, 9), (9, 2), (1, 2)
    layers = [normal(0, 0.3, (2, *shape)) * (1e-3 if residual and shape[1] == 2 else 1) for shape in shapes]
    same_as_the_model(NetworkModel(rig, 0.01, layers, residual, TrainingRecord({}, [], 0)))


def test_format_1_still_opens():
    result = qube_rt.run(FIXTURES / "mpc-1.npz", "sim:disk", fast=True, duration=5, reference=1)
    assert result.summary.steady_error < 0.02


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"horizon": 1}, "horizon"),
        ({"horizon": 10**6}, "horizon"),
        ({"Q": [1, 2]}, "Q"),
        ({"R": -1}, "R"),
        ({"S": 0}, "S"),
        ({"voltage": 9}, "voltage"),
        ({"arm_limit": 3}, "arm_limit"),
        ({"speed_limit": "fast"}, "speed_limit"),
        ({"model": 3}, "a file from `qube fit`"),
        ({"model": "missing.npz"}, "missing.npz"),
        ({"model": FIXTURES / "ddpg-1.npz"}, "not a model"),
        ({"model": FIXTURES / "koopman-1.npz"}, "made for the disk, not the furuta"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(qube_rt.InputError, match=message):
        run(settings=settings)


def test_a_model_that_it_cannot_plan_on_is_refused(data):
    with pytest.raises(qube_rt.InputError, match="period of 10 ms, not 5 ms"):
        run("sim:disk", period=0.005, settings={"model": load_learned(FIXTURES / "koopman-1.npz")})
    for options, settings, message in (
        ({"form": "linear"}, {}, "whole turn"),
        ({"delays": 1, "degree": 1}, {}, "without --delays"),
        ({"degree": 3}, {"horizon": 400}, "too large"),
    ):
        with pytest.raises(qube_rt.InputError, match=message):
            run(settings={"model": qube_rt.fit_koopman(data, ridge=1e-4, **options), **settings})


def test_failed_solves_are_counted_and_in_the_end_stop_the_run(monkeypatch):
    solve, script = Planner.solve, SimpleNamespace(tick=0)

    def failing(self, s, errors, references, elapsed):
        script.tick += 1
        broken = 100 < script.tick <= 103 or script.tick > 200
        return solve(self, s, errors + np.nan if broken else errors, references, elapsed)

    monkeypatch.setattr(Planner, "solve", failing)
    result = run()
    assert (result["failures"][199], abs(result.x[199, 1]) < 0.05) == (3, True)
    assert "solves failed" in result.summary.detail
