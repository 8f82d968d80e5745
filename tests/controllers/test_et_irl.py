"""et-irl's learning, events, settings and files."""

import dataclasses
import math
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from parts import swing_up
from scipy.linalg import solve_continuous_are

import qube_rt
from qube_rt.controllers.et_irl.controller import EtIrl
from qube_rt.controllers.et_irl.critic import Features
from qube_rt.controllers.et_irl.learning import Learner
from qube_rt.controllers.et_irl.settings import Tuning
from qube_rt.controllers.swingup.controller import SwingUp
from qube_rt.rt_core.control.contract import prepare
from qube_rt.rt_core.io.store import load_stored
from qube_rt.rt_core.protocols import Setup
from qube_rt.rt_core.registry import PLANTS

ROOT = Path(__file__).parents[2]
EXACT = {"counts_per_turn": 0}
LINEAR_DISK = qube_rt.make_rig("sim:disk", parameters={"coulomb": 0, "dead_band": 0}, simulation=EXACT)
UPRIGHT = [0.2, 0.03, 0, 0]


def run(controller="et-irl", rig="sim:furuta", **options):
    return qube_rt.run(controller, rig, fast=True, **options)


def riccati_gain(rig, problem):
    a, b, _, _ = qube_rt.linearize(replace(rig, parameters=rig.true_parameters))
    p = solve_continuous_are(a - problem.rho / 2 * np.eye(len(a)), b, np.diag(problem.Q), problem.R)
    return (b.T @ p)[0] / problem.R


def gains(result):
    return np.column_stack([result[f"k{index + 1}"] for index in range(result.x.shape[1])])


@cache
def disk_critic():
    return qube_rt.train_et_irl("sim:disk", duration=10)


def test_an_estimate_that_is_no_number_stops_the_run():
    class Broken:
        def reset(self): ...

        def update(self, reading):
            return [math.nan, 0.0]

    result = run(rig="sim:disk", estimator=Broken())
    assert result.summary.cause == "controller_error"
    assert not result.u.any()


@pytest.mark.parametrize("rule", ["least-squares", "gradient"])
def test_a_linear_plant_gives_the_riccati_gain(rule):
    errors = []
    for period in (0.02, 0.005):
        trained = qube_rt.train_et_irl(LINEAR_DISK, duration=20, period=period, settings={"rule": rule})
        errors.append(np.abs(trained.gain / riccati_gain(LINEAR_DISK, trained.problem) - 1).max())
    assert errors[1] < min(0.003, errors[0])
    with pytest.raises(qube_rt.InputError, match="period of 5 ms"):
        qube_rt.run(trained, LINEAR_DISK, fast=True)
    for controller in (trained, "et-irl"):  # one that was never saved, and the shipped one
        assert qube_rt.replay(
            qube_rt.run(controller, LINEAR_DISK, fast=True, period=0.005, duration=1, reference=1)
        ).same


def test_a_varied_pendulum_learns_its_riccati_gain():
    varied = qube_rt.make_rig(vary=3)
    rig = replace(varied, parameters=varied.true_parameters, latency=varied.true_latency)
    best = riccati_gain(rig, Tuning.of(PLANTS["furuta"]).problem)
    trained = qube_rt.train_et_irl(rig, settings={"K": 1.6 * best})
    assert np.linalg.norm(trained.gain - best) < 0.1 * np.linalg.norm(best)


@pytest.mark.parametrize(
    ("plant", "of_f"), [("link", "M l D"), ("furuta", "br bp ks theta0 coulomb dead_band")]
)
def test_it_is_never_told_f(plant, of_f):
    rig = qube_rt.make_rig(f"sim:{plant}")
    misled = qube_rt.make_rig(
        rig,
        parameters={name: 2 * rig.parameters[name] for name in of_f.split()},
        simulation={"parameters": rig.parameters},
    )
    x0 = UPRIGHT if plant == "furuta" else [0.9, 0]
    first, second = (run(EtIrl(probe=1), each, x0=x0, duration=3) for each in (rig, misled))
    assert first["updates"][-1]
    np.testing.assert_array_equal(first.u, second.u)


def test_the_test_of_stability_agrees_with_the_equations():
    setup, law = Setup.of(qube_rt.make_rig(), 0.01), EtIrl()
    prepare(law, setup)
    trained, (a, b, _, _) = law.trained, qube_rt.linearize()
    learner, features = (
        Learner(setup, trained.problem, trained.g),
        Features(PLANTS["furuta"], trained.problem),
    )
    learner.reset(trained.critic)
    verdicts = []
    for gain in trained.gain * np.random.default_rng(0).uniform(-0.1, 1.5, (300, 4)):
        allowed = learner.keeps_stability(features.with_gain(np.zeros(10), gain, trained.g))
        verdicts.append((allowed, np.linalg.eigvals(a - b * gain).real.max()))
    assert all(growth < 0 for allowed, growth in verdicts if allowed)
    assert sum(allowed for allowed, _ in verdicts) > 15


