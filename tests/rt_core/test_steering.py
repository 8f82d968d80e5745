"""Commands in virtual time, through a stand-in for the bus, and their replay."""

import itertools
import math
import random
from pathlib import Path

import numpy as np
import pytest
from parts import qube

import qube_rt
import qube_rt.sessions.session
from qube_rt.controllers.lqr import Lqr, design
from qube_rt.rt_core.bus.commands import PushRig, SetParameters, SetReference, Switch, parse_command
from qube_rt.rt_core.bus.redesign import redesign
from qube_rt.rt_core.protocols import Setup
from qube_rt.rt_core.registry import CONTROLLERS

BALANCERS = [name for name in CONTROLLERS if name != "pid"]
MINE = """
import random
class Mine:
    live = {"kp": (0, 10)}
    def __init__(self, kp=1.0): self.kp = kp
    def reset(self): self.signals = {"mine": 0.0}
    def step(self, obs): return self.kp * (obs.reference - obs.x[0]) + 0.1 * random.random()
def wave(t): return 0.2 * t
"""


@pytest.fixture
def steered(monkeypatch):
    """Runs with commands at given times. Returns the run, and the refusals by time."""

    def run(commands, *arguments, **options):
        refusals, script = {}, sorted(commands.items())

        class ScriptedBus:
            address = ""

            def __init__(self, *arguments):
                pass

            def begin(self, header, setup, steering):
                self.steering, self.setup = steering, setup

            def send(self, topic, message):
                if topic == b"tick" and script and self.steering.t >= script[0][0] - 1e-9:
                    at, command = script.pop(0)
                    try:
                        if job := self.steering.apply(command):
                            self.steering.apply(
                                SetParameters(command.values, design(self.setup, **job["settings"]))
                            )
                    except qube_rt.InputError as error:
                        refusals[at] = str(error)

            end = close = take_commands = lambda self: None

        monkeypatch.setattr(qube_rt.sessions.session, "Bus", ScriptedBus)
        return qube_rt.run(*arguments, fast=True, bus=True, **options), refusals

    return run


@pytest.mark.parametrize("rig", [qube_rt.make_rig(), qube_rt.make_rig(vary=3)], ids=["default", "varied"])
def test_a_switch_between_any_two_balancers_keeps_the_pendulum_up_and_replays(steered, rig):
    order = [name for pair in itertools.permutations(BALANCERS, 2) for name in pair]
    commands = {3 + 0.53 * count: Switch(name) for count, name in enumerate(order)}
    run, refusals = steered(commands, "swingup", rig, duration=max(commands) + 2, offer="all", log="run.mcap")
    assert (run.ok, refusals) == (True, {})
    assert np.abs(run["alpha"][run.t > 3]).max() < 0.1
    assert [event.command["controller"] for event in run.events if event.command] == order
    assert qube_rt.replay("run.mcap").same


def test_a_command_holds_from_the_next_tick_and_is_logged(steered):
    commands = {1.0: SetReference("step:0.5,0.2"), 2.0: SetParameters({"kp": 0, "ki": 0, "kd": 0})}
    run, _ = steered(commands, "pid", "sim:disk", duration=3, log="run.mcap")
    assert run.t[run.reference == 0.5][0] == 1.2
    assert len(set(run.u[run.t > 2])) == 1
    assert run.u[run.t == 2] != run.u[-1]
    logged = [(event.t, event.command) for event in qube_rt.load("run.mcap").events if event.command]
    assert logged[0] == (1.0, {"command": "reference", "spec": "step:0.5,0.2"})
    assert logged[1] == (2.0, {"command": "set", "values": {"kp": 0, "ki": 0, "kd": 0}})


@pytest.mark.parametrize("name", BALANCERS)
def test_each_balancer_follows_a_new_reference_at_once_and_survives_the_nudge(steered, name):
    run, _ = steered({2.0: SetReference(0.5), 5.0: PushRig()}, name, x0=[0, 0.02, 0, 0], duration=8)
    assert run["theta"][run.t == 2.6] > 0.15
    assert 0.015 < np.abs(run["alpha"][run.t > 5]).max() < 0.3
    assert run.summary.catch_time < 6


def test_refused_commands_change_nothing(steered):
    bad = {
        "arm's limit": SetReference(2.0),
        "not understood": SetReference("mine.py:wave"),
        "finite": SetReference("sine:nan"),
        "unknown live parameter": SetParameters({"pump": 1, "voltage": 20}),
        "at least 0": SetParameters({"catch": 0, "pump": -1}),
        "needs 4 numbers": SetParameters({"K": [1, 2]}),
        "finite number": SetParameters({"R": [1, 2]}),
        "not on offer": Switch("mine.py:Mine"),
    }
    commands = {0.01 * count: command for count, command in enumerate(bad.values())}
    run, refusals = steered(commands | {2.1: Switch("swingup")}, duration=2)
    for words, refusal in zip([*bad, "has stopped"], refusals.values(), strict=True):
        assert words in refusal
    assert np.array_equal(run.u, qube_rt.run(duration=2, fast=True).u)
    assert not any(event.command for event in run.events)


