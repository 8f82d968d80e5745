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
