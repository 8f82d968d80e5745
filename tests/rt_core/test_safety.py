"""The safety table's rows that need no second process, each judged at the stand-in device."""

import math
import sys
from functools import partial

import numpy as np
import pytest
from parts import FailsAt, Law, constant, swing_up

import qube_rt
from qube_rt.rt_core.safety.machine import Mode
from qube_rt.sim.driver import SimulatedDriver


def run(controller, rig="qube2", **options):
    return qube_rt.run(controller, rig, log=False, bus=False, **{"duration": 3} | options)


def swingup():
    return qube_rt.make_controller("swingup")


def braked(result):
    ticks = result.all_ticks
    return np.abs(ticks["u"][ticks["mode"] == Mode.BRAKING]).max(initial=0) > 0.5


def shake(obs):
    """Full current, with the arm held near its centre."""
    return math.copysign(8.0, -obs.x[0] - 0.02 * obs.x[2] + 0.05 * math.sin(150 * obs.t))


def test_requests_are_clamped_and_both_are_recorded(plug_in):
    device = plug_in()
    result = run(Law(lambda obs: 100.0 if obs.t < 0.03 else 0.0))
    assert result.ok
    assert device.peak_volts == 8
    assert (result["u_request"][0], result.u[0], result.summary.clamped) == (100, 8, 3)
    assert device.is_off


@pytest.mark.parametrize(
    "failure",
    [
        lambda: math.nan,
        lambda: -math.inf,
        lambda: None,
        lambda: "1.0",
        lambda: True,
        lambda: 1j,
        lambda: 10**400,
        lambda: [1.0],
        lambda: np.ones(2),
        lambda: 1 / 0,
        sys.exit,
    ],
)
def test_a_failing_controller_loses_authority_in_the_same_tick(plug_in, failure):
    device = plug_in()
    result = run(FailsAt(swingup(), 0.4, failure))
    assert result.summary.cause == "controller_error"
    assert result["mode"][39:41].tolist() == [Mode.CONTROL, Mode.BRAKING]
    assert braked(result)
    assert device.is_off
    assert device.peak_arm < 2.4


def test_a_controller_that_fails_its_warm_up_never_gets_power(plug_in):
    device = plug_in()
    result = run(Law(lambda obs: obs.x[9]))
    assert result.summary.cause == "controller_error"
    assert "IndexError" in result.summary.detail
    assert isinstance(result.error, IndexError)
    assert device.times_enabled == 0


@pytest.mark.parametrize("u", [1.5, -3.0, 8.0])
def test_the_arm_is_kept_off_its_hard_stops(plug_in, u):
    device = plug_in()
    result = run(constant(u))
    device.pass_time(2)
    assert result.summary.cause == "arm_limit"
    assert device.peak_arm < 2.3
    assert device.is_off


def test_a_slow_arm_is_stopped_at_its_limit(plug_in):
    plug_in()
    result = run(Law(lambda obs: 5 * (0.5 * obs.t - obs.x[0]) - 0.4 * obs.x[2]), duration=8)
    assert result.summary.cause == "arm_limit"
    assert result.x[result.summary.ticks, 0] == pytest.approx(1.92, abs=0.01)


def test_the_disk_has_a_speed_limit(plug_in):
    device = plug_in(disk=1)
    result = run(constant(8.0), "qube2-disk")
    assert result.summary.cause == "speed_limit"
    assert abs(device.arm_rate) < 1
    assert device.is_off


def test_heat_stops_the_run_and_is_remembered(plug_in):
    device = plug_in()
    result = run(Law(shake), duration=30)
    assert result.summary.cause == "overheat"
    currents, level = result["current"][: result.summary.ticks + 1], 0.0
    for current in currents:
        level += (current**2 - level) * (1 - math.exp(-0.001))
    assert level == pytest.approx(0.25, abs=0.002)
    assert device.is_off
    device.arm_rate = device.swing = device.swing_rate = device.arm = 0.0
    stopped_at = device.t
    assert 0.3 < run(constant(0.0), qube_rt.make_rig("qube2", homing=False), duration=0.1)["heat"][0] <= 0.5
    assert device.t - stopped_at > 4  # it rested first


@pytest.mark.parametrize(
    ("moment", "cause", "delay"),
    [("fault_at", "amplifier_fault", 0.01), ("stall_at", "stall", 0.01), ("warning_at", "stall", 0.3)],
)
def test_device_faults_cut_at_once(plug_in, moment, cause, delay):
    device = plug_in(from_green=1, **{moment: 1.405})
    result = run("swingup")
    assert result.summary.cause == cause
    assert not braked(result)
    assert device.is_off
    assert device.off_at == pytest.approx(getattr(device, moment) + delay, abs=0.006)


def test_a_lost_device_is_named_and_its_watchdog_ends_it(plug_in):
    device = plug_in(from_green=1, unplug_at=1.3, has_watchdog=1)
    result = run("swingup")
    assert result.summary.cause == "device_lost"
    assert "USB cable" in result.summary.detail
    device.pass_time(0.06)
    assert device.is_off


