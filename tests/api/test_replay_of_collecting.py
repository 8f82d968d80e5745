import pytest

import qube_rt


@pytest.mark.parametrize(
    ("rig", "signal", "amplitude"),
    [("sim:furuta", "mix", None), ("sim:furuta", "mix", 3.0), ("sim:disk", "chirp", None)],
)
def test_a_collected_log_replays_with_nothing_named(rig, signal, amplitude):
    qube_rt.collect(rig, signal, duration=15, amplitude=amplitude, seed=4, fast=True, log="a.mcap")
    assert qube_rt.replay("a.mcap").same
    assert not qube_rt.replay("a.mcap", settings={"seed": 5, "amplitude": 1}).same


def test_a_log_that_only_names_its_controller_asks_for_one():
    run = qube_rt.run("pid", "sim:disk", duration=0.1, reference=1, fast=True)
    run.header.controller = {"name": "centring"}  # as between a study's trials on a real rig
    with pytest.raises(qube_rt.InputError, match="Name a controller"):
        qube_rt.replay(run)
    assert qube_rt.replay(run, "pid").same
