"""No output is one of its job's inputs, and nothing is replaced until there is something to replace it with."""

import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from parts import Law, constant, qube, until
from typer.testing import CliRunner

import qube_rt
from qube_rt.rt_core.io.destinations import check_apart
from qube_rt.scripts.main import app

FIXTURES = Path(__file__).parents[1] / "fixtures"
SOURCE = """
import helper
class Hold:
    kp = 1.0
    def reset(self): ...
    def step(self, obs): return -self.kp * obs.x[0]
def level(t): return 0.0
def cost(run): return 1.0
"""
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs links, or a POSIX shell's quoting")


def invoke(command):
    return CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.fixture
def inputs():
    """A file of each kind. Those called .png and .csv are there for outputs that must have such a name."""
    Path("mine.py").write_text(SOURCE)
    Path("helper.py").write_text("")
    Path("ref.csv").write_text("0,0\n1,0.1\n")
    for name in ("rig.toml", "rig.png", "rig.csv"):
        Path(name).write_text('plant = "furuta"\n')
    for name in ("policy.npz", "policy.png"):
        shutil.copy(FIXTURES / "ddpg-1.npz", name)
    shutil.copy(FIXTURES / "et-irl-1.npz", "critic.npz")
    shutil.copy(FIXTURES / "study-1.json", "study.json")
    shutil.copy(FIXTURES / "dnn-1.npz", "model.npz")
    plant = qube_rt.load_model("model.npz").plant
    Path("learned.toml").write_text(f'plant = "{plant}"\n[simulation]\nmodel = "model.npz"\n')
    qube_rt.make_keys("keys")
    Path("data").mkdir()
    for name in ("data/a.mcap", "data/a.png", "log.csv", "log.png"):
        qube_rt.run(fast=True, duration=0.1, log=name)
    os.link("rig.toml", "linked.mcap")
    return contents()


@pytest.mark.parametrize(
    "command",
    [
        "run mine.py:Hold --fast --log mine.py",
        "run mine.py:Hold --fast --log data/../mine.py",
        "run swingup --balance mine.py:Hold --fast --log mine.py",
        "run --reference mine.py:level --fast --log mine.py",
        "run --reference ref.csv --fast --log ref.csv",
        "run policy.npz --fast --log policy.npz",
        "run --offer policy.npz --duration 0.1 --log policy.npz",
        "run study.json --fast --log study.json",
        "run pid --set tuned=study.json --fast --log study.json",
        "run --rig rig.toml --fast --log linked.mcap",
        "run --rig sim:rig.toml --fast --log rig.toml",
        "run --rig qube2:rig.toml --log rig.toml",
        "run --rig learned.toml --fast --log model.npz",
        "run --key keys/rig.key --bus 127.0.0.1:5555 --log keys/rig.key",
        "collect --rig sim:rig.toml --fast --out rig.toml",
        "export log.csv --out log.csv",
        "plot log.png",
        "replay log.png --out log.png",
        "replay data/a.mcap policy.png --out policy.png",
        "score sim:rig.png --data data/a.mcap --out rig.png",
        "score datasheet --data data --out data/a.png",
        "eval --rig sim:rig.csv --trials 1 --csv rig.csv",
        "eval policy.png --trials 1 --out policy.png",
        "import ref.csv --out ref.csv",
        "import data --out data/a.mcap",
        "fit physics data --out data/a.mcap",
        "fit physics data --rig rig.toml --out rig.toml",
        "fit physics data --rig qube2:rig.toml --out rig.toml",
        "fit dnn data --out data/a.mcap",
        "fit dnn data --rig model.npz --out model.npz",
        "fit koopman data --out data/a.mcap",
        "fit gp data --out data/a.mcap",
        "fit gp data --plot data/a.png",
        "train koopman-mpc data --out data/a.mcap",
        "train gp-fl data --out data/a.mcap",
        "train ddpg data --out data/a.mcap",
        "train ddpg --model sim:rig.toml --out rig.toml",
        "train ddpg --model sim --rig qube2:rig.png --plot rig.png",
        "train et-irl --rig sim:rig.toml --out rig.toml",
        "train et-irl --rig sim:rig.toml --log rig.toml",
        "train et-irl --from critic.npz --out critic.npz",
        "tune mine.py:Hold --param kp=0:1 --fast --out mine.py",
        "tune pid --cost mine.py:cost --fast --out mine.py",
        "tune pid --rig sim:rig.toml --fast --out rig.toml",
        "tune pid --rig sim:rig.png --fast --plot rig.png",
        "tune pid --rig learned.toml --fast --out model.npz",
        "tune pid --earlier study.json --fast --out study.json",
        "tune study.json --fast --out study.json",
    ],
)
def test_no_output_is_an_input(inputs, command):
    with pytest.raises(qube_rt.InputError, match="are the same file"):
        invoke(f"{command} --yes")
    assert contents() == inputs


def test_python_calls_keep_their_inputs_too(inputs):
    options = {"fast": True, "overwrite": True}
    loaded = qube_rt.make_controller("policy.npz")
    for job in (
        lambda: qube_rt.run(loaded, log="policy.npz", **options),
        lambda: qube_rt.run(rig=qube_rt.make_rig("model.npz"), log="model.npz", **options),
        lambda: qube_rt.collect("rig.toml", log=Path("rig.toml").absolute(), **options),
        lambda: qube_rt.load("log.csv").export("log.csv", overwrite=True),
        lambda: qube_rt.train_et_irl("rig.toml", log="rig.toml", **options),
    ):
        with pytest.raises(qube_rt.InputError, match="are the same file"):
            job()
    with pytest.raises(qube_rt.InputError, match="Python code"):
        qube_rt.run("mine.py:Hold", log="helper.py", **options)
    assert contents() == inputs
    assert qube_rt.run(rig="rig.toml", duration=0.1, log="log.csv", **options).log == Path("log.csv")


