"""The stabilising gain that a training starts from."""

from qube_rt.controllers.et_irl.settings import Tuning
from qube_rt.controllers.lqr import default_weights, design
from qube_rt.rt_core.protocols import Setup

EFFORT = 4.0  # lqr's R. It makes the gain softer than the one that is to be learned


def stabilising_gain(setup: Setup) -> list[float]:
    """The plant's declared one, or else a soft LQR for the rig's equations."""
    declared = Tuning.of(setup.plant).start
    return list(declared or design(setup, list(default_weights(setup.plant)), EFFORT)["K"])
