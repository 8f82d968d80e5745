"""Controllers are known only by what they declare, and plants only by their properties."""

import subprocess
import sys
from math import cos, pi, sin
from pathlib import Path

import numpy as np
import pytest

import qube_rt
from qube_rt.controllers.lqr import Lqr
from qube_rt.controllers.swingup.controller import SwingUp
from qube_rt.factory.lookup import default_controller
from qube_rt.rt_core.mechanism.declaration import plant_from
from qube_rt.rt_core.registry import CONTROLLERS, PLANTS

WRAPPERS = """
from dataclasses import dataclass

from qube_rt.controllers.swingup.controller import SwingUp


@dataclass
class Subclass(SwingUp):
    pump: float = 500.0


class Own:
    wraps, raised_by, tunable = "inner", "my law", ("pump",)

    def __init__(self, inner=SwingUp().balance, pump=500.0):
        self.inner, self.pump = inner, pump

    def prepare(self, setup):
        self._law = SwingUp(balance=self.inner, pump=self.pump)
        self._law.prepare(setup)

    def reset(self):
        self._law.reset()

    def step(self, obs):
        return self._law.step(obs)


class Gain:
    def __init__(self, scale=1.0):
        self.scale = scale

    def reset(self):
        pass

    def step(self, obs):
        return -self.scale * float(obs.x @ [-2, 35, -1.5, 3])
"""

TRAINED = """
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from qube_rt.rt_core.io.store import About, Storable, Stored


@dataclass
class TrainedGain(Storable):
    kp: float
    file: Path | None = None

    def stored(self):
        return Stored(About("added", "disk", 0.01), {"kp": np.array(self.kp)})

    @classmethod
    def from_stored(cls, stored, path):
        return cls(float(stored.arrays["kp"]), path)


class Added:
    trained_type, tunable, tuning_ranges = TrainedGain, ("kd",), {"kd": 2}

    @staticmethod
    def unsuited_to(plant):
        return None if plant.is_rotor else "added needs a rotor"

    def __init__(self, trained=None, kd=0.05):
        self.trained, self.kd = trained or TrainedGain(1.0), kd

    def reset(self):
        pass

    def step(self, obs):
        return self.trained.kp * (obs.reference - obs.x[0]) - self.kd * obs.x[1]
"""


class CartPole:
    joints, wraps = ("x", "alpha"), ("alpha",)
    parameters = {"M": 1.0, "m": 0.2, "l": 0.4}  # noqa: RUF012
    rest, target = (0, pi), (0, 0)
    input_limit, travel = 20.0, 2.0

    @staticmethod
    def accelerations(q, v, u, p):
        s, c = sin(q[1]), cos(q[1])
        cart = (u + p.m * s * (9.81 * c - p.l * v[1] ** 2)) / (p.M + p.m * s * s)
        return cart, (9.81 * s + c * cart) / p.l


class TwoMasses:
    """Two joints, and no pendulum."""

    joints, input_limit = ("motor", "load"), 8.0
    parameters = {"k": 20.0, "b": 1.0}  # noqa: RUF012

    @staticmethod
    def accelerations(q, v, u, p):
        spring = p.k * (q[0] - q[1])
        return 4 * u - spring - p.b * v[0], spring - p.b * v[1]


def rig_file(monkeypatch, name, declared):
    monkeypatch.setitem(PLANTS.homes, name, "")
    monkeypatch.setitem(PLANTS._loaded, name, plant_from(name, declared))
    Path(f"{name}.toml").write_text(f'plant = "{name}"\n')
    return f"{name}.toml"


@pytest.fixture
def cartpole(monkeypatch):
    return rig_file(monkeypatch, "cartpole", CartPole)


@pytest.fixture
def two_masses(monkeypatch):
    return rig_file(monkeypatch, "masses", TwoMasses)


@pytest.fixture(params=["Subclass", "Own"])
def wrapper(request):
    Path("mine.py").write_text(WRAPPERS)
    return f"mine.py:{request.param}"


def run(controller, rig="sim:furuta", **options):
    return qube_rt.run(controller, rig, **{"fast": True, "duration": 2} | options)


def test_a_wrapper_passes_on_settings_and_is_logged_and_replayed(wrapper):
    for balance, settings in (
        (None, {"R": 2.0}),
        ("lqr", {"balance.R": 2.0}),
        ("mine.py:Gain", {"scale": 0.9}),
    ):
        settings["pump"] = 450.0
        mine = run(wrapper, settings=settings, balance=balance)
        np.testing.assert_equal(mine.u, run("swingup", settings=settings, balance=balance).u)
        assert not np.array_equal(mine.u, run(wrapper, settings={"pump": 450.0}).u)
        own = balance if balance == "mine.py:Gain" else None
        assert mine.header.controller["balance"]["name"] == ("Gain" if own else "lqr")
        assert qube_rt.replay(mine, wrapper, balance=own).largest[0] == 0
    with pytest.raises(qube_rt.InputError, match=r"--balance FILE\.py:Gain"):
        qube_rt.replay(mine, wrapper)
    with pytest.raises(qube_rt.InputError, match=r"unknown setting 'nope'.*pump"):
        run(wrapper, settings={"nope": 1})


