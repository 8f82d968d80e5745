import csv
import json
import math
import os
import shlex
import subprocess
import sys
import threading
from pathlib import Path

import msgspec
import numpy as np
import psutil
import pytest
from parts import WINDOWS, FailsAt, Law, constant, itself, press_ctrl_c, qube, until
from scipy.stats import binomtest

import qube_rt

NOISY = """
import random
import numpy as np
class Noisy:
    def reset(self): pass
    def step(self, obs):
        return 4 * (obs.reference - obs.x[0]) - 0.1 * obs.x[1] + random.gauss(0, 0.3) + np.random.normal(0, 0.3)
"""


def repeatable(evaluation):
    """All but the timing. As JSON, since NaN differs from itself."""
    return [
        (
            row.condition,
            [msgspec.json.encode(msgspec.structs.replace(trial, tick_time=0.0)) for trial in row.trials],
        )
        for row in evaluation
    ]


def test_a_trial_is_the_ordinary_run_of_its_seed():
    trial = qube_rt.evaluate(task="swingup", trials=3, seed=7, vary=True)[0].trials[2]
    run = qube_rt.run(rig=qube_rt.make_rig(vary=9), seed=9, fast=True)
    assert (trial.seed, trial.catch_time) == (9, run.summary.catch_time)
    for name in ("steady_alpha", "steady_error", "steady_u"):
        assert getattr(trial, name) == pytest.approx(getattr(run.summary, name))
    assert trial.effort == pytest.approx(np.sqrt(np.mean(run.u**2)))


def test_each_task_tells_a_controller_from_none():
    for rig, good in (("sim:furuta", "lqr"), ("sim:disk", "pid")):
        rows = qube_rt.evaluate({"good": good, "idle": constant(0.0)}, rig, trials=3, vary=True).rows
        assert [row.success for row in rows] == [1, 0] * (3 if good == "lqr" else 2)
    late = FailsAt(qube_rt.make_controller("swingup"), 7.0)
    for row in qube_rt.evaluate(late, trials=2, task=["swingup", "tracking"]):
        assert (row.success, row.safety_stops, row.error) == (0, 2, math.inf)


def test_a_balancer_is_raised_alike_by_name_class_instance_or_study():
    named = qube_rt.evaluate("lqr", task="swingup", trials=2, settings={"R": 2})
    lqr = qube_rt.make_controller("lqr")
    assert named[0].success == 1
    for spec in (lqr, type(lqr)):
        assert repeatable(qube_rt.evaluate(spec, task="swingup", trials=2, settings={"R": 2})) == repeatable(
            named
        )
    study = qube_rt.tune("lqr", params={"R": (1, 2)}, x0=[0, 0.05, 0, 0], trials=1, duration=2, fast=True)
    assert qube_rt.evaluate(study, task="swingup", trials=2)[0].success == 1
    assert (
        qube_rt.tune(lqr, params={"R": (1, 2)}, trials=1, fast=True).record.subject.controller.name
        == "swingup"
    )


def test_the_interval_is_wilsons():
    (row,) = qube_rt.evaluate("pid", "sim:link", task="push", trials=7)
    for successes in range(8):
        for index, trial in enumerate(row.trials):
            trial.success = index < successes
        assert row.interval == pytest.approx(binomtest(successes, 7).proportion_ci(method="wilson"))


def test_sweeps_change_the_rig_and_leave_out_a_period_that_is_refused():
    result = qube_rt.evaluate(["lqr", "ddpg"], task="push", trials=2, period=[0.01, 0.005], latency=[0, 0.06])
    assert [(row.controller, row.period, row.success) for row in result] == [
        (name, period, success)
        for name, period in (("swingup+lqr", 0.01), ("swingup+lqr", 0.005), ("ddpg", 0.01))
        for success in (1, 0)
    ]
    assert "ddpg is left out at 5 ms" in result.skipped[0]
    assert len(result.plot().axes[0].containers) == 3


@pytest.mark.skipif(WINDOWS, reason="its file's name has markup that Windows forbids")
def test_the_command_reports_exports_and_repeats_a_failure(tmp_path):
    name = "=<b>$x$.py:Noisy"
    (tmp_path / name.partition(":")[0]).write_text(NOISY)
    arguments = ["eval", name, "pid", "--rig", "sim:disk", "--trials", "4", "--seed", "5", "--vary"]
    done = qube(*arguments, "--json", "--out", "report.html", "--csv", "trials.csv")
    assert done.returncode == 0, done.stderr
    failing = next(row for row in json.loads(done.stdout)["rows"] if row["failed_seeds"])
    again = json.loads(qube(*shlex.split(failing["repeat"])[1:], "--json", "--csv", "again.csv").stdout)
    assert again["rows"][0]["failed_seeds"] == failing["failed_seeds"][:1]
    with (tmp_path / "trials.csv").open() as first, (tmp_path / "again.csv").open() as second:
        trials, (repeated,) = list(csv.DictReader(first)), csv.DictReader(second)
    assert (len(trials), trials[0]["controller"]) == (16, f"'{name}")
    assert repeated["effort"] in [trial["effort"] for trial in trials]
    assert qube_rt.replay(repeated["log"], name).same
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert ("<b>" in page, "=&lt;b&gt;$x$.py" in page) == (False, True)
    assert qube(*arguments, "--csv", "trials.csv").returncode == 2


