import time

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
    monkeypatch.setattr("qube_rt.sim.environments.START_SPREAD", 0.0)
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


def test_a_real_rig_passes_check_env_and_survives_a_slow_agent(plug_in):
    device = plug_in(real_time=1, has_watchdog=1, bp=2e-4)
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
    plug_in(real_time=1, absent=1)
    with pytest.raises(qube_rt.DeviceError, match="no Qube was found"):
        qube_rt.make_env("qube2").reset()


@pytest.mark.parametrize("cause", ["stall", "stop_command"])
def test_a_training_loop_cannot_power_a_real_rig_again_after_a_fault_or_a_stop(plug_in, cause):
    device = plug_in(real_time=1)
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
    assert device.times_enabled == 1 + (cause == "stall")
    assert device.is_off


def test_a_fault_while_braking_between_calls_also_keeps_a_real_rig_off(plug_in):
    device = plug_in(real_time=1)
    env = qube_rt.make_env("qube2")
    try:
        env.reset()
        env.step([0.1])
        device.stall_at = 0.0
        with pytest.raises(qube_rt.DeviceError, match="stays off after stall"):
            env.reset()
    finally:
        env.close()
    assert (device.times_enabled, device.is_off) == (1, True)