@posix
def test_a_folder_stands_for_the_files_in_it_through_links(inputs):
    Path("data/b.csv").symlink_to("../ref.csv")
    Path("alias").symlink_to("data")
    for out in ("data/a.mcap", "alias/a.mcap", "ref.csv"):
        with pytest.raises(qube_rt.InputError, match="in the folder data"):
            check_apart({"--out": out}, ["data"])
    check_apart({"--out": "data/new.npz", "--plot": "rig.png"}, ["data"])


@pytest.mark.parametrize("fast", [False, True])
def test_a_run_that_never_gets_under_way_keeps_the_old_log(fast):
    qube_rt.run(fast=True, duration=1, log="good.mcap")
    before, options = contents(), {"fast": fast, "bus": False, "log": "good.mcap", "overwrite": True}
    failed = qube_rt.run(Law(lambda obs: 1 / 0), **options)
    assert (failed.summary.cause, failed.log, contents()) == ("controller_error", None, before)
    run = qube_rt.run(constant(0.0), duration=0.05, **options)
    assert qube_rt.load(run.log).summary == run.summary != failed.summary
    assert contents().keys() == before.keys()


def test_a_log_that_replaces_another_has_the_same_bytes_as_a_new_one():
    Path("old").write_bytes(bytes(10**6))
    for name in ("old", "new"):
        qube_rt.run(fast=True, duration=1, log=name, overwrite=True)
    assert Path("old").read_bytes() == Path("new").read_bytes()


def test_a_killed_run_leaves_a_whole_log_in_place_of_the_old_one(start):
    Path("run.mcap").write_text("old")
    process = start("run", "--duration", "inf", "--log", "run.mcap", "--yes")
    until(lambda: Path("run.mcap").stat().st_size > 20_000)
    process.kill()
    until(lambda: Path("run.mcap").read_bytes().endswith(b"\x89MCAP0\r\n"))
    run = qube_rt.load("run.mcap")
    assert (run.summary.cause, run.t[0], list(Path().glob("*.mcap"))) == ("killed", 0, [Path("run.mcap")])


def test_a_study_replaces_nothing_until_it_has_a_trial():
    class Broken:
        kp = 1.0
        reset = step = lambda self, obs=None: 1 / 0 if obs else None

    Path("notes").write_text("mine")
    options = {"params": {"kp": (0, 2)}, "trials": 1, "fast": True, "out": "notes", "overwrite": True}
    with pytest.raises(qube_rt.QubeError, match="in the first trial"):
        qube_rt.tune(Broken, "sim:disk", **options)
    assert Path("notes").read_text() == "mine"
    qube_rt.tune("pid", "sim:disk", **options)
    assert qube_rt.load_study("notes").done == 1


def test_a_studys_usual_name_is_never_that_of_its_earlier_experiments():
    options = {"fast": True, "log": True, "duration": 1}
    first = qube_rt.tune("pid", "sim:disk", trials=1, **options).path
    before = first.read_bytes()
    second = qube_rt.tune("pid", "sim:disk", trials=2, earlier=first, **options).path
    assert (first.read_bytes(), second.name) == (before, "tuned-pid-2.json")


def test_keys_are_replaced_as_a_set_or_not_at_all(monkeypatch):
    qube_rt.make_keys("keys")
    before, real_open = contents(), os.open

    def full_disk(name, *arguments):
        if "watcher" in str(name):
            raise OSError("no space left")
        return real_open(name, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", full_disk)
        with pytest.raises(OSError, match="no space"):
            qube_rt.make_keys("keys", overwrite=True)
    assert contents() == before


def test_an_eval_that_finishes_no_trial_keeps_the_old_table():
    Path("trials.csv").write_text("mine")
    Path("quits.py").write_text(
        "class Q:\n  def reset(self): ...\n  def step(self, obs):\n    if obs.t: raise KeyboardInterrupt\n    return 0"
    )
    assert invoke("eval quits.py:Q --trials 1 --csv trials.csv --yes").exit_code == 130
    assert Path("trials.csv").read_text() == "mine"


@posix
def test_printed_commands_can_be_pasted():
    qube_rt.collect("sim:disk", duration=10, fast=True, log="data.mcap")
    Path("my rig.toml").write_text('plant = "disk"\n')
    name = "it's a $file.npz"
    for words, rig in (
        ("koopman-mpc data.mcap", "sim:disk"),
        ("gp-fl data.mcap --points 20", "sim:disk"),
        ("et-irl --rig 'my rig.toml' --duration 20", "my rig.toml"),
    ):
        printed = invoke(f"train {words} --yes --out {shlex.quote(name)}").stdout
        assert shlex.split(printed.partition("Try it with: ")[2]) == ["qube", "run", name, "--rig", rig]
    assert shlex.split(qube("keys", "--out", "my keys").stdout.splitlines()[0])[-1] == "my keys/rig.key"


def test_plots_that_go_to_files_need_no_window_system(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "module://a_broken_tk")
    qube_rt.run(fast=True, duration=0.1, log="run.mcap")
    for command in ("plot run.mcap", "replay run.mcap", "eval lqr --rig sim:disk --trials 1 --workers 1"):
        assert qube(*command.split(), "--out", "plot.png", "--yes").returncode == 0
        Path("plot.png").unlink()