def test_live_weights_give_the_gain_of_a_fresh_design_and_last_one_run(steered):
    law, start = Lqr(), {"x0": [0, 0, 0, 0], "duration": 2, "reference": "step:0.3,0.5"}
    run, _ = steered({0.0: SetParameters({"Q": [20, 30, 0.1, 0.1], "R": 2})}, law, log="run.mcap", **start)
    assert np.array_equal(run.u, qube_rt.run(Lqr([20, 30, 0.1, 0.1], 2), fast=True, **start).u)
    assert np.array_equal(qube_rt.run(law, fast=True, **start).u, qube_rt.run(Lqr(), fast=True, **start).u)
    assert qube_rt.replay("run.mcap").same


def test_a_redesign_in_another_process_agrees_and_names_its_failure():

    setup = Setup.of(qube_rt.make_rig("sim:disk", latency=0.003), 0.01)
    job = {"function": "qube_rt.controllers.lqr:design", "settings": {"Q": [1, 0.1], "R": 1}}
    assert redesign(job, setup.as_builtins()) == design(setup, [1, 0.1], 1)
    with pytest.raises(qube_rt.InputError, match="no LQR gain"):
        redesign(job | {"settings": {"Q": [1e308, 1e308], "R": 1}}, setup.as_builtins())


@pytest.mark.parametrize(
    ("name", "rig", "values"),
    [
        ("koopman-mpc", "sim:furuta", {"R": 5}),
        ("gp-fl", "sim:furuta", {"outer_gain": [0, 0, 0, 0]}),
        ("gp-fl", "sim:link", {"kc": 1}),
        ("swingup", "sim:furuta", {"K": [-2, 35, -1.5, 3]}),
    ],
)
def test_built_in_live_parameters_take_effect(steered, name, rig, values):
    options = {"duration": 2, "reference": "sine:0.3,1"}
    run, plain = (
        steered({1.0: SetParameters(values)}, name, rig, **options)[0],
        qube_rt.run(name, rig, fast=True, **options),
    )
    assert np.array_equal(run.u[:101], plain.u[:101])
    assert run["u_request"][101] != plain["u_request"][101]


def test_a_controller_that_fails_under_a_command_stops_the_run(steered):
    class Brittle(Lqr):
        resets = 0

        def reset(self):
            super().reset()
            self.resets += 1
            assert self.resets < 2

    run, refusals = steered({1.0: Switch("Brittle")}, offer=Brittle(), duration=2)
    assert (run.summary.cause, run.summary.duration) == ("controller_error", 1.01)
    assert "stopping" in refusals[1.0]


@pytest.mark.parametrize("live", ["kp", ("missing",), ("text",), {"kp": 3}])
def test_a_bad_declaration_is_refused_before_the_run(steered, live):
    law = type(
        "Law", (), {"live": live, "kp": 1.0, "text": "a", "reset": lambda _: None, "step": lambda *_: 0.0}
    )
    with pytest.raises(qube_rt.InputError, match="live"):
        steered({}, law)


def test_mangled_commands_are_parsed_or_refused():
    generator = random.Random(0)
    whole = [b'{"command":"set","values":{"K":[1,2.5]}}', b'{"command":"push","torque":1e-3,"on":"arm"}']
    refused = 0
    for _ in range(3000):
        message = bytearray(generator.choice(whole))
        message[generator.randrange(len(message))] = generator.randrange(256)
        try:
            command = parse_command(bytes(message))
        except qube_rt.InputError:
            refused += 1
        else:
            assert isinstance(command, SetParameters) or abs(command.torque) <= 100
    assert refused > 2000
    with pytest.raises(qube_rt.InputError, match="designed"):
        parse_command(b'{"command":"set","values":{"R":1},"designed":{"designer":"os:system"}}')


@pytest.mark.parametrize("rig", ["sim:furuta", "sim:disk", "sim:link"])
@pytest.mark.parametrize("name", CONTROLLERS)
def test_replay_gives_the_logged_voltages_exactly(name, rig):
    if name in ("swingup", "ddpg") and rig != "sim:furuta":
        pytest.skip("for the pendulum only")
    options = {"reference": "sine:0.3,0.5", "estimator": "quanser" if name == "pid" else "default"}
    run = qube_rt.run(name, qube_rt.make_rig(rig, vary=1), duration=3, fast=True, log="run.mcap", **options)
    result = qube_rt.replay("run.mcap")
    assert np.array_equal(result.replayed, run["u_request"][: len(result.t)])
    assert len(result.t) >= run.summary.ticks > 0


