"""The one compiled definition of the plants' motion. docs/simulator.md has the equations.

A plant is a `kind` and a parameter vector `p`, both from `parameters.py`. Everything that calls
these functions from compiled code lives here, because numba's cache tracks only one file.
"""

import math
from typing import TypeAlias

import numpy as np

from qube_rt.models.compiled import compiled, inlined
from qube_rt.rt_core.plant import GRAVITY, Array

FURUTA, DISK, LINK, UMLAUFT = range(4)
MAX_SUBSTEP = 0.0025
STICKING_TIME = 0.004  # dry friction halts a slow joint within about this long, and then holds it
RESTITUTION = 0.3
# Beyond this share of the way to a hard stop, braking also pushes the arm back, at this many 1/s.
FREE_TRAVEL, RETURN_RATE = 0.4, 6.0
FORESIGHT_STEP, FORESIGHT_STEPS = 0.0125, 28
# A pendulum this fast in rad/s, and in rad a tick, throws the arm faster than a sampled brake can follow.
OVERPOWERING_WHIRL, WHIRL_PER_TICK = 40.0, 0.8

State: TypeAlias = tuple[float, float, float, float]


@inlined
def _current(resistance: float, km: float, dead_band: float, u: float, rate: float) -> float:
    return (math.copysign(max(abs(u) - dead_band, 0.0), u) - km * rate) / resistance


@inlined
def _with_dry_friction(torque: float, inertia: float, rate: float, coulomb: float) -> float:
    return torque - min(coulomb, max(-coulomb, torque + inertia * rate / STICKING_TIME))


@compiled
def motor_current(kind: int, p: Array, u: float, rate: float) -> float:
    return 0.0 if kind >= LINK else _current(p[0], p[1], p[2], u, rate)


@inlined
def accelerations(
    kind: int, p: Array, q0: float, q1: float, v0: float, v1: float, u: float, push0: float, push1: float
) -> tuple[float, float]:
    """Of both joints, from angles `q`, rates `v` and outside torques. One-joint plants ignore the second."""
    if kind == UMLAUFT:
        drift = 1 - math.sin(q0) + 0.5 / (1 + math.exp(-v0 / 10))
        return drift + (1 + 0.5 * math.sin(v0 / 2)) * u + push0, 0.0
    if kind == LINK:
        inertia, mass, length, damping = p[0], p[1], p[2], p[3]
        return (u + push0 - mass * GRAVITY * length * math.sin(q0) - damping * v0) / inertia, 0.0
    coulomb, inertia, damping = p[3], p[4], p[5]
    torque = p[1] * _current(p[0], p[1], p[2], u, v0) - damping * v0 + push0
    if kind == DISK:
        return _with_dry_friction(torque, inertia, v0, coulomb) / inertia, 0.0
    jp, mp, r, length, bp, ks, theta0 = p[6], p[7], p[8], p[9], p[10], p[11], p[12]
    s, c, m = math.sin(q1), math.cos(q1), mp * r * length
    on_arm = torque - 2 * jp * s * c * v0 * v1 - m * s * v1 * v1 - ks * (q0 - theta0)
    on_pendulum = jp * s * c * v0 * v0 + mp * GRAVITY * length * s - bp * v1 + push1
    # Eliminate α'' from the two equations.
    lever = m * c / jp
    inertia += jp * s * s - m * c * lever
    arm = _with_dry_friction(on_arm + lever * on_pendulum, inertia, v0, coulomb) / inertia
    return arm, on_pendulum / jp + lever * arm


@compiled
def _runge_kutta(kind: int, p: Array, x: State, u: float, h: float, push0: float, push1: float) -> State:
    q0, q1, v0, v1 = x
    w0, w1, a0, a1 = v0, v1, 0.0, 0.0
    dq0 = dq1 = dv0 = dv1 = 0.0
    for reach, weight in ((0.0, h / 6), (h / 2, h / 3), (h / 2, h / 3), (h, h / 6)):
        r0, r1 = q0 + reach * w0, q1 + reach * w1
        w0, w1 = v0 + reach * a0, v1 + reach * a1
        a0, a1 = accelerations(kind, p, r0, r1, w0, w1, u, push0, push1)
        dq0, dq1, dv0, dv1 = dq0 + weight * w0, dq1 + weight * w1, dv0 + weight * a0, dv1 + weight * a1
    return q0 + dq0, q1 + dq1, v0 + dv0, v1 + dv1


@inlined
def _unpack(x: Array) -> State:
    return (x[0], x[1], x[2], x[3]) if len(x) == 4 else (x[0], 0.0, x[1], 0.0)


