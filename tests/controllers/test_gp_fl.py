import os
import runpy
from pathlib import Path

import numpy as np
import pytest
from parts import qube, swing_up

import qube_rt
from qube_rt.controllers.gp_fl.law import wanted_rate

ROOT = Path(__file__).parents[2]
SINE = {"fast": True, "reference": "sine:0.5,0.25"}


def error(run, start, end=np.inf):
    return np.sqrt(np.mean((run.x[:, 0] - run.reference)[(run.t >= start) & (run.t < end)] ** 2))


def test_swing_up_trial():
    default, varied = (swing_up("gp-fl", trials=n, vary=v) for n, v in ((30, False), (60, True)))
    assert (default.success, default.hard_stops, varied.hard_stops) == (1, 0, 0)
    assert default.catch_time <= 1.2
    assert default.steady_alpha < 0.005
    assert varied.success >= 0.9


@pytest.mark.parametrize("plant", ["disk", "link"])
def test_trained_on_a_varied_rig_it_tracks_five_times_better_than_the_prior(plant):
    rig = qube_rt.make_rig(f"sim:{plant}", vary=21)
    trained = qube_rt.train_gp_fl(qube_rt.collect(rig, fast=True))
    learned, prior = (qube_rt.run(trained, rig, settings={"prior": prior}, **SINE) for prior in (False, True))
    assert error(learned, 2) < error(prior, 2) / 5
    assert np.abs(learned.x[:, 0] - learned.reference)[300:].max() < learned["bound"][-1] + 0.003  # a count


def test_online_learning_recovers_from_a_doubled_mass():
    rig = qube_rt.make_rig("sim:link", simulation={"changes": [{"at": 12, "parameters": {"M": 2.0}}]})
    online, frozen = (
        qube_rt.run("gp-fl", rig, duration=25, settings={"online": on}, **SINE) for on in (True, False)
    )
    assert error(online, 17, 21) <= 2 * error(online, 8, 12)
    assert error(frozen, 17) > 10 * error(online, 17)


@pytest.mark.parametrize("plant", ["furuta", "disk", "link"])
def test_online_learning_keeps_the_contract(plant):
    qube_rt.check_controller("gp-fl", f"sim:{plant}", settings={"online": True})
    run = qube_rt.run("gp-fl", f"sim:{plant}", fast=True, reference=0.3, settings={"online": True})
    assert run.summary.steady_error < 0.1
    assert plant != "furuta" or run.summary.catch_time < 3


def test_far_from_its_data_it_says_so_and_stays_stable():
    trained = qube_rt.train_gp_fl(qube_rt.collect("sim:link", amplitude=1.5, signal="noise", fast=True))
    near, far = (qube_rt.run(trained, "sim:link", fast=True, reference=target) for target in (0.1, 2.8))
    assert far.ok
    assert far["sigma"][-1] > 5 * near["sigma"][-1]
    assert abs(far.x[-1, 0] - 2.8) < min(0.5, far["bound"][-1])


def test_the_law_holds_for_a_third_order_chain():
    x, period = np.array([1.0, -1.0, 0.5]), 0.001
    for t in np.arange(0, 8, period):
        reference = [np.sin(t), np.cos(t), -np.sin(t)]
        x += period * np.r_[x[1:], wanted_rate(x - reference, -np.cos(t), [4.0, 4.0], kc=2.0)]
    assert x == pytest.approx(reference, abs=0.005)


@pytest.mark.parametrize(
    ("controller", "rig", "options"),
    [
        ("lqr", "sim:furuta", {"x0": [0, 0.1, 0, 0]}),
        ("lqr", "sim:link", {"x0": [2, 0]}),
        ("lqr", "sim:disk", {"x0": [3, 0]}),
    ],
)
def test_feedback_alone_cannot_separate_f_from_g(controller, rig, options):
    run = qube_rt.run(controller, rig, fast=True, duration=30, **options)
    with pytest.raises(qube_rt.InputError, match=r"cannot tell f from g|input never changes"):
        qube_rt.train_gp_fl(qube_rt.load_data(run).take([slice(0, 3000)]))


def test_the_papers_example():
    example = runpy.run_path(ROOT / "examples/gp_paper.py")
    studies = [example["study"](seed) for seed in range(3)]
    for outcomes, unseen in studies:
        assert example["share_inside"](outcomes[200].gp, unseen) >= 0.95
        assert all(outcome.error < outcome.bound for outcome in outcomes.values())
    for name in ("bound", "error"):
        few, *_, many = example["typical"](studies, name)
        assert many < few / 5
    assert len(example["figure"](studies).axes) == 4


def test_the_commands():
    qube_rt.collect("sim:link", duration=60, fast=True, log="a.mcap")
    assert "ultimate bound" in qube("train", "gp-fl", "a.mcap", "--points", "100").stdout
    assert qube_rt.run("gp-fl.npz", "sim:link", fast=True, reference=0.5).summary.steady_error < 0.01
    assert qube("fit", "gp", "a.mcap", "--points", "100").returncode == 0
    assert Path("gp.png").exists()
    assert (
        qube_rt.score("gp.npz", qube_rt.collect("sim:link", duration=20, seed=1, fast=True))[0].rmse["q"]
        < 0.03
    )
    with pytest.raises(qube_rt.InputError, match="made for the link"):
        qube_rt.run("gp-fl.npz", fast=True)


def test_format_1_still_opens():
    run = qube_rt.run(
        ROOT / "tests/fixtures/gp-fl-1.npz", ROOT / "tests/fixtures/gp-1.npz", fast=True, reference=0.5
    )
    assert run.summary.steady_error < 0.01


def test_a_log_replays_exactly_on_another_number_of_threads():
    def on(threads, *words):
        return qube(
            *words, env=os.environ | dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), threads)
        )

    on("2", "run", "gp-fl", "--rig", "sim:disk", "--fast", "--reference", "0.3", "--log", "run.mcap")
    assert on("1", "replay", "run.mcap").returncode == 0
