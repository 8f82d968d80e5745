import gc
import math
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil
import pytest
from parts import WINDOWS, Law, constant
from threadpoolctl import threadpool_info

import qube_rt

HOLD = """
class Hold:
    gain = 4.0
    def reset(self): ...
    def step(self, obs):
        return self.gain * (obs.reference - obs.x[0]) - 0.1 * obs.x[2]
"""


def test_every_public_name_resolves():
    assert all(getattr(qube_rt, name).__name__ == name for name in qube_rt.__all__)


def test_arrays_span_the_duration():
    run = qube_rt.run(fast=True, duration=5, x0=np.array([0.1, 3.0, 0, 0]))
    assert (run.t.shape, run.x.shape, run.u.shape, run.t[-1]) == ((500,), (500, 4), (500,), 4.99)
    assert run.x[0] == pytest.approx([0.1, 3.0, 0, 0], abs=0.002)
    assert run.all_ticks["u"][-1] == 0
    assert [axes.get_ylabel() for axes in run.plot().axes] == [
        "theta (rad)",
        "alpha (rad)",
        "rates (rad/s)",
        "u (V)",
    ]


def test_a_controller_sees_its_last_voltage_and_cannot_spoil_the_record():
    seen = []

    def meddle(obs):
        seen.append(obs.last_u)
        obs.x[:] = 99
        return 20.0

    run = qube_rt.run(Law(meddle), fast=True, duration=0.03)
    assert seen == [0, 8, 8]
    assert np.abs(run.x).max() < 99


