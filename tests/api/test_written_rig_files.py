"""The rig files that the doctor and the fit write."""

from pathlib import Path

import pytest
from fake_bridge import PORT

import qube_rt


@pytest.fixture
def checked_log(plug_in):
    """From a Qube with a reversed motor and narrow stops. The stand-in has only the card "0"."""
    plug_in(motor_sign=-1, hard_stop=2.0)
    rig = qube_rt.make_rig("qube2", reversed=["motor"], limits={"voltage": 6})
    run = qube_rt.collect(rig, "noise", duration=15, log=False, bus=False)
    run.header.rig = run.header.rig.replace('card = "0"', 'card = "1"')
    return run


def test_a_fitted_file_keeps_the_wiring_and_the_limits_but_gains_no_driver(checked_log):
    qube_rt.load_data(checked_log).save("data.npz")
    for data in (checked_log, "data.npz"):
        qube_rt.fit_physics(data).save("fit.toml", overwrite=True)
        rig = qube_rt.make_rig("qube2:fit.toml")
        assert (rig.card, rig.reversed) == ("1", ("motor",))
        assert (rig.limits.hard_stop, rig.limits.arm, rig.limits.voltage) == (2.0, 1.6, 6)
    assert qube_rt.make_rig("fit.toml").simulated
    assert qube_rt.make_rig(f"serial:{PORT}:fit.toml").card == PORT
    assert qube_rt.make_rig("qlabs:fit.toml").card == qube_rt.make_rig("qlabs").card


def test_logs_of_two_qubes_give_no_card(checked_log, caplog):
    first = qube_rt.load_data(checked_log)
    checked_log.header.rig = checked_log.header.rig.replace('card = "1"', 'card = "2"')
    rig = qube_rt.fit_physics([first, checked_log], qube_rt.make_rig(limits={"voltage": 5})).rig
    assert (rig.card, rig.reversed, rig.limits.hard_stop, rig.limits.voltage) == ("0", ("motor",), 2.0, 5)
    assert "differ in `card`" in caplog.text


def test_a_file_of_ours_that_is_cut_anywhere_is_refused(checked_log):
    qube_rt.fit_physics(checked_log).save("fit.toml")
    qube_rt.doctor("sim:disk", yes=True, fast=True, out="doctor.toml")
    for path in map(Path, ("fit.toml", "doctor.toml")):
        text = path.read_text(encoding="utf-8").rstrip()
        lines = text.splitlines(keepends=True)
        heads = [text[:end] for end in range(len(text))]
        for part in heads + ["".join(lines[start:]) for start in range(1, len(lines))]:
            Path("cut.toml").write_text(part, encoding="utf-8")
            with pytest.raises(qube_rt.InputError, match=r"cut off|empty"):
                qube_rt.make_rig("qube2:cut.toml")
        Path("unmarked.toml").write_text("".join(lines[1:-1]), encoding="utf-8")
        assert qube_rt.make_rig("unmarked.toml") == qube_rt.make_rig(path)


def test_the_doctor_does_not_replace_its_own_input():
    Path("mine.toml").write_text('plant = "disk"')
    with pytest.raises(qube_rt.InputError, match="same file"):
        qube_rt.doctor("mine.toml", yes=True, fast=True, out="mine.toml", overwrite=True)


@pytest.mark.parametrize(
    "text",
    [
        "a = " + "[" * 5000,
        "latency = " + "9" * 400,
        "latency = " + "9" * 5000,
        "[parameters]\nRm = " + "9" * 400,
    ],
    ids=["nested", "long", "longer", "parameter"],
)
def test_monstrous_values_get_a_message(text):
    Path("rig.toml").write_text(text)
    with pytest.raises(qube_rt.InputError, match=r"rig\.toml"):
        qube_rt.make_rig("rig.toml")
