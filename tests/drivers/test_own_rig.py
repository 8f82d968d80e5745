"""A user's driver on a user's plant: a stand-in cart-pole that is heavier than its equations say, and has friction."""

import json
import math
import re
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest
from fake_cart import Cart, Pacer
from parts import until
from plant_trials import SPECS

import qube_rt
from qube_rt.drivers import kind, own
from qube_rt.sessions.session import Session

ROOT = Path(__file__).parents[2]
QUIET = {"log": False, "bus": False}
RIG = "cartpole.py:CartPole:board.py:Board"
BOARD = """
import os, time
import fake_cart, patience
from qube_rt import Reading
from qube_rt.drivers import own

class Board:
    def __init__(self, period):
        self.board, self.period = fake_cart.Board(), period
    def enable(self):
        self.board.power(1)
    def read(self, periods):
        cart, pole, amps = self.board.sample()
        if abs(amps) > 6 and os.path.exists("hang"):
            open("hanging", "w").close()
            time.sleep(1000)
        return Reading((cart * fake_cart.METRES, pole * fake_cart.RADIANS), amps, periods * self.period)
    def write(self, u):
        self.board.set_drive(round(u / fake_cart.NEWTONS))
    def disable(self):
        self.board.power(0)
    def close(self):
        self.board.release()

if fake_cart.Cart.attach().paced:  # for other processes
    own.DeadlinePacer, own.CUT_TIMEOUT = fake_cart.Pacer, 60.0
    patience.be_patient(fake_cart.Cart.attach())
"""


def declare(*entries):
    """The example's plant, with more entries."""
    source = (ROOT / "examples" / "cartpole.py").read_text(encoding="utf-8")
    Path("cartpole.py").write_text("\n    ".join([source, *entries]), encoding="utf-8")


@pytest.fixture
def plug(plug_in, monkeypatch):
    monkeypatch.setenv("FAKE_CART", str(Path("cart").resolve()))
    monkeypatch.setattr(own, "DeadlinePacer", Pacer)
    monkeypatch.setattr("qube_rt.sessions.opening.Guard", Mock(return_value=Mock(description="a guard")))
    kind.OWN_DRIVERS.clear()
    Path("board.py").write_text(BOARD)
    declare()
    return Cart.create


class Steady:
    """Pushes with `u`, after calling `begin` as the run starts."""

    def __init__(self, u, begin=lambda: None):
        self._u, self._begin = u, begin

    def reset(self):
        pass

    def step(self, obs):
        if obs.t == 0:
            self._begin()
        return self._u(obs.t) if callable(self._u) else self._u


def after(cart, seconds, event):
    return lambda: setattr(cart, event, cart.t + seconds)


def sway(t):
    return 10 * math.cos(8 * t)


def test_it_swings_up_and_is_left_off(plug):
    cart = plug(dry=0.2)
    run = qube_rt.run("mpc", RIG, duration=8, **QUIET)
    assert (run.ok, run.summary.catch_time < 6) == (True, True)
    assert run.all_ticks["x_raw"][-1] == pytest.approx(cart.x, abs=1e-3)
    assert (cart.is_off, cart.blow, cart.peak_force > 15) == (True, 0, True)


def test_a_driver_may_name_its_plant_and_is_checked_gently(plug):
    cart = plug()
    Path("board.py").write_text(
        f"{Path('cartpole.py').read_text('utf-8')}\n{BOARD}\nBoard.plant = CartPole", "utf-8"
    )
    checks = qube_rt.check_driver("board.py:Board")
    assert {"disable", "encoders", "signs", "scale", "close"} <= {check.name for check in checks}
    assert (cart.is_off, cart.peak_force <= 10, abs(cart.x) < 0.05) == (True, True, True)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"motor": 0}, "nothing counted"),
        ({"cart_sign": 0}, "encoder of x is dead"),
        ({"pole_sign": 0}, "encoder of alpha is dead"),
        ({"cart_mass": 6}, "x moved 0.1"),
        ({"cart_sign": 5}, "x moved [2-4]"),
        ({"cart_sign": 1000}, "x (moved|jumped)"),
        ({"pole_sign": 57.3}, "alpha (moved|jumped)"),
    ],
)
def test_the_start_up_refuses_a_faulty_rig(plug, fault, message):
    cart = plug(**fault)
    with pytest.raises(qube_rt.DeviceError, match=message):
        qube_rt.run(Steady(20.0), RIG, **QUIET)
    assert (cart.is_off, cart.peak_force <= 10, abs(cart.x) < 0.2) == (True, True, True)


