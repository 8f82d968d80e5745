"""Integrating a plant's equations, and braking its first joint. dynamics.py compiles these anew for each plant.

`p` holds the plant's parameters in the order that it declares them, and `x` a state.
"""

import math
from typing import Any

import numpy as np

from qube_rt.rt_core.plant import Array, Joints

MAX_SUBSTEP = 0.0025
RESTITUTION = 0.3
LARGE_TORQUE = 1e3  # a torque so large that friction is negligible beside it
FREE_TRAVEL = 0.4  # beyond this fraction of the way to a hard stop, braking also pushes the arm back

# What dynamics.py fills in for each plant. Tuples keep the numbers in the processor's registers.
JOINTS = 0
ZEROS: Joints = ()
accelerations: Any = None  # (q, v, u, named parameters, push)
current: Any = None  # (u, rate, named parameters)
named: Any = None  # the parameters as attributes, from `p`
positions: Any = None  # from `x`
rates: Any = None  # from `x`
add_scaled: Any = None  # (a, scale, b) gives a + scale b
with_first: Any = None  # (a, first) gives `a` with another first entry
pushes: Any = None  # (on the first joint, on the second) gives a torque for each


def runge_kutta(p: Any, q: Joints, v: Joints, u: float, h: float, push: Joints) -> tuple[Joints, Joints]:
    w, a, dq, dv = v, ZEROS, ZEROS, ZEROS
    for reach, weight in ((0.0, h / 6), (h / 2, h / 3), (h / 2, h / 3), (h, h / 6)):
        r = add_scaled(q, reach, w)
        w = add_scaled(v, reach, a)
        a = accelerations(r, w, u, p, push)
        dq, dv = add_scaled(dq, weight, w), add_scaled(dv, weight, a)
    return add_scaled(q, 1.0, dq), add_scaled(v, 1.0, dv)


def rebound(p: Any, q: Joints, v: Joints) -> Joints:
    """The rates after the first joint hits a stop. An impulse moves the joints in the same ratio as a torque does."""
    pushed = accelerations(q, v, 0.0, p, pushes(LARGE_TORQUE, 0.0))
    effect = add_scaled(pushed, -1.0, accelerations(q, v, 0.0, p, ZEROS))
    if not 0 < abs(effect[0]) < math.inf:  # the input does not act on this joint
        effect = with_first(ZEROS, 1.0)
    rebounded: Joints = add_scaled(v, -(1 + RESTITUTION) * v[0] / effect[0], effect)
    return rebounded


def integrate(p: Array, x: Array, u: float, span: float, hard_stop: float, push: Joints) -> bool:
    """Move `x` on by `span` seconds. Returns whether the first joint met a hard stop."""
    parameters, q, v = named(p), positions(x), rates(x)
    steps = math.ceil(span / MAX_SUBSTEP - 1e-9)
    touched = False
    for _ in range(steps):
        q, v = runge_kutta(parameters, q, v, u, span / steps, push)
        if abs(q[0]) > hard_stop:
            touched, q = True, with_first(q, math.copysign(hard_stop, q[0]))
            if q[0] * v[0] > 0:
                v = rebound(parameters, q, v)
    for joint in range(JOINTS):
        x[joint], x[JOINTS + joint] = q[joint], v[joint]
    return touched


def step(
    p: Array,
    x: Array,
    inputs: Array,
    u: float,
    latency: float,
    period: float,
    hard_stop: float,
    push0: float,
    push1: float,
) -> bool:
    """One period in which `u` arrives `latency` late. `inputs` remembers the last writes, newest first."""
    for age in range(len(inputs) - 1, 0, -1):
        inputs[age] = inputs[age - 1]
    inputs[0] = u
    whole, push = int(latency / period + 1e-9), pushes(push0, push1)
    part = max(latency - whole * period, 0.0)
    touched = part > 0 and integrate(p, x, inputs[whole + 1], part, hard_stop, push)
    return integrate(p, x, inputs[whole], period - part, hard_stop, push) or touched


def rollout(
    p: Array,
    x: Array,
    inputs: Array,
    u: Array,
    latency: Array,
    period: float,
    hard_stop: float,
    torques: Array,
) -> tuple[Array, Array]:
    """`step` for each rig and each column of `u`. Returns the states after each, and which rigs met a stop."""
    states = np.empty((u.shape[0], u.shape[1], x.shape[1]))
    touched = np.zeros(u.shape[0])
    for rig in range(u.shape[0]):
        own_p, own_x, own_inputs = p[rig], x[rig], inputs[rig]
        on0, on1 = torques[rig, 0], torques[rig, -1]
        for tick in range(u.shape[1]):
            if step(own_p, own_x, own_inputs, u[rig, tick], latency[rig], period, hard_stop, on0, on1):
                touched[rig] = 1.0
            for index in range(x.shape[1]):
                states[rig, tick, index] = own_x[index]
    return states, touched


def motor_current(p: Array, u: float, rate: float) -> float:
    return float(current(u, rate, named(p)))


def accelerations_at(p: Array, x: tuple[float, ...], u: float, push0: float, push1: float) -> Joints:
    found: Joints = accelerations(positions(x), rates(x), u, named(p), pushes(push0, push1))
    return found


def braking_input(
    gain: float, return_rate: float, stiffness: float, hard_stop: float, angle: float, rate: float
) -> float:
    overhang = max(0.0, abs(angle) - FREE_TRAVEL * hard_stop)
    return -gain * (rate + return_rate * math.copysign(overhang, angle)) - stiffness * angle


def braking_reach(p: Array, design: Array, x: Array, applied: float, request: float) -> float:
    """The first joint's largest angle if `request` follows `applied` for one more period and braking follows that."""
    gain, return_rate, stiffness, hard_stop, limit, strength = design[:6]
    period, latency, rate_lag, span, steps, whirling = design[6:]
    parameters, q, v = named(p), positions(x), rates(x)
    if abs(v[-1]) > whirling:
        return math.inf
    v = add_scaled(v, rate_lag, accelerations(q, v, applied, parameters, ZEROS))
    q, v = runge_kutta(parameters, q, v, applied, latency, ZEROS)
    q, v = runge_kutta(parameters, q, v, request, period, ZEROS)
    reach: float = abs(q[0])
    for _ in range(int(steps)):
        u = max(-limit, min(limit, braking_input(gain, return_rate, stiffness, hard_stop, q[0], v[0])))
        q, v = runge_kutta(parameters, q, v, strength * u, span, ZEROS)
        reach = max(reach, abs(q[0]))
    return reach


def braking_reaches(p: Array, design: Array, x: Array, applied: Array, request: Array) -> Array:
    reaches = np.empty(len(x))
    for rig in range(len(x)):
        reaches[rig] = braking_reach(p, design, x[rig], applied[rig], request[rig])
    return reaches
