import math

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