def test_updates_towards_an_optimum_that_would_fall_are_refused(caplog):
    result = run(x0=UPRIGHT, duration=5, settings={"R": 1e-3})
    assert "does not show the best policy" in caplog.text
    assert result["refusals"][-1] > 0
    assert result["balancing"].all()


def test_a_cost_that_would_not_hold_the_arm_is_refused():
    with pytest.raises(qube_rt.InputError, match="rho must be at most 5"):
        run(x0=UPRIGHT, settings={"rho": 20})
    with pytest.raises(qube_rt.InputError, match="keep the arm from its limit"):
        run(x0=UPRIGHT, settings={"R": 100})
    assert run(x0=UPRIGHT, settings={"rho": 5}).summary.peak_angle < 0.6


def test_pushes_teach_it_nothing_wrong():
    pushes = [
        {"at": at, "torque": 0.004 * (-1) ** at, "on": ("arm", "pendulum")[at % 2]} for at in range(1, 20)
    ]
    result = run(rig=qube_rt.make_rig(vary=1, simulation={"pushes": pushes}), x0=UPRIGHT, duration=20)
    np.testing.assert_allclose(gains(result) / gains(result)[0], 1, atol=0.1)


@pytest.mark.parametrize(("controller", "balance"), [("et-irl", None), ("swingup", "et-irl")])
def test_swing_up(controller, balance):
    for vary in (False, True):
        trials = swing_up(f"swingup+{balance}" if balance else controller, trials=3, vary=vary)
        assert trials.success == 1
        assert trials.steady_alpha < 0.008
    result = run(controller, balance=balance, duration=3)
    assert (result["balancing"][0], result["balancing"][-1]) == (0, 1)
    assert not result["event"][result["balancing"] == 0].any()


def test_the_input_changes_only_at_events():
    result, every_tick = (run(x0=UPRIGHT, settings={"trigger": trigger}) for trigger in (0.1, 0))
    events = result["event"][1:] > 0
    assert not np.diff(result.u)[~events].any()
    assert (result["gap"][1:] < result["threshold"][1:])[~events].all()
    assert np.diff(result.t[1:][events]).max() < Tuning.of(PLANTS["furuta"]).max_interval + 1e-6
    assert events.mean() < 0.5
    assert every_tick["event"].all()


@pytest.mark.parametrize(("plant", "tolerance"), [("link", 0.01), ("disk", 0.03), ("furuta", 0.15)])
@pytest.mark.parametrize("reference", [0.5, "sine:0.5,0.1"])
def test_it_follows_a_reference(plant, tolerance, reference):
    assert run(rig=f"sim:{plant}", reference=reference).summary.steady_error < tolerance


def test_taking_over_a_balanced_pendulum():
    class Switch:
        def prepare(self, setup):
            self.laws = SwingUp(), EtIrl()
            for law in self.laws:
                prepare(law, setup)

        def reset(self): ...

        def step(self, obs):
            turn, tick = divmod(round(obs.t / obs.period), 53)
            if not tick:
                self.laws[turn % 2].reset()
            return self.laws[turn % 2].step(obs)

    assert run(Switch(), x0=UPRIGHT, duration=5).summary.catch_time == 0


def test_live_settings():
    class Changed(EtIrl):
        def step(self, obs):
            self.learn, self.Q, self.R = obs.t > 1, [10.0, 0.02], 2.0
            return super().step(obs)

    law = Changed()
    result = run(law, "sim:disk", duration=5)
    assert not result["updates"][:100].any()
    np.testing.assert_allclose(gains(result)[-1], riccati_gain(LINEAR_DISK, law.learned().problem), rtol=0.05)


def test_reset_forgets_unless_told_to_remember():
    law = EtIrl(K=[2, 0.05], probe=2)
    first, second = (run(law, "sim:disk", duration=6) for _ in range(2))
    np.testing.assert_equal(first.all_ticks, second.all_ticks)
    for law.remember, gain in ((True, gains(second)[-1]), (False, [2, 0.05])):
        law.reset()
        np.testing.assert_allclose(law.learned().gain, gain)


