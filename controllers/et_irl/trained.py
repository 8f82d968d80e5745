"""What et-irl has learned, its file, and how it is carried over to other settings or another rig."""

import logging
import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from qube_rt.controllers.et_irl.critic import Features
from qube_rt.controllers.et_irl.learning import MIN_DATA, CriticState, Learner, RunningCost
from qube_rt.controllers.et_irl.losses import as_weak_prior
from qube_rt.controllers.et_irl.settings import Problem, Tuning
from qube_rt.controllers.lqr import default_weights
from qube_rt.rt_core.errors import InputError, number
from qube_rt.rt_core.io.store import About, Storable, Stored
from qube_rt.rt_core.log.run import Run
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.protocols import Setup
from qube_rt.rt_core.registry import PLANTS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

logger = logging.getLogger("qube_rt")

KIND = "et-irl"
SAME_GAIN = 0.02  # the training data is kept if a rig's g is within this share of the trained g
MIN_ARM_GAIN = (
    0.447  # of lqr's √Q: 1 V/rad on the Qube. With less, dry friction can walk the arm into its limit
)
REPLAYS = 200  # steps of policy iteration towards a new cost


@dataclass(frozen=True)
class TrainedIrl(Storable):
    """A learned critic. `g` is the input gain at zero, `file` where it was read from, and `run` its training."""

    plant: str
    period: float
    problem: Problem
    g: Array
    critic: CriticState = field(repr=False)
    origin: dict[str, Any] = field(default_factory=dict)
    file: Path | None = None
    run: Run | None = None

    @property
    def gain(self) -> Array:
        """K in u = −K x, near zero."""
        return Features(PLANTS[self.plant], self.problem).gain_map(self.g) @ self.critic.policy

    def plot(self) -> "Figure":
        from qube_rt.controllers.et_irl.plots import plot_learning

        if not self.run:
            raise InputError("only a critic that has just been trained has a run to plot")
        return plot_learning(self.run)

    def stored(self) -> Stored:
        details = vars(self.problem) | {
            side: [bound if math.isfinite(bound) else None for bound in getattr(self.problem, side)]
            for side in ("bounds", "lower")
        }
        arrays = {name: np.asarray(value) for name, value in vars(self.critic).items()}
        about = About(KIND, self.plant, self.period, self.origin, details)
        return Stored(about, arrays | {"g": self.g})

    @classmethod
    def from_stored(cls, stored: Stored, path: Path) -> "TrainedIrl":
        about, plant = stored.about, PLANTS[stored.about.plant]
        if about.kind != KIND:
            raise InputError(f"{path} holds a {about.kind}, not an {KIND}")
        arrays = {
            name: np.ascontiguousarray(a, np.float64).reshape(a.shape) for name, a in stored.arrays.items()
        }
        try:
            given = {name: about.details[name] for name in Problem.__dataclass_fields__}
            problem = Tuning.of(plant).problem.changed(plant.states, **given)
            features = Features(plant, problem)
            blank = vars(CriticState.blank(features, np.zeros(features.size), 1.0))
            for name, example in (blank | {"g": plant.joints}).items():
                if arrays[name].shape != np.shape(example):
                    raise InputError(f"its {name} has the wrong size")
            number("its g", (arrays["g"] if plant.has_motor else np.abs(arrays["g"])).min(), 1e-12)
            entries: dict[str, Any] = {
                name: arrays[name] if np.ndim(blank[name]) else number(name, arrays[name].item(), 0)
                for name in blank
            }
        except KeyError as error:
            raise InputError(f"{path} is damaged: it lacks {error}") from None
        except ValueError as error:
            raise InputError(f"{path} is damaged: {error}") from None
        return cls(plant.name, about.period, problem, arrays["g"], CriticState(**entries), about.origin, path)

    def adapted_to(self, setup: Setup, problem: Problem, g: Array) -> CriticState:
        """For a new cost the intervals are replayed. For new bounds or another g, only the policy is kept."""
        old, new = Features(PLANTS[self.plant], self.problem), Features(PLANTS[self.plant], problem)
        weights = (np.array(problem.Q) * np.square(new.slopes) / np.square(old.slopes)).tolist()
        cost, critic = RunningCost(old.cost(weights), problem.R, problem.rho), self.critic
        wanted, trained_for = [*weights, *cost[1:]], [*self.problem.Q, self.problem.R, self.problem.rho]
        if not np.allclose(wanted, trained_for, atol=0):
            critic = self._replayed(Learner(setup, self.problem, self.g), cost)
        same_bounds = (problem.bounds, problem.lower) == (self.problem.bounds, self.problem.lower)
        if same_bounds and np.allclose(g, self.g, rtol=SAME_GAIN, atol=0):
            return critic
        policy = critic.policy * self.g[0] / g[0] if same_bounds else np.zeros(new.size)
        policy = new.with_gain(policy, old.gain_map(self.g) @ critic.policy, g)
        return replace(CriticState.blank(new, policy, problem.R), balance=as_weak_prior(critic.balance))

    def _replayed(self, learner: Learner, cost: RunningCost) -> CriticState:
        learner.reset(self.critic)
        for _ in range(REPLAYS):
            learner.iterate(cost)
        plant = PLANTS[self.plant]
        weak = plant.has_pendulum and abs(learner.gain[0]) < MIN_ARM_GAIN * math.sqrt(
            default_weights(plant)[0]
        )
        if learner.refusals and weak:
            raise InputError(
                "for this Q, R and rho, et-irl finds no gain that is sure to keep the arm from its limit. "
                "Lower R or rho, or raise the first entry of Q"
            )
        if learner.refusals or learner.critic.seconds < MIN_DATA:
            logger.warning(
                "et-irl's data does not show the best policy for this Q, R and rho to be stable on this rig. "
                "It starts from the last gain that was shown to be stable, K = %s.",
                ", ".join(f"{entry:.3g}" for entry in learner.gain),
            )
        return learner.critic