@pytest.mark.parametrize(("fault", "part"), [("motor", "motor"), ("cart_sign", "x"), ("pole_sign", "alpha")])
def test_a_reversed_sign_is_caught_and_its_remedy_works(plug, fault, part):
    plug(**{fault: -1})
    with pytest.raises(qube_rt.DeviceError, match=rf'reversed = \["{part}"\]') as caught:
        qube_rt.run(Steady(0.0), RIG, **QUIET)
    plug(**{fault: -1})
    Path("reversed.toml").write_text(str(caught.value).partition("\n")[2])
    assert qube_rt.run(Steady(sway), f"{RIG}:reversed.toml", duration=1, **QUIET).ok


@pytest.mark.parametrize(("start", "dry"), [(1.2, 0.0), (-1.99, 3.0)])
def test_homing_finds_the_centre_and_narrows_the_limits(plug, start, dry):
    cart = plug(x=start, stop=2.0, dry=dry)
    declare("homed = True")
    run = qube_rt.run(Steady(0.0), RIG, duration=0.1, **QUIET)
    assert run.all_ticks["x_raw"][-1] == pytest.approx(cart.x, abs=0.002)
    assert (abs(cart.x) < 0.1, 0 < cart.blow < 0.4, "arm = 1.6\n" in run.header.rig) == (True, True, True)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"cart_freezes": 8}, "encoder of x gave no count"),
        ({"stop": 0.5}, "only 1"),
        ({"stop": 9}, "met no stop"),
    ],
)
def test_homing_that_goes_wrong_ends_gently(plug, fault, message):
    cart = plug(**fault)
    declare("homed = True")
    with pytest.raises(qube_rt.DeviceError, match=message):
        qube_rt.run(Steady(0.0), RIG, **QUIET)
    assert (cart.is_off, cart.blow < 0.3, abs(cart.v) < 0.3) == (True, True, True)


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        ("cart_freezes", "frozen_encoder"),
        ("pole_freezes", "pendulum_encoder"),
        ("motor_dies", "no_current"),
        ("motor_reverses", "braking_failed"),
        ("hand_comes", "finished"),
    ],
)
def test_a_fault_in_mid_run_is_named(plug, event, cause):
    cart = plug(hand=1.0)
    run = qube_rt.run(Steady(sway, after(cart, 1.0, event)), RIG, duration=3, **QUIET)
    assert (run.summary.cause, cart.is_off, cart.blow) == (cause, True, 0)


def test_a_cart_whose_encoder_freezes_at_speed_is_stopped_blind(plug):
    cart = plug(dry=0.1, drag=0)
    run = qube_rt.run(Steady(6.0, after(cart, 0.45, "cart_freezes")), RIG, **QUIET)
    assert (run.summary.cause, run.x[:, 2].max() > 1.8) == ("frozen_encoder", True)
    assert (cart.blow, abs(cart.v) < 0.3) == (0, True)


@pytest.mark.parametrize(("u", "bounce"), [(10.0, 0.0), (10.0, 0.3), (3.0, 0.3)])
def test_it_backs_away_from_a_stop_that_comes_early(plug, u, bounce):
    cart = plug(x=1.8, bounce=bounce)
    run = qube_rt.run(Steady(u), RIG, **QUIET)
    assert (run.summary.cause, cart.x < 2) == ("contact", True)


