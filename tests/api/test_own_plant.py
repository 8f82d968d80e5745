"""A user's plant, from one file."""

import json
import math
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import plants
import pytest

import qube_rt
from qube_rt.models.physics.linear import SmoothModel
from qube_rt.rt_core.mechanism.own import outline_of, recorded_plant
from qube_rt.rt_core.registry import PLANTS
from qube_rt.scripts.monitor.drawing import rig_svg

ROOT = Path(__file__).parents[2]
SOURCE = (ROOT / "examples" / "cartpole.py").read_text(encoding="utf-8")
RIG = "cartpole.py:CartPole"
LEANING = [0, 0.1, 0, 0]


@pytest.fixture(autouse=True)
def cart_pole():
    write(SOURCE)


def write(text, name="cartpole.py"):
    Path(name).write_text(text, encoding="utf-8")


def plant_of(spec):
    return PLANTS[qube_rt.make_rig(spec).plant]


def line_of(text, start):
    return next(number for number, line in enumerate(text.splitlines(), 1) if start in line)


def command(*words):
    """In a new process, which has never loaded the plant."""
    code = "from qube_rt.scripts.main import main; main()"
    return subprocess.run(
        [sys.executable, "-c", code, *words], capture_output=True, text=True, encoding="utf-8"
    )


class FullInput:
    def __init__(self, sign=1):
        self.sign = sign

    def reset(self):
        pass

    def step(self, obs):
        return self.sign * 1e9


def test_what_is_left_out_follows_from_the_equations():
    plant = plant_of(RIG)
    falling = math.sqrt(9.81 * 1.2 / 0.4)
    assert plant.time_scale == pytest.approx(1 / falling)
    assert plant.scales == pytest.approx((20 / falling**2, 1))
    assert (plant.upright, plant.cyclic, plant.has_pendulum, plant.has_motor) == ((1,), (0,), True, False)
    a, b, *_ = qube_rt.linearize(RIG)
    assert a[2:, 1] == pytest.approx([0.2 * 9.81, falling**2])
    assert b.ravel() == pytest.approx([0, 0, 1, 2.5])
    pendubot = plant_of(f"{ROOT}/examples/pendubot.py:Pendubot")
    assert pendubot.pose(0.3) == pytest.approx([0.3, -0.3, 0, 0])
    assert (pendubot.upright, pendubot.needs_raising, pendubot.has_pendulum) == ((0, 1), True, False)


def test_a_plant_is_linearised_about_the_input_that_holds_it():
    class Magnet:
        joints, parameters, input_limit, travel = ("z",), {"gap": 0.05}, 3.0, 0.02

        @staticmethod
        def accelerations(q, v, u, p):
            return 9.81 * (u * p.gap / (p.gap - q[0])) ** 2 - 9.81

    assert plant_of(Magnet).time_scale == pytest.approx((2 * 9.81 / 0.05) ** -0.5, rel=1e-3)


def test_a_mass_matrix_compiles_to_what_numpy_gives():
    plant = plant_of(plants.TwoPoles)
    model = SmoothModel(plant.name, plant.parameters)
    for *x, u in np.random.default_rng(0).uniform(-3, 3, (50, 7)).tolist():
        assert model.derivative(x, u)[3:] == pytest.approx(plant.evaluate(x, u, plant.parameters), rel=1e-9)


def test_a_change_of_units_changes_no_motion():
    millimetres = (
        SOURCE.replace("20.0, 2.0", "255.0, 2000.0")
        .replace("(1e-4,", "(0.1,")
        .replace("cart = (u +", "cart = (u * 20 / 255 +")
        .replace("return cart,", "return 1000 * cart,")
    )
    write(millimetres, "small.py")
    one, other = (qube_rt.run("lqr", rig, fast=True, x0=LEANING) for rig in (RIG, "small.py:CartPole"))
    assert one.summary.steady_alpha < 0.01 < one.summary.peak_angle
    assert other.x[:50] / [1000, 1, 1000, 1] == pytest.approx(one.x[:50], abs=1e-6)


