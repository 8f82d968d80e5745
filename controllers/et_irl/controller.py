"""et-irl: the critic's policy, applied at events and held between them, while the critic learns."""

import math
from collections.abc import Sequence
from operator import mul, sub
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from qube_rt.controllers.et_irl.critic import Features, dot
from qube_rt.controllers.et_irl.fence import Fence
from qube_rt.controllers.et_irl.learning import CriticState, Learner, RunningCost
from qube_rt.controllers.et_irl.probing import Probe
from qube_rt.controllers.et_irl.progress import Progress
from qube_rt.controllers.et_irl.sensing import DriftObserver, InputPath, Smoother
from qube_rt.controllers.et_irl.settings import MAX_WEIGHT, Problem, Tuning
from qube_rt.controllers.et_irl.trained import KIND, TrainedIrl
from qube_rt.controllers.shipped import load_shipped
from qube_rt.controllers.swingup.controller import SwingUp
from qube_rt.controllers.swingup.pendulum import why_no_swing_up
from qube_rt.controllers.swingup.rocking import Rocking, needs_rocking
from qube_rt.models.physics.linear import SmoothModel
from qube_rt.rt_core.bus.live_parameters import POSITIVE
from qube_rt.rt_core.errors import InputError, number, unknown, vector, whole_number
from qube_rt.rt_core.io.store import check_fits
from qube_rt.rt_core.plant import Array, Plant, wrap
from qube_rt.rt_core.protocols import Observation, Setup

RULES = ("least-squares", "gradient")
# Angles and times are for the Qube. Other plants' are in proportion to their own scales.
MAX_LEARNING_ALPHA = 0.3  # rad of α, past which the pendulum is too far from linear to learn from
# Probing waits until |α| (rad), the arm and the heat (shares of their limits) have been under these for a time (s).
PROBE_ALPHA, PROBE_ARM, PROBE_HEAT, PROBE_WAIT = 0.2, 0.65, 0.8, 0.5
MAX_BARRIER_LOOP_GAIN = 0.5  # the barrier may not raise a policy's loop gain above this
MAX_TRIGGER_SLACK = 2.0  # the trigger caps zᵀQz at R (this × the feedback input)²
MAX_PENDULUM_RHO = 5.0  # 1/s. Beyond it the gain is stable only in theory, and too weak for dry friction
SETTLED = 0.1  # share of the first rate's scale, below which the integral action runs


