"""Recordings as labs make them give the right data, or a refusal whose advice works."""

import math
from dataclasses import replace

import numpy as np
import pytest
from lab_logs import COUNT, follow_advice, record, spoiled

import qube_rt

DEGREES = [1, 1, 180 / math.pi]


def assert_true_to(log, data):
    angles, voltage = log.errors(data)
    assert angles < 0.02 + 0.005 * np.ptp(log.angles, axis=0).max()
    assert voltage < 0.05 + 0.25 * np.sqrt(np.mean(log.u**2))


HARD_SEEDS = [
    *(985, 1905, 870, 1814),  # also fit with the arm as α, an angle as the time, or a disk that seems held
    *(1375, 1406, 1658, 1679, 2016, 2320, 6581),  # a delay of one row, where sticking blurs the misfit
    *(2530, 5888),  # the only step lies between lost rows
    *(3311, 3573, 4772),  # noise, with jitter and a tenth of the rows lost
    3344,  # --resample would span the gaps, and then the check would refuse
]


@pytest.mark.parametrize("seed", [*range(60), *HARD_SEEDS])
def test_any_clock_loss_unit_sign_delay_and_order(seed):
    log, rows, done = spoiled(seed)
    data, refusals = follow_advice(log.write(rows), plant=done["plant"])
    if data is None:  # only for want of rows, and never after advice
        assert done.get("dropped", 0) >= 0.1
        assert len(refusals) == 1
    else:
        assert len(refusals) <= 1 + ("dropped" in done)
        assert len(data) * data.period > 2.5
        assert_true_to(log, data)


@pytest.mark.parametrize("clock", ["jitter", "coarse", "bursts"])
def test_stamps_that_jitter_lose_no_row_and_hide_no_unit(clock):
    log = record("disk", "step", clock)
    with pytest.raises(qube_rt.InputError, match=r"Use --angles deg\."):
        qube_rt.import_data(log.write(log.rows * DEGREES), plant="disk")
    data = qube_rt.import_data("lab.csv", plant="disk", angles="deg")
    assert len(data.episodes) == 1
    assert len(data) >= len(log.rows) - 1
    assert_true_to(log, data)


def test_jitter_of_over_half_a_row_hides_no_lost_row():
    log, rows, _ = spoiled(3143)
    data, _ = follow_advice(log.write(rows))
    assert log.errors(data)[1] < 0.01


@pytest.mark.parametrize("clock", ["slow start", "uneven", "hiccups"])
def test_slow_rows_are_no_gaps(clock):
    log = record("disk", "position", clock)
    data = qube_rt.import_data(log.write(), plant="disk")
    assert len(data.episodes) == 1
    assert np.ptp(data.angles) == pytest.approx(np.ptp(log.angles), abs=0.02)
    assert_true_to(log, data)


@pytest.mark.parametrize("check", [True, False])
def test_an_import_that_would_lose_most_of_the_motion_fails(check):
    log = record("disk", "position")
    rows = np.arange(len(log.rows))
    with pytest.raises(qube_rt.InputError, match="of its motion"):
        qube_rt.import_data(log.write(log.rows[(rows > 100) | (rows % 14 < 6)]), plant="disk", check=check)


def test_a_late_voltage_is_named_as_that_and_not_as_a_unit():
    log = record("disk", "square", "slow", latency=0.045)
    data, (refusal,) = follow_advice(log.write(log.rows * DEGREES), plant="disk", angles="deg", resample=0.03)
    assert "Use --delay 2." in refusal
    assert qube_rt.fit_physics(data).values["J"] == pytest.approx(log.rig.true_parameters["J"], rel=0.25)


def test_swapped_angles_are_named():
    log = record("furuta", "chirp")
    rows = (log.rows - [0, 0, 0, math.pi])[:, [0, 1, 3, 2]]
    data, (refusal,) = follow_advice(log.write(rows))
    assert "theta and alpha seem to be swapped" in refusal
    assert_true_to(log, data)


def test_rows_on_the_stop_are_named_and_left_out():
    log = record("furuta", "push")
    data = qube_rt.import_data(log.write())
    stop = log.rig.limits.hard_stop
    assert np.mean(np.abs(log.rows[:, 2]) > stop - COUNT) > 0.3
    assert stop - 0.3 < np.abs(data.angles[:, 0]).max() < stop - COUNT
    assert "on a stop" in data.notes[0]


def test_an_arm_that_the_pendulum_itself_holds_still_is_not_blocked():
    run = qube_rt.collect(signal="chirp", amplitude=2, duration=20, fast=True)
    run.export("a.csv")
    assert len(qube_rt.import_data("a.csv").episodes) == 1


def test_a_swing_from_a_held_arm_gives_the_pendulums_inertia():
    log = record("furuta", "free", parameters={"Jr": 10.0, "Jp": 1.4e-4})
    assert not log.rows[:, 2].any()
    fit = qube_rt.fit_physics(qube_rt.import_data(log.write()))
    true = log.rig.true_parameters
    assert fit.values["mp"] * fit.values["l"] / fit.values["Jp"] == pytest.approx(
        true["mp"] * true["l"] / true["Jp"], rel=0.002
    )
    assert {"Jr", "r", "coulomb", "ks"} <= fit.held.keys()


@pytest.mark.parametrize("signal", ["step", "position"])
def test_a_single_step_gives_the_disks_inertia(signal):
    log = record("disk", signal, "jitter", seed=1)
    true = log.rig.true_parameters
    start = qube_rt.make_rig("sim:disk", parameters={name: true[name] for name in ("Rm", "km")})
    fit = qube_rt.fit_physics(qube_rt.import_data(log.write(), plant="disk"), start)
    assert abs(fit.values["J"] - true["J"]) < 2 * fit.errors["J"] < 0.2 * true["J"]


def test_a_cause_that_the_motion_does_not_show_gets_no_advice():
    log = record("furuta", "noise")
    other = replace(log, rows=np.c_[log.rows[:, 0], log.rows[::-1, 1], log.rows[:, 2:]])
    data, (refusal,) = follow_advice(other.write())
    assert data is None
    assert "does not single out the cause" in refusal
