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


@pytest.mark.parametrize(
    ("estimator", "period", "cutoff", "warned"),
    [
        (qube_rt.RateFilter(1000), 0.01, 200, True),
        (qube_rt.RateFilter(1000), 0.001, 1000, False),
        (qube_rt.RateFilter(200), 0.02, 100, True),
        ("quanser", 0.05, 40, True),
        ("quanser", 0.01, 50, False),
    ],
)
def test_the_log_holds_the_cutoff_that_was_used(estimator, period, cutoff, warned, caplog):
    options = {"fast": True, "duration": 0.5, "reference": 1, "log": "run.mcap"}
    run = qube_rt.load(qube_rt.run("pid", "sim:disk", period=period, estimator=estimator, **options).log)
    assert run.header.estimator["settings"]["cutoff"] == cutoff
    assert (f"cutoff is {cutoff} rad/s" in caplog.text) == warned
    tustin = signal.bilinear([cutoff, 0], [1, cutoff], fs=1 / period)
    assert run.x[:, 1] == pytest.approx(signal.lfilter(*tustin, run["q_raw"]), abs=1e-9)
    assert qube_rt.replay(run).same


def test_a_released_log_with_such_a_cutoff_replays_exactly():
    run = qube_rt.load(Path(__file__).parents[1] / "fixtures" / "log-1-cutoff-1000.mcap")
    assert (run.header.estimator["settings"]["cutoff"], run.header.period) == (1000, 0.01)
    assert np.ptp(run.x[:, 1]) > 1
    assert qube_rt.replay(run).same
