import math
import re
import shlex
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import scipy.io

import qube_rt

NAMES = ("t", "u", "theta", "alpha")


@cache
def recorded(plant="furuta", seed=0, period=0.01):
    """What a rig that is not the default one gave, as columns: t, u and the angles."""
    rig = qube_rt.make_rig(f"sim:{plant}", vary=seed)
    run = qube_rt.collect(rig, duration=15, fast=True, seed=seed, period=period)
    return np.column_stack([run.t, run.u, *(run[f"{joint}_raw"] for joint in run.plant.joints)])


def write(rows, header=NAMES, name="a.csv"):
    np.savetxt(name, rows, delimiter=",", header=",".join(header), comments="", fmt="%.12g")
    return name


def assert_holds(data, rows):
    assert len(data.episodes) == 1
    assert data.u == pytest.approx(rows[:, 1], abs=1e-9)
    turns = (data.angles - rows[:, 2:]) / math.tau
    assert turns == pytest.approx(np.tile(np.round(turns[0]), (len(turns), 1)), abs=1e-9)


def wrapped(angles):
    return np.angle(np.exp(1j * angles))


def test_our_own_exports_and_logs_need_no_options():
    run = qube_rt.collect(duration=10, fast=True, log="run.mcap")
    rows = np.column_stack([run.t, run.u, run["theta_raw"], run["alpha_raw"]])
    for name in ("a.csv", "a.npz", "a.mat"):
        run.export(name)
        assert_holds(qube_rt.load_data(name), rows)
    assert_holds(qube_rt.load_data("run.mcap").take([slice(0, 1000)]), rows)


def test_names_units_and_zeros():
    t, u, theta, alpha = (rows := recorded()).T
    headed = write(
        np.c_[np.degrees(wrapped(alpha)), t * 1e3, u, theta], ("Pendulum [deg]", "time_ms", "Vm", "ARM")
    )
    assert_holds(qube_rt.import_data(headed), rows)
    counts = write(np.c_[u, np.c_[theta, alpha - math.pi] * 2048 / math.tau], ())
    options = {"columns": "u,theta,alpha", "angles": "counts", "alpha_zero": "down", "period": 0.01}
    assert_holds(qube_rt.import_data(counts, **options), rows)
    pairs = np.c_[t, np.cos(theta), np.sin(theta), np.sin(alpha), np.cos(alpha), -u]
    named = write(pairs, ("t", "cos(theta)", "sin(theta)", "sin_alpha", "cos_alpha", "command"))
    assert_holds(qube_rt.import_data(named, columns={"u": "command"}, negate="u"), rows)


def test_mat_and_npz_layouts():
    rows = recorded()
    scipy.io.savemat("rows.mat", {"data": rows.T}, format="4")
    np.savez("matrix.npz", data=rows, rate=100.0)
    for name in ("rows.mat", "matrix.npz"):
        assert_holds(qube_rt.import_data(name, columns=NAMES), rows)
    for name, column in zip(NAMES[1:], rows.T[1:], strict=True):
        scipy.io.savemat(
            f"{name}.mat", {"scope": {"time": rows[:, 0], "signals": {"values": column, "label": name}}}
        )
    assert_holds(qube_rt.import_data([f"{name}.mat" for name in NAMES[1:]], join=True), rows)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("spoil", "remedy"),
    [
        (lambda r: r * [1, -1, 1, 1], "--negate u"),
        (lambda r: r * [1, 1, -1, 1], "--negate theta"),
        (lambda r: r * [1, 1, 1, -1], "--negate alpha"),
        (lambda r: r + np.array([0, 0, 0, math.pi]), "--alpha-zero down"),
        (lambda r: r * [1, 1, 180 / math.pi, 180 / math.pi], "--angles deg"),
        (lambda r: (r - [0, 0, 0, math.pi]) * [1, -1, 1024 / math.pi, 1024 / math.pi],
         "--angles counts --alpha-zero down --negate u"),
        (lambda r: np.c_[r[:-1, 0], r[1:, 1], r[:-1, 2:]], "--delay 1"),
        (lambda r: np.c_[r[2:, 0], -r[:-2, 1], r[2:, 2:]], "--negate u --delay -2"),
    ],
)  # fmt: skip
def test_each_usual_mistake_names_the_option_that_mends_it(spoil, remedy, seed):
    rows = recorded(seed=seed)
    with pytest.raises(qube_rt.InputError, match=f"Use {re.escape(remedy)}\\."):
        qube_rt.import_data(write(spoil(rows)))
    words = shlex.split(remedy)
    options = {flag[2:].replace("-", "_"): value for flag, value in zip(words[::2], words[1::2], strict=True)}
    options["delay"] = delay = int(options.get("delay", 0))
    assert_holds(qube_rt.import_data("a.csv", **options), rows[abs(delay) : len(rows) - abs(delay)])


