import math

import numpy as np
import pytest
from parts import Law, constant

import qube_rt
from qube_rt.sim.variation import start_state, varied


@pytest.mark.parametrize("plant", ["furuta", "disk", "link"])
def test_a_batch_sees_and_stops_as_the_loop_does(plant):
    rigs = [
        qube_rt.make_rig(f"sim:{plant}", vary=seed, limits={"speed": 4.0} if plant == "link" else {})
        for seed in range(4)
    ]
    law = Law(lambda obs: 9 * math.sin(1 + 2 * obs.t))
    runs = [qube_rt.run(law, rig, fast=True) for rig in rigs]
    batch = qube_rt.Batch(rigs)
    x = batch.reset()
    for tick in range(min(run.summary.ticks for run in runs) + 1):
        assert x == pytest.approx(np.array([run.x[tick] for run in runs]))
        u = 9 * math.sin(1 + 2 * tick / 100)
        assert batch.would_stop(x, u).tolist() == [run.summary.ticks == tick and not run.ok for run in runs]
        x = batch.step(u)
    assert not all(run.ok for run in runs)


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("amplifier", "amplifier_fault"),
        ("stall", "stall"),
        ("frozen_encoder", "frozen_encoder"),
        ("lost_device", "device_lost"),
    ],
)
def test_injected_faults(kind, cause):
    rig = qube_rt.make_rig(simulation={"faults": [{"at": 0.2, "kind": kind}]})
    run = qube_rt.run(rig=rig, fast=True)
    assert run.summary.cause == cause
    assert 0.19 <= run.summary.duration < 0.3


def test_a_push_delivers_its_impulse_even_between_ticks():
    push = {"at": 0.105, "torque": 100.0, "duration": 0.002}
    rig = qube_rt.make_rig(
        "sim:link", parameters={"M": 0, "D": 0}, simulation={"pushes": [push], "counts_per_turn": 0}
    )
    assert qube_rt.run(constant(0.0), rig, fast=True, duration=1).x[-1, 1] == pytest.approx(0.2)


def test_varied_rigs_span_the_trials_ranges_and_tell_the_controller_nothing():
    base = qube_rt.make_rig()
    rigs = [varied(base, seed) for seed in range(1000)]
    assert all((rig.parameters, rig.latency) == (base.parameters, base.latency) for rig in rigs)
    ranges = {"Jr": (0.8, 1.2), "Rm": (0.8, 1.2), "Jp": (0.95, 1.05)}
    for name, span in (ranges | dict.fromkeys(("br", "bp", "coulomb", "ks", "dead_band"), (0.5, 2))).items():
        ratios = [rig.true_parameters[name] / base.parameters[name] for rig in rigs]
        assert (min(ratios), max(ratios)) == pytest.approx(span, rel=0.01)
    assert np.ptp([rig.true_parameters["theta0"] for rig in rigs]) == pytest.approx(1, rel=0.01)
    assert np.ptp([rig.true_latency for rig in rigs]) == pytest.approx(0.004, rel=0.01)
    assert np.ptp([rig.simulation.alpha_offset for rig in rigs]) == pytest.approx(
        4 * math.tau / 2048, rel=0.01
    )
    assert np.ptp([start_state("furuta", seed)[0] for seed in range(1000)]) == pytest.approx(0.6, rel=0.01)
