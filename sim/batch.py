"""Many simulated rigs at once, with the loop's own estimator, latency and limits."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qube_rt.models.physics.brake import ModelBrake
from qube_rt.models.physics.dynamics import input_memory
from qube_rt.models.physics.parameters import pack_truth
from qube_rt.models.prediction import LearnedModel
from qube_rt.rt_core.control.estimator import RateFilter
from qube_rt.rt_core.errors import InputError, number
from qube_rt.rt_core.plant import PERIODS, Array
from qube_rt.rt_core.protocols import Setup
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig
from qube_rt.rt_core.safety.machine import excess
from qube_rt.sim.learned import learned_motion
from qube_rt.sim.sensing import count_sizes, quantise


def _finite(name: str, values: ArrayLike, shape: tuple[int, ...] | None = None) -> Array:
    with suppress(OverflowError, TypeError, ValueError):
        array = np.asarray(values, dtype=np.float64)
        if np.isfinite(array).all():
            return array if shape is None else np.broadcast_to(array, shape)
    raise InputError(f"{name} needs finite numbers{f' that fit the shape {shape}' if shape else ''}")


class Batch:
    """Many simulated rigs stepped together, with the loop's own estimator, latency and voltage limit.

    Arrays have a row for each rig. Pushes, faults and parameter changes are not simulated.

    Args:
        rigs: From `make_rig`, all of one plant, or InputError is raised. The first sets the limits and the encoder.
        period: The sample period, in s.
        model: A learned model to simulate in place of the equations.

    Attributes:
        state: The true states.
        touched_hard_stop: Which rigs have met a hard stop since they were reset.
    """

    def __init__(self, rigs: Sequence[Rig], period: float = 0.01, model: LearnedModel | None = None) -> None:
        plants = {(rig.plant, rig.simulation.model) if isinstance(rig, Rig) else None for rig in rigs}
        if len(plants) != 1 or None in plants:
            raise InputError("a batch needs a list of rigs from make_rig(), all of the same plant")
        self.setup = Setup.of(rigs[0], number("the period, in seconds,", period, *PERIODS))
        self._brake = ModelBrake(self.setup)
        self._counts = count_sizes(rigs[0])
        self._dynamics = pack_truth(rigs[0])[0]
        self._p = np.array([pack_truth(rig)[1] for rig in rigs])
        self._latency = np.array([rig.true_latency for rig in rigs], dtype=np.float64)
        self._offsets = (0.0, np.array([rig.simulation.alpha_offset for rig in rigs]), 0.0, 0.0)
        self._inputs = np.zeros((len(rigs), input_memory(self._latency.max(), period)))
        self._learned = learned_motion(rigs[0], period, len(rigs), model)
        if self._learned:
            self._inputs = self._learned.inputs
        self._estimator = RateFilter[Array]().for_plant(self.setup.plant)
        self.state = np.tile(PLANTS[rigs[0].plant].rest, (len(rigs), 1))
        self.touched_hard_stop = np.zeros(len(rigs), dtype=bool)
        self.reset()

    def reset(self, x0: ArrayLike | None = None) -> Array:
        """Start from `x0`, one state or one for each rig. Returns the estimated states."""
        self._estimator.reset()
        self._observe()
        return self.restart(np.ones(len(self.state), bool), self.setup.plant.rest if x0 is None else x0)

    def restart(self, which: NDArray[np.bool_], x0: ArrayLike) -> Array:
        """Reset only the rigs in this mask. Returns their estimated states."""
        self.state[which] = _finite("x0", x0, self.state[which].shape)
        self._inputs[which], self.touched_hard_stop[which] = 0.0, False
        if self._learned:
            self._learned.hidden[which] = 0.0
        return self._estimator.restart(which, self._angles(self.state))

    def step(self, u: ArrayLike) -> Array:
        """Advance one period, with one voltage for all or for each. Returns the states that a controller would see."""
        self._advance(self._clamped(_finite("u", u, (len(self.state),)))[:, None])
        return self._observe()

    def rollout(self, u: ArrayLike) -> Array:
        """Apply `u[rig, tick]` in open loop. Returns the true `states[rig, tick]` after each tick.

        The estimator is kept up to date, so `step` may go on from here.
        """
        u = _finite("u", u)
        if u.ndim != 2 or len(u) != len(self.state):
            raise InputError(f"u needs a row of finite voltages for each of the {len(self.state)} rigs")
        states = self._advance(self._clamped(u))
        for tick in range(states.shape[1])[-self._estimator.memory(self.setup.period) :]:
            self._estimator.estimate(self._angles(states[:, tick]), self.setup.period)
        return states

    def _clamped(self, u: ArrayLike) -> Array:
        limit = self.setup.limits.voltage
        return np.ascontiguousarray(np.clip(u, -limit, limit, dtype=np.float64))

    def _advance(self, u: Array) -> Array:
        """Apply `u[rig, tick]` as it is, and return the true states."""
        if self._learned:
            states = np.empty((*u.shape, self.state.shape[1]))
            for tick, volts in enumerate(u.T):
                self.touched_hard_stop |= self._learned.step(self.state, volts)
                states[:, tick] = self.state
            return states
        period, hard_stop, pushes = self.setup.period, self.setup.limits.hard_stop, np.zeros((len(u), 1))
        states, touched = self._dynamics.rollout(
            self._p, self.state, self._inputs, u, self._latency, period, hard_stop, pushes
        )
        self.touched_hard_stop |= touched > 0
        return states

    def would_stop(self, x: Array, u: ArrayLike) -> NDArray[np.bool_]:
        """For which rigs the loop would stop, given the estimated states `x` and the requests `u`."""
        requests = self._clamped(np.broadcast_to(u, len(x)))
        overruns = self._brake.reaches(x, self._inputs[:, 0].copy(), requests) - self._brake.allowed
        past = excess(self.setup.limits, x[:, 0], x[:, len(self.setup.plant.joints)])
        return np.asarray(np.max([overruns, *past], axis=0) > 0)

    def _angles(self, state: Array) -> list[Array]:
        joints = range(len(self.setup.plant.joints))
        return [quantise(state[:, joint] + self._offsets[joint], self._counts[joint]) for joint in joints]

    def _observe(self) -> Array:
        return np.column_stack(self._estimator.estimate(self._angles(self.state), self.setup.period))
