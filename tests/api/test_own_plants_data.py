"""Collecting, importing, fitting and scoring on users' plants."""

import math
from functools import cache
from pathlib import Path

import numpy as np
import plants
import pytest

import qube_rt
from qube_rt.models.data.coverage import coverage
from qube_rt.rt_core.plant import wrap

PENDUBOT = f"{Path(__file__).parents[2] / 'examples' / 'pendubot.py'}:Pendubot"
SLIDER = """
class Slider:
    joints, units, input_unit = ("s",), ("m",), "V"
    parameters = {"mass": 2.0, "gain": 3.0, "drag": 4.0, "slope": 0.0}
    input_limit, travel = 10.0, 0.5

    @staticmethod
    def accelerations(q, v, u, p):
        return (p.gain * u - p.drag * v[0]) / p.mass + p.slope
"""
RIG = "slider.py:Slider"


@pytest.fixture(autouse=True)
def slider():
    Path("slider.py").write_text(SLIDER, encoding="utf-8")


def causes(run):
    return [event.cause for event in run.events if event.cause]


@cache
def recorded():
    """A varied cart-pole in mm, and its data."""
    rig = qube_rt.make_rig(plants.Millimetres, vary=3)
    return rig, qube_rt.load_data(qube_rt.collect(rig, "chirp", duration=20, fast=True))


def write(header, *columns):
    rows = np.column_stack([np.arange(len(columns[0])) * 0.01, *columns])
    np.savetxt("a.csv", rows, delimiter=",", header=header, comments="")
    return "a.csv"


def test_the_mix_hangs_swings_and_balances_without_long_whirls():
    rig = qube_rt.make_rig(PENDUBOT, vary=1)
    run = qube_rt.collect(rig, fast=True)
    data = qube_rt.load_data(run)
    assert causes(run) == ["finished"]
    assert min(coverage(data, rig.limits).time[zone] for zone in ("upright", "swinging")) > 10
    assert np.mean(np.abs(wrap(data.angles - [math.pi, 0])).max(axis=1) < 0.5) > 0.03
    for angle, rate in zip(data.angles.T, data.x.T[2:], strict=True):
        reversals = angle[np.flatnonzero(np.diff(np.sign(rate)))]
        assert np.abs(np.diff(reversals)).max() < 8 * math.tau


@pytest.mark.parametrize("signal", ["sine", "chirp", "noise"])
@pytest.mark.parametrize("plant", [plants.Millimetres, plants.BallAndBeam])
def test_each_signal_moves_the_plant_within_its_travel(plant, signal):
    run = qube_rt.collect(qube_rt.make_rig(plant, vary=2), signal, duration=30, fast=True)
    assert causes(run) == ["finished"]
    assert 0.03 * plant.travel < np.abs(run.x[:, 0]).max() < plant.travel


def test_a_plant_that_must_be_held_is_never_let_go():
    with pytest.raises(qube_rt.InputError, match="cannot be left to itself"):
        qube_rt.collect(plants.BallAndBeam, "free", fast=True)
    data = qube_rt.load_data(qube_rt.collect(plants.BallAndBeam, duration=20, fast=True))
    assert np.abs(data.angles[:, 0]).max() < plants.BallAndBeam.travel  # not its coasting into the stop


@pytest.mark.parametrize(
    ("header", "factors", "options"),
    [
        ("t,u,cart,pole", (1, 1), {}),
        ("time (s),pwm,cart (m),pole (deg)", (1e-3, 180 / math.pi), {}),
        ("t,u,cart_m,pole_rad", (1e-3, 1), {}),
        ("t,u,cart_cm,pole (counts)", (0.1, 2400 / math.tau), {}),
        ("t,u,cart (counts),pole", (20, 1), {}),
        ("a,b,c,d", (0.1, 1), {"columns": "t,u,cart,pole", "lengths": "cm"}),
    ],
)
def test_an_import_converts_to_the_plants_units(header, factors, options):
    _, data = recorded()
    found = qube_rt.import_data(
        write(header, data.u, data.angles * factors), rig=plants.Millimetres, **options
    )
    assert found.angles == pytest.approx(data.angles, abs=1e-6)
    assert found.u == pytest.approx(data.u)


