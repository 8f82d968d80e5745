import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from parts import press_ctrl_c, qube, swing_up

import qube_rt
from qube_rt.controllers.ddpg import policy, replay
from qube_rt.controllers.ddpg.agent import Agent
from qube_rt.controllers.ddpg.settings import DdpgSettings

ROOT = Path(__file__).parents[2]
TINY = {"rounds": 3, "round_ticks": 30, "rigs": 8, "batch": 16, "memory_ticks": 100}


def test_the_shipped_policy_in_the_swing_up_trial():
    default, varied = (swing_up("ddpg", trials=100, vary=vary) for vary in (False, True))
    assert default.success >= 0.99
    assert default.catch_time <= 0.8
    assert default.steady_u < 0.5
    assert varied.success >= 0.95
    assert default.hard_stops == varied.hard_stops == 0


@pytest.mark.parametrize("reference", [0.0, -0.7, 1.0])
def test_it_holds_still_at_its_reference(reference):
    run = qube_rt.run("ddpg", fast=True, reference=reference)
    assert np.abs(run.x[-300:, 1]).max() <= 0.0125
    assert np.abs(run.x[-300:, 0] - reference).max() < 0.1


def test_it_runs_without_torch():
    script = "import sys, qube_rt; sys.modules['torch'] = None; assert qube_rt.run('ddpg', fast=True).ok"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_exported_policy_is_torchs():
    agent, generator = Agent(DdpgSettings()), np.random.default_rng(0)
    agent.restore(
        {name: generator.normal(0, 0.15, a.shape).astype(a.dtype) for name, a in agent.snapshot().items()}
    )
    x, references, last = (
        generator.uniform(-1, 1, (500, 4)) * [2, 3, 15, 25],
        *generator.uniform(-1, 1, (2, 500)),
    )
    exported = [policy.act(agent.export(), *row) for row in zip(x, references, last, strict=True)]
    assert exported == pytest.approx(
        agent.act(policy.batch_features(x, references, last), averaged=True), abs=1e-5
    )
    assert np.std(exported) > 0.1
    assert policy.act(agent.export(), -x[0], -references[0], -last[0]) == pytest.approx(
        -exported[0], abs=1e-6
    )


def test_returns_stop_at_an_episodes_end():
    memory = replay.ReplayBuffer(4, 1)
    for tick, (stopped, ended) in enumerate([(0, 0), (0, 0), (0, 0), (0, 1), (1, 1), (0, 0)]):
        seen = np.full((1, policy.FEATURES), tick)
        memory.add(seen, [0.5], seen + 1, [10.0**tick], [stopped], [ended])
    sample = memory.sample(np.random.default_rng(0), 200, 2, 0.5)
    rows = np.column_stack(
        [sample.features_and_action[:, -2], sample.returns, sample.discounts, sample.next_features[:, -1]]
    )
    assert np.unique(rows, axis=0).tolist() == [[2, 600, 0.25, 4], [3, 1000, 0.5, 4], [4, 10_000, 0, 5]]
    assert np.array_equal(
        np.sign(sample.features_and_action[:, 0]), np.sign(sample.features_and_action[:, -1])
    )


def test_a_short_training_from_data_really_learns():
    rig = qube_rt.make_rig(vary=11)
    model = qube_rt.fit_dnn(qube_rt.collect(rig, duration=200, fast=True), effort=0.4)
    trained = qube_rt.train_ddpg(model=model, rounds=10)
    assert trained.curve[0]["success"] < 0.5
    assert swing_up(trained, rig, trials=20).success >= 0.9


def test_seeds_in_other_processes_give_what_each_gives_alone():
    small = {"rounds": 1, "round_ticks": 40, "rigs": 8}
    words = [f"--set={name}={value}" for name, value in small.items()]
    done = qube("train", "ddpg", "--model", "sim:furuta", "--seed", 3, "--seeds", 2, "--workers", 2, *words)
    assert done.returncode == 0, done.stderr
    alone = qube_rt.train_ddpg_seeds(2, model="sim:furuta", seed=3, workers=1, **small)
    for trained, name in [
        (alone[0], "ddpg"),
        *((each, f"ddpg-seed{each.origin['settings']['seed']}") for each in alone),
    ]:
        assert np.array_equal(qube_rt.make_controller(f"{name}.npz").trained.layers, trained.layers)
    assert alone[0].kept["reward"] > alone[1].kept["reward"]


