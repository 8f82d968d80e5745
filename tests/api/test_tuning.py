"""Tuning on rigs, the study's file, and the command."""

import json
import shutil
from functools import partial
from pathlib import Path

import fake_bridge
import numpy as np
import pytest
from parts import swing_up

import qube_rt
from qube_rt import InputError
from qube_rt.controllers.tuner.costs import Scoring
from qube_rt.controllers.tuner.storage.fingerprints import fingerprint
from qube_rt.drivers.quanser.driver import QuanserQube

FIXTURES = Path(__file__).parents[1] / "fixtures"
STUDY = FIXTURES / "study-1.json"
QUANSER = {"K": [-2, 35, -1.5, 3]}
QUICK = {"fast": True, "duration": 2, "trials": 4}
MINE = """
open("loaded", "w").close()
class Hold:
    kp, live = 2, ("kp",)
    def reset(self): ...
    def step(self, obs): return self.kp * (obs.reference - obs.x[0]) - 0.1 * obs.x[1]
def peak(run): return abs(run.u).max()
"""


def test_quansers_gains_are_improved_and_the_result_runs():
    shares, stops = [], []
    for seed in range(5):
        rig = qube_rt.make_rig(vary=seed)
        study = qube_rt.tune("lqr", rig, settings=QUANSER, fast=True, out="k.json", overwrite=True)
        assert list(study.first.values.values()) == QUANSER["K"]
        shares.append(study.best.cost / study.first.cost)
        stops.append(
            sum(trial.failure.startswith(("arm_limit", "speed_limit", "overheat")) for trial in study.trials)
        )
    assert np.median(shares) < 0.75
    assert np.median(stops) <= 2
    run = qube_rt.run("k.json", rig, fast=True, reference="square:0.5,0.25", log="k.mcap")
    scoring = Scoring(run, 400, 8.0)
    assert scoring.tracking() + scoring.effort() == pytest.approx(study.best.cost)
    record = qube_rt.load("k.mcap").header.controller
    assert record["given"] == {"K": list(study.best.values.values())}
    same = qube_rt.run("swingup", rig, fast=True, reference="square:0.5,0.25", balance="k.json")
    assert np.array_equal(same.u, run.u)


def test_the_terms_of_the_cost():
    run = qube_rt.run("pid", "sim:disk", fast=True, duration=4, reference="square:0.5", settings={"kd": 0.05})
    scoring, q = Scoring(run, 0, 8.0), run.x[:, 0]
    assert scoring.overshoot() == pytest.approx(max(q[:200].max(), -q[200:].min()) - 0.5)
    assert scoring.overshoot() > 0.1
    study = qube_rt.tune(
        "pid",
        "sim:disk",
        "kp",
        cost="error + 2e+1*effort",
        settings={"kd": 0.05},
        fast=True,
        duration=4,
        trials=1,
    )
    assert study.best.cost == pytest.approx(np.mean((q - run.reference) ** 2) + 20 * np.mean(run.u**2) / 64)


def test_swingup_is_tuned_for_its_catch_time_and_nothing_is_written():
    rig = qube_rt.make_rig(vary=5)
    study = qube_rt.tune(rig=rig, fast=True, duration=4)
    before, after = (swing_up(each, rig, trials=9).catch_time for each in ("swingup", study))
    assert after < 0.9 * before  # from starts that it was not tuned on
    assert not list(Path().iterdir())


def test_one_entry_of_a_vector_and_each_trials_log():
    study = qube_rt.tune("lqr", "sim:disk", {"Q[1]": "1e-3:1:log"}, log=True, **QUICK)
    for trial in study.trials:
        assert qube_rt.load(trial.log).header.controller["given"] == {"Q": [5.0, trial.values["Q[1]"]]}
    labels = [text.get_text() for text in study.plot().axes[1].get_legend().texts]
    assert labels == [
        f"before: cost {study.first.cost:.4g}",
        f"after: cost {study.best.cost:.4g}",
        "reference",
    ]


def test_a_limit_trip_is_only_a_bad_trial():
    study = qube_rt.tune("pid", "sim:disk", {"kp": "-30:5"}, fast=True, duration=2, trials=12)
    failures = [trial.failure for trial in study.trials if trial.cost is None]
    assert 1 <= len(failures) <= 3
    assert all(failure.startswith("speed_limit") for failure in failures)
    assert study.best.values["kp"] > 0


