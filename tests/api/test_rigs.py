from pathlib import Path

import pytest

import qube_rt
from qube_rt.rigs import rig_names
from qube_rt.rt_core.io.rig_file import rig_toml

FIXTURES = Path(__file__).parents[1] / "fixtures"


def from_text(text, prefix=""):
    Path("rig.toml").write_text(text, encoding="utf-8")
    return qube_rt.make_rig(f"{prefix}rig.toml")


@pytest.mark.parametrize("name", [*rig_names(), "serial:COM3", "serial-disk:/dev/ttyACM0"])
def test_a_written_rig_reads_back_the_same(name):
    rig = qube_rt.make_rig(name, vary=1 if name.startswith("sim") else None)
    assert from_text(rig_toml(rig)) == rig


def test_format_1_still_opens():
    rig = qube_rt.make_rig(FIXTURES / "rig-1.toml")
    assert (rig.driver, rig.plant, rig.latency, rig.limits.voltage) == ("sim", "furuta", 0.002, 6)
    assert (rig.parameters["Rm"], rig.true_parameters["Rm"], rig.simulation.pushes[0].at) == (8.4, 9.0, 3)


def test_spelling_is_forgiven():
    rig = from_text(
        '\ufeffDriver = "Qube2"\r\ncard = 1\r\n[Parameters]\r\nrm = 8\r\nCoulomb = 0\r\ndeadband = 0.2'
    )
    assert (rig.driver, rig.card, rig.limits.arm) == ("qube2", "1", 1.92)
    assert [rig.parameters[name] for name in ("Rm", "coulomb", "dead_band")] == [8, 0, 0.2]


def test_one_file_serves_the_simulator_and_the_hardware():
    text = 'driver = "qube2-disk"\ncard = "1"\n[parameters]\nJ = 3e-5'
    real, twin = from_text(text), from_text(text, "sim:")
    assert (real.driver, real.card, twin.driver, twin.plant) == ("qube2", "1", "sim", "disk")
    assert (twin.parameters, twin.latency) == (real.parameters, real.latency)
    assert from_text("[parameters]\nRm = 7", "qube2:").driver == "qube2"


BY_PATH = "/dev/serial/by-path/pci-0000:00:14.0-usb-0:1:1.0"


@pytest.mark.parametrize("port", ["COM3", "/dev/ttyACM0", BY_PATH])
def test_a_serial_rig_names_its_port(port):
    plain, fitted = qube_rt.make_rig(f"Serial:{port}"), from_text("[parameters]\nRm = 7", f"serial:{port}:")
    assert (plain.driver, plain.card, plain.plant) == ("serial", port, "furuta")
    assert (fitted.driver, fitted.card, fitted.parameters["Rm"]) == ("serial", port, 7)
    assert from_text(f'driver = "serial:{port}"') == from_text(f'driver = "serial"\ncard = "{port}"') == plain
    assert from_text('driver = "serial:COM9"', f"serial:{port}:") == plain
    assert from_text(f'driver = "serial:{port}"', "serial:") == plain
    assert from_text(f'driver = "serial:{port}"', "qube2:").card == "0"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("serial", "name the bridge's port"),
        ("serial:", "name the bridge's port"),
        ("serial:COM3:no.toml", "no.toml"),
    ],
)
def test_a_serial_rig_needs_a_port(name, message):
    with pytest.raises(qube_rt.InputError, match=message):
        qube_rt.make_rig(name)


def test_reversed_parts_survive_every_kind_of_rig_file():
    rig = from_text('driver = "qube2"\nreversed = ["motor"]')
    assert from_text(rig_toml(rig)) == from_text(rig_toml(rig, portable=True), "qube2:") == rig


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("driver = qube2", "not a TOML rig file"),
        ("format = 2", "Upgrade"),
        ('driver = "qube9"', "unknown driver"),
        ('driver = "qube2"\nplant = "link"', "only in simulation"),
        ('driver = "serial:COM3"\n[limits]\nvoltage = 12', "serial bridge, limits.voltage"),
        ('reversed = ["moter"]', "moter"),
        ('reversed = ["motor"]', "no driver is named"),
        ('driver = "qlabs"\ncard = "0"', "qlabs card"),
        ('driver = "qube2"\n[limits]\nhard_stop = inf', "on hardware, limits.hard_stop"),
        ('driver = "qube2-disk"\n[limits]\nspeed = 999', "on hardware, limits.speed"),
        ("[limits]\nvoltge = 3", "Did you mean 'voltage'"),
        ("[limits]\nvoltage = 24", "limits.voltage"),
        ("[limits]\nvoltage = nan", "limits.voltage"),
        ("[limits]\narm = 3", "inside hard_stop"),
        ("[limits]\ncurrent = 2", "limits.current"),
        ("limits = 3", "limits"),
        ("latency = 2", "latency"),
        ("[parameters]\nmass = 1", "unknown parameter"),
        ('[parameters]\nRm = "8,4"', "parameter Rm must be a finite number"),
        ("[parameters]\nRm = 0", "above 0"),
        ("[parameters]\nRm = 1\nrm = 2", "twice"),
        ("[parameters]\nJr = 5.72e-5", "including mp r²"),
        ("[simulation.parameters]\nbr = 5", "SI units"),
        ('[[simulation.faults]]\nat = 1\nkind = "fire"', "fire"),
    ],
)
def test_bad_rig_files_say_why(text, message):
    with pytest.raises(qube_rt.InputError, match=message):
        from_text(text)
