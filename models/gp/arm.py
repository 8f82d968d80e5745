"""The first joint's acceleration, q'' = f(x) + g(x) u, learned from a data set."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import msgspec
import numpy as np
from threadpoolctl import threadpool_limits

from qube_rt.models.data import smoothing
from qube_rt.models.data.dataset import Dataset
from qube_rt.models.gp.process import GaussianProcess, Kernel
from qube_rt.models.physics.friction import Friction
from qube_rt.models.physics.friction_fit import without_friction
from qube_rt.rt_core.errors import InputError, whole_number
from qube_rt.rt_core.io.store import About, Stored, reporting_damage
from qube_rt.rt_core.mechanism.scales import slopes
from qube_rt.rt_core.plant import Array, Plant
from qube_rt.rt_core.registry import PLANTS

# Times, angles and rates are for the Qube. Other plants' are in proportion to their own scales.
SMOOTHING, FALLING_SMOOTHING = (
    0.05,
    0.02,
)  # s: half-width of the accelerations' filter, unless "gp.smoothing" is declared
MAX_DELAY = 0.01  # s
MIN_TIME = 10.0  # s
MAX_POINTS, CANDIDATES, TUNING_POINTS = 2000, 6000, 500
SWING_RATES = (16.0, 27.0)  # rad/s of arm and pendulum. No swing-up is faster, so faster rows are dropped
# Calm rows are those within UPRIGHT rad of upright or, with no pendulum, the slowest CALM_SHARE of all.
UPRIGHT, CALM_SHARE = 0.35, 0.25
CALM_POINTS, ROTOR_CALM_POINTS = 0.25, 0.7  # fraction of the GP's points that come from calm rows
MIN_FREE_SHARE = 0.02  # of the input's variance that the state must leave unexplained


def why_no_gp(method: str, plant: Plant, others: str) -> str | None:
    """Why the first joint's acceleration is too little to know of this plant, or None."""
    if len(plant.joints) == 1 or plant.has_pendulum:
        return None
    return (
        f"{method} learns one joint's acceleration, so it suits a single joint, or a pendulum on a cart or an arm "
        f"that is to be held upright. The {plant.name} is neither. Try {others}"
    )


def smoothing_time(name: str) -> float:
    plant = PLANTS[name]
    derived = (FALLING_SMOOTHING if plant.upright else SMOOTHING) * plant.slowness
    return float(plant.default("gp.smoothing", derived))


def input_joints(plant: Plant) -> tuple[list[int], list[int]]:
    """The joints that f and g depend on by their positions, and those that they depend on by sine and cosine."""
    first = [] if 0 in plant.cyclic else [0]
    if plant.has_pendulum:
        return first, [1]
    turns = plant.wraps or (plant.joint_units[0] == "rad" and plant.travel == math.inf)
    return ([], first) if turns else (first, [])


def inputs_of(name: str, x: Array) -> Array:
    """What f and g may depend on, for one state or for rows of them. Angles are taken from the target."""
    plant = PLANTS[name]
    positions, angles = input_joints(plant)
    turns = [turn(x[..., j : j + 1] - plant.target[j]) for j in angles for turn in (np.sin, np.cos)]
    return np.concatenate([x[..., : len(positions)], *turns, x[..., len(plant.joints) :]], axis=-1)


@dataclass(frozen=True)
class ArmModel:
    """A GP model of the first joint. Its input is the effective one, after `friction` is taken off.

    The pendulum follows the arm: α'' = gravity sin α + coupling cos α θ'' + centrifugal sin α cos α θ'² − damping α',
    with α from upright. `centrifugal` is 1 on an arm, and 0 on a cart.
    `sigma` is the standard deviation of f + g u that 95 % of the data's rows stay under.
    """

    plant: str
    period: float
    gp: GaussianProcess
    friction: Friction
    sigma: float
    pendulum: tuple[float, float, float] = (0.0, 0.0, 0.0)
    centrifugal: float = 1.0

    @property
    def sigma_text(self) -> str:
        unit = PLANTS[self.plant].joint_units[0]
        return f"{self.sigma:.3g}" + f" {unit}/s2" * bool(unit)

    def pendulum_acceleration(self, alpha: Any, theta_rate: Any, alpha_rate: Any, arm: Any) -> Any:
        alpha = alpha - PLANTS[self.plant].target[1]
        (gravity, coupling, damping), s, c = self.pendulum, np.sin(alpha), np.cos(alpha)
        return (
            gravity * s + coupling * c * arm + self.centrifugal * s * c * theta_rate**2 - damping * alpha_rate
        )

    def stored(self, kind: str, **more: Any) -> Stored:
        gp, pendulum = self.gp, (self.pendulum, self.centrifugal)
        details = _Details(gp.f, gp.g, gp.noise, gp.b, self.friction, self.sigma, *pendulum)  # type: ignore[arg-type]
        about = About(kind, self.plant, self.period, details=asdict(details) | more)
        return Stored(about, dict(zip("xyu", gp.points, strict=True)))

    @classmethod
    def from_stored(cls, stored: Stored, name: str) -> "ArmModel":
        about = stored.about
        with reporting_damage(name):
            own = msgspec.convert(about.details, _Details)
            x, y, u = (stored.arrays[key] for key in "xyu")
            if x.shape[1:] != inputs_of(about.plant, np.array(PLANTS[about.plant].rest)).shape:
                raise ValueError("its points do not fit its plant")
            import scipy.linalg  # noqa: F401 (threadpool_limits affects only libraries that are loaded)

            # On one thread it rounds alike on every machine, so that a log replays exactly.
            with threadpool_limits(1):
                gp = GaussianProcess(own.f, own.g, own.noise, own.b).fit(x, y, u, optimise=False)
        return cls(about.plant, about.period, gp, own.friction, own.sigma, own.pendulum, own.centrifugal)


