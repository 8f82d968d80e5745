"""The first-run checklist of docs/hardware.md.

`pytest --rig RIG` runs it on that rig, and plain `pytest` on stand-ins.
"""

from typing import NamedTuple

import numpy as np
import pytest
from fake_bridge import RIG

import qube_rt
from qube_rt.rt_core.rig import Rig

pytestmark = pytest.mark.hardware
examined = {}


class Bench(NamedTuple):
    rig: Rig
    diagnosis: object
    real: bool


def pytest_generate_tests(metafunc):
    real = metafunc.config.getoption("--rig")
    metafunc.parametrize("bench", [real] if real else ["qube2", RIG], indirect=True)


@pytest.fixture
def bench(request, monkeypatch):
    """The rig as the doctor measured it. No controller runs on one that the doctor found unfit."""
    name, real = request.param, bool(request.config.getoption("--rig"))
    if real:
        monkeypatch.undo()  # the user's own folder, and the motor's real record of heat
    elif name == RIG:
        request.getfixturevalue("plug_in_bridge")(flush_every=0.004096, bp=2e-5)
    else:
        request.getfixturevalue("plug_in")(has_watchdog=1, bp=2e-5)
    if name not in examined:
        examined[name] = qube_rt.doctor(name, yes=True)
    diagnosis = examined[name]
    unsafe = [check for check in diagnosis.failures if check.name != "watchdog"]
    if unsafe and request.function is not test_1_the_doctor_finds_nothing_wrong:
        pytest.fail(f"not run, because of: {unsafe[0]}", pytrace=False)
    return Bench(diagnosis.rig, diagnosis, real)


def test_1_the_doctor_finds_nothing_wrong(bench):
    assert bench.diagnosis.ok, str(bench.diagnosis)


def test_2_the_arm_goes_where_it_is_told(bench):
    run = qube_rt.run("pid", bench.rig, reference=0.3, duration=3, log=False, bus=False)
    assert run.ok, run.summary
    assert np.mean(run.x[-50:, 0]) == pytest.approx(0.3, abs=0.1)


def test_3_a_failing_controller_is_braked(bench):
    class Fails:
        def reset(self): ...
        def step(self, obs):
            return 1.0 if obs.t < 0.15 else float("nan")

    run = qube_rt.run(Fails(), bench.rig, log=False, bus=False)
    speeds = np.abs(run.x[:, len(run.plant.joints)])
    assert run.summary.cause == "controller_error"
    assert speeds[-10:].mean() < 0.7 < speeds.max()


def test_4_it_swings_up(bench):
    if bench.rig.plant != "furuta":
        pytest.skip("the disk has no pendulum")
    run = qube_rt.run("swingup", bench.rig, duration=8, log=bench.real, bus=False)
    assert run.ok, run.summary
    assert (run.summary.catch_time or 8) < 6
