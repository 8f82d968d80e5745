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
from qube_rt.models.kalman import COUNT_NOISE
from qube_rt.models.physics.friction import Friction
from qube_rt.models.physics.friction_fit import without_friction
from qube_rt.rt_core.errors import InputError, whole_number
from qube_rt.rt_core.io.store import About, Stored, reporting_damage
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.registry import PLANTS

SMOOTHING = 0.05  # s: half-width of the accelerations' filter. A slow plant declares its own "gp.smoothing"
MAX_DELAY = 0.01  # s
MIN_TIME = 10.0  # s
MAX_POINTS, CANDIDATES, TUNING_POINTS = 2000, 6000, 500
SWING_RATES = (16.0, 27.0)  # rad/s of arm and pendulum. No swing-up is faster, so faster rows are dropped
# Calm rows are those within UPRIGHT rad of upright or, with no pendulum, the slowest CALM_SHARE of all.
UPRIGHT, CALM_SHARE = 0.35, 0.25
CALM_POINTS, ROTOR_CALM_POINTS = 0.25, 0.7  # fraction of the GP's points that come from calm rows
MIN_FREE_SHARE = 0.02  # of the input's variance that the state must leave unexplained


def smoothing_time(plant: str) -> float:
    return float(PLANTS[plant].default("gp.smoothing", SMOOTHING))


def inputs_of(plant: str, x: Array) -> Array:
    """What f and g may depend on, for one state or for rows of them."""
    if PLANTS[plant].is_rotor:
        return x[..., 1:]
    angle = x[..., -3 if PLANTS[plant].has_pendulum else 0][..., None]
    return np.concatenate([x[..., :-3], np.sin(angle), np.cos(angle), x[..., x.shape[-1] // 2 :]], axis=-1)


@dataclass(frozen=True)
class ArmModel:
    """A GP model of the first joint. Its input is the effective one, after `friction` is taken off.

    The pendulum follows the arm: α'' = gravity sin α + coupling cos α θ'' + sin α cos α θ'² − damping α'.
    `sigma` is the standard deviation of f + g u that 95 % of the data's rows stay under.
    """

    plant: str
    period: float
    gp: GaussianProcess
    friction: Friction
    sigma: float
    pendulum: tuple[float, float, float] = (0.0, 0.0, 0.0)

    def pendulum_acceleration(self, alpha: Any, theta_rate: Any, alpha_rate: Any, arm: Any) -> Any:
        (gravity, coupling, damping), s, c = self.pendulum, np.sin(alpha), np.cos(alpha)
        return gravity * s + coupling * c * arm + s * c * theta_rate**2 - damping * alpha_rate

    def stored(self, kind: str, **more: Any) -> Stored:
        gp = self.gp
        details = _Details(gp.f, gp.g, gp.noise, gp.b, self.friction, self.sigma, self.pendulum)  # type: ignore[arg-type]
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
        return cls(about.plant, about.period, gp, own.friction, own.sigma, own.pendulum)


@dataclass
class _Details:
    f: Kernel
    g: Kernel
    noise: float
    b: float
    friction: Friction
    sigma: float
    pendulum: tuple[float, float, float]


def learn_arm(data: Dataset, points: int, seed: int = 0) -> ArmModel:
    points = whole_number("the number of points", points, 10, MAX_POINTS)
    data.require(MIN_TIME, "fitting a Gaussian process")
    plant, period, reach = data.plant, data.period, smoothing_time(data.plant)
    frictionless, friction = without_friction(data)
    rows = data.starts(margin := 2 * smoothing.margin(period, reach), margin)
    if has_pendulum := PLANTS[plant].has_pendulum:
        rows = rows[(np.abs(data.x[rows, 2:]) < SWING_RATES).all(axis=1)]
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
    b = _prior_gain(x, y, filtered(data.u, held=True), math.sqrt(6 * COUNT_NOISE) / reach**2)
    gp = GaussianProcess(b=b).fit(x[:TUNING_POINTS], y[:TUNING_POINTS], u[:TUNING_POINTS])
    # The most informative points lie at the extremes, but precision matters most in calm rows, so those get a quota.
    speed = np.abs(x[:, -1])
    calm = x[:, 2] > math.cos(UPRIGHT) if has_pendulum else speed < np.quantile(speed, CALM_SHARE)
    quota = ROTOR_CALM_POINTS if PLANTS[plant].is_rotor else CALM_POINTS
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
    alpha, theta_rate = data.x[:, 1], data.x[:, 2]
    terms = np.column_stack([x[:, 1], x[:, 2] * y, -x[:, 4]])  # gravity, coupling and damping
    centrifugal = filtered(np.sin(alpha) * np.cos(alpha) * theta_rate**2)
    pendulum = np.linalg.lstsq(terms, accelerations[:, 1] - centrifugal, rcond=None)[0]
    return ArmModel(plant, period, gp, friction, sigma, tuple(pendulum.tolist()))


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
    if gain < 0:
        raise InputError(
            "in this data a positive input turns the joint backwards. Check its signs with `qube import`"
        )
    return gain
