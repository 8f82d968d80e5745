import numpy as np
import pytest

import qube_rt
from qube_rt.controllers.excitation import SIGNALS
from qube_rt.models.data.coverage import coverage


def causes(run):
    return [event.cause for event in run.events if event.cause]


@pytest.mark.parametrize("signal", SIGNALS)
@pytest.mark.parametrize(
    ("plant", "seed", "duration"),
    [("furuta", 50, 600), ("furuta", 51, 600), ("disk", 52, 100), ("link", 53, 100)],
)
def test_each_signal_runs_on_varied_rigs_with_no_stop(signal, plant, seed, duration):
    run = qube_rt.collect(
        qube_rt.make_rig(f"sim:{plant}", vary=seed), signal, duration=duration, fast=True, seed=seed
    )
    assert causes(run) == ["finished"]
    assert np.ptp(run.x[:, 0]) > 0.5


def test_a_hot_motor_is_rested_before_it_trips():
    run = qube_rt.collect(
        signal="noise", amplitude=8, rig=qube_rt.make_rig(limits={"current": 0.3}), fast=True
    )
    assert causes(run) == ["finished"]
    assert 0.8 < run["heat"].max() < 0.9
    assert 0.1 < run["resting"].mean() < 0.9


def test_the_mix_covers_what_the_sine_does_not():
    limits = qube_rt.make_rig().limits
    mix, sine = (
        coverage(qube_rt.load_data(qube_rt.collect(signal=s, fast=True)), limits) for s in ("mix", "sine")
    )
    assert mix.time["upright"] > 25 > sine.time["upright"]
    assert min(mix.cells.values()) > 0.85 > min(sine.cells.values())


def test_after_a_limit_trip_it_rests_unpowered_and_goes_on():
    rig = qube_rt.make_rig(simulation={"pushes": [{"at": 5, "torque": 0.06, "duration": 0.1, "on": "arm"}]})
    run = qube_rt.collect(rig, "noise", duration=40, fast=True, log="run.mcap")
    assert causes(run) == ["arm_limit", "finished"]
    assert run.ok
    assert qube_rt.load("run.mcap").summary == run.summary
    assert not run.u[run["mode"] == 2].any()
    first, second = qube_rt.load_data(run).episodes
    assert second.stop - second.start > first.stop > 500


def test_a_fault_ends_it_for_good():
    rig = qube_rt.make_rig(simulation={"faults": [{"at": 5, "kind": "frozen_encoder"}]})
    assert causes(qube_rt.collect(rig, fast=True)) == ["frozen_encoder"]


def test_free_swings_go_on_from_rest():
    run = qube_rt.collect(qube_rt.make_rig(parameters={"bp": 1e-4}), "free", duration=60, fast=True)
    assert np.abs(run.u[-800:]).max() > 2


@pytest.mark.parametrize("signal", SIGNALS)
def test_a_given_amplitude_is_a_cap(signal):
    assert 0 < np.abs(qube_rt.collect(signal=signal, amplitude=0.3, duration=20, fast=True).u).max() <= 0.3