def test_replay_keeps_settings_a_balancer_a_table_and_a_resume(tmp_path):
    (tmp_path / "wave.csv").write_text("t,reference\n0,0\n2,0.4\n3,-0.2\n")
    settings = {"pump": 400, "form": "linear", "S": 2}
    qube_rt.run(
        balance="koopman-mpc", settings=settings, reference="wave.csv", duration=3, fast=True, log="a.mcap"
    )
    (tmp_path / "wave.csv").unlink()
    assert qube_rt.replay("a.mcap").same
    assert not qube_rt.replay("a.mcap", settings={"S": 5}).same
    run = qube_rt.run("pid", settings={"kp": -3}, reference=0.5, duration=30, fast=True, resume=True)
    assert sum(event.kind == "resume" for event in run.events) > 1
    assert qube_rt.replay(run).same


def test_replay_runs_no_code_from_a_log_and_reports_differences(tmp_path, steered):
    (tmp_path / "mine.py").write_text(MINE)
    commands = {1.0: SetParameters({"kp": 3})}
    options = {
        "settings": {"kp": 2},
        "reference": "mine.py:wave",
        "duration": 2,
        "seed": 4,
        "log": "run.mcap",
    }
    steered(commands, "mine.py:Mine", "sim:disk", **options)
    with pytest.raises(qube_rt.InputError, match=r"never run.*FILE\.py:Mine"):
        qube_rt.replay("run.mcap")
    assert qube_rt.replay("run.mcap", "mine.py:Mine").same
    other = qube_rt.replay("run.mcap", "mine.py:Mine", settings={"kp": 1})
    assert (other.stretches[0][0], other.stretches[-1][1]) == (0.0, 1.0)
    assert "unknown live parameter" in qube_rt.replay("run.mcap", "lqr").skipped[0]
    (tmp_path / "mine.py").write_text(MINE.replace("0.1 * random.random()", "1 / (obs.t - 0.5)"))
    failed = qube("replay", "run.mcap", "mine.py:Mine", "--out", "replay.png")
    assert (failed.returncode, "ZeroDivisionError" in failed.stdout) == (1, True)
    assert (tmp_path / "replay.png").exists()


def test_a_live_parameter_keeps_its_shape_and_goes_back_after_the_run(steered):
    class Nested:
        live, K = ("K",), ((1.0, 0.1),)

        def reset(self): ...
        def step(self, obs):
            return self.K[0][0] * (1 - obs.x[0]) - self.K[0][1] * obs.x[1]

    law = Nested()
    run, refusals = steered({0.5: SetParameters({"K": [3, 0.2]})}, law, "sim:disk", duration=1)
    assert (run.ok, refusals, law.K) == (True, {}, Nested.K)
    assert [qube_rt.replay(run, law).same for _ in range(2)] == [True, True]


def test_naming_the_logged_controller_again_keeps_its_settings():
    file = Path(__file__).parents[1] / "fixtures/koopman-mpc-1.npz"
    run = qube_rt.run(file, "sim:disk", settings={"R": 0.5}, reference=1, duration=1, fast=True)
    assert qube_rt.replay(run, file).same
    assert qube_rt.replay(qube_rt.run(settings={"R": 3}, duration=1, fast=True), balance="lqr").same
    with pytest.raises(qube_rt.InputError, match="kept no ticks"):
        qube_rt.replay(qube_rt.run(duration=1, fast=True, keep=False))


def test_signals_of_a_controller_that_is_not_in_charge_are_nan(steered, tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    run, _ = steered(
        {0.5: Switch("Mine")}, "pid", "sim:disk", offer="mine.py:Mine", duration=1, seed=0, log="run.mcap"
    )
    assert np.array_equal(np.isnan(run["mine"]), run.t <= 0.5)
    assert math.isnan(run["integral"][-1])
    with pytest.raises(qube_rt.InputError, match="--offer"):
        qube_rt.replay("run.mcap")
    assert qube_rt.replay("run.mcap", offer="mine.py:Mine").same


def test_several_runs_share_one_plot():
    runs = [
        qube_rt.run(name, "sim:disk", duration=1, fast=True, reference=1, log=f"${name}$.mcap")
        for name in ("pid", "lqr")
    ]
    figure = qube_rt.plot_runs(runs, "q", "integral")
    assert [line.get_ydata()[-1] for line in figure.axes[0].lines[::2]] == [run["q"][-1] for run in runs]
    assert len(figure.axes[1].lines) == 1
    assert qube("plot", "$pid$.mcap", "$lqr$.mcap", "--out", "both.svg").returncode == 0
    with pytest.raises(qube_rt.InputError, match="different signals"):
        qube_rt.plot_runs([*runs, qube_rt.run(duration=1, fast=True)])