@pytest.mark.parametrize("plant", ["disk", "link"])
def test_one_joint(plant):
    rows = recorded(plant)
    with pytest.raises(qube_rt.InputError, match="--plant"):
        qube_rt.import_data(write(rows, ("t", "u", "q")))
    assert_holds(qube_rt.import_data("a.csv", plant=plant), rows)
    for factors, remedy in (([1, -1, 1], "--negate u"), ([1, 1, 180 / math.pi], "--angles deg")):
        with pytest.raises(qube_rt.InputError, match=remedy):
            qube_rt.import_data(write(rows * factors, ("t", "u", "theta")), plant=plant)


def test_swapped_columns_are_refused_unless_unchecked():
    write(recorded()[:, [0, 1, 3, 2]])
    with pytest.raises(qube_rt.InputError, match="Use --columns t=1,u=2,theta=4,alpha=3"):
        qube_rt.import_data("a.csv")
    assert len(qube_rt.import_data("a.csv", check=False)) == 1500


@pytest.mark.parametrize("irregular", [False, True])
def test_resampling_keeps_the_angles_and_the_mean_voltage(irregular):
    rows = recorded(period=0.002)
    kept = np.random.default_rng(0).random(len(rows)) > 0.1 * irregular
    kept[[0, -1]] = True
    data = qube_rt.import_data(write(rows[kept]))
    assert "resampled" in data.notes[-1]
    assert np.abs(wrapped(data.angles - rows[::5, 2:])).max() < (0.01 if irregular else 1e-9)
    assert np.abs(data.u - rows[:, 1].reshape(-1, 5).mean(axis=1)).mean() < (0.2 if irregular else 1e-9)


def test_gaps_resets_and_nans_split_episodes_and_are_stated():
    rows = recorded().copy()
    rows[200, 1] = np.nan
    rows[500:, 0] += 3
    rows[800:, 0] -= rows[800, 0]
    rows[1100:, 2] -= 0.9
    data = qube_rt.import_data(write(np.insert(rows, 1300, rows[1300], axis=0)))
    assert np.diff(data.bounds).tolist() == [200, 299, 300, 300, 400]
    notes = " ".join(data.notes)
    for stated in ("missing or unreadable value", "data row 201", "gaps", "jumps in an angle", "repeated"):
        assert stated in notes


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda r: r[:5], {}, "5 rows"),
        (lambda r: r[::-1], {}, "does not rise"),
        (lambda r: r * [1000, 1, 1, 1], {}, "--time-unit"),
        (lambda r: r * [1, 1000, 1, 1], {}, "not the applied voltage"),
        (lambda r: r * [1, np.nan, 1, 1], {}, "100% of the rows have no number for u"),
        (lambda r: r, {"columns": "t,_,theta,alpha"}, "lacks a voltage"),
        (lambda r: r, {"columns": "t,u,theta,alpah"}, "Did you mean 'alpha'"),
        (lambda r: r, {"columns": "u=9"}, "no column '9'"),
        (lambda r: r, {"negate": "t"}, "signal to negate"),
        (lambda r: r, {"skip": 99}, "--skip"),
    ],
)
def test_bad_tables_say_why(spoil, options, message):
    with pytest.raises(qube_rt.InputError, match=message):
        qube_rt.import_data(write(spoil(recorded())), **options)