@compiled
def integrate(
    kind: int, p: Array, x: Array, u: float, span: float, hard_stop: float, push0: float, push1: float
) -> bool:
    """Move `x` on by `span` seconds. Returns whether the arm met a hard stop."""
    joints = len(x) // 2
    q0, q1, v0, v1 = _unpack(x)
    steps = math.ceil(span / MAX_SUBSTEP - 1e-9)
    touched = False
    for _ in range(steps):
        q0, q1, v0, v1 = _runge_kutta(kind, p, (q0, q1, v0, v1), u, span / steps, push0, push1)
        if abs(q0) > hard_stop:
            touched, q0 = True, math.copysign(hard_stop, q0)
            if q0 * v0 > 0:
                kick = -(1 + RESTITUTION) * v0
                v0 += kick
                if kind == FURUTA:  # the blow is on the arm, so the pendulum keeps its momentum
                    v1 += kick * p[7] * p[8] * p[9] * math.cos(q1) / p[6]
    x[0], x[joints] = q0, v0
    if joints == 2:
        x[1], x[3] = q1, v1
    return touched


@compiled
def step(
    kind: int,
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
    whole = int(latency / period + 1e-9)
    part = max(latency - whole * period, 0.0)
    touched = part > 0 and integrate(kind, p, x, inputs[whole + 1], part, hard_stop, push0, push1)
    return integrate(kind, p, x, inputs[whole], period - part, hard_stop, push0, push1) or touched


def input_memory(latency: float, period: float) -> int:
    """How long `step` needs its `inputs` to be."""
    return int(latency / period + 1e-9) + 2


@compiled
def rollout(
    kind: int,
    p: Array,
    x: Array,
    inputs: Array,
    u: Array,
    latency: Array,
    period: float,
    hard_stop: float,
    pushes: Array,
) -> tuple[Array, Array]:
    """`step` for each rig and each column of `u`. Returns the states after each, and who met a stop."""
    states = np.empty((u.shape[0], u.shape[1], x.shape[1]))
    touched = np.zeros(u.shape[0])
    for rig in range(u.shape[0]):
        own_p, own_x, own_inputs = p[rig], x[rig], inputs[rig]
        on0, on1 = pushes[rig, 0], pushes[rig, -1]
        for tick in range(u.shape[1]):
            if step(kind, own_p, own_x, own_inputs, u[rig, tick], latency[rig], period, hard_stop, on0, on1):
                touched[rig] = 1.0
            for index in range(x.shape[1]):
                states[rig, tick, index] = own_x[index]
    return states, touched


@compiled
def braking_input(gain: float, hard_stop: float, angle: float, rate: float) -> float:
    overhang = max(0.0, abs(angle) - FREE_TRAVEL * hard_stop)
    return -gain * (rate + RETURN_RATE * math.copysign(overhang, angle))


@compiled
def braking_reach(kind: int, p: Array, design: Array, x: Array, applied: float, request: float) -> float:
    """The arm's largest angle if `request` follows `applied` for one more period and braking follows that."""
    gain, hard_stop, limit, period, latency, rate_lag = design
    q0, q1, v0, v1 = _unpack(x)
    if abs(v1) > max(OVERPOWERING_WHIRL, WHIRL_PER_TICK / period):
        return math.inf
    a0, a1 = accelerations(kind, p, q0, q1, v0, v1, applied, 0.0, 0.0)
    state = _runge_kutta(
        kind, p, (q0, q1, v0 + a0 * rate_lag, v1 + a1 * rate_lag), applied, latency, 0.0, 0.0
    )
    state = _runge_kutta(kind, p, state, request, period, 0.0, 0.0)
    reach = abs(state[0])
    for _ in range(FORESIGHT_STEPS):
        u = max(-limit, min(limit, braking_input(gain, hard_stop, state[0], state[2])))
        state = _runge_kutta(kind, p, state, u, FORESIGHT_STEP, 0.0, 0.0)
        reach = max(reach, abs(state[0]))
    return reach


@compiled
def braking_reaches(kind: int, p: Array, design: Array, x: Array, applied: Array, request: Array) -> Array:
    reaches = np.empty(len(x))
    for rig in range(len(x)):
        reaches[rig] = braking_reach(kind, p, design, x[rig], applied[rig], request[rig])
    return reaches


@compiled
def accelerations_along(kind: int, p: Array, x: Array, u: float) -> Array:
    """For each row of `x`, one column a joint."""
    result = np.empty((len(x), 2))
    for row in range(len(x)):
        q0, q1, v0, v1 = _unpack(x[row])
        result[row, 0], result[row, 1] = accelerations(kind, p, q0, q1, v0, v1, u, 0.0, 0.0)
    return result[:, : x.shape[1] // 2]