def test_dropping_the_pendulum_never_wins():
    class Idle:
        works = 1.0

        def prepare(self, setup):
            self._inner = qube_rt.make_controller("swingup")
            self._inner.prepare(setup)

        def reset(self):
            self._inner.reset()

        def step(self, obs):
            return self._inner.step(obs) if self.works > 0.6 else 0.0

    study = qube_rt.tune(
        mine := Idle(), params={"works": (0, 1)}, cost="effort", fast=True, duration=4, trials=6
    )
    assert "the pendulum was not held up" in [trial.failure for trial in study.trials]
    assert study.best.values["works"] > 0.6
    assert not vars(mine)


def test_it_resumes_after_a_crash_as_if_nothing_had_happened():
    calls = []

    def cost(run):
        calls.append(run)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return abs(run.x[:, 0] - run.reference).mean()

    options = {"cost": cost, "out": "s.json", **QUICK}
    with pytest.raises(KeyboardInterrupt):
        qube_rt.tune("pid", "sim:disk", **options)
    assert qube_rt.load_study("s.json").done == 2
    resumed = qube_rt.tune("pid", "sim:disk", overwrite=True, **options)
    assert len(calls) == 5
    assert resumed.trials == qube_rt.tune("pid", "sim:disk", cost=cost, **QUICK).trials
    with pytest.raises(InputError, match="differs in: duration"):
        qube_rt.tune("pid", "sim:disk", **options | {"duration": 3})
    assert qube_rt.load_study("s.json").trials == resumed.trials


def test_a_study_never_loads_code_and_notices_an_edit():
    Path("mine.py").write_text(MINE)
    options = {"params": {"kp": "0:8"}, "cost": "mine.py:peak", "out": "s.json", **QUICK}
    study = qube_rt.tune("mine.py:Hold", "sim:disk", **options)
    Path("loaded").unlink()
    for name, part in (
        ("own", {"own": True}),
        ("name", {}),
        ("trained", {"name": "ddpg", "trained": "mine.py"}),
    ):
        fields = json.loads(Path("s.json").read_text())
        fields["subject"]["controller"] = {"name": "mine.py:Hold"} | part
        Path(f"{name}.json").write_text(json.dumps(fields))
        with pytest.raises(InputError):
            qube_rt.run(f"{name}.json", "sim:disk", fast=True)
    assert not Path("loaded").exists()
    run = qube_rt.run("mine.py:Hold", "sim:disk", fast=True, duration=1, settings={"tuned": "s.json"})
    assert run.header.controller["given"] == study.best.values
    assert run.header.controller["settings"] == study.best.values
    with pytest.raises(InputError, match=r"unknown setting 'live'\. Choose from: kp$"):
        qube_rt.make_controller("mine.py:Hold", {"live": 1})
    Path("mine.py").write_text(MINE.replace("0.1", "0.2"))
    with pytest.raises(InputError, match="controller's code"):
        qube_rt.tune("mine.py:Hold", "sim:disk", **options)


def test_a_study_of_a_trained_file_moves_with_it_and_notices_a_change():
    Path("a").mkdir()
    trained = shutil.copy(FIXTURES / "koopman-mpc-1.npz", "a/mpc.npz")
    rig = f"sim:{qube_rt.make_controller(trained)._given.plant}"
    study = qube_rt.tune(trained, rig, {"horizon": "10:30:1"}, out="a/s.json", **QUICK | {"trials": 2})
    Path("a").rename("b")
    run = qube_rt.run("b/s.json", rig, fast=True, duration=0.1, log="r.mcap")
    assert run.header.controller["given"] == study.best.values
    assert run.header.files["controller"] == Path("b/mpc.npz").read_bytes()
    with Path("b/mpc.npz").open("ab") as file:
        file.write(b" ")
    with pytest.raises(InputError, match="has changed"):
        qube_rt.run("b/s.json", rig, fast=True)


