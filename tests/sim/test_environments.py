import time

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from parts import until

import qube_rt


def play(env, action, seed=0):
    env.reset(seed=seed)
    steps = [env.step([action])]
    while not any(steps[-1][2:4]):
        steps.append(env.step([action]))
    return steps


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rig", ["sim:furuta", "sim:disk", "sim:link"])
def test_check_env(rig):
    check_env(qube_rt.make_env(rig, vary=True))


def test_time_truncates_and_a_safety_stop_terminates():
    env = qube_rt.make_env(duration=1)
    idle, reckless = play(env, 0.0), play(env, 1.0)
    assert (len(idle), idle[-1][2:4]) == (100, (False, True))
    assert (reckless[-1][1:4], reckless[-1][4]["cause"]) == ((0, True, False), "arm_limit")
    assert play(env, np.nan)[0][4]["cause"] == "controller_error"


@pytest.mark.parametrize("action", [0.05, 1.0])
def test_the_vector_environment_agrees_with_the_loop_and_resets_itself(action, monkeypatch):
    monkeypatch.setattr("qube_rt.sim.gym.environments.START_SPREAD", 0.0)
    single = play(qube_rt.make_env(duration=0.5), action)
    vector = qube_rt.make_vector_env(3, duration=0.5)
    start, _ = vector.reset(seed=0)
    for _ in range(2):
        for observation, reward, terminated, truncated, _ in single:
            step = vector.step(np.array([[action], [action], [0.0]]))
            assert step[0] in vector.observation_space
            assert (step[2][0], step[3][0]) == (terminated, truncated)
            assert step[1][0] == pytest.approx(reward, abs=1e-4)
            assert terminated or step[0][0] == pytest.approx(observation, abs=1e-3)
        assert vector.step(np.ones((3, 1)))[0][0] == pytest.approx(start[0])


def test_reset_takes_a_start_and_refuses_other_options():
    single, vector = qube_rt.make_env("sim:disk"), qube_rt.make_vector_env(2, "sim:disk")
    assert single.reset(options={"x0": [2, 0]})[0][0] == pytest.approx(2, abs=0.002)
    assert abs(single.reset()[0][0]) <= 1
    assert vector.reset(options={"x0": [2, 0]})[0][:, 0] == pytest.approx([2, 2], abs=0.002)
    assert vector.reset(options={"x0": np.array([[2, 0], [3, 0]])})[0][:, 0] == pytest.approx(
        [2, 3], abs=0.002
    )
    for env in (single, vector):
        for options, words in (({"low": 0}, "unknown option"), ({"x0": [1]}, "x0 needs 2")):
            with pytest.raises(qube_rt.InputError, match=words):
                env.reset(options=options)
    with pytest.raises(qube_rt.InputError, match="for simulated rigs"):
        qube_rt.make_env("qube2").reset(options={"x0": [0, 0, 0, 0]})


def test_a_reset_mask_leaves_the_other_rigs_alone():
    masked, whole = (qube_rt.make_vector_env(2, "sim:disk", duration=0.1) for _ in range(2))
    for env in (masked, whole):
        start = env.reset(seed=0)[0]
        last = [env.step(np.ones((2, 1))) for _ in range(9)][-1][0]
    seen = masked.reset(seed=0, options={"reset_mask": np.array([True, False])})[0]
    assert seen.tolist() == [start[0].tolist(), last[1].tolist()]
    after, expected = (env.step(np.ones((2, 1))) for env in (masked, whole))
    assert (after[0][1].tolist(), after[3].tolist()) == (expected[0][1].tolist(), [False, True])
    with pytest.raises(qube_rt.InputError, match="a bool for each"):
        masked.reset(options={"reset_mask": [0, 1]})


def test_each_rig_has_a_seed_of_its_own():
    env = qube_rt.make_vector_env(3, "sim:disk")
    first, second, third = env.reset(seed=5)[0].tolist()
    assert first != second != third
    assert env.reset(seed=[7, 5, 5])[0].tolist() == [third, first, first]
    with pytest.raises(qube_rt.InputError, match="3 of them"):
        env.reset(seed=[1, 2])


def test_the_advertised_id_is_registered():
    ours = qube_rt.make_env("sim:disk")
    assert (
        gymnasium.make(ours.spec.id, rig="sim:disk").reset(seed=1)[0].tolist()
        == ours.reset(seed=1)[0].tolist()
    )
    assert gymnasium.make_vec(f"qube_rt.verbs.make_env:{ours.spec.id}", 4).reset()[0].shape == (4, 6)


def test_a_real_rig_passes_check_env_and_survives_a_slow_agent(plug_in):
    device = plug_in(paced=1, has_watchdog=1, bp=2e-4)
    env = qube_rt.make_env("qube2")
    try:
        check_env(env)
        env.reset()
        time.sleep(0.2)
        assert device.is_off
        env.step([0.2])
        until(lambda: device.is_off)
        assert env.step([0.2])[4]["cause"] == "late"
        env.reset()
        env.step([0.2])
    finally:
        env.close()
    assert device.is_off
    assert device.peak_volts > 1


def test_a_missing_card_is_reported(plug_in):
    plug_in(paced=1, absent=1)
    with pytest.raises(qube_rt.DeviceError, match="no Qube was found"):
        qube_rt.make_env("qube2").reset()


@pytest.mark.parametrize("cause", ["stall", "stop_command"])
def test_a_training_loop_cannot_power_a_real_rig_again_after_a_fault_or_a_stop(plug_in, cause):
    device = plug_in(paced=1)
    env = qube_rt.make_env("qube2", duration=0.1)
    try:
        play(env, 0.0)
        env.reset()
        if cause == "stall":
            device.stall_at = 0.0
        else:
            with qube_rt.Client() as client:
                client.stop()
        assert env.step([0.1])[4]["cause"] == cause
        with pytest.raises(qube_rt.DeviceError, match="stays off"):
            env.reset()
    finally:
        env.close()
    assert device.times_green == 1 + (cause == "stall")
    assert device.is_off


def test_a_fault_while_braking_between_calls_also_keeps_a_real_rig_off(plug_in):
    device = plug_in(paced=1)
    env = qube_rt.make_env("qube2")
    try:
        env.reset()
        env.step([0.1])
        device.stall_at = 0.0
        with pytest.raises(qube_rt.DeviceError, match="stays off after stall"):
            env.reset()
    finally:
        env.close()
    assert (device.times_green, device.is_off) == (1, True)