def test_local_workers_and_a_cluster_that_loses_one_give_the_same_results(tmp_path):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "mine.py").write_text(NOISY)

    def evaluate(**options):
        return repeatable(
            qube_rt.evaluate(["mine.py:Noisy", "gp-fl"], "sim:disk", trials=25, vary=True, **options)
        )

    alone = evaluate(workers=1)
    assert evaluate(workers=2) == alone
    options = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster:
        victims, shares = [cluster.workers[0].process.process], []

        def kill_one(share):
            shares.append(share)
            while victims:
                (tmp_path / "mine.py").unlink()  # the code travels with the job
                psutil.Process(victims.pop().pid).kill()

        assert evaluate(scheduler=cluster.scheduler_address, progress=kill_one) == alone
    assert shares[0] < shares[-1] == 1


def test_a_script_with_no_main_guard_runs_once(tmp_path):
    script = (
        NOISY
        + "import qube_rt as q\nprint(len(q.evaluate(Noisy(), 'sim:disk', trials=11, workers=2)[0].trials))"
    )
    (tmp_path / "script.py").write_text(script)
    assert (
        subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=120).stdout
        == "11\n"
    )


def test_a_crashed_worker_is_named_and_an_interrupt_keeps_what_was_finished(start, tmp_path):
    crashes = Law(lambda obs: os._exit(3) if obs.t > 1 else 0.0)
    with pytest.raises(qube_rt.DeviceError, match="status 3"):
        qube_rt.evaluate(crashes, "sim:disk", trials=30, workers=2)
    process = start("eval", "--trials", "100000", "--workers", "2", "--logs", "logs", "--json")
    until(lambda: len(list(tmp_path.glob("logs/*"))) > 50)
    workers = itself(process).children()
    press_ctrl_c(process)
    assert json.loads(process.communicate(timeout=60)[0])["rows"][0]["trials"] >= 10
    assert (process.returncode, [worker.is_running() for worker in workers]) == (130, [False, False])
    (tmp_path / "hangs.py").write_text(
        "class H:\n  reset = print\n  def step(self, obs):\n    while obs.t > 1: open('hung', 'w')\n    return 0"
    )
    process = start("eval", "hangs.py:H", "--workers", "2")
    until((tmp_path / "hung").exists)
    workers = itself(process).children()
    process.kill()
    until(lambda: all(not each.is_running() or each.status() == "zombie" for each in workers))


def test_on_hardware_the_controllers_take_turns_until_a_fault(plug_in):
    device = plug_in()
    result = qube_rt.evaluate(["swingup", "ddpg"], "qube2", trials=2)
    assert [(row.task, row.success) for row in result] == [("swingup", 1)] * 2 + [("tracking", 1)] * 2
    assert device.is_off
    assert qube_rt.replay(result[3].trials[1].log).same
    faulty = {"good": "swingup", "bad": FailsAt(constant(0.0), 1.0)}
    result = qube_rt.evaluate(faulty, "qube2", trials=3, task="swingup")
    assert (result.stopped.cause, [len(row.trials) for row in result], device.is_off) == (
        "controller_error",
        [1],
        True,
    )


def test_a_fault_while_braking_from_a_limit_trip_keeps_the_rig_off(plug_in):
    device = plug_in()

    def runs_away(obs):
        device.fault_at = min(device.fault_at, device.t + 0.3) if obs.t > 0.05 else device.fault_at
        return 8.0

    result = qube_rt.evaluate(Law(runs_away), "qube2", trials=3, task="swingup", logs="logs")
    (log,) = Path("logs").iterdir()
    assert [event.cause for event in qube_rt.load(log).events if event.cause] == [
        "arm_limit",
        "amplifier_fault",
    ]
    assert (result.stopped.cause, device.times_green) == ("amplifier_fault", 1)


def test_a_controller_that_draws_in_prepare_gets_its_seeds_numbers():
    class Drawn(Law):
        def prepare(self, setup):
            gain = np.random.uniform(2, 6)
            self._function = lambda obs: gain * (obs.reference - obs.x[0]) - 0.1 * obs.x[1]

    (row,) = qube_rt.evaluate(Drawn(None), "sim:disk", task="tracking", trials=2, logs="logs")
    assert all(qube_rt.replay(trial.log, Drawn(None)).same for trial in row.trials)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"rig": "sim:disk", "task": "swing-up"}, "needs the pendulum"),
        ({"rig": "qube2", "task": "push"}, "simulated"),
        ({"rig": "qube2", "vary": True}, "simulated"),
        ({"task": "dance"}, "unknown task"),
        ({"trials": 400_000}, "limits"),
        ({"latency": -1}, "latency"),
        ({"controllers": "ddpg", "period": 0.005}, "period of 10 ms"),
        ({"controllers": ["pid", "pid"]}, "two controllers"),
        ({"controllers": Law(lambda obs, lock=threading.Lock(): 0.0), "workers": 2}, "--workers 1"),  # noqa: B008
        ({"workers": 2, "scheduler": "127.0.0.1:1"}, "either"),
    ],
)
def test_bad_input_is_named(options, words):
    with pytest.raises(qube_rt.InputError, match=words):
        qube_rt.evaluate(**options)