@pytest.mark.parametrize("kind", [plants.Millimetres, plants.Pendulum, plants.BallAndBeam, plants.Masses])
def test_lqr_tracks_and_recovers_with_no_settings(kind):
    evaluation = qube_rt.evaluate("lqr", kind, task=["tracking", "push"], trials=3, vary=True)
    assert [row.success for row in evaluation] == [1, 1]
    assert ("error (rad)" in evaluation.cells()[0]) == (kind is plants.Pendulum)


@pytest.mark.parametrize("rig", [RIG, plants.Millimetres, plants.Masses])
def test_a_runaway_is_braked_inside_the_travel(rig):
    for seed in range(10):
        varied = qube_rt.make_rig(rig, vary=seed)
        run = qube_rt.run(FullInput((-1) ** seed), varied, fast=True, seed=seed)
        assert run.summary.cause == "arm_limit"
        assert 0.5 * run.plant.travel < run.summary.peak_angle < run.plant.travel


def test_a_first_joint_that_falls_away_is_not_stopped_for_that():
    class Levitated:
        joints, parameters, input_limit, travel = ("s",), {"a": 900.0}, 2.0, 0.005

        @staticmethod
        def accelerations(q, v, u, p):
            return p.a * q[0] + 10 * u

    run = qube_rt.run("lqr", qube_rt.make_rig(Levitated, vary=1), fast=True, duration=1, reference=0.002)
    assert (run.ok, run.header.period) == (True, 0.005)


def test_a_joint_with_no_travel_has_a_speed_limit():
    run = qube_rt.run(FullInput, f"{ROOT}/examples/pendubot.py:Pendubot", fast=True)
    assert run.summary.cause == "speed_limit"


def test_angles_wrap_about_their_target_which_is_the_default_reference():
    run = qube_rt.run("lqr", plants.Pendulum, fast=True, x0=[-math.pi + 0.1, 0])
    assert run.x[0, 0] == pytest.approx(math.pi + 0.1, abs=0.01)
    assert run.reference[-1] == math.pi
    assert run.summary.catch_time < 1
    assert run.summary.steady_error < 0.01


def test_an_edit_takes_effect_and_an_older_rig_keeps_its_own_equations():
    earth = qube_rt.make_rig(RIG)
    write(SOURCE.replace("9.81", "1.62"))
    moon = qube_rt.make_rig(RIG)
    for rig, gravity in ((moon, 1.62), (earth, 9.81), (pickle.loads(pickle.dumps(moon)), 1.62), (RIG, 1.62)):
        assert qube_rt.linearize(rig).A[3, 1] == pytest.approx(gravity * 3)


def test_a_constant_in_a_neighbouring_file_takes_effect_too(monkeypatch):
    write(SOURCE.replace("9.81", "planet.G").replace("from math", "import planet\nfrom math"))
    for gravity in (9.0, 3.25):
        write(f"G = {gravity}", "planet.py")
        monkeypatch.delitem(sys.modules, "planet", raising=False)
        assert qube_rt.linearize(RIG).A[3, 1] == pytest.approx(gravity * 3)


MISTAKES = [
    ('joints = ("x", "alpha")', 'joints = ("x", "u")', "cannot name a joint 'u'"),
    ('joints = ("x", "alpha")', 'joints = ("x", "x")', "twice"),
    ('joints = ("x", "alpha")', 'joints = tuple("vwxyz")', "from 1 to 4 joints"),
    ('wraps = ("alpha",)', 'wraps = ("alfa",)', "Did you mean 'alpha'"),
    ('wraps = ("alpha",)', 'wrap = ("alpha",)', "Did you mean `wraps`"),
    ('"M": 1.0', '"M": "heavy"', "M must be a finite number"),
    ("(0, pi), (0, 0)", "(0, pi, 0, 0), (0, 0)", "one entry for each of x, alpha"),
    ("(0, pi), (0, 0)", "(0, pi), (3, 0)", "outside the `travel`"),
    ("(0, pi), (0, 0)", "(0, pi), (0, 1)", "no input within `input_limit` holds"),
    ("20.0, 2.0", "-20.0, 2.0", "above 0"),
    ("(1e-4, 2 * pi / 2048)", "(0, 1)", "above 0"),
    ('("m", "rad"), "N"', '("m", "rad"), "<b>"', "is no unit"),
    ("(q, v, u, p)", "(self, q, v, u, p)", "no `self`"),
    ("p.M + p.m * s", "p.mass + p.m * s", "no attribute 'mass'"),
    ("sin(q[1]), cos", "sin(q[2]), cos", "IndexError"),
    ("c * cart) / p.l", "c * cart) / p.l +", "SyntaxError"),
    ("s, c = sin(q[1]), cos(q[1])", "s, c = sin(q[1]), cos(q[1]) + len(repr({}))*0", "cannot be compiled"),
]