@dataclass
class _Details:
    f: Kernel
    g: Kernel
    noise: float
    b: float
    friction: Friction
    sigma: float
    pendulum: tuple[float, float, float]
    centrifugal: float = 1.0


def learn_arm(data: Dataset, points: int, seed: int = 0) -> ArmModel:
    points = whole_number("the number of points", points, 10, MAX_POINTS)
    known = PLANTS[data.plant]
    if reason := why_no_gp("a Gaussian process", known, "fit dnn or fit koopman"):
        raise InputError(reason)
    data.require(MIN_TIME * known.slowness, "fitting a Gaussian process")
    plant, period, reach = data.plant, data.period, smoothing_time(data.plant)
    frictionless, friction = without_friction(data)
    rows = data.starts(margin := 2 * smoothing.margin(period, reach), margin)
    if has_pendulum := known.has_pendulum:
        fastest = np.multiply(SWING_RATES, known.scales) / known.slowness
        rows = rows[(np.abs(data.x[rows, 2:]) < fastest).all(axis=1)]
    if len(rows) < 10 * len(inputs_of(plant, data.x[0])):
        raise InputError(f"fitting a Gaussian process needs episodes of over {4 * reach + 0.2:g} s")
    generator = np.random.default_rng(seed)
    rows = generator.permutation(rows)[:CANDIDATES]

    def filtered(values: Array, held: bool = False) -> Array:
        return smoothing.matching_filter(values, period, held, reach)[rows]

    x, u = filtered(inputs_of(plant, data.x)), filtered(frictionless.u, held=True)
    accelerations = smoothing.accelerations(data.angles, period, reach)[rows]
    y = accelerations[:, 0]
    # Latency makes the previous input act for part of this period. Uncorrected, that would be fitted as a rough f.
    step = filtered(np.roll(frictionless.u, 1), held=True) - u
    now, late = np.linalg.lstsq(np.column_stack([u, step, x, np.ones(len(x))]), y, rcond=None)[0][:2]
    u = u + step * np.clip(late / now if now else 0.0, 0, MAX_DELAY / period)
    b = _prior_gain(x, y, filtered(data.u, held=True), known.resolution[0] / math.sqrt(2) / reach**2)
    if known.digest and b * slopes(known, known.parameters, known.target)[1][len(known.joints)] < 0:
        raise InputError(
            "in this data a positive input turns the joint backwards. Check its signs with `qube import`"
        )
    gp = GaussianProcess(b=b).fit(x[:TUNING_POINTS], y[:TUNING_POINTS], u[:TUNING_POINTS])
    # The most informative points lie at the extremes, but precision matters most in calm rows, so those get a quota.
    speed = np.abs(x[:, -1])
    calm = x[:, -3] > math.cos(UPRIGHT) if has_pendulum else speed < np.quantile(speed, CALM_SHARE)
    quota = ROTOR_CALM_POINTS if known.is_rotor else CALM_POINTS
    kept = min(round(quota * points), int(calm.sum()))
    groups = (np.flatnonzero(calm), kept), (np.flatnonzero(~calm), points - kept)
    picked = np.concatenate(
        [group[gp.most_informative(x[group], u[group], count)] for group, count in groups]
    )
    gp.fit(x[picked], y[picked], u[picked], optimise=False)
    sigmas = [
        math.sqrt(gp.variance(volts))
        for point, volts in zip(x[:1000], u, strict=False)
        if gp.at(point.copy())
    ]
    sigma = float(np.quantile(sigmas, 0.95))
    if not has_pendulum:
        return ArmModel(plant, period, gp, friction, sigma)
    alpha, theta_rate = data.x[:, 1] - known.target[1], data.x[:, 2]
    terms = np.column_stack([x[:, -4], x[:, -3] * y, -x[:, -1]])  # gravity, coupling and damping
    whirl, swing = filtered(np.sin(alpha) * np.cos(alpha) * theta_rate**2), accelerations[:, 1]
    centrifugal = (
        1.0 if known.has_motor else float(np.linalg.lstsq(np.c_[terms, whirl], swing, rcond=None)[0][-1])
    )
    pendulum = np.linalg.lstsq(terms, swing - centrifugal * whirl, rcond=None)[0]
    return ArmModel(plant, period, gp, friction, sigma, tuple(pendulum.tolist()), centrifugal)


def _prior_gain(x: Array, y: Array, u: Array, count_noise: float) -> float:
    """The prior mean of g, by regression. Raises InputError unless part of u is independent of the state."""
    half = min(TUNING_POINTS, len(x)) // 2
    of_state = GaussianProcess().fit(x[:half], u[:half])
    free = (u - of_state.mean(x, 0 * u))[half:]
    share = float(np.mean(np.minimum(free**2, np.quantile(free**2, 0.9))) / u.var())
    gain = float(np.linalg.lstsq(np.column_stack([u, x, np.ones(len(x))]), y, rcond=None)[0][0])
    if share < MIN_FREE_SHARE or abs(gain) * math.sqrt(share * u.var()) < count_noise:
        raise InputError(
            "this data cannot tell f from g: the input is almost a function of the state, as under feedback alone, "
            "so its own effect never shows. Add dither, as `qube collect` does"
        )
    return gain