class EtIrl:
    """docs/et-irl.md explains the settings. Without `trained` or `K` it takes the shipped critic for the plant."""

    live: ClassVar = {
        "trigger": (0, 1),
        "learn": (0, 1),
        "probe": POSITIVE,
        "Q": (0, MAX_WEIGHT),
        "R": (1 / MAX_WEIGHT, MAX_WEIGHT),
    }
    trained_type = TrainedIrl

    @staticmethod
    def unsuited_to(plant: Plant) -> str | None:
        if plant.has_pendulum:
            return why_no_swing_up(KIND, plant)
        if len(plant.joints) == 1:
            return None
        return (
            f"{KIND} suits a single joint, or a pendulum on a cart or an arm that is to be held upright. "
            f"The {plant.name} is neither. Try lqr or mpc"
        )

    def __init__(
        self,
        trained: TrainedIrl | None = None,
        K: Sequence[float] | None = None,
        Q: Sequence[float] | None = None,
        R: float | None = None,
        rho: float | None = None,
        bounds: Sequence[float] | float | str | None = None,
        lower: Sequence[float] | float | str | None = None,
        trigger: float = 0.1,
        learn: bool = True,
        rule: str = RULES[0],
        rate: float = 0.9,
        tolerance: float = 0.005,
        probe: float = 0.0,
        seed: int = 0,
        fence: bool = True,
        remember: bool = False,
    ) -> None:
        if trained is not None and K is not None:
            raise InputError("K is a start in place of a trained critic. Give one or the other")
        if any(switch not in (0, 1) for switch in (learn, fence, remember)):
            raise InputError("learn, fence and remember are true or false")
        if rule not in RULES:
            raise unknown("rule", rule, RULES)
        self._given, self.K, self.rule, self.learn, self.fence = trained, K, rule, bool(learn), fence
        self.remember = remember
        self.Q: Any = Q
        self.R: Any = R
        self.rho, self.bounds, self.lower = rho, bounds, lower
        self.trigger, self.probe = number("trigger", trigger, 0, 1), number("probe", probe, 0)
        self.rate, self.tolerance = number("rate", rate, 0, 2), number("tolerance", tolerance, 0)
        self.seed = whole_number("the seed", seed, 0, 2**32 - 1)
        self._filled: dict[str, Any] = {}
        self._progress: Progress | None = None

    def expect_progress(self, timeout: float, plant: Plant) -> None:
        """For training: end the run if it gathers nothing to learn from for `timeout` seconds."""
        self._progress = Progress(timeout, plant)

    def prepare(self, setup: Setup) -> None:
        plant, period = setup.plant, setup.period
        self._setup, self._tuning, self._path = setup, Tuning.of(plant), InputPath(setup)
        tuning, g = self._tuning, self._path.at_zero
        number("probe", self.probe, 0, setup.limits.voltage)
        self._start = self._starting_point(g)
        problem, self._pendulum = self._problem, plant.has_pendulum
        self._features = Features(plant, problem)
        rate = self.rate if self.rule == "gradient" else None
        self._learner = Learner(setup, problem, g, rate, self.tolerance)
        self._observer = DriftObserver(plant, tuning.bandwidth, period, g[0] * setup.limits.voltage)
        self._smoother, self._probe = Smoother(plant, period, tuning.smoothing), Probe(tuning, self.seed)
        fenced, margin = self.fence and not self._pendulum, tuning.fence_sigmas * self._observer.spread
        probings = (False, True) if fenced else ()
        self._fences = [Fence(setup, problem, g[0], margin, probed) for probed in probings]
        self._names = {
            letter: [f"{letter}{index + 1}" for index in range(count)]
            for letter, count in (("z", 2 * len(g)), ("k", 2 * len(g)), ("w", self._features.size))
        }
        self._learner.warm_up(self._start)
        self._wraps, self._swing_up = plant.joints[0] in plant.wraps, None
        model = SmoothModel(plant.name, setup.parameters)
        self._rocking = Rocking(setup, model.drift_and_gain) if needs_rocking(setup) else None
        if self._pendulum and not setup.handed_over:
            # The balancer's reset, at each catch, forgets the motion and keeps the learning.
            self._swing_up = SwingUp(balance=SimpleNamespace(reset=self._take_over, step=self._regulate))
            self._swing_up.prepare(setup)

    def _starting_point(self, g: Array) -> CriticState:
        """The first critic. It also fixes the problem: the given settings, or else the trained critic's."""
        plant, self.trained = self._setup.plant, self._given
        if not self.trained and self.K is None:
            self.trained = TrainedIrl.from_stored(*load_shipped(KIND, plant.name))
        if self._given:  # a shipped critic serves any period; another's stability was tested only at its own
            name, made_for = str(self._given.file or f"this {KIND}"), (self._given.plant, self._given.period)
            check_fits(name, made_for, plant.name, self._setup.period)
        given = {name: getattr(self, name) for name in Problem.__dataclass_fields__}
        given = {name: value for name, value in given.items() if value is not self._filled.get(name)}
        self._problem = problem = (self.trained or self._tuning).problem.changed(plant.states, **given)
        if plant.has_pendulum and problem.rho > (most := MAX_PENDULUM_RHO / plant.slowness):
            raise InputError(
                f"on the pendulum, rho must be at most {most:.3g}, not {problem.rho:g}. "
                "With so short a view ahead, the best policy lets the arm drift into its limit"
            )
        self._filled = {name: value for name, value in vars(problem).items() if given.get(name) is None}
        vars(self).update(vars(problem))
        if self.trained:
            return self.trained.adapted_to(self._setup, problem, g)
        features, gain = Features(plant, problem), np.array(vector("K", self.K, plant.states))
        return CriticState.blank(features, features.with_gain(np.zeros(features.size), gain, g), problem.R)

    def reset(self) -> None:
        if not self.remember:
            self._learner.reset(self._start)
        if self._progress:
            self._progress.restart()
        self._trim = 0.0
        own = ("event", "gap", "threshold", "value", "residual", "updates", "refusals", "outside", "fenced")
        self.signals = dict.fromkeys((*["balancing"] * bool(self._swing_up), *own, *self._names["z"]), 0.0)
        self._update_signals()
        if self._swing_up:
            self._swing_up.reset()
        if self._rocking:
            self._rocking.reset()
        self._take_over()

    def learned(self) -> TrainedIrl:
        """The critic as it is now. It can be saved, or run to go on from here."""
        setup, problem = self._setup, self._problem.changed(self._setup.plant.states, Q=self.Q, R=self.R)
        critic = self._learner.critic.copy()
        return TrainedIrl(setup.plant.name, setup.period, problem, self._path.at_zero, critic)

    def step(self, obs: Observation) -> float:
        if self._progress:
            self._progress.check(obs, self._learner.critic.seconds, obs.heat > PROBE_HEAT)
        if self._rocking and (u := self._rocking(obs.x.tolist())) is not None:
            self.signals["event"] = 0.0
            self._take_over()
            return u
        if not self._swing_up:
            return self._regulate(obs)
        self.signals["event"] = 0.0
        u = self._swing_up.step(obs)
        self.signals["balancing"] = float(self._swing_up.is_balancing)
        return u

    def _take_over(self) -> None:
        self._held: float | None = None
        self._held_for = self._steady_for = 0.0
        self._smoother.reset()
        self._learner.interrupt()

    def _regulate(self, obs: Observation) -> float:
        if not math.isfinite(sum(obs.x.tolist())):  # from a user's estimator; the safety layer stops the run
            return math.nan
        x, g = self._estimate(obs)
        if busy := self._learner.busy and self.learn:
            self._learner.advance(self._cost)
            if not self._learner.busy:
                self._update_signals()
        wanted, u_ff = self._wanted(obs, x, g)
        limit = obs.limits.voltage
        wanted = max(-limit, min(limit, wanted))
        self._held_for += obs.period
        due = self._held is not None and self._triggered(wanted, self._held, u_ff)
        self.signals["event"] = float(due or self._held is None)
        if due or self._held is None:
            self._held, self._held_for = wanted, 0.0
            if self._learner.ready and not busy:
                self._close_interval(x, g)
        return self._held

    def _close_interval(self, x: list[float], g: list[float]) -> None:
        load = self._load(x)
        self._learner.close_interval(self._cost)
        self._observer.f[0] += g[0] * (self._load(x) - load)  # its f excludes the learned load
        self.signals["residual"] = self._learner.residual
        if not self._learner.busy:
            self._update_signals()

    def _estimate(self, obs: Observation) -> tuple[list[float], list[float]]:
        """The state, from the target, and g. It also extends the interval that is being learned from."""
        measured, problem = list(map(sub, obs.x.tolist(), self._setup.plant.target)), self._problem
        if self._wraps:  # the short way round, so the angle jumps only on the far side from the reference
            measured[0] = obs.reference - self._setup.plant.target[0] + wrap(obs.x[0] - obs.reference)
            if self._held is not None and abs(measured[0] - self._observer.x[0]) > math.pi:
                self._take_over()
        angles = measured[: len(measured) // 2]
        g = self._path.gain(angles)
        if self._held is None:
            self._path.reset(obs.last_u)
            self._observer.reset(measured)
            arrived = obs.last_u - self._path.holding
        else:
            arrived = self._path.arrived(obs.last_u)
            self._observer.update(angles, g, arrived - self._load(self._observer.x), obs.reading.dt)
        x = self._observer.modest()
        inside = all(
            low < value < high for low, value, high in zip(problem.lower, x, problem.bounds, strict=True)
        )
        self.signals["outside"] = float(not inside)
        on_time = obs.reading.dt < 1.5 * obs.period
        if not (self.learn and on_time) or self._lean(x) > MAX_LEARNING_ALPHA or not inside:
            self._smoother.reset()
            self._learner.interrupt()
        elif (sample := self._smoother.update(angles, g, arrived)) is not None:
            self._learner.observe(sample, obs.period, problem.rho)
        return x, g

    def _wanted(self, obs: Observation, x: list[float], g: list[float]) -> tuple[float, float]:
        """The input if this tick were an event, and its feedforward part `u_ff`, which holds the reference."""
        features, signals, joints = self._features, self.signals, len(g)
        target = [0.0] * len(x)
        target[0] = features.allowed(0, reference := obs.reference - self._setup.plant.target[0])
        speed, acceleration = obs.trajectory.derivatives(obs.t) if target[0] == reference else (0.0, 0.0)
        target[joints] = features.allowed(joints, speed)
        # A quadratic critic knows only the upright pendulum, so its policy takes g there.
        steepening = features.at(np.array(x), np.array(target), self._path.at_zero)
        signals.update(zip(self._names["z"], features.z.tolist(), strict=True))
        signals["value"] = dot(features.psi, self._learner.critic.weights)
        if signals["outside"]:  # z is undefined there, so use the policy's linear gain at zero
            u = sum(map(mul, self._learner.gain, target)) - sum(map(mul, self._learner.gain, x))
        else:
            u = -dot(features.h, self._learner.critic.policy)
            if (loop_gain := self._learner.loop_gain * steepening**2) > MAX_BARRIER_LOOP_GAIN:
                u *= max(MAX_BARRIER_LOOP_GAIN, self._learner.loop_gain) / loop_gain
        u_ff = self._hold(target[0], target[joints], x[0], x[joints], obs.period)
        u_ff += 0.0 if self._pendulum else acceleration / g[0]
        holding = self._path.holding
        u_ff += holding + self._learner.steady_load if self._pendulum or holding else 0.0
        u += u_ff + (probing := self._probing(obs, x))
        if self._fences:
            fence = self._fences[bool(probing)]
            u, unfiltered = fence(x[0], x[1], self._observer.f[0] - g[0] * (self._load(x) + holding), u), u
            signals["fenced"] = float(u != unfiltered)
        return u, u_ff

    def _lean(self, x: list[float]) -> float:
        """How far the joint that would fall is from the target, in its scale."""
        plant = self._setup.plant
        return max((abs(x[joint]) / plant.scales[joint] for joint in plant.upright), default=0.0)

    def _load(self, x: list[float]) -> float:
        """The learned load on a single joint. Given this, the observer can be slow without lagging."""
        return 0.0 if self._pendulum else self._learner.load(*x)

    def _hold(self, reference: float, speed: float, angle: float, rate: float, dt: float) -> float:
        """The feedforward input that holds the reference: the learned load there, trimmed by integral action."""
        scales, limit = self._tuning.scales, self._setup.limits.voltage
        if abs(rate) < SETTLED * scales[len(scales) // 2] and not self.probe:
            share = reference / (reference**2 + (0.05 * scales[0]) ** 2)
            self._trim += self._tuning.integral * (reference - angle) * share * dt
        if abs(self._trim * reference) > limit:
            self._trim *= limit / abs(self._trim * reference)
        return self._learner.load(reference, speed) + self._trim * reference

    def _probing(self, obs: Observation, x: list[float]) -> float:
        """Probing pauses while the motor is hot, the arm is far out or the pendulum needs all the input."""
        if not (self.learn and self.probe > 0):
            return 0.0
        disturbed = (
            self._lean(x) > PROBE_ALPHA
            or abs(self._setup.plant.target[0] + x[0]) > PROBE_ARM * obs.limits.arm
            or obs.heat > PROBE_HEAT
        )
        self._steady_for = 0.0 if disturbed else self._steady_for + obs.period
        return (
            self.probe * self._probe(obs.t)
            if self._steady_for > PROBE_WAIT * self._setup.plant.slowness
            else 0.0
        )

    def _triggered(self, wanted: float, held: float, u_ff: float) -> bool:
        """The event trigger. With u held, V' = rho V − zᵀQz − R u² + R (u − μ)².

        An event is due once the last term exceeds the share `trigger` of the decrease that the others give.
        """
        signals, effort = self.signals, self._effort
        state_cost = sum(q * z * z for q, z in zip(self.Q, self._features.z.tolist(), strict=True))
        # That holds for the optimal policy. Another, as after a change of R, would get too wide a threshold.
        state_cost = min(state_cost, effort * (MAX_TRIGGER_SLACK * (wanted - u_ff)) ** 2)
        decay = state_cost + effort * (held - u_ff) ** 2 - self._problem.rho * max(0.0, signals["value"])
        floor = self._tuning.min_change if self.trigger > 0 else 0.0
        threshold = (min(1.0, max(0.0, self.trigger)) * max(0.0, decay) / effort + floor**2) ** 0.5
        signals["gap"], signals["threshold"] = abs(wanted - held), threshold
        overdue = self._held_for > self._tuning.max_interval - 1e-9
        return bool(signals["gap"] >= threshold or overdue or (signals["fenced"] and signals["gap"] > floor))

    @property
    def _effort(self) -> float:
        return max(1e-9, float(self.R))

    @property
    def _cost(self) -> RunningCost:
        return RunningCost(self._features.cost(self.Q), self._effort, self._problem.rho)

    def _update_signals(self) -> None:
        learner, signals = self._learner, self.signals
        signals.update(residual=learner.residual, updates=learner.updates, refusals=learner.refusals)
        signals.update(zip(self._names["k"], self._learner.gain, strict=True))
        signals.update(zip(self._names["w"], learner.critic.weights.tolist(), strict=True))
