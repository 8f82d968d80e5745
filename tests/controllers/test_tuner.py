"""The search, by ask and tell."""

import math
import runpy
from pathlib import Path

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

import qube_rt
from qube_rt import GaussianProcess, InputError, Kernel, Study
from qube_rt.controllers.tuner.search.space import make_range

ROOT = Path(__file__).parents[2]
SQUARE = {"a": (0, 1), "b": (0, 1)}


def bowl(a, b):
    return 1 + (a - 0.7) ** 2 + 3 * (b - 0.3) ** 2


def searched(study, cost, trials):
    for _ in range(trials):
        values = study.ask()
        study.tell(values, cost(**values))
    return study


def test_the_matern_kernel_agrees_with_scikit_learn_and_its_gradient_with_differences():
    random = np.random.default_rng(0)
    x, y, probes = random.random((20, 2)), random.normal(size=20), random.random((5, 2))
    process = GaussianProcess(Kernel((0.3, 0.8), 2.0), noise=0.1, matern=True).fit(x, y, optimise=False)
    peer = GaussianProcessRegressor(4 * Matern([0.3, 0.8], nu=2.5), alpha=0.01, optimizer=None).fit(x, y)
    mean, deviation = peer.predict(probes, return_std=True)
    assert process.predict(probes).f == pytest.approx(mean)
    assert process.predict(probes).f_variance == pytest.approx(deviation**2)
    assert process.at(probes[0])[0] == pytest.approx(mean[0])
    logs = np.log([0.3, 0.8, 2.0, 0.1])
    slopes = [(process.loss(logs + h)[0] - process.loss(logs - h)[0]) / 2e-6 for h in 1e-6 * np.eye(4)]
    assert process.loss(logs)[1] == pytest.approx(slopes, rel=1e-4)


def test_a_small_doubt_holds_the_kernel_near_its_prior():
    x = np.linspace(0, 1, 8)
    held, free = (
        GaussianProcess(Kernel((0.1,), 1.0), noise=0.1, doubt=doubt).fit(x, x).f.lengths[0]
        for doubt in ((0.05, 0.05, 0.05), None)
    )
    assert held == pytest.approx(0.1, rel=0.1)
    assert free > 1


@pytest.mark.parametrize(
    "spec", ["0:10:0.1", "-6:-0.5:log", "1e-6:1e3:log", "2:61:2", "0.05:1:0.3", "-1:1", "1:99:1:log"]
)
def test_every_suggestion_is_in_range_and_on_the_grid(spec):
    limits, random = make_range("x", spec), np.random.default_rng(0)
    for trial in searched(Study({"x": spec}), lambda x: random.normal(), 12).trials:
        x = trial.values["x"]
        assert limits.low <= x <= limits.high
        assert isinstance(x, int) == (spec in ("2:61:2", "1:99:1:log"))
        if limits.step:
            assert (steps := (x - limits.low) / limits.step) == pytest.approx(round(steps))
            assert x == round(x, 2)


@pytest.mark.parametrize(
    "spec", ["1", "a:b", "2:1", "1:1", "0:1:0", "0:1:2", "0:1:log", "0:inf", "0:nan", "1:2:3:4", 5]
)
def test_a_bad_range_is_refused_by_name(spec):
    with pytest.raises(InputError, match="range of kp"):
        Study({"kp": spec})


def test_it_finds_an_interior_optimum_whatever_the_costs_scale():
    for scale, shift in ((1, 0), (1e-9, 0), (1e9, -1e12)):
        study = searched(Study(SQUARE), lambda a, b, k=scale, c=shift: k * bowl(a, b) + c, 18)
        assert bowl(**study.best.values) < 1.002


def test_it_leaves_a_local_optimum():
    def two_hollows(a, b):
        wide, narrow = ((a - 0.6) ** 2 + (b - 0.55) ** 2) / 0.08, ((a - 0.15) ** 2 + (b - 0.85) ** 2) / 0.02
        return -math.exp(-wide) - 1.5 * math.exp(-narrow)

    assert searched(Study(SQUARE), two_hollows, 45).best.cost < -1.4


def test_a_log_scale_finds_a_small_optimum():
    study = searched(Study({"r": "1e-6:100:log"}), lambda r: math.log10(r / 3e-5) ** 2, 10)
    assert study.best.values["r"] == pytest.approx(3e-5, rel=0.3)


def test_the_tutorials_examples(capsys):
    example = runpy.run_path(ROOT / "examples/tuning_tutorial.py", run_name="__main__")
    assert example["cost"](kp=7.5, ki=4.4, kd=5.4) == pytest.approx(11.9, abs=0.05)
    p, pid = (float(line.split("costs ")[1].split()[0]) for line in capsys.readouterr().out.splitlines())
    assert p < 64.5  # the optima are 63.91 and 6.95
    assert pid < 7.2
    assert Path("tuning-pid.png").stat().st_size > 10_000


@pytest.mark.parametrize("bad", [None, math.nan, math.inf, 1e12])
def test_it_learns_to_avoid_a_bad_region(bad):
    study = searched(Study(SQUARE, seed=1), lambda a, b: bad if a + b > 1.15 else bowl(a, b), 30)
    assert bowl(**study.best.values) < 1.01
    assert sum(sum(trial.values.values()) > 1.15 for trial in study.trials[15:]) <= 2


def test_it_finds_a_small_good_region_and_survives_a_flat_cost():
    study = Study(SQUARE)
    with pytest.raises(InputError, match="no good trial"):
        _ = study.best
    assert searched(study, lambda a, b: 5.0 if a < 0.2 and b > 0.7 else None, 20).best.cost == 5
    assert len({tuple(trial.values.values()) for trial in study.trials}) == 20


