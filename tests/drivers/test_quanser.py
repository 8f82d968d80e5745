import math
import sys
from array import array

import numpy as np
import pytest
from parts import Law, constant

import qube_rt
from qube_rt.drivers.encoders import Encoders
from qube_rt.drivers.kind import driver_kind
from qube_rt.drivers.quanser.driver import QuanserQube


def run(controller, rig="qube2", **options):
    return qube_rt.run(controller, rig, log=False, bus=False, **{"duration": 1} | options)


def open_qube(name="qube2"):
    rig = qube_rt.make_rig(name)
    return driver_kind(rig.driver).open(rig, 0.01)[0]


def test_raw_signs(plug_in):
    """A raw positive pulse raises both counts; the model's positive volts are raw negative."""
    device = plug_in()
    qube = open_qube()
    qube.enable()
    qube.write(-2.0)
    device.pass_time(0.05)
    assert device.volts == 2.0
    assert min(device.counts()) > 0
    qube.close()


def test_the_disk_negates_nothing(plug_in):
    device = plug_in(disk=1)
    seen = []
    run(Law(lambda obs: seen.append(device.volts) or 1.0), "qube2-disk")
    assert seen[-1] == 1.0


def test_quansers_own_gains_balance_it(plug_in):
    plug_in()
    result = run("swingup", duration=5, settings={"K": [-2, 35, -1.5, 3]})
    assert result.summary.catch_time < 2


@pytest.mark.parametrize("bits", [24, 32])
def test_counter_wrap(plug_in, bits):
    device = plug_in(disk=1, counter_bits=bits, arm_offset=2 ** (bits - 1) - 500)
    result = run(constant(3.0), "qube2-disk")
    assert np.diff(result.x[:, 0]).min() >= 0
    assert result.all_ticks["q"][-1] == pytest.approx(device.arm, abs=0.05)


def test_counters_ignore_wraps_and_glitches():
    generator = np.random.default_rng(0)
    true = np.cumsum(generator.integers(-30000, 32000, 20_000))
    raw = (true + 2**23 + 2**16 * generator.integers(0, 2, len(true))) % 2**24 - 2**23
    encoders = Encoders(qube_rt.make_rig("qube2-disk"))
    assert [encoders.update([count, 0])[0] - raw[0] for count in raw.tolist()] == (true - true[0]).tolist()


def test_zeroing_waits_until_the_pendulum_is_still(plug_in):
    device = plug_in(swing=0.5, bp=2e-4, swing_offset=777)
    qube = open_qube()
    assert device.t > 2
    assert device.times_enabled == 0
    device.pass_time(10)
    assert qube.read(qube.wait()[0]).angles[1] == pytest.approx(math.pi, abs=math.tau / 2048 * 1.01)
    qube.close()


def test_a_pendulum_that_keeps_swinging_is_refused_and_the_card_freed(plug_in):
    device = plug_in(swing=0.05, bp=0.0, coulomb=0.0, br=0.0)
    with pytest.raises(qube_rt.DeviceError, match="still moving"):
        run("swingup")
    assert device.times_enabled == 0
    device.swing = device.swing_rate = device.arm = device.arm_rate = 0.0
    open_qube().close()


@pytest.mark.parametrize("cannot_count", [0, 1])
def test_a_late_loop_gets_the_freshest_sample_and_counts_what_it_missed(plug_in, cannot_count):
    device = plug_in(disk=1, cannot_count=cannot_count)
    result = run(Law(lambda obs: device.pass_time(0.035 * (obs.t == 0.5)) or 1.0), "qube2-disk")
    assert result.ok
    assert result.summary.missed == 2
    assert result.t[49:53].tolist() == [0.49, 0.5, 0.53, 0.54]
    assert result.x[51, 1] == pytest.approx(result.x[50, 1], rel=0.2)


