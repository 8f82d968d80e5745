"""A Koopman model as the solver's model. It is lifted afresh at each step."""

from typing import NamedTuple

import numpy as np

from qube_rt.controllers.mpc.model import Model, Source
from qube_rt.models.koopman.lifting import Basis, lift_one
from qube_rt.models.koopman.rig_model import KoopmanModel
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.protocols import Setup

WORK_PER_FUNCTION = 30

JOINTS = 0  # solver.py fills it in


class Lifted(NamedTuple):
    """Each rate changes by `changes[joint]` times the functions, which are first clipped to ±`caps`."""

    basis: Basis
    changes: Array
    caps: Array
    monomials: Array  # scratch, like the rest
    shapes: Array
    functions: Array


def source(model: KoopmanModel, setup: Setup) -> Source:
    koopman, joints = model.koopman, len(setup.plant.joints)
    basis, layout = koopman.basis, koopman.layout
    if layout.delays or not layout.input_delays:
        raise InputError("mpc's state holds past inputs but no past states. Fit the model without --delays")
    if setup.plant.wraps and (koopman.form == "linear" or not basis.harmonics or len(basis.centres)):
        raise InputError(
            "this Koopman model cannot describe a whole turn. Fit the bilinear or nonlinear form, "
            "with harmonics and without --centres"
        )
    changes = (koopman.weights - np.eye(*koopman.weights.shape))[joints : 2 * joints].copy()
    scratch = (np.zeros(size) for size in (len(basis.parent), basis.shape.max() + 1, len(basis.shape)))
    # Its rates are backward differences, so a step's whole change in them moves the positions.
    data, work = Lifted(basis, changes, koopman.caps, *scratch), WORK_PER_FUNCTION * len(basis.shape)
    return Source((__name__,), data, memory=layout.input_delays, blend=1.0, difference=1e-4, work=work)


def change(model: Model, x: Array, out: Array) -> None:
    lifted = model.data
    functions, caps = lifted.functions, lifted.caps
    lift_one(lifted.basis, x, lifted.monomials, lifted.shapes, functions)
    for joint in range(JOINTS):
        total = 0.0
        for j in range(len(functions)):
            total += lifted.changes[joint, j] * min(caps[j], max(-caps[j], functions[j]))
        out[joint] = total