def test_the_fixture_opens_and_fits_only_its_plant_and_period():
    study = qube_rt.load_study(STUDY)
    run = qube_rt.run(STUDY, fast=True, duration=3, settings={"pump": 500})
    assert run.header.controller["given"] == {"K": [study.best.values["K[0]"], 35, -1.5, 3], "pump": 500}
    assert run.summary.catch_time < 2
    with pytest.raises(InputError, match=r"study-1\.json was made for .*10 ms, not 5"):
        qube_rt.run(STUDY, fast=True, period=0.005)
    with pytest.raises(InputError, match=r"study-1\.json was made for the furuta, not the disk"):
        qube_rt.run("lqr", "sim:disk", fast=True, settings={"tuned": STUDY})


def test_a_damaged_study_is_named():
    whole = STUDY.read_text()
    for text in (
        whole[:200],
        "{}",
        whole.replace('"format": 1', '"format": 2'),
        whole.replace('"low": -', '"low": '),
    ):
        Path("bad.json").write_text(text)
        for use in (qube_rt.load_study, qube_rt.make_controller):
            with pytest.raises(InputError, match=r"bad\.json"):
                use("bad.json")


@pytest.mark.parametrize(
    ("controller", "options", "message"),
    [
        ("pid", {"params": {"kq": "0:1"}}, "unknown setting 'kq'"),
        ("pid", {"params": {"tf": "-1:1"}}, "includes -1"),
        ("pid", {"params": {"kp": "50:60"}}, "outside its range"),
        ("pid", {"params": {"kp[0]": "0:9"}}, "not a known vector"),
        ("lqr", {"params": {"K[4]": "0:9"}}, r"no K\[4\]"),
        ("lqr", {"params": ["Q"], "settings": QUANSER}, "no effect"),
        ("lqr", {"params": ["K", "R"]}, "no effect"),
        ("lqr", {"cost": "speed"}, "unknown cost"),
        ("lqr", {"cost": "overshoot", "reference": "sine:0.5"}, "sine:0.5,0.25 has none"),
        ("lqr", {"earlier": "a.csv", "out": "./a.csv", "overwrite": True}, "same file"),
        ("lqr", {"reference": 3}, "arm's limit"),
        ("lqr", {"earlier": "none.csv"}, "no such file"),
        ("lqr", {"out": "none/s.json"}, "no folder"),
        ("lqr", {"trials": 0}, "trials"),
        ("ddpg", {}, "say what to tune"),
    ],
)
def test_bad_input_is_refused_before_the_motor_is_on(plug_in, controller, options, message):
    device = plug_in()
    with pytest.raises(InputError, match=message):
        qube_rt.tune(controller, "qube2", **options)
    assert device.times_enabled == 0
    assert not list(Path().glob("*.json"))


def test_a_real_rig_is_opened_once_and_rests_unpowered_between_trials(plug_in, monkeypatch):
    device, opened, off_while_thinking = plug_in(), [], []
    start, ask = QuanserQube._start_sampling, qube_rt.Study.ask
    monkeypatch.setattr(QuanserQube, "_start_sampling", lambda *args: opened.append(start(*args)))

    def think(study):
        off_while_thinking.append(device.is_off and not device.watchdog_timeout)
        device.pass_time(1.0)
        return ask(study)

    monkeypatch.setattr(qube_rt.Study, "ask", think)
    study = qube_rt.tune("lqr", "qube2", settings=QUANSER, trials=3, duration=4)
    assert (len(opened), off_while_thinking, study.record.careful) == (1, [True] * 3, True)
    assert list(study.first.values.values()) == QUANSER["K"]
    for trial in study.trials:
        theta, alpha, *_ = qube_rt.load(trial.log).x[0]
        assert abs(theta) < 0.35
        assert abs(alpha) > 2.9
    assert device.is_off


def test_a_real_disk_is_centred_after_a_trip_and_a_fault_ends_the_study(plug_in):
    device = plug_in(disk=1)

    def cost(run):
        assert abs(run.x[0, 0]) < 0.05
        if any(trial.failure for trial in qube_rt.load_study("s.json").trials):
            device.fault_at = device.t
        return 1.0

    options = {"settings": {"kp": 3}, "careful": False, "duration": 1, "cost": cost, "out": "s.json"}
    with pytest.raises(qube_rt.DeviceError, match="amplifier_fault"):
        qube_rt.tune("pid", "qube2-disk", {"kp": "-30:3"}, **options)
    study = qube_rt.load_study("s.json")
    assert {trial.failure.partition(":")[0] for trial in study.trials} == {"", "speed_limit"}
    assert study.trials[-1].cost == 1
    assert device.is_off


