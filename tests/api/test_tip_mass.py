"""A mass at the pendulum's tip, against physics that is worked out here from the two bodies."""

import math
from pathlib import Path

import numpy as np
import pytest
from parts import constant

import qube_rt
from qube_rt.rt_core.io.rig_file import logged_rig, rig_toml
from qube_rt.rt_core.registry import PLANTS

BARE = qube_rt.make_rig().parameters
MASS = {"tip_mass": 0.01}
G, TIP = 9.81, 0.129


def from_text(text):
    Path("rig.toml").write_text(text)
    return qube_rt.make_rig("rig.toml")


def period_with(mass, distance=TIP):
    inertia, moment = BARE["Jp"] + mass * distance**2, BARE["mp"] * BARE["l"] + mass * distance
    return math.tau * math.sqrt(inertia / (G * moment))


def swing_period(t, alpha):
    swing = np.sin(alpha)
    at = np.flatnonzero((swing[:-1] < 0) & (swing[1:] >= 0))
    return np.diff(t[at] - swing[at] * (t[1] - t[0]) / (swing[at + 1] - swing[at])).mean()


def test_the_period_of_a_small_swing_follows_the_true_mass():
    rig = from_text(
        """
        parameters = { tip_mass = 0.005, coulomb = 1 }  # friction holds the arm
        [simulation]
        counts_per_turn = 0
        parameters = { tip_mass = 0.01 }
        changes = [
            { at = 9, parameters = { tip_mass = 0 } },
            { at = 3, parameters = { tip_distance = 0.05 } },
            { at = 6, parameters = { tip_mass = 0.02 } },
        ]
        """
    )
    run = qube_rt.run(constant(0.0), rig, x0=[0, math.pi + 0.02, 0, 0], duration=12, fast=True)
    found = [swing_period(run.t[k : k + 290], run.x[k : k + 290, 1]) for k in range(5, 1200, 300)]
    expected = [period_with(0.01), period_with(0.01, 0.05), period_with(0.02, 0.05), period_with(0)]
    assert found == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("seed", range(5))
def test_the_bare_pendulum_carries_a_point_mass_by_newtons_law(seed):
    """The force that gives the point its acceleration reacts on the bare rig, which must then move the same way."""
    random = np.random.default_rng(seed)
    q, v, u, mass = random.uniform(-3, 3, 2), random.uniform(-9, 9, 2), random.uniform(-5, 5), 0.02

    def accelerations(extras, push):
        p = qube_rt.make_rig(parameters={"coulomb": 0} | extras).parameters
        return np.array(PLANTS["furuta"].accelerations(q, v, u, type("P", (), p), push))

    def point(q):
        out, along = np.array([np.cos(q[0]), np.sin(q[0]), 0]), np.array([-np.sin(q[0]), np.cos(q[0]), 0])
        return BARE["r"] * out - TIP * np.sin(q[1]) * along + [0, 0, TIP * np.cos(q[1])]

    a, h = accelerations({"tip_mass": mass}, (0, 0)), 1e-4
    before, now, after = (point(q + v * t + a * t * t / 2) for t in (-h, 0, h))
    reaction = -mass * ((before - 2 * now + after) / h**2 + [0, 0, G])
    torques = [reaction @ (point(q + e) - point(q - e)) / (2 * h) for e in h * np.eye(2)]
    assert accelerations({}, torques) == pytest.approx(a, rel=1e-4, abs=1e-3)


def test_it_is_told_or_untold_and_is_counted_once():
    told, untold = qube_rt.make_rig(parameters=MASS), qube_rt.make_rig(simulation={"parameters": MASS})
    both = from_text("parameters = { Tip_Mass = 0.01 }\nsimulation.parameters = { tip_mass = 0.01 }")
    assert (untold.parameters, told.parameters["mp"]) == (BARE, pytest.approx(0.034))
    assert told.parameters == told.true_parameters == untold.true_parameters == both.true_parameters
    assert qube_rt.make_rig("rig.toml", parameters=MASS) == both
    for rig in (told, untold, both):
        assert qube_rt.make_rig(rig) == from_text(rig_toml(rig)) == logged_rig(rig_toml(rig)) == rig


def test_a_controller_that_is_told_swings_it_up():
    run = qube_rt.run(rig=qube_rt.make_rig(parameters=MASS), fast=True, log="run.mcap")
    assert (run.ok, run.summary.catch_time < 5, qube_rt.replay("run.mcap").same) == (True, True, True)


def test_fitted_and_measured_files_hold_it_once():
    rig = qube_rt.make_rig(parameters=MASS)
    data = qube_rt.collect(rig, duration=12, fast=True)
    qube_rt.fit_physics(data).save("from-log.toml")
    qube_rt.fit_physics(data, rig).save("from-rig.toml")
    assert qube_rt.doctor(rig, yes=True, fast=True, out="measured.toml").ok
    for file in ("from-log.toml", "from-rig.toml", "measured.toml"):
        again = qube_rt.make_rig(file)
        for name in ("mp", "l", "Jp", "Jr", "Rm"):
            assert again.parameters[name] == again.true_parameters[name] or file == "measured.toml"
            assert again.parameters[name] == pytest.approx(rig.parameters[name], rel=0.05), (file, name)
    assert again.true_parameters == rig.parameters


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("parameters.tip_mass = 5", "tip_mass, in kg, must be from 0 to 0.2"),
        ("simulation.parameters.tip_mass = -0.001", "tip_mass, in kg"),
        ("parameters = { tip_mass = 0.01, tip_distance = 12.9 }", "tip_distance, in m"),
        ("parameters = { tip_mass = 0.01, mp = 0 }", "mp must be above 0"),
        ("simulation.changes = [{ at = 1, parameters = { tip_mass = nan } }]", "tip_mass"),
        ("simulation.changes = [{ at = 1, parameters = { tip_mass = 0.01, mas = 1 } }]", "unknown parameter"),
        ('plant = "disk"\nparameters.tip_mass = 0.01', "unknown parameter"),
    ],
)
def test_a_bad_mass_says_why(text, message):
    with pytest.raises(qube_rt.InputError, match=message):
        from_text(text)