@pytest.mark.parametrize(
    ("entry", "sensor", "cause"),
    [
        ("", 0.5, "finished"),
        ("current_limit = 4.0", 0.5, "finished"),
        ("current_limit = 1.5", 0.5, "overheat"),
        ("continuous_input = 3.0", 0.0, "overheat"),
    ],
)
def test_heat_follows_the_plants_own_ratings(plug, entry, sensor, cause):
    plug(amps_per_newton=sensor)  # the RMS is 7 N, or 3.5 A
    declare(entry)
    assert qube_rt.run(Steady(sway), RIG, duration=4, **QUIET).summary.cause == cause


def test_the_cart_is_centred_between_episodes(plug):
    cart = plug()
    with Session(qube_rt.make_rig(RIG), 0.01, fast=False) as session:
        session.connect().get_ready()
        cart.x = -1.5
        assert session.settle(None) is None
    assert (abs(cart.x) < 0.1, cart.blow) == (True, 0)


@pytest.mark.parametrize(
    ("plant", "settings", "message"),
    [
        ("BallAndBeam", {}, "nothing could brake it"),
        ("CartPole", {"limits": {"voltage": 30}}, "at most the plant's `input_limit`"),
        ("CartPole", {"limits": {"hard_stop": math.inf}}, "at most the plant's `hard_stop`"),
        ("CartPole", {"limits": {"current": 0.2}}, "Declare `current_limit`"),
        ("CartPole", {"reversed": ["arm"]}, "motor, x, alpha"),
    ],
)
def test_what_cannot_be_made_safe_is_refused(plug, plant, settings, message):
    plug()
    with pytest.raises(qube_rt.InputError, match=re.escape(message)):
        qube_rt.make_rig(f"{SPECS[plant]}:board.py:Board", **settings)


@pytest.mark.parametrize("rest", [(0, 0), (0, 2)])
def test_a_plant_that_falls_from_its_rest_is_refused(plug, rest):
    plug()
    declare(f"rest = {rest}")
    with pytest.raises(qube_rt.InputError, match="does not stay at its `rest`"):
        qube_rt.make_rig(RIG)


def test_the_doctor_says_what_to_use_instead(plug):
    cart = plug()
    with pytest.raises(qube_rt.InputError, match="check_driver"):
        qube_rt.doctor(RIG, yes=True)
    assert cart.times_on == 0


def test_a_changed_qube_runs_on_the_sdk(plug_in):
    source = (ROOT / "models" / "plants" / "furuta.py").read_text(encoding="utf-8")
    Path("mine.py").write_text(source.replace("class Furuta", "class Mine").replace("9.7862", "8.5"), "utf-8")
    device = plug_in(Rm=8.5, off_centre=0.3, from_green=1, freeze_at=3.0)
    summary = qube_rt.run(rig="mine.py:Mine:qube2", **QUIET).summary
    assert (summary.cause, summary.duration > 3, device.is_off) == ("frozen_encoder", True, True)


def test_the_guard_turns_it_off_after_a_kill(plug, start):
    cart = plug(paced=1)
    Path("hang").touch()
    Path("push.py").write_text("class Push:\n    def reset(self): pass\n    def step(self, obs): return 15.0")
    process = start("run", "push.py:Push", "--rig", RIG)
    until(lambda: Path("hanging").exists() or process.poll() is not None, timeout=200)
    assert Path("hanging").exists(), process.communicate()
    for note in Path("state").glob("powered-*"):
        psutil.Process(json.loads(note.read_text())["keepers"][0][0]).kill()
    assert ("The motor is off" in process.communicate(timeout=60)[1], cart.is_off) == (True, True)


def test_gymnasium_takes_the_plant_to_the_rigs_process_and_its_guard(plug):
    cart = plug(paced=1)
    with qube_rt.make_env(RIG) as env:
        env.reset()
        for _ in range(5):
            env.step([0.75])
        assert (cart.on, cart.force) == (1, 15)
    assert cart.is_off