def test_the_serial_bridge_waits_while_the_tuner_thinks(plug_in_bridge, monkeypatch):
    bridge, ask = plug_in_bridge(), qube_rt.Study.ask
    monkeypatch.setattr(qube_rt.Study, "ask", lambda study: bridge.pass_time(1.0) or ask(study))
    study = qube_rt.tune("pid", fake_bridge.RIG, trials=3, duration=1, log=False)
    assert [trial.failure for trial in study.trials] == [""] * 3


def test_a_careful_study_ends_if_its_start_fails():
    with pytest.raises(qube_rt.QubeError, match="nothing to widen from"):
        qube_rt.tune("pid", "sim:disk", {"kp": "-9:9"}, settings={"kp": -5}, careful=True, **QUICK)


class Damped:
    def __init__(self, kd):
        self.kp, self.kd = 2.0, kd

    def reset(self): ...

    def step(self, obs):
        return self.kp * (obs.reference - obs.x[0]) - self.kd * obs.x[1]


def test_other_values_make_another_study_and_the_old_one_is_kept(caplog):
    tune = partial(qube_rt.tune, rig="sim:disk", params={"kp": "1:8"}, **QUICK)
    first = tune(Damped(0.2), out="s.json")
    assert tune(Damped(0.2), out="s.json", overwrite=True).trials == first.trials
    with pytest.raises(InputError, match="controller's code or values"):
        tune(Damped(0.0), out="s.json")
    second = tune(Damped(0.0), out="s.json", overwrite=True)
    assert second.trials == tune(Damped(0.0)).trials != first.trials
    tune(Damped(0.1), out="s.json", overwrite=True)
    assert [qube_rt.load_study(f"s-backup{n}.json").trials for n in (1, 2)] == [first.trials, second.trials]
    assert "kept as s-backup1.json" in caplog.text
    tune(qube_rt.make_controller("pid", {"kd": 0.2}), out="pid.json")
    with pytest.raises(InputError, match="differs"):
        tune(qube_rt.make_controller("pid", {"kd": 0.1}), out="pid.json")


@pytest.mark.parametrize(
    "make",
    [
        lambda w: lambda run: w,
        lambda w: lambda run, weight=w: weight,
        lambda w: partial(max, w),
        lambda w: Damped({"gains": [np.full(2000, w)]}).step,
        lambda w: Damped(Damped({w, "a"})),
        lambda w: type("Law", (Damped,), {"gain": w}),
        lambda w: eval("lambda run: weight", {"weight": w, "__name__": "notebook"}),
        lambda w: eval(f"lambda run: {w}", {"__name__": "notebook"}),
    ],
)
def test_a_fingerprint_follows_values(make):
    assert fingerprint(make(1.0)) == fingerprint(make(1.0)) != fingerprint(make(2.0))


def test_earlier_experiments_must_fit_and_are_never_a_rigs_result():
    tune = partial(qube_rt.tune, "pid", params={"kp": "0.1:10"}, settings={"kp": 5}, **QUICK)
    tune("sim:disk", cost="effort", out="a.json")
    with pytest.raises(InputError, match=r"plant \(disk, not link\)"):
        tune("sim:link", cost="effort", earlier="a.json")
    with pytest.raises(InputError, match=r"cost \(effort, not tracking"):
        tune("sim:disk", earlier="a.json")
    Path("a.csv").write_text("kp,cost\n0.2,0.000001\n")
    study = tune("sim:disk", earlier="a.csv")
    assert study.best.cost == min(trial.cost for trial in study.trials[1:]) > 1e-3


@pytest.mark.parametrize("seed", [503, 517])
def test_tuned_gains_still_catch_the_pendulum_from_other_starts(seed):
    rig = qube_rt.make_rig(vary=seed)
    study = qube_rt.tune("lqr", rig, settings={"K": [-2, 35, -1.5, 3]}, trials=25, fast=True, seed=seed)
    assert swing_up(study, rig, trials=10).success == 1
    assert study.best.cost < 0.9 * study.trials[0].cost