def test_a_careful_study_never_strays_from_good_trials_and_still_arrives():
    study = Study(SQUARE, start={"a": 0.1, "b": 0.9}, careful=True)
    searched(study, lambda a, b: None if b < 0.2 else bowl(a, b), 25)
    points = np.array([list(trial.values.values()) for trial in study.trials])
    good = np.array([trial.cost is not None for trial in study.trials])
    assert points[0].tolist() == [0.1, 0.9]
    for i in range(1, 25):
        assert np.linalg.norm(points[:i][good[:i]] - points[i], axis=1).min() < 0.121
    assert study.best.cost < 1.01


def test_a_careful_study_moves_on_a_coarse_grid():
    study = searched(Study({"n": "0:4:1"}, start={"n": 0}, careful=True), lambda n: (n - 3) ** 2, 5)
    assert [trial.values["n"] for trial in study.trials] == [0, 1, 2, 3, 4]


def test_with_noise_the_best_is_not_the_luckiest():
    study, random = Study({"a": (0, 1)}), np.random.default_rng(0)
    for a in np.linspace(0, 1, 60):
        study.tell({"a": a}, 4 * (a - 0.3) ** 2 + 0.2 * random.normal())
    study.tell({"a": 0.7}, min(trial.cost for trial in study.trials) - 0.01)
    assert study.best.values["a"] == pytest.approx(0.3, abs=0.12)


def test_a_loaded_study_asks_what_it_would_have_asked():
    whole = searched(Study(SQUARE, seed=3), bowl, 9)
    (part := Study(SQUARE, seed=3)).save("study.json")
    searched(part, bowl, 6).tell(part.ask(), 99.0)
    part.undo()
    assert searched(qube_rt.load_study("study.json"), bowl, 3).trials == whole.trials
    with pytest.raises(InputError, match="exists"):
        whole.save("study.json")


@pytest.mark.parametrize(
    ("values", "cost"),
    [({"a": 0}, 1), ({"a": 0, "b": "x"}, 1), ({"a": 0, "b": 0}, "1"), ({"a": 0, "b": 0}, -math.inf)],
)
def test_a_bad_tell_changes_nothing(values, cost):
    study = Study(SQUARE)
    with pytest.raises(InputError):
        study.tell(values, cost)
    assert not study.trials


def test_earlier_experiments_from_a_spreadsheet():
    Path("old.csv").write_text(
        "\ufeffNote;B;A;Cost\r\nx;0,3;0,6;1,5\r\ny;0,1;0,1;inf\r\nz;0,3;2;0,5\r\n", "utf-8"
    )
    study = Study(SQUARE)
    for _ in range(2):
        study.tell_earlier("old.csv")
    assert [trial.cost for trial in study.trials] == [1.5, None, 0.5]
    assert study.done == 0
    assert study.best.values == {"a": 0.6, "b": 0.3}  # the cheaper one is out of range
    study.save("study.json")
    (other := Study(SQUARE)).tell_earlier("study.json")
    assert [(t.values, t.cost) for t in other.trials] == [(t.values, t.cost) for t in study.trials]


def test_a_corrected_table_replaces_its_rows():
    Path("old.csv").write_text("a,b,cost\n0.1,0.1,0.3\n0.9,0.2,2\n")
    Path("other.csv").write_text("a,b,cost\n0.5,0.5,7\n")
    (study := Study(SQUARE)).save("study.json")
    study.tell_earlier("old.csv")
    study.tell_earlier("other.csv")
    study.tell({"a": 0, "b": 0}, 9)
    Path("old.csv").write_text("a,b,cost\n0.1,0.1,30\n0.2,0.2,2\n")
    (study := qube_rt.load_study("study.json")).tell_earlier("old.csv")
    assert [(t.values["a"], t.cost) for t in study.trials] == [(0.1, 30), (0.2, 2), (0.5, 7), (0, 9)]


@pytest.mark.parametrize(
    "text", ['a,b,cost\n"0,5",1,"1,234"\n', "a;b;cost\n1;1;1,234\n", "a;b;cost\n0.5;1;1.234\n"]
)
def test_a_decimal_mark_that_is_not_in_doubt(text):
    Path("old.csv").write_text(text)
    (study := Study(SQUARE)).tell_earlier("old.csv")
    assert study.best.cost == 1.234


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('a,b,cost\n1,1,987\n1,0,"1,234"\n', "'1,234' on line 3 may have a thousands"),
        ("a\tb\tcost\n1\t0\t1,234\n", "'1,234' on line 2 may have a thousands"),
        ("a;b;cost\n1;1;987\n1;0;1.234\n", "'1.234' on line 3 may have a thousands"),
        ("a,b,cost\n1,0,1,234\n", "no column named a"),
        ("a,b,cost\n1,1,987\n1,0,1,234\n0,0,5\n", "line 3: 4 values"),
        ("note,a,b,cost\nx,1,0,1,234\n", "more numbers in a row than headings"),
        ("a,b,cost\n1,1,2\n1,0,3\n0,0\n", "line 4 ends before"),
        ("a,b,cost\n0,0\n1,1,2\n1,0,3\n", "line 2 ends before"),
        ("a,cost\n1,2\n", "no column named b"),
        ("a,b,cost\n1,1,2\n1,0,2..5\n0,0,1\n", "line 3"),
        ("a,b,cost\n" + "1,1,1\n" * 1001, "at most 1,000"),
    ],
)
def test_bad_earlier_experiments(text, message):
    Path("old.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        Study(SQUARE).tell_earlier("old.csv")