def test_a_wrappers_trained_balancer_is_replayed_from_the_log(wrapper):
    assert qube_rt.replay(run(wrapper, balance="ddpg"), wrapper).largest[0] == 0


def test_a_wrapper_is_tuned(wrapper):
    options = {"fast": True, "trials": 2, "duration": 3}
    study = qube_rt.tune(wrapper, **options)
    assert "pump" in study.space.ranges
    assert study.record.conditions["cost"] == "catch"
    study = qube_rt.tune(wrapper, balance="lqr", params=["pump", "R"], out="study.json", **options)
    assert study.trials[0].values == {"pump": 500, "R": 1}
    record = run(wrapper, settings={"tuned": "study.json"}).header.controller
    assert {"pump": record["settings"]["pump"], "R": record["balance"]["settings"]["R"]} == study.best.values


def test_an_instance_of_a_wrapper_gets_its_balancer_back():
    law = SwingUp(balance=(inner := Lqr()))
    np.testing.assert_equal(run(law, settings={"R": 3}).u, run("swingup", settings={"R": 3}).u)
    assert law.balance is inner
    assert inner.R == 1


def test_a_new_controller_is_one_file_and_one_line(monkeypatch):
    Path("added_controller.py").write_text(TRAINED)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(CONTROLLERS, "homes", dict(CONTROLLERS.homes))
    CONTROLLERS.register("added", "added_controller:Added")

    assert run("added", "sim:disk", reference=0.5).u[0] == 0.5
    with pytest.raises(qube_rt.InputError, match="added needs a rotor"):
        run("added", "sim:link")
    CONTROLLERS["added"].trained_type(3.0).save("gain.npz")
    assert run("gain.npz", "sim:disk", reference=0.5, settings={"kd": 0.1}, log="run.mcap").u[0] == 1.5
    study = qube_rt.tune("gain.npz", "sim:disk", fast=True, trials=2, duration=2, out="study.json")
    assert str(study.space.ranges["kd"]) == "0.025:0.1:log"
    assert run("study.json", "sim:disk", reference=0.5).u[0] == 1.5
    Path("gain.npz").unlink()
    assert qube_rt.replay("run.mcap").largest[0] == 0


def test_a_run_imports_no_other_method():
    code = "import qube_rt, sys; qube_rt.run('pid', 'sim:disk', fast=True, duration=0.1); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "controllers.pid" in modules
    assert not [name for name in ("torch", "koopman_mpc", "ddpg", "gp_fl", "et_irl") if name in modules]


def test_the_default_controller_follows_from_the_declarations(cartpole):
    plants = ("furuta", "disk", "link", "umlauft", "cartpole")
    assert [*map(default_controller, plants)] == ["swingup", "pid", "pid", "pid", "mpc"]


@pytest.mark.parametrize("name", ["lqr", "pid"])
def test_classical_controllers_track_on_plants_that_declare_no_defaults(name, cartpole):
    upright = [0, 0.1, 0, 0] if name == "lqr" else None
    for rig, x0 in (("sim:umlauft", None), (cartpole, upright)):
        result = run(name, rig, x0=x0, reference=0.5, duration=10)
        assert result.ok
        assert result.x[-1, 0] == pytest.approx(0.5, abs=0.03)
        assert name == "pid" or abs(result.x[-1, 1]) < 0.05


def test_collecting_keeps_an_undamped_plant_within_its_limits(cartpole):
    for rig in ("sim:umlauft", cartpole):
        result = qube_rt.collect(rig, duration=60, fast=True)
        assert result.ok
        assert result.summary.peak_angle < 2 * (pi if rig == "sim:umlauft" else 1)
        assert result.x[:, 0].std() > 0.1


def test_tuning_takes_no_second_joint_for_a_fallen_pendulum(two_masses):
    study = qube_rt.tune("lqr", two_masses, ["R"], x0=[0, 0, 0, 0], reference=2.0, trials=1, fast=True)
    assert not study.record.balances
    assert study.first


def test_the_linear_mpc_wraps_no_second_joint_but_a_pendulum(two_masses):
    trained = qube_rt.train_koopman_mpc(qube_rt.collect(two_masses, duration=60, fast=True))
    result = run(trained, two_masses, reference=4.0, duration=10, settings={"Q": [10, 0, 1, 0]})
    assert result.x[-200:, 0] == pytest.approx(4, abs=0.05)


def test_a_method_that_cannot_suit_a_plant_says_why():
    for name in ("swingup", "ddpg"):
        with pytest.raises(qube_rt.InputError, match=f"{name} needs the pendulum"):
            run(name, "sim:umlauft")
    for name in ("koopman-mpc", "gp-fl"):
        with pytest.raises(qube_rt.InputError, match=f"shipped for the umlauft.*qube train {name}"):
            run(name, "sim:umlauft")