@pytest.mark.parametrize("name", ["a.mat", "a.npz", "a.csv", "a.xlsx"])
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04" + bytes(range(256)) * 4])
def test_junk_is_refused(name, content):
    Path(name).write_bytes(content)
    with pytest.raises(qube_rt.InputError, match=name):
        qube_rt.import_data(name)


@pytest.mark.parametrize(
    ("folder", "options", "mend", "remedy"),
    [
        ("servo2-fall-and-noise/train", {"columns": "u,theta,alpha,t"}, {"negate": "u"}, "--negate u"),
        (
            "servo2-swingup",
            {"columns": "cos_theta,sin_theta,cos_alpha,sin_alpha,_,_,u", "period": 0.01},
            {"negate": "u", "delay": 1},
            "--negate u --delay 1",
        ),
        ("servo1-balance", {"columns": "u=plant_input", "skip": 1}, {"negate": "alpha"}, "--negate alpha"),
    ],
)
def test_the_public_recordings(recordings, folder, options, mend, remedy):
    with pytest.raises(qube_rt.InputError, match=f"Use {remedy}\\."):
        qube_rt.import_data(recordings / folder, **options)
    data = qube_rt.import_data(recordings / folder, **options, **mend)
    assert len(data.episodes) == len(list((recordings / folder).glob("*.csv")))


def test_the_public_layouts(recordings):
    with pytest.raises(qube_rt.InputError, match="lacks a voltage u"):
        qube_rt.import_data(recordings / "layouts/servo3-position", columns="t,_,q")
    scopes = recordings / "layouts/simulink-scopes"
    assert len(qube_rt.import_data(scopes, join=True, columns="q=measured,u=data_vm", plant="disk")) == 501


@pytest.mark.parametrize("period", [0.005, 0.02])
def test_a_wrong_time_base_is_refused(period):
    with pytest.raises(qube_rt.InputError, match=r"time base|does not move like"):
        qube_rt.import_data(write(recorded()[:, 1:], NAMES[1:]), period=period)


def test_period_keeps_the_gaps_of_a_time_column_that_agrees_and_states_one_that_does_not():
    assert len(qube_rt.import_data(write(np.delete(recorded(), 700, axis=0)), period=0.01).episodes) == 2
    coarse = recorded().copy()
    coarse[:, 0] = coarse[:, 0] // 0.0156 * 0.0156
    data = qube_rt.import_data(write(coarse), period=0.01)
    assert_holds(data, recorded())
    assert "disagrees" in data.notes[0]


def test_a_command_from_before_saturation_needs_clip():
    rows = recorded().copy()
    rows[:, 1] *= 1 + 2 * (np.abs(rows[:, 1]) == 8)
    with pytest.raises(qube_rt.InputError, match="--clip"):
        qube_rt.import_data(write(rows))
    assert_holds(qube_rt.import_data("a.csv", clip=8), recorded())


def test_skip_drops_only_the_start_when_the_clock_restarts():
    rows = recorded().copy()
    rows[:700, 0] += 100
    assert len(qube_rt.import_data(write(rows), skip=1)) == 1400


def test_joined_files_must_share_their_times():
    rows = recorded()
    files = write(rows[:, :2], NAMES[:2]), write(rows[:, [0, 2, 3]] + [5, 0, 0], ("t", *NAMES[2:]), "b.csv")
    with pytest.raises(qube_rt.InputError, match="same times"):
        qube_rt.import_data(files, join=True)


def test_arrays_of_other_lengths_and_kinds():
    t, u, theta, alpha = (rows := recorded()).T
    np.savez("a.npz", t=t, u=u[:-1], theta=theta, alpha=alpha, meta={"by": "me"}, other=np.arange(99.0))
    data = qube_rt.import_data("a.npz")
    assert_holds(data.take([slice(0, 1499)]), rows[:-1])
    assert "other has 99 rows" in data.notes[0]


def test_a_data_set_keeps_its_plant_when_resampled():
    qube_rt.import_data(write(recorded("disk"), ("t", "u", "q")), plant="disk").save("disk.npz")
    assert qube_rt.import_data("disk.npz", resample=0.02).plant == "disk"