@pytest.mark.parametrize(
    ("plant", "header", "message"),
    [
        (plants.BallAndBeam, "t,u,ball (mm),beam", "Declare its `units`"),
        (plants.BallAndBeam, "t,u,ball (counts),beam", "Declare its `resolution`"),
        (plants.Millimetres, "t,u (V),cart,pole", "Declare its `input_unit`"),
        (plants.Millimetres, "t,u,cart (deg),pole", "another kind"),
        (plants.Millimetres, "t,u,cart (furlongs),pole", "not known"),
        (plants.Millimetres, "t,u,x,pole", "lacks the joint cart.*--columns t,u,cart,pole"),
        (RIG, "t,u (N),s,other", "another kind"),
        (None, "t,u,cart,pole", "--rig FILE.py:Class"),
    ],
)
def test_an_import_never_guesses_a_unit_or_a_plant(plant, header, message):
    _, data = recorded()
    with pytest.raises(qube_rt.InputError, match=message):
        qube_rt.import_data(write(header, data.u, data.angles), rig=plant, check=False)


@pytest.mark.parametrize(
    ("factors", "zero", "advice", "options"),
    [
        ((-1, 1, 1), 0, "--negate u", {"negate": "u"}),
        ((1, 1, -1), 0, "--negate pole", {"negate": "pole"}),
        ((1, 1e-3, 180 / math.pi), 0, "--angles deg --lengths m", {"angles": "deg", "lengths": "m"}),
        ((1, 1, 1), -math.pi, "--alpha-zero up", {"alpha_zero": "up"}),
    ],
)
def test_the_equations_show_what_an_import_needs(factors, zero, advice, options):
    _, data = recorded()
    file = write("t,u,cart,pole", np.column_stack([data.u, data.angles]) * factors + [0, 0, zero])
    with pytest.raises(qube_rt.InputError, match=rf"Use {advice}\."):
        qube_rt.import_data(file, rig=plants.Millimetres)
    found = qube_rt.import_data(file, rig=plants.Millimetres, **options)
    assert found.angles == pytest.approx(data.angles, abs=1e-6)


def test_a_fit_holds_one_of_the_parameters_that_no_motion_tells_apart():
    rig, data = recorded()
    fit, true = qube_rt.fit_physics(data, plants.Millimetres), rig.true_parameters
    assert fit.held["M"] == "no motion tells it from m, newtons, drag"
    assert fit.values["l"] == pytest.approx(true["l"], rel=0.005)
    for name in ("m", "newtons", "drag"):
        assert fit.values[name] / fit.values["M"] == pytest.approx(true[name] / true["M"], rel=0.02)
        assert abs(fit.values[name] - true[name]) < 2 * fit.errors[name]
    assert "M" in qube_rt.fit_physics(data, plants.Millimetres, hold="newtons").errors


def test_a_fitted_file_loads_and_scores():
    rig = qube_rt.make_rig(RIG, simulation={"parameters": {"gain": 3.9, "slope": -0.4}})
    qube_rt.collect(rig, duration=20, fast=True, log="a.mcap")
    qube_rt.fit_physics("a.mcap", RIG).save("fitted.toml")
    found = qube_rt.make_rig(f"{RIG}:fitted.toml").parameters
    assert found == pytest.approx({"mass": 2.0, "gain": 3.9, "drag": 4.0, "slope": -0.4}, rel=0.02)
    scores = qube_rt.score([RIG, "fitted.toml"], "a.mcap", 20, rig=RIG)
    assert scores[1].rmse["s"] < scores[0].rmse["s"] / 3
    assert scores.plot().axes[0].get_ylabel() == "s (m)"


@pytest.mark.parametrize("edit", [('("s",)', '("x",)'), ('("m",)', '("cm",)')])
@pytest.mark.parametrize("source", ["a.mcap", "a.npz", None])
def test_data_of_other_joints_is_refused(source, edit):
    data = qube_rt.load_data(qube_rt.collect(RIG, "noise", duration=5, fast=True, log="a.mcap"))
    data.save("a.npz")
    Path("slider.py").write_text(SLIDER.replace(*edit), encoding="utf-8")
    with pytest.raises(qube_rt.InputError, match=r"joints:? s\b"):
        qube_rt.fit_physics(source or data, RIG)
    with pytest.raises(qube_rt.InputError, match=r"joints:? s\b"):
        qube_rt.score(RIG, source or data)
