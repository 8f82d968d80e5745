import shutil
import subprocess
from pathlib import Path

import numpy as np
import osqp
import pytest
import scipy.optimize
import scipy.sparse
from parts import qube, swing_up

import qube_rt
from qube_rt.controllers.koopman_mpc import quadratic
from qube_rt.controllers.koopman_mpc.model import advance as step
from qube_rt.controllers.koopman_mpc.model import dynamics_of
from qube_rt.controllers.koopman_mpc.settings import Costs
from qube_rt.controllers.koopman_mpc.trained import TrainedMpc

ROOT = Path(__file__).parents[2]
BALANCING = {"fast": True, "x0": [0, 0.02, 0, 0], "reference": "square:0.8,0.25", "duration": 12}


def test_swing_up_trial():
    default, varied = (swing_up("koopman-mpc", trials=n, vary=v) for n, v in ((25, False), (50, True)))
    assert (default.success, default.hard_stops, varied.hard_stops) == (1, 0, 0)
    assert default.catch_time <= 0.9
    assert default.steady_alpha < 0.004
    assert default.steady_u < 0.4
    assert varied.success >= 0.9


def test_retraining_on_a_rig_far_from_the_default():
    rig = qube_rt.make_rig(simulation={"parameters": {"Rm": 7.0, "Jr": 4e-4, "Jp": 1.5e-4}, "latency": 0.006})
    qube_rt.collect(rig, duration=300, fast=True, log="mine.mcap")
    assert qube("train", "koopman-mpc", "mine.mcap", "--out", "mine.npz").returncode == 0
    assert swing_up("mine.npz", rig, trials=10).success == 1
    run = qube_rt.run("mine.npz", rig, fast=True, duration=0.1, settings={"horizon": 50}, log="run.mcap")
    assert run.header.files["controller"] == Path("mine.npz").read_bytes()


def test_it_uses_no_physical_parameter():
    true = qube_rt.make_rig().parameters
    misled = qube_rt.make_rig(
        parameters={"Rm": 9.0, "Jp": 1.4e-4, "ks": 0.0}, simulation={"parameters": true}
    )
    first, second = (qube_rt.run("koopman-mpc", rig, fast=True, duration=2) for rig in (misled, "sim:furuta"))
    assert np.array_equal(first.u, second.u)


@pytest.mark.parametrize("torque", [-0.04, 0.02, 0.03])
def test_it_recovers_after_a_knock_down(torque):
    rig = qube_rt.make_rig(simulation={"pushes": [{"at": 2, "torque": torque}]})
    run = qube_rt.run("koopman-mpc", rig, fast=True, duration=7)
    assert run.ok
    assert 2 < run.summary.catch_time < 6


@pytest.mark.parametrize("form", ["bilinear", "linear"])
def test_it_tracks_better_than_lqr_and_keeps_a_limit_that_lqr_passes(form):
    lqr = qube_rt.run("lqr", **BALANCING)
    mpc = qube_rt.run("koopman-mpc", settings={"form": form, "arm_limit": 0.82}, **BALANCING)
    errors = [np.mean((run.x[:, 0] - run.reference) ** 2) for run in (mpc, lqr)]
    assert errors[0] < errors[1] / 2
    assert np.abs(mpc.x[:, 0]).max() < 0.85 < np.abs(lqr.x[:, 0]).max()


@pytest.mark.parametrize("form", ["bilinear", "linear"])
def test_voltage_limits(form):
    run = qube_rt.run("koopman-mpc", settings={"form": form, "voltage": 2, "voltage_step": 0.6}, **BALANCING)
    assert (run.ok, run["failures"][-1]) == (True, 0)
    assert np.abs(run.x[:, 1]).max() < 0.3
    assert np.abs(run.u).max() <= 2
    assert np.abs(np.diff(run.u)).max() == pytest.approx(0.6)


def test_speed_limit():
    run = qube_rt.run(
        "koopman-mpc", "sim:disk", fast=True, duration=2, reference=10, settings={"speed_limit": 20}
    )
    assert 19 < run.x[:, 1].max() < 22


@pytest.mark.parametrize("plant", ["furuta", "disk", "link"])
def test_no_steady_offset_under_a_load_on_a_varied_rig(plant):
    load = {"at": 0, "duration": 99, "on": "arm", "torque": 1.0 if plant == "link" else 0.003}
    rig = qube_rt.make_rig(f"sim:{plant}", vary=4, simulation={"pushes": [load]})
    controller = (
        {"controller": "swingup", "balance": "koopman-mpc"}
        if plant == "furuta"
        else {"controller": "koopman-mpc"}
    )
    run = qube_rt.run(**controller, rig=rig, fast=True, reference=0.6, settings={"form": "linear"})
    assert run.x[-300:, 0].mean() == pytest.approx(0.6, abs=0.005)


def test_the_programme_is_solved_as_osqp_solves_it():
    controller, constrained = (
        qube_rt.make_controller("koopman-mpc", {"form": "linear", "arm_limit": 0.7, "voltage": 2}),
        [],
    )

    class Checked(quadratic.QuadraticPlanner):
        def solve(self, s, errors, references, elapsed):
            u, solved = super().solve(s, errors, references, elapsed)
            programme, peer = self.programme, osqp.OSQP()
            matrices = (scipy.sparse.csc_matrix(matrix) for matrix in (programme.hessian, programme.rows))
            options = {"verbose": False, "eps_abs": 1e-8, "eps_rel": 1e-8, "max_iter": 100_000}
            peer.setup(
                next(matrices), np.zeros(len(programme.hessian)), next(matrices), *self.room[::-1], **options
            )
            correction = peer.solve(raise_error=True).x[0]
            assert u == pytest.approx(programme.upper[0] - self.room[0, 0] + correction, abs=1e-3)
            constrained.append(abs(correction) > 0.01)
            return u, solved

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("qube_rt.controllers.koopman_mpc.controller.QuadraticPlanner", Checked)
        run = qube_rt.run(controller, **BALANCING | {"duration": 1})
    assert run.error is None
    assert sum(constrained) > 20