@pytest.mark.parametrize(("right", "wrong", "message"), MISTAKES)
def test_a_mistake_is_named_with_its_line(right, wrong, message):
    write(SOURCE.replace(right, wrong))
    with pytest.raises(qube_rt.InputError, match=message) as raised:
        qube_rt.make_rig(RIG)
    assert f"cartpole.py, line {line_of(SOURCE, right)})" in str(raised.value)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("input_limit, travel = 20.0, 2.0", "travel = 2.0", "needs `input_limit`"),
        ("return cart, (", "return (", "one number for each of x, alpha"),
        ("return cart,", "return float('nan'),", "finite numbers"),
        ("sin(q[1]), cos(q[1])", "sin(q[1] * pi / 180), cos(q[1] * pi / 180)", "must be in rad"),
        ("cart = (u +", "cart = (0 +", "has no effect"),
        ('"l": 0.4', '"l": 1e-5', "time constant"),
    ],
)
def test_equations_that_make_no_sense_are_refused(right, wrong, message):
    write(SOURCE.replace(right, wrong))
    with pytest.raises(qube_rt.InputError, match=message):
        qube_rt.make_rig(RIG)


def test_a_rig_file_sets_its_parameters_and_loads_no_code():
    write('plant = "cartpole.CartPole"\n[parameters]\nl = 0.2\n[limits]\nvoltage = 30', "short.toml")
    rig = qube_rt.make_rig(f"{RIG}:short.toml")
    assert (rig.parameters["l"], rig.limits.voltage, rig.simulated) == (0.2, 30, True)
    with pytest.raises(qube_rt.InputError, match=f"loads no code.*{RIG}:short.toml"):
        qube_rt.make_rig("short.toml")
    write("[parameters]\nl = 0.3", "any.toml")
    assert qube_rt.make_rig("any.toml", plant=plants.Millimetres).parameters["l"] == 0.3
    with pytest.raises(qube_rt.InputError, match=r"it is for the cartpole\.CartPole"):
        qube_rt.make_rig("short.toml", plant=plants.Millimetres)
    with pytest.raises(qube_rt.InputError, match="not on qube2"):
        qube_rt.make_rig(f"{RIG}:qube2")


def test_parameters_that_differ_only_in_case_stay_apart():
    assert qube_rt.make_rig(RIG, parameters={"M": 2}).parameters == {"M": 2, "m": 0.2, "l": 0.4}
    assert qube_rt.make_rig(RIG, parameters={"m": 2, "L": 1}).parameters == {"M": 1, "m": 2, "l": 1}


@pytest.mark.parametrize(
    ("heading", "millimetres"), [("x", 0.2), ("x (m)", 200), ("x_cm", 2), ("counts", 0.01)]
)
def test_a_reference_file_is_put_into_the_plants_unit(heading, millimetres):
    write(f"t,{heading}\n0,0.2\n1,0.2", "path.csv")
    run = qube_rt.run("lqr", plants.Millimetres, fast=True, duration=0.1, reference="path.csv")
    assert run.reference[0] == pytest.approx(millimetres)
    write("t,x (deg)\n0,0.2\n1,0.2", "path.csv")
    for kind, message in ((plants.Millimetres, "another kind"), (plants.Masses, "Declare its `units`")):
        with pytest.raises(qube_rt.InputError, match=message):
            qube_rt.run("lqr", kind, fast=True, reference="path.csv")


