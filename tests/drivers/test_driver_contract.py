"""What every driver promises, simulated or real: `check_driver`, and what only a stand-in can show."""

import math

import fake_board
import pytest
from fake_bridge import PORT, RIG

import qube_rt
from qube_rt.sessions.opening import connect

BOARD = f"{fake_board.EXAMPLE}:Board:{fake_board.PORT}"
RIGS = {
    "sim:furuta": {},
    "sim:disk": {},
    "sim:link": {},
    "qube2": {"has_watchdog": 1},
    "qube2-disk": {"disk": 1},
    "qube3": {"servo3": 1},
    "qlabs": {},
    RIG: {},
    f"serial-disk:{PORT}": {"disk": 1},
    BOARD: {},
}
NAMES = [pytest.param(name, id="board" if name == BOARD else name) for name in RIGS]


@pytest.fixture
def stand_in(plug_in, plug_in_bridge, monkeypatch):
    def make(name):
        if name == BOARD:
            return fake_board.plug_in(plug_in, monkeypatch)
        return plug_in_bridge(**RIGS[name]).qube if PORT in name else plug_in(**RIGS[name])

    return make


@pytest.fixture(params=NAMES)
def rig(request, stand_in):
    stand_in(request.param)
    with connect(qube_rt.make_rig(request.param), 0.01, fast=True) as connection:
        yield connection


def drive(rig, u, ticks):
    for _ in range(ticks):
        reading = rig.driver.read(rig.pacer.wait()[0])
        rig.driver.write(u)
    return reading


@pytest.mark.parametrize("name", NAMES)
def test_it_passes_the_checks_that_a_users_driver_gets(name, stand_in):
    device = stand_in(name)
    checks = {check.name for check in qube_rt.check_driver(name)}
    assert checks >= {"rest", "status", "disable", "write", "encoders", "signs", "scale", "close"}
    assert device.is_off
    assert device.peak_volts < 1.52  # the bridge's steps are of 24 mV


@pytest.mark.parametrize("sign", [1, -1])
def test_readings_are_whole_counts_in_quansers_signs(rig, sign):
    with rig.powered():
        reading = drive(rig, 1.9 * sign, 10)
    assert reading.angles[0] * sign > 0
    assert reading.current * sign >= 0
    assert reading.dt == pytest.approx(0.01, abs=2e-5)
    assert all((alpha - math.pi) * sign < 0 for alpha in reading.angles[1:])
    counts = [angle * 2048 / math.tau for angle in reading.angles]
    assert counts == pytest.approx([round(count) for count in counts], abs=1e-9)


def test_it_opens_unpowered_and_zeroed(rig):
    reading = drive(rig, 5.0, 20)
    assert (*reading.angles, reading.current) == pytest.approx(
        (*rig.setup.plant.rest[: len(reading.angles)], 0)
    )


def test_enabling_again_does_not_bring_back_the_last_voltage(rig):
    with rig.powered():
        rig.driver.write(5.0)
    with rig.powered():
        twitch = 0.004 if rig.protection else 0  # over the bridge, turning off takes a moment
        assert abs(rig.driver.read(rig.pacer.wait()[0]).angles[0]) <= twitch
        assert abs(rig.driver.read(rig.pacer.wait()[0]).angles[0]) <= twitch


def test_close_turns_it_off_and_may_be_repeated(rig):
    from fake_qube import FakeQube

    rig.driver.enable()
    drive(rig, 1.0, 2)
    rig.driver.close()
    rig.driver.close()
    assert FakeQube.attach().is_off
    assert getattr(rig.driver, "u", 0) == 0


@pytest.mark.parametrize("name", NAMES)
def test_the_default_controller_does_its_job(name, stand_in):
    device = stand_in(name)
    run = qube_rt.run(rig=name, duration=6, reference=0.3, fast=name.startswith("sim"), log=False, bus=False)
    assert run.ok
    assert run.x[-100:, 0].mean() == pytest.approx(0.3, abs=0.05)
    assert run.plant.name != "furuta" or run.summary.catch_time < 1.5
    assert device.is_off