@pytest.mark.parametrize("host_rate", [0.9995, 1, 1.0005])
def test_the_clock_counts_missed_samples_as_the_card_would(plug_in, monkeypatch, host_rate):
    generator = np.random.default_rng(0)
    device = plug_in(disk=1, cannot_count=1)
    monkeypatch.setattr(QuanserQube, "now", staticmethod(lambda: device.t * host_rate))
    qube = open_qube("qube2-disk")
    began, periods = device.t, 0
    for tick in range(1, 5000):
        # Two slow ticks in a row, each waking well inside a period.
        if tick % 50 < 2:
            device.run_until(
                began + 0.01 * (periods + generator.integers(1, 4) + generator.uniform(0.1, 0.9))
            )
        periods += qube.wait()[0]
        assert periods == int((device.t - began) / 0.01 + 1e-3)
    assert periods > 5100
    qube.close()


def test_qlabs_gives_fresh_samples_after_a_pause(plug_in):
    device = plug_in()
    qube = open_qube("qlabs")
    device.pass_time(3)
    device.arm = 0.5
    qube.start()
    assert qube.read(qube.wait()[0]).angles[0] == pytest.approx(-0.5, abs=0.01)
    qube.close()


def test_a_signal_that_breaks_a_read_is_survived(plug_in):
    device = plug_in()
    assert run(Law(lambda obs: setattr(device, "interrupts", 1) or 0.0)).ok


@pytest.mark.parametrize("crash", [{"volts": 7.0, "enabled": 1}, {"expired": 1, "volts_before_expiry": 7.0}])
def test_opening_turns_off_what_a_crash_left_on(plug_in, crash):
    device = plug_in(has_watchdog=1, enabled_before_expiry=1, **crash)
    qube = open_qube()
    assert device.is_off
    assert not device.expired
    assert device.peak_arm == device.yellow_arm == 0
    qube.close()


@pytest.mark.parametrize(("support", "supported"), [(0, False), (1, True), (2, False)])
def test_the_watchdog_is_used_where_supported_and_reported(plug_in, support, supported):
    device = plug_in(has_watchdog=support)
    timeouts = []
    result = run(Law(lambda obs: timeouts.append(device.watchdog_timeout) or 0.0))
    assert timeouts[-1] == 0.05 * supported
    assert device.watchdog_timeout == 0
    assert ("no watchdog" not in result.summary.protection) == supported


def test_leds_and_current(plug_in):
    device = plug_in()
    greens = []
    result = run(Law(lambda obs: greens.append(device.green - device.red) or 0.5))
    assert (greens[-1], device.red, device.green) == (1, 1, 0)
    assert result["current"][1] == pytest.approx(0.4 / 9.6, rel=0.05)


@pytest.mark.parametrize(
    ("device", "rig", "remedy"),
    [
        ({"absent": 1}, "qube2", "power and USB cable"),
        ({}, "qube3", "fits the model"),
        ({"absent": 1}, "qlabs", "workspace in QLabs"),
        ({}, qube_rt.make_rig("qube2", card="9"), "no card with this id"),
    ],
)
def test_errors_have_remedies(plug_in, device, rig, remedy):
    plug_in(**device)
    with pytest.raises(qube_rt.DeviceError, match=remedy):
        run("swingup", rig)


def test_a_card_in_use_is_left_alone(plug_in):
    device = plug_in()
    first = open_qube()
    first.enable()
    first.write(1.0)
    with pytest.raises(qube_rt.DeviceError, match="in use by another program"):
        open_qube()
    assert device.volts == -1.0
    first.close()


def test_no_sdk(monkeypatch):
    monkeypatch.setitem(sys.modules, "quanser.hardware", None)
    with pytest.raises(qube_rt.DeviceError, match="SDK is not installed"):
        open_qube()


@pytest.mark.parametrize(
    ("channels", "volts"),
    [
        ([0], array("d", [1])),
        (np.array([0]), array("d", [1])),
        (array("I", [0]), np.array([1])),
        (array("I", [0]), array("d")),
        (np.zeros(4, np.uint32)[::2], array("d", [1])),
    ],
)
def test_the_stand_in_rejects_wrong_buffers(plug_in, channels, volts):
    plug_in()
    from quanser.hardware import HIL

    card = HIL("qube_servo2_usb", "0")
    with pytest.raises(TypeError):
        card.write_analog(channels, 1, volts)
    card.close()