def test_its_log_opens_without_its_code_and_replays_with_it():
    run = qube_rt.run("lqr", RIG, fast=True, duration=1, x0=LEANING, log="run.mcap")
    assert qube_rt.load("run.mcap").summary == run.summary
    assert qube_rt.load("run.mcap").header.plant_source == SOURCE
    write("raise SystemExit('the code was run')")
    assert command("export", "run.mcap", "--out", "run.csv").returncode == 0
    assert Path("run.csv").read_text().startswith("t,x,alpha,x_dot,alpha_dot,u,")
    assert f"--rig {RIG}" in " ".join(command("replay", "run.mcap").stderr.split())
    write(SOURCE)
    assert "the same on all 100 ticks" in command("replay", "run.mcap", "--rig", RIG).stdout


def test_its_stored_files_keep_opening_without_its_code():
    folder = ROOT / "tests" / "fixtures" / "own-plant"
    run, data = qube_rt.load(folder / "log-2.mcap"), qube_rt.load_data(folder / "data-1.npz")
    assert (run.plant.units["x_dot"], run.plant.digest, run.x.shape) == ("m/s", "", (50, 4))
    assert (data.plant, data.angles[0, 1]) == ("kept.CartPole", pytest.approx(0.1, abs=0.002))


def test_a_damaged_outline_is_no_plant():
    name = plant_of(RIG).name
    outline = json.loads(json.dumps(outline_of(name)))
    assert recorded_plant(name, outline).units["x_dot"] == "m/s"
    for key in outline.keys() - {"defaults", "spread", "signed"}:
        for value in (None, "<script>", ["<script>", "b"], [7, 7, 7, 7, 7], -1):
            assert recorded_plant(name, outline | {key: value}) is None, (key, value)


def test_workers_get_the_plant_even_if_its_file_is_gone():
    rig = qube_rt.make_rig(RIG)
    Path("cartpole.py").unlink()
    here, there = (qube_rt.evaluate("lqr", rig, task="push", trials=20, vary=True, workers=n) for n in (1, 2))
    assert here.rows[0].effort == there.rows[0].effort > 0


def test_gymnasium_sees_it_in_its_own_scales():
    from gymnasium.utils.env_checker import check_env

    env = qube_rt.make_env(plants.Millimetres)
    check_env(env, skip_render_check=True)
    observation, _ = env.reset(options={"x0": [100, math.pi, 0, 0]})
    assert observation == pytest.approx([0.5, 0, 1, 0, 0, 0], abs=0.01)
    envs = qube_rt.make_vector_env(2, plants.Millimetres)
    envs.reset(options={"x0": [100, math.pi, 0, 0]})
    alone, together = env.step(np.array([0.1])), envs.step(np.full((2, 1), 0.1))
    assert alone[0] == pytest.approx(together[0][1])
    assert alone[1] == pytest.approx(together[1][1]) == pytest.approx(0.8, abs=0.01)


def test_tuning_needs_no_settings():
    study = qube_rt.tune("lqr", plants.Pendulum, trials=6, fast=True)
    assert study.best.cost < study.trials[0].cost


def test_the_monitor_draws_it():
    picture = rig_svg(plant_of(RIG), {"x": 2 / 0.875, "alpha": 0.0, "reference": 0.0})
    assert '<line x1="130.0" y1="0.0" x2="130.0" y2="-100.0" class="pendulum"/>' in picture


def test_an_installed_package_offers_plants_and_controllers_by_name(monkeypatch, tmp_path):
    shutil.copy("cartpole.py", "acme_rigs.py")
    write("from qube_rt.controllers.lqr import Lqr\nclass Steady(Lqr): ...", "acme_laws.py")
    Path("acme-1.dist-info").mkdir()
    write("Name: acme\nVersion: 1", "acme-1.dist-info/METADATA")
    offers = "[qube_rt.plants]\ncart = acme_rigs:CartPole\n[qube_rt.controllers]\nsteady = acme_laws:Steady"
    write(offers, "acme-1.dist-info/entry_points.txt")
    monkeypatch.syspath_prepend(Path.cwd())
    run = qube_rt.run("steady", "cart", fast=True, x0=LEANING)
    assert (run.plant.name, run.summary.catch_time < 1) == ("acme_rigs.CartPole", True)
