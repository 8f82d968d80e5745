import numpy as np
import pytest

import qube_rt
from qube_rt.sim.uncertain import UncertainBatch


@pytest.mark.parametrize("period", [0.001, 0.01])
@pytest.mark.parametrize("ticks", [1, 300])
def test_a_step_after_a_rollout_sees_what_steps_alone_see(period, ticks):
    rolled, stepped = (qube_rt.Batch([qube_rt.make_rig("sim:disk")], period) for _ in range(2))
    rolled.rollout(np.full((1, ticks), 2.0))
    for _ in range(ticks):
        stepped.step(2.0)
    x = rolled.step(2.0)
    assert x == pytest.approx(stepped.step(2.0))


def test_a_step_after_a_long_rollout_estimates_the_true_speed():
    batch = qube_rt.Batch([qube_rt.make_rig("sim:disk")])
    true = batch.rollout(np.full((1, 200), 2.0))[0, -1, 1]
    assert true > 40
    assert batch.step(2.0)[0, 1] == pytest.approx(true, abs=0.31)  # one count a period


def test_a_rollout_with_model_errors_takes_every_tick_as_steps_do():
    rolled, stepped = (UncertainBatch(qube_rt.make_rig("sim:furuta"), None, 0.01, 3, 1.0) for _ in range(2))
    for batch in (rolled, stepped):
        batch.redraw(np.ones(3, bool), np.random.default_rng(0))
    u = np.random.default_rng(1).uniform(-10, 10, (3, 40))
    states = rolled.rollout(u)
    assert states.shape == (3, 40, 4)
    for tick in range(40):
        stepped.step(u[:, tick])
        assert np.array_equal(states[:, tick], stepped.state)
