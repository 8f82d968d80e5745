from pathlib import Path

import numpy as np
import pytest
from parts import constant

import qube_rt
from qube_rt.models.data import smoothing
from qube_rt.models.data.dataset import around

FIXTURES = Path(__file__).parents[1] / "fixtures"


def numbered(lengths):
    """Each row's input is its own number."""
    rows = np.arange(float(sum(lengths)))
    return qube_rt.Dataset("disk", 0.01, rows[:, None], rows, np.cumsum([0, *lengths]))


@pytest.mark.parametrize("seed", range(10))
def test_splits_share_no_row_and_windows_stay_in_their_episode(seed):
    generator = np.random.default_rng(seed)
    data = numbered(generator.integers(10, 5000, generator.integers(1, 9)).tolist())
    rest, held = data.split(0.2, seed)
    assert sorted([*rest.u, *held.u]) == data.u.tolist()
    assert 0.03 < len(held) / len(data) < 0.45
    for part in (rest, held):
        windows = part.u[around(part.starts(3, 5), -3, 5)]
        assert (np.diff(windows) == 1).all()
        assert not np.isin(windows[:, 1:], data.bounds).any()


@pytest.mark.parametrize("period", [0.002, 0.01, 0.02])
def test_the_smoother_has_no_lag_and_its_input_filter_matches(period):
    u = np.random.default_rng(0).normal(size=300)
    rate = np.r_[0, np.cumsum(u * period)][:-1]
    angle = np.r_[0, np.cumsum(rate * period + u * period**2 / 2)][:-1]
    inner = slice(smoothing.margin(period), -smoothing.margin(period))
    matched = smoothing.matching_filter(u, period, held=True)
    assert smoothing.accelerations(angle, period)[inner] == pytest.approx(matched[inner], abs=1e-8)
    t = np.arange(300) * period
    assert smoothing.rates(t**2, period)[inner] == pytest.approx(2 * t[inner])


def test_a_truncated_log_gives_its_ticks_and_says_so(caplog):
    run = qube_rt.collect(duration=5, fast=True, log="run.mcap")
    Path("cut.mcap").write_bytes(Path("run.mcap").read_bytes()[:25_000])
    data = qube_rt.load_data("cut.mcap")
    assert len(data) > 150
    assert np.array_equal(data.u, run.u[: len(data)])
    assert "breaks off" in caplog.text


def test_readings_from_a_frozen_encoder_are_left_out():
    rig = qube_rt.make_rig("sim:disk", simulation={"faults": [{"at": 2.0, "kind": "frozen_encoder"}]})
    data = qube_rt.load_data(qube_rt.run(constant(3.0), rig, fast=True))
    assert len(data) > 100
    assert (np.diff(data.angles[:, 0]) > 0).all()


def test_different_plants_and_periods_do_not_mix_until_resampled():
    first = qube_rt.collect(duration=2, fast=True)
    fine = qube_rt.collect(duration=2, fast=True, period=0.005, log="fine.mcap")
    with pytest.raises(qube_rt.InputError, match="different plants"):
        qube_rt.load_data([first, qube_rt.collect("sim:disk", duration=2, fast=True)])
    with pytest.raises(qube_rt.InputError, match="different periods"):
        qube_rt.load_data([first, fine])
    assert len(qube_rt.load_data([first, qube_rt.import_data("fine.mcap")]).episodes) == 2


def test_files_round_trip_and_damage_is_named():
    data = numbered([20, 30])
    data.save("data")
    back = qube_rt.load_data("data")
    np.testing.assert_equal([back.angles, back.u, back.bounds], [data.angles, data.u, data.bounds])
    Path("cut").write_bytes(Path("data").read_bytes()[:-100])
    with pytest.raises(qube_rt.InputError, match="damaged"):
        qube_rt.load_data("cut")
    with pytest.raises(qube_rt.InputError, match="data set, not a model"):
        qube_rt.load_model("data")
    arrays = dict(np.load("data"))
    np.savez("new.npz", **arrays | {"qube_rt": str(arrays["qube_rt"]).replace('"format": 1', '"format": 2')})
    with pytest.raises(qube_rt.InputError, match="Upgrade"):
        qube_rt.load_data("new.npz")


def test_format_1_still_opens():
    data = qube_rt.load_data(FIXTURES / "data-1.npz")
    assert (data.plant, data.period, data.angles.shape) == ("furuta", 0.01, (200, 2))
    (score,) = qube_rt.score(FIXTURES / "dnn-1.npz", data, 20).rows
    assert score.rmse == pytest.approx({"theta": 0.003322, "alpha": 0.001421}, rel=1e-3)