@pytest.mark.parametrize("options", [{}, {"twin_critics": True, "target_noise": 0.1}])
def test_resuming_gives_what_an_unbroken_training_gives(options):
    def interrupt(point):
        if point["round"] == 2:
            raise KeyboardInterrupt

    job = {"model": "sim:furuta", "checkpoint": "unfinished", **TINY, **options}
    unbroken = qube_rt.train_ddpg(**job)
    with pytest.raises(KeyboardInterrupt):
        qube_rt.train_ddpg(**job, report=interrupt)
    with pytest.raises(qube_rt.InputError, match="other data or settings"):
        qube_rt.train_ddpg(**job, seed=1)
    rounds = []
    resumed = qube_rt.train_ddpg(**job, report=rounds.append)
    assert (len(rounds), resumed.curve) == (1, unbroken.curve)
    assert np.array_equal(resumed.layers, unbroken.layers)
    assert not Path("unfinished").exists()


def test_a_checkpoint_keeps_the_layout_of_format_1():
    """The weights as [input, output], then the targets', then Adam's count and two means for each weight."""
    agent, generator = Agent(DdpgSettings()), np.random.default_rng(0)
    weights = [*policy.SHAPES, (14, 128), (128,), (128, 128), (128,), (128, 1), (1,)]
    shapes = 2 * weights + [shape for weight in weights for shape in ((), weight, weight)]
    arrays = {f"tensor{i}": generator.random(shape, np.float32) for i, shape in enumerate(shapes)}
    agent.restore(arrays)
    np.testing.assert_equal(agent.snapshot(), arrays)
    assert np.array_equal(
        agent.export(), np.concatenate([arrays[f"tensor{i}"].ravel() for i in range(11, 16)])
    )


def test_the_command_fits_trains_and_goes_on_after_ctrl_c(start):
    qube_rt.collect(duration=21, fast=True, log="a.mcap")
    settings = [
        word for name, value in (TINY | {"rounds": 40}).items() for word in ("--set", f"{name}={value}")
    ]
    command = ("train", "ddpg", "a.mcap", "--plot", "curve.png", *settings)
    process = start(*command)
    assert "Round  1 of 40" in process.stdout.readline()
    press_ctrl_c(process)
    assert "same command goes on" in process.communicate(timeout=60)[1]
    assert process.returncode == 130
    done = qube(*command)
    assert "Round  1 " not in done.stdout
    assert "Round 40 of 40" in done.stdout
    assert Path("curve.png").exists()
    assert len(qube_rt.run("ddpg.npz", fast=True, duration=0.1).u) == 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either data"),
        ({"model": "datasheet", "rig": "sim:disk"}, "made for the disk"),
        ({"model": "datasheet", "period": 0}, "period"),
        ({"model": "sim:disk"}, "ddpg needs the pendulum"),
        ({"model": "sim:furuta", "round": 3}, "Did you mean 'rounds'"),
        ({"model": "sim:furuta", "discount": 2}, "discount"),
        ({"model": ROOT / "tests/fixtures/dnn-1.npz", "period": 0.005}, "period of 10 ms"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(qube_rt.InputError, match=message):
        qube_rt.train_ddpg(**options)


def test_a_rig_that_it_was_not_trained_for_is_refused():
    with pytest.raises(qube_rt.InputError, match="trained for ±8 V"):
        qube_rt.run("ddpg", qube_rt.make_rig(limits={"voltage": 5}), fast=True)
    with pytest.raises(qube_rt.InputError, match=r"trained for ±1\.92 rad"):
        qube_rt.run("ddpg", qube_rt.make_rig(limits={"arm": 0.8}), fast=True)
    with pytest.raises(qube_rt.InputError, match="ddpg needs the pendulum"):
        qube_rt.run("ddpg", "sim:disk", fast=True)


def test_format_1_still_opens():
    assert qube_rt.run(ROOT / "tests/fixtures/ddpg-1.npz", fast=True).summary.catch_time < 2


def test_the_comparison_runs():
    results = runpy.run_path(ROOT / "examples/ddpg_comparison.py")["compare"](21, 0.01, 2, **TINY)
    assert [len(each.trials) for each in results.values()] == [2, 2, 2]


def test_training_knows_nothing_of_a_rigs_hidden_truth():
    varied = qube_rt.make_rig(vary=3)
    told = qube_rt.make_rig(parameters=varied.true_parameters)
    nominal, hidden, known = (
        qube_rt.train_ddpg(model=rig, rounds=1, round_ticks=20).layers for rig in ("sim:furuta", varied, told)
    )
    assert np.array_equal(hidden, nominal)
    assert not np.array_equal(known, nominal)