NO_TICK_COMPILES = """
import qube_rt
from qube_rt.controllers.et_irl import bellman, controller, critic, losses, sensing

kernels = [k for m in (bellman, critic, losses, sensing) for k in vars(m).values() if hasattr(k, "signatures")]

class Watched(controller.EtIrl):
    def step(self, obs):
        u = super().step(obs)
        if obs.t == 0:  # as far as the loop's warm-up goes
            self.loaded = [list(kernel.signatures) for kernel in kernels]
        return u

law = Watched(K=[0, 1], R=10, probe=2)
assert qube_rt.run(law, "sim:link", fast=True, duration=40)["updates"][-1]
assert [kernel.signatures for kernel in kernels] == law.loaded
"""


def test_no_tick_compiles():
    subprocess.run([sys.executable, "-P", "-c", NO_TICK_COMPILES], check=True, timeout=300)


def test_saved_frozen_and_resumed():
    disk_critic().save("a.npz")
    from_file, from_memory = (
        run(each, "sim:disk", reference=1, duration=1) for each in ("a.npz", disk_critic())
    )
    np.testing.assert_equal(from_file.all_ticks, from_memory.all_ticks)
    frozen = run("a.npz", "sim:disk", reference=1, duration=1, settings={"learn": False})
    np.testing.assert_allclose(gains(frozen), np.tile(disk_critic().gain, (100, 1)))
    more = qube_rt.train_et_irl("sim:disk", start="a.npz", duration=2)
    assert more.critic.seconds > disk_critic().critic.seconds + 1


def test_a_new_cost_is_solved_from_the_stored_intervals():
    law = EtIrl(disk_critic(), R=4, rho=3, learn=False)
    run(law, "sim:disk", duration=0.1)
    np.testing.assert_allclose(
        law.learned().gain, riccati_gain(LINEAR_DISK, law.learned().problem), rtol=0.05
    )


def test_another_g_keeps_the_gain_and_drops_the_intervals():
    law = EtIrl()
    assert run(law, qube_rt.make_rig(parameters={"r": 0.075, "Rm": 8}), duration=2).summary.catch_time
    np.testing.assert_allclose(law.learned().gain, law.trained.gain)
    assert law.learned().critic.seconds < 2


def test_the_first_format_opens():
    result = run(ROOT / "tests/fixtures/et-irl-1.npz", "sim:disk", reference=0.5, duration=1)
    np.testing.assert_allclose(gains(result)[0], [4.9, 0.206], rtol=0.03)


@pytest.mark.parametrize("name", ["sums", "policy", "g", "seconds"])
def test_a_damaged_file(name):
    stored = load_stored(ROOT / "tests/fixtures/et-irl-1.npz")
    lacking = {key: array for key, array in stored.arrays.items() if key != name}
    for arrays in (lacking, lacking | {name: np.ones(7)}):
        dataclasses.replace(stored, arrays=arrays).save(Path("bad.npz"), overwrite=True)
        with pytest.raises(qube_rt.InputError, match=f"bad.npz is damaged.*{name}"):
            run("bad.npz", "sim:disk")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bounds": [1, 1, 1]}, "bounds needs 2 numbers"),
        ({"bounds": "1,wide"}, "bounds needs"),
        ({"bounds": [0, 1]}, "at least"),
        ({"lower": [0.5, -1]}, "at most"),
        ({"Q": [0, 1]}, "Q's q"),
        ({"R": 0}, "R must"),
        ({"K": [1]}, "K needs"),
        ({"trigger": 2}, "trigger"),
        ({"probe": 50}, "probe"),
        ({"rule": "gradiant"}, "Did you mean"),
        ({"learn": "no"}, "true or false"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(qube_rt.InputError, match=message):
        run(rig="sim:link", settings=settings)


def test_another_plant_s_critic_is_refused():
    with pytest.raises(qube_rt.InputError, match="made for the disk"):
        run(disk_critic(), "sim:link")


def test_training_goes_on_after_a_limit_trip():
    rig = qube_rt.make_rig("sim:disk", simulation={"pushes": [{"at": 6, "torque": 0.2}]})
    trained = qube_rt.train_et_irl(rig, duration=20)
    assert any(event.kind == "resume" for event in trained.run.events)
    assert (np.diff(trained.run["updates"]) >= 0).all()
    np.testing.assert_allclose(trained.gain, disk_critic().gain, rtol=0.05)


def test_training_that_stalls_keeps_its_checkpoint():
    with pytest.raises(qube_rt.QubeError, match="no usable motion"):
        qube_rt.train_et_irl("sim:disk", start=disk_critic(), settings={"probe": 0}, checkpoint="part.npz")
    assert load_stored(Path("part.npz")).arrays["seconds"] == disk_critic().critic.seconds