def test_condensing_gives_the_optimum_of_the_stated_cost():
    koopman = TrainedMpc.shipped("disk", "linear").koopman
    costs = Costs(60, (30.0, 0.02), 0.0, 3.0, voltage=1.5, voltage_step=0.4)
    s = np.array([0.0, 2.0, 0.3, 0.3])

    def cost(u):
        x = koopman.roll(s[None], u.reshape(1, -1, 1))[0]
        return np.sum(costs.Q * (x - [3.0, 0]) ** 2) + costs.S * np.sum(np.diff(u, prepend=s[2]) ** 2)

    steps = scipy.optimize.LinearConstraint(
        np.eye(60) - np.eye(60, k=-1), *(np.eye(60)[0] * 0.3 + d for d in (-0.4, 0.4))
    )
    best = scipy.optimize.minimize(
        cost, np.zeros(60), bounds=[(-1.5, 1.5)] * 60, constraints=steps, options={"maxiter": 500}
    )
    planner = quadratic.QuadraticPlanner(koopman, costs, qube_rt.Setup.of(qube_rt.make_rig("sim:disk"), 0.01))
    for u in best.x[:25]:
        assert planner.solve(s, np.zeros(1), np.full(60, 3.0), 1) == (pytest.approx(u, abs=0.02), True)
        s = np.r_[koopman.roll(s[None], np.full((1, 1, 1), u))[0, 0], u, s[2]]


def test_the_compiled_model_is_the_fitted_one_and_its_slopes_are_right():
    koopman = TrainedMpc.shipped("furuta", "bilinear").koopman
    model, none = dynamics_of(koopman, 0.01), np.empty((0, 0))

    def advance(point, slopes=none):
        out = np.empty(6)
        step(model, point[:6], point[6], np.r_[0.0, 0.0, point[7:]], out, slopes)
        return out

    for point in np.random.default_rng(0).uniform(-1, 1, (20, 7)) * [1, 3, 8, 20, 8, 8, 8]:
        fitted = koopman.roll(point[None, :6], point[None, None, 6:])[0, 0]
        point, slopes = np.r_[point, 0.0, 0.0, 0.0], np.empty((2, 10))
        assert advance(point, slopes)[:4] == pytest.approx(fitted, abs=2e-3)
        assert slopes == pytest.approx(scipy.optimize.approx_fprime(point, advance, 1e-7)[2:4], abs=1e-4)


def test_failed_solves_fall_back_are_counted_and_in_the_end_stop_the_run(monkeypatch):
    monkeypatch.setattr(quadratic, "MAX_ITERATIONS", 1)
    options = {"settings": {"voltage": 2}, "fast": True, "duration": 2}
    brief, lasting = (qube_rt.run("koopman-mpc", "sim:disk", reference=far, **options) for far in (3, 100))
    assert brief.ok
    assert brief["failures"][-1] > 0
    assert np.abs(brief.u).max() <= 2
    assert brief.x[-1, 0] == pytest.approx(3, abs=0.01)
    assert "solves failed" in lasting.summary.detail


def test_the_wrong_plant_period_or_data_is_refused():
    disk = qube_rt.train_koopman_mpc(qube_rt.collect("sim:disk", duration=10, fast=True))
    with pytest.raises(qube_rt.InputError, match="made for the disk, not the furuta"):
        qube_rt.run(disk, fast=True)
    with pytest.raises(qube_rt.InputError, match="shipped koopman-mpc was made for a period of 10 ms"):
        qube_rt.run("koopman-mpc", fast=True, period=0.005)
    with pytest.raises(qube_rt.InputError, match="balancing"):
        qube_rt.train_koopman_mpc(qube_rt.collect(signal="noise", amplitude=1, duration=40, fast=True))
    with pytest.raises(qube_rt.InputError, match="not a controller"):
        qube_rt.run(ROOT / "tests/fixtures/dnn-1.npz", fast=True)


def test_format_1_still_opens():
    run = qube_rt.run(ROOT / "tests/fixtures/koopman-mpc-1.npz", "sim:disk", fast=True, reference=1)
    assert run.summary.steady_error < 0.01
    assert (
        qube_rt.run("pid", ROOT / "tests/fixtures/koopman-1.npz", fast=True, reference=1).summary.steady_error
        < 0.01
    )


@pytest.mark.skipif(
    not shutil.which("sh") or not shutil.which("qube"), reason="needs sh, and qube on the PATH"
)
def test_the_shipped_files_are_what_their_script_makes():
    shutil.copy(ROOT / "controllers/shipped/koopman-mpc.sh", ".")
    subprocess.run(["sh", "koopman-mpc.sh"], check=True, capture_output=True)
    for plant in ("disk", "link"):  # the pendulum's data is chaotic, so it repeats only on the same processor
        rebuilt = np.load(f"koopman-mpc-{plant}-linear.npz")["weights"]
        assert rebuilt[:2] == pytest.approx(TrainedMpc.shipped(plant, "linear").koopman.weights[:2], abs=0.02)
    assert swing_up("koopman-mpc-furuta-bilinear.npz", trials=3).success == 1