def test_fast_opens_no_socket_process_or_file():
    script = """
import sys, qube_rt
qube_rt.run(fast=True, duration=1)  # imports happen here
used = []
def note(event, arguments):
    if event.startswith(("socket.", "subprocess.", "os.mkdir")) or event == "open":
        used.append((event, arguments))
sys.addaudithook(note)
qube_rt.run(fast=True, duration=1)
assert not used, used
assert "torch" not in sys.modules and "matplotlib" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert not list(Path().iterdir())


def test_real_time_is_quiet_inside_and_leaves_nothing_behind():
    def settings():
        threads = [pool["num_threads"] for pool in threadpool_info()]
        cores = psutil.Process().cpu_affinity() if sys.platform == "linux" else None
        return gc.isenabled(), threads, signal.getsignal(signal.SIGINT), cores

    qube_rt.run(fast=True, duration=0.1)
    before, inside, children = settings(), [], psutil.Process().children()
    for _ in range(2):
        run = qube_rt.run(Law(lambda obs: inside.append(settings()) or 0.0), duration=0.1)
        assert qube_rt.load(run.log).summary == run.summary
        assert (inside[-1][0], set(inside[-1][1])) == (False, {1})
        assert settings() == before
    assert psutil.Process().children() == children


def test_it_runs_outside_the_main_thread():
    runs = []
    thread = threading.Thread(target=lambda: runs.append(qube_rt.run(fast=True, duration=1)))
    thread.start()
    thread.join()
    assert runs[0].ok


@pytest.mark.parametrize("name", ["controllers.py", "models.py", "json.py", "my file.py"])
def test_a_users_file_may_have_any_name_and_is_read_afresh(name):
    Path(name).write_text(HOLD)
    options = {"fast": True, "duration": 0.1, "reference": 0.25}
    assert qube_rt.run(f"{name}:Hold", **options).u[0] == 1
    assert qube_rt.run(f"{name}:Hold", settings={"gain": 2}, **options).u[0] == 0.5
    Path(name).write_text(HOLD.replace("4.0", "8.0"))
    assert qube_rt.run(f"{name}:Hold", **options).u[0] == 2
    sys.path.remove(str(Path.cwd()))


class BadSignal(Law):
    def reset(self):
        self.signals = {self._function: 0.0}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"controller": "swing-up"}, "Did you mean 'swingup'"),
        ({"controller": "missing.py:A"}, "no such file"),
        ({"controller": object()}, "no reset"),
        ({"controller": BadSignal("=cmd()")}, "letters, digits"),
        ({"controller": BadSignal("u")}, "taken"),
        ({"controller": "pid", "balance": "lqr"}, "goes with swingup"),
        ({"controller": "swingup", "rig": "qube2-disk"}, "needs the pendulum"),
        ({"settings": {"K": [1, 2]}}, "4 numbers"),
        ({"settings": {"Q": [1, 1, 1, -1]}}, "at least 0"),
        ({"controller": "pid", "settings": {"kp": "fast"}}, "kp must be a finite number"),
        ({"rig": "qube9"}, "unknown rig"),
        ({"fast": True}, "simulated rigs"),
        ({"x0": [0, 0, 0, 0]}, "simulated rigs"),
        ({"rig": "sim:furuta", "x0": [0, 0]}, "4 numbers"),
        ({"rig": "sim:furuta", "x0": [0, math.nan, 0, 0]}, "finite"),
        ({"duration": 0}, "duration"),
        ({"duration": math.nan}, "duration"),
        ({"rig": "sim:furuta", "fast": True, "duration": math.inf}, "duration"),
        ({"period": -1}, "period"),
        ({"seed": -1}, "seed"),
        ({"reference": "wobble:1"}, "neither a file nor understood"),
        ({"reference": math.nan}, "finite"),
        ({"reference": 2.0}, "arm's limit"),
        ({"estimator": "kalman"}, "unknown estimator"),
        ({"log": "nowhere/run.mcap"}, "no folder"),
    ],
)
def test_bad_input_is_refused_before_the_card_is_touched(plug_in, options, message):
    device = plug_in()
    with pytest.raises(qube_rt.InputError, match=message):
        qube_rt.run(**{"rig": "qube2"} | options)
    assert device.writes == 0
    assert not Path("runs").exists()


def test_a_seed_leaves_the_callers_random_numbers_alone():
    np.random.seed(5)
    expected = np.random.random()
    np.random.seed(5)
    qube_rt.run(constant(0.0), fast=True, duration=0.1, seed=1)
    assert np.random.random() == expected


@dataclass(slots=True)
class Tuned:
    kp: float = 1.0
    K: np.ndarray = field(default_factory=lambda: np.zeros(4))

    def reset(self):
        pass

    def step(self, obs):
        return -self.K @ obs.x


def test_settings_keep_their_kind_and_reach_the_log():
    run = qube_rt.run(
        Tuned(), fast=True, duration=0.1, x0=np.c_[[0.5, 3, 0, 0]], settings={"K": [2, 0, 0, 0]}
    )
    assert run.u[0] == pytest.approx(-1, abs=0.01)
    assert run.header.controller["given"] == {"K": [2, 0, 0, 0]}
    assert run.header.controller["settings"]["kp"] == 1
    with pytest.raises(qube_rt.InputError, match="cannot set kp"):
        qube_rt.run(Tuned(), fast=True, settings={"kp": "1,5"})


def test_a_setting_that_reset_would_undo_is_refused():
    class Undoes(Law):
        gain = 1.0

        def reset(self):
            self.gain = 1.0

    with pytest.raises(qube_rt.InputError, match="overwrites the setting gain"):
        qube_rt.run("swingup", balance=Undoes(None), fast=True, settings={"gain": 2})


def test_matrices_from_python_control_are_taken():
    options = {"fast": True, "duration": 1, "x0": [0, 0.1, 0, 0]}
    assert qube_rt.run("lqr", settings={"K": np.array([[-2, 35, -1.5, 3]])}, **options).ok
    same = qube_rt.run("lqr", settings={"Q": np.diag([5, 30, 0.1, 0.1])}, **options)
    assert same.summary == qube_rt.run("lqr", **options).summary


def test_an_error_names_the_users_line_and_not_the_librarys():
    run = qube_rt.run(Law(lambda obs: np.linalg.inv(np.zeros((2, 2)))), fast=True)
    assert "LinAlgError: Singular matrix (test_run.py" in run.summary.detail


def test_the_home_folder_is_understood(tmp_path, monkeypatch):
    monkeypatch.setenv("USERPROFILE" if WINDOWS else "HOME", str(tmp_path))
    Path("rig.toml").write_text("latency = 0.002")
    Path("ref.csv").write_text("0,0.1\n1,0.1")
    qube_rt.run(rig="sim:~/rig.toml", fast=True, duration=0.1, reference="~/ref.csv", log="~/a.mcap")
    assert qube_rt.load("~/a.mcap").reference[0] == 0.1


def test_settings_hold_for_one_job_on_the_callers_object():
    class Gain:
        def __init__(self):
            self.kp, self.used = 1.0, set()
            self._law = lambda obs: -self.kp * obs.x[0]

        def reset(self): ...

        def step(self, obs):
            self.used.add(self.kp)
            return self._law(obs)

    mine, options = Gain(), {"fast": True, "duration": 0.1, "x0": [1, 0]}
    run = qube_rt.run(mine, "sim:disk", settings={"kp": 2}, **options)
    assert run.u[0] == pytest.approx(-2, abs=0.01)
    assert qube_rt.replay(run, mine, settings={"kp": 2}).same
    qube_rt.evaluate(mine, "sim:disk", trials=1, settings={"kp": 3})
    qube_rt.check_controller(mine, settings={"kp": 4})
    qube_rt.run("swingup", balance=mine, settings={"kp": 5}, x0=[0, 0, 0, 0], fast=True, duration=0.1)
    with pytest.raises(qube_rt.InputError, match="unknown setting"):
        qube_rt.run(mine, settings={"kp": 6, "kq": 1}, fast=True)
    assert qube_rt.make_controller(mine, {"kp": 7}).kp == 7
    study = qube_rt.tune(mine, "sim:disk", {"kp": (8, 9)}, trials=1, duration=1, fast=True)
    assert (mine.kp, mine.used) == (1, {2, 3, 4, 5})
    qube_rt.run(mine, "sim:disk", settings={"tuned": study}, **options)
    assert qube_rt.run(mine, "sim:link", **options).u[0] == pytest.approx(-1, abs=0.01)
