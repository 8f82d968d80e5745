import math
from pathlib import Path

import numpy as np
import pytest
from scipy import signal

import qube_rt


def test_quansers_filter_is_tustins_50s_over_s_plus_50():
    run = qube_rt.run("pid", "sim:disk", fast=True, duration=2, reference="sine:1,1", estimator="quanser")
    expected = signal.lfilter(*signal.bilinear([50, 0], [1, 50], fs=100), run["q_raw"])
    assert run.x[:, 1] == pytest.approx(expected)


@pytest.mark.parametrize("period", [0.002, 0.01, 0.02])
def test_rates_pass_through_the_wrap_and_lag_as_stated(period):
    estimator = qube_rt.RateFilter()
    for t in np.arange(0, 1, period):
        x = estimator.estimate((t * t, 20 * t), period)
        assert abs(x[1]) <= math.pi
    assert x[2:] == pytest.approx([2 * (t - estimator.lag(period)), 20])


def test_a_cutoff_that_the_period_cannot_give_is_refused():
    options = {"fast": True, "duration": 0.5, "reference": 1, "estimator": qube_rt.RateFilter(1000)}
    with pytest.raises(qube_rt.InputError, match="at most 200 rad/s"):
        qube_rt.run("pid", "sim:disk", **options)
    run = qube_rt.run("pid", "sim:disk", period=0.001, **options)
    assert run.x[:, 1] == pytest.approx(
        signal.lfilter(*signal.bilinear([1000, 0], [1, 1000], fs=1000), run["q_raw"])
    )
    assert qube_rt.run("pid", "sim:disk", fast=True, duration=0.5, period=0.02).ok


def test_a_released_log_with_such_a_cutoff_replays_exactly():
    run = qube_rt.load(Path(__file__).parents[1] / "fixtures" / "log-1-cutoff-1000.mcap")
    assert (run.header.estimator["settings"]["cutoff"], run.header.period) == (1000, 0.01)
    assert np.ptp(run.x[:, 1]) > 1
    assert qube_rt.replay(run).same