@pytest.mark.parametrize("watchdog", [0, 1])
def test_50_ms_without_a_write_stops_and_still_brakes(plug_in, watchdog):
    device = plug_in(has_watchdog=watchdog)
    result = run(FailsAt(swingup(), 0.3, lambda: device.pass_time(0.06) or 8.0))
    assert result.summary.cause == "late"
    assert result["mode"][30] == Mode.BRAKING
    assert device.written_at > device.enabled_at + 0.3  # the braking reached the motor
    assert device.is_off


def test_slow_periods_are_refused_on_hardware(plug_in):
    device = plug_in()
    with pytest.raises(qube_rt.InputError, match=r"0\.02"):
        run("swingup", period=0.025)
    assert device.writes == 0


def test_a_normal_ending_brakes_through_the_fall(plug_in):
    device = plug_in()
    result = run("swingup")
    assert result.ok
    assert braked(result)
    assert result.all_ticks["t"][-1] <= 5.0
    assert device.is_off


def test_an_interrupt_brakes_before_it_is_raised(plug_in):
    def press_ctrl_c():
        raise KeyboardInterrupt

    device = plug_in()
    with pytest.raises(KeyboardInterrupt) as caught:
        run(FailsAt(swingup(), 0.4, press_ctrl_c))
    assert caught.value.run.summary.cause == "interrupted"
    assert braked(caught.value.run)
    assert device.is_off


def test_a_users_estimator_cannot_blind_the_safety_layer():
    class Blind:
        def reset(self):
            pass

        def update(self, reading):
            return [0, 0, 0, 0]

    result = qube_rt.run(constant(8.0), fast=True, estimator=Blind())
    assert result.summary.cause == "arm_limit"
    assert np.abs(result["theta_raw"]).max() < 2.3
    assert (result.summary.catch_time, result.summary.steady_alpha > 1.5) == (None, True)


@pytest.mark.parametrize("vary", [False, True])
def test_a_stop_at_any_tick_of_a_swing_up_keeps_off_the_hard_stops(vary):
    for tick in range(130):
        results = swing_up(FailsAt(swingup(), tick / 100), seed=3 * tick, trials=3, vary=vary)
        assert (results.safety_stops, results.hard_stops) == (3, 0), tick


@pytest.mark.parametrize("period", [0.002, 0.01, 0.02])
def test_no_controller_reaches_a_hard_stop(period):
    class Vandal:
        """Whirls the pendulum up, then throws the arm about."""

        generator = np.random  # seeded by the trial

        def reset(self):
            self.switch, self.u, self.flips = self.generator.uniform([0, -10, -20], [2, 10, 10])

        def step(self, obs):
            theta, alpha, theta_rate, alpha_rate = obs.x
            if obs.t < self.switch:
                return math.copysign(8, alpha_rate * math.cos(alpha)) - 6 * theta - 0.3 * theta_rate
            self.u *= -1 if self.generator.random() < self.flips * obs.period else 1
            return self.u

    results = swing_up(Vandal(), period=period, trials=round(15000 * period), vary=True)
    assert results.safety_stops > 0.8 * len(results.trials)
    assert results.hard_stops == 0
    for seed in (1024, 2318, 2873):  # these whirl at over 50 rad/s
        assert not swing_up(Vandal(), period=period, trials=1, seed=seed, vary=True).hard_stops


def test_heat_is_counted_even_if_the_current_reads_zero(monkeypatch):
    honest, read = run(Law(shake), "sim:furuta", fast=True, duration=40), SimulatedDriver.read
    monkeypatch.setattr(SimulatedDriver, "read", lambda *given: read(*given)._replace(current=0.0))
    blind = run(Law(shake), "sim:furuta", fast=True, duration=40)
    assert honest.summary.cause == blind.summary.cause == "overheat"
    assert blind.summary.duration < 3 * honest.summary.duration


@pytest.mark.parametrize("period", [0.002, 0.01])
def test_a_sample_from_while_the_watchdog_had_the_amplifier_off_is_no_fault(plug_in, period):
    for stall in (0.052, 0.056, 0.061, 0.065):
        device = plug_in(has_watchdog=1, call_time=period / 10)
        result = run(FailsAt(swingup(), 0.3, partial(device.pass_time, stall)), period=period)
        assert "amplifier_fault" not in [event.cause for event in result.events]
        assert device.written_at > device.enabled_at + 0.3
        assert device.is_off


def test_a_device_lost_while_powering_up_is_named(plug_in):
    device = plug_in()
    with pytest.raises(qube_rt.DeviceError, match="the Qube was lost"):
        run(Law(lambda obs: setattr(device, "unplug_at", 0.0) or 0.0))
    assert device.times_enabled == 0


def test_a_reference_that_exits_is_braked_after(plug_in):
    device = plug_in()
    result = run("swingup", reference=lambda t: sys.exit("\udcff") if t >= 0.4 else 0.0)
    assert result.summary.cause == "controller_error"
    assert braked(result)
    assert device.is_off


def test_a_bug_in_the_loop_itself_still_brakes(plug_in, monkeypatch):
    def ask(self, controller, observation):
        return 8.0 if observation.t < 0.1 else 1 / 0

    device = plug_in()
    monkeypatch.setattr("qube_rt.rt_core.loop.Loop.ask", ask)
    with pytest.raises(ZeroDivisionError):
        run("swingup")
    assert device.is_off
    assert abs(device.arm_rate) < 1
