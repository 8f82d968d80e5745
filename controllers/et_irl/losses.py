"""The input that is lost on its way to the first joint: to the dead band, dry friction and a steady load.

No smooth critic can represent these discontinuities, and left in the data they bias the learned gain by a seventh.
So they are fitted to the joint's momentum balance over the same intervals, and subtracted from the input.
"""

import numpy as np

from qube_rt.controllers.et_irl.bellman import solve
from qube_rt.models.compiled import compiled
from qube_rt.rt_core.plant import Array

# The momentum balance has a term for each loss, then one for each state, and last the input that they explain.
STEADY, ANGLE = 2, 3
ENOUGH = 2.0  # s of data before the fitted load is used. Intervals with a large state count for less
PRIOR = 0.02  # the weight of the prior that nothing is lost, in s of data


def blank_balance(states: int) -> Array:
    return np.zeros((ANGLE + states + 1, ANGLE + states + 1))


def seconds_in(balance: Array) -> float:
    return float(balance[STEADY, STEADY])


def as_weak_prior(balance: Array) -> Array:
    """The same fit, with so little weight that new data soon overrules it."""
    return balance * min(1.0, 1.5 * ENOUGH / (seconds_in(balance) or 1.0))


@compiled
def add_tick(terms: Array, before: Array, after: Array, losses: Array, dt: float) -> float:
    """Extend an interval's `terms` between two of the smoother's samples. Returns the effective input."""
    states = len(terms) - ANGLE - 1
    middle = (before + after) / 2
    u, steps = middle[-3], (middle[-2], middle[-1], 1.0)
    terms[-1] += u * dt - (after[states // 2] - before[states // 2]) / middle[states]
    for i in range(ANGLE):
        terms[i] += steps[i] * dt
        u -= steps[i] * losses[i]
    for i in range(states):
        terms[ANGLE + i] += middle[i] * dt
    return float(u)


@compiled
def add_interval(balance: Array, terms: Array, forgetting: float, weight: float) -> None:
    for i in range(len(terms)):
        for j in range(len(terms)):
            balance[i, j] = forgetting * balance[i, j] + weight * terms[i] * terms[j]


@compiled
def fit_losses(balance: Array) -> Array:
    """Each term's coefficient, in units of the input."""
    system = balance[:-1].copy()
    for i in range(len(system)):
        system[i, i] += PRIOR if i < ANGLE else 1e-9
    return solve(system)
