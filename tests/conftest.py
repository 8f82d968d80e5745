import os
import signal
import subprocess
import sys
from pathlib import Path

import matplotlib
import pytest
import serial
from fake_bridge import FakeBridge
from fake_qube import FakeQube, NotingGuard
from parts import OWN_CONSOLE, QUBE
from patience import be_patient

import qube_rt.sessions.opening
import qube_rt.sessions.remote
from qube_rt.drivers.bridge import link
from qube_rt.drivers.quanser.driver import QuanserQube

matplotlib.use("agg")
TESTS = Path(__file__).parent


def pytest_addoption(parser):
    parser.addoption("--rig", help="Run only the tests marked `hardware`, on this rig. They move its motor.")


def pytest_configure(config):
    # A job in a shell's background ignores Ctrl-C, and its children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if config.getoption("--rig") and config.getoption("numprocesses", None):
        raise pytest.UsageError("a rig serves one process: leave out -n")
    if config.getoption("numprocesses", None):
        # Workers inherit this. Thread pools that spin, several to a core, make training ten times slower.
        os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"


def pytest_report_header(config):
    if rig := config.getoption("--rig"):
        return f"THE MOTOR OF {rig} WILL MOVE. Centre the arm, and keep clear of its whole circle."
    return None


def pytest_collection_modifyitems(config, items):
    if config.getoption("--rig"):
        others = [item for item in items if not item.get_closest_marker("hardware")]
        config.hook.pytest_deselected(items=others)
        items[:] = [item for item in items if item.get_closest_marker("hardware")]
        sys.path.remove(str(TESTS / "support"))  # or the stand-in would hide Quanser's own SDK


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """No test sees another's logs, live runs or motor heat, nor the user's."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("QUBE_RT_STATE", str(tmp_path / "state"))


@pytest.fixture
def recordings():
    if not os.environ.get("QUBE_RECORDINGS"):
        pytest.skip("set QUBE_RECORDINGS to the folder of public recordings (docs/development.md)")
    return Path(os.environ["QUBE_RECORDINGS"])


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    """Makes a stand-in Qube: in virtual time for this process, or with `paced=1` for others."""
    monkeypatch.setenv("FAKE_QUBE", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(TESTS / "support"), prepend=os.pathsep)
    monkeypatch.setattr(qube_rt.sessions.opening, "Guard", NotingGuard)

    def make(**settings):
        device = FakeQube.create(tmp_path, **settings)
        monkeypatch.setattr(QuanserQube, "now", staticmethod(device.now))
        if device.paced:
            be_patient(device, monkeypatch.setattr)
        return device

    return make


@pytest.fixture
def plug_in_bridge(tmp_path, monkeypatch):
    """Makes a stand-in Qube behind the real sketch, in virtual time, as the rig `fake_bridge.RIG`.

    Settings go to the `FakeBridge` if it has them, and otherwise to its `FakeQube`.
    """

    def make(board="host", seed=0, **settings):
        own = {name: settings.pop(name) for name in list(settings) if hasattr(FakeBridge, name)}
        bridge = FakeBridge(FakeQube.create(tmp_path, **settings), board, seed, **own)
        monkeypatch.setattr(serial, "Serial", bridge.open)
        monkeypatch.setattr(link, "perf_counter", lambda: bridge.t)
        monkeypatch.setattr(link, "sleep", bridge.pass_time)
        monkeypatch.setattr("qube_rt.drivers.bridge.driver.DeadlinePacer", bridge.pacer)
        return bridge

    return make


@pytest.fixture
def start():
    """Starts `qube` commands, and ends those that a test leaves running."""
    started = []

    def launch(*arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | OWN_CONSOLE | options
        started.append(subprocess.Popen([*QUBE, *map(str, arguments)], **options))
        return started[-1]

    yield launch
    for process in started:
        process.kill()
        process.communicate()
