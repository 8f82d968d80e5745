"""Fitting a rig's parameters to data, by how well they predict windows of it.

No rate is measured. For any trial parameters, each window starts from the state that best explains
its first 0.2 s, and the error in the angles counts over the whole window.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from qube_rt.models import dynamics, smoothing
from qube_rt.models.dataset import Dataset, Rows, around
from qube_rt.models.jackknife import standard_errors
from qube_rt.models.parameters import NAMES, POSITIVE, check_parameters, pack
from qube_rt.models.physics import simulate
from qube_rt.rt_core.errors import InputError, unknown
from qube_rt.rt_core.files import PathLike, as_path, check_writable, replacing
from qube_rt.rt_core.plant import PLANTS, Array
from qube_rt.rt_core.rig import Rig, Simulation
from qube_rt.rt_core.rig_file import rig_toml

MIN_TIME = 2.0  # s
SHORT = 0.2  # s
MAX_GROWTH = 1.0  # s. A long window in which errors grow more, as near upright, is cut into short ones
# Each stage's window length, and how much data it takes, in s. More is thinned out evenly.
# Short windows converge from afar; long ones then weigh friction and the cable.
STAGES = ((SHORT, 40.0), (1.0, 240.0))
MAX_LATENCY = 0.03
ROUNDS, EVALUATIONS, SETTLED = 8, 12, 0.03
JOINT_WEIGHTS = (1.0, 2.5)  # the pendulum is the easier to predict, and would otherwise count for little
# The equations give the same motion for many values of these, so something has to be taken as known.
ALWAYS_HELD = {"furuta": ("km", "mp", "l"), "disk": ("km", "Rm"), "link": ("l",)}
MOTOR = ("Rm", "dead_band", "latency")
# What counts as a large change in a parameter that may be zero. The others are fitted on a log scale.
SCALES = {
    "dead_band": 0.2,
    "coulomb": 5e-4,
    "br": 3e-4,
    "bp": 5e-5,
    "b": 1e-4,
    "ks": 2e-3,
    "theta0": 1.0,
    "M": 1.0,
    "D": 2.0,
    "latency": 0.01,
    "alpha_offset": 0.02,
}
SIGNED = ("theta0", "alpha_offset")
UNIDENTIFIED = 0.3  # a standard error of this many scales


@dataclass(frozen=True)
class PhysicsFit:
    """`errors` are standard errors of what was fitted. `held` says why each of the others was not."""

    rig: Rig
    errors: dict[str, float]
    held: dict[str, str]
    residual: dict[str, float]  # RMS over the windows, in rad
    data: Dataset = field(repr=False)

    @property
    def values(self) -> dict[str, float]:
        return {**self.rig.parameters, "latency": self.rig.latency}

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        check_writable(as_path(path), overwrite)
        remarks = {name: f"± {error:.2g}" for name, error in self.errors.items()}
        remarks |= {name: f"held: {reason}" for name, reason in self.held.items()}
        lines = [f"# Fitted by `qube fit physics` to {len(self.data) * self.data.period:.0f} s of data."]
        for line in rig_toml(self.rig, portable=True).splitlines():
            remark = remarks.get(line.partition(" = ")[0])
            lines.append(f"{line:<24}# {remark}" if remark else line)
        with replacing(as_path(path)) as scratch:
            scratch.write_text("\n".join(lines) + "\n", encoding="utf-8")


@dataclass
class _Windows:
    """Windows of one length. `correction` turns early errors into a better start `x`."""

    rows: Rows
    x: Array
    earlier: Array
    u: Array
    angles: Array
    early: int

    def __post_init__(self) -> None:
        self.correction = np.zeros((*self.x.shape, self.angles[0, : self.early + 1].size))


class _Problem:
    """Parameters are a vector z, in units of their scales, that is zero at the starting rig."""

    def __init__(self, data: Dataset, start: Rig) -> None:
        self.data = data
        self._start = {**start.parameters, "latency": min(start.latency, MAX_LATENCY)}
        self._start |= {"alpha_offset": 0.0} if data.plant == "furuta" else {}
        self.names = list(self._start)
        self.z = np.zeros(len(self.names))
        bounds = [self._bounds(name) for name in self.names]
        self.low, self.high = np.array(bounds).T

    def _bounds(self, name: str) -> tuple[float, float]:
        if name in POSITIVE:
            return -5.0, 5.0
        low = -3 * SCALES[name] if name in SIGNED else 0.0
        high = MAX_LATENCY if name == "latency" else 3 * SCALES[name] if name in SIGNED else math.inf
        return (low - self._start[name]) / SCALES[name], (high - self._start[name]) / SCALES[name]

    def values(self, z: Array) -> dict[str, float]:
        return {
            name: start * math.exp(step) if name in POSITIVE else start + step * SCALES[name]
            for (name, start), step in zip(self._start.items(), z.tolist(), strict=True)
        }

    def cut(self, seconds: float, most: float) -> list[_Windows]:
        data, period = self.data, self.data.period
        memory = dynamics.input_memory(MAX_LATENCY + 1e-6, period) - 1
        before = max(memory, smoothing.margin(period))
        length, short = (max(4, round(time / period)) for time in (seconds, SHORT))
        starts = data.starts(before, length, length)
        if len(starts) * length < len(data) / 2:  # episodes too short for such windows
            length, starts = short, data.starts(before, short, short)
        starts = starts[
            np.linspace(0, len(starts), min(len(starts), round(most / length / period)), False, dtype=int)
        ]

        def windows(rows: Rows, ticks: int) -> _Windows:
            earlier, u = data.u[around(rows, -1, -memory)], data.u[around(rows, 0, ticks - 1)]
            return _Windows(rows, data.x[rows], earlier, u, data.angles[around(rows, 0, ticks)], short)

        if length == short or not len(starts):
            return [windows(starts, short)] if len(starts) else []
        touchy = self._growth(windows(starts, length)) > MAX_GROWTH
        pieces = (starts[touchy, None] + np.arange(0, length - short + 1, short)).ravel()
        return [
            windows(rows, ticks) for rows, ticks in ((starts[~touchy], length), (pieces, short)) if len(rows)
        ]

    def _growth(self, windows: _Windows) -> Array:
        """The most that an error in a starting rate moves an angle, in rad per rad/s."""
        self.settle(windows)
        x, ticks, h = windows.x, windows.u.shape[1], 0.02
        nudges = h * np.eye(x.shape[1])[x.shape[1] // 2 :]
        plain, *nudged = (self._simulate(self.z, x + nudge, windows, ticks) for nudge in (0, *nudges))
        return np.asarray(np.abs(np.array(nudged) - plain).max(axis=(0, 2, 3)) / h)

    def errors(self, z: Array, windows: _Windows) -> Array:
        """[window, row, joint]"""
        return self._simulate(z, self._best_start(z, windows), windows, windows.u.shape[1])

    def settle(self, windows: _Windows) -> None:
        """Gauss-Newton on the starts alone."""
        for _ in range(2):
            x, h = windows.x, 1e-5
            tries = [
                self._simulate(self.z, x + e, windows, windows.early) for e in (0, *h * np.eye(x.shape[1]))
            ]
            slopes = np.stack([(errors - tries[0]).reshape(len(x), -1) / h for errors in tries[1:]], axis=1)
            # The ridge holds a rate that nothing shows, as when friction grips the arm.
            windows.correction[:] = np.linalg.solve(
                slopes @ slopes.swapaxes(1, 2) + 1e-5 * np.eye(x.shape[1]), slopes
            )
            windows.x = self._best_start(self.z, windows)

    def _best_start(self, z: Array, windows: _Windows) -> Array:
        early = self._simulate(z, windows.x, windows, windows.early).reshape(len(windows.x), -1, 1)
        return np.asarray(windows.x - (windows.correction @ early)[..., 0])

    def _simulate(self, z: Array, x: Array, windows: _Windows, ticks: int) -> Array:
        values, joints = self.values(z), x.shape[1] // 2
        kind, p = pack(self.data.plant, values)
        latency = max(values["latency"], 0.0)
        states = simulate(kind, p, latency, x, windows.earlier, windows.u[:, :ticks], self.data.period)
        angles = np.concatenate([x[:, None, :joints], states[..., :joints]], axis=1)
        angles[..., 1:] += values.get("alpha_offset", 0.0)
        return np.asarray(np.nan_to_num(angles - windows.angles[:, : ticks + 1], nan=10.0).clip(-10, 10))


def _descend(problem: _Problem, groups: list[_Windows], free: list[int]) -> Array:
    """Improve `problem.z`. Returns, for each window, the products of its errors and their slopes."""
    from scipy.optimize import least_squares

    def misses(moved: Array) -> Array:
        z = problem.z.copy()
        z[free] = moved - 1
        weighted = (problem.errors(z, group) * JOINT_WEIGHTS[: group.angles.shape[2]] for group in groups)
        return np.concatenate([errors.ravel() for errors in weighted])

    # The solver sizes its first step by the starting point, so that is moved away from zero.
    low, high = problem.low[free] + 1, problem.high[free] + 1
    for _ in range(ROUNDS):  # the starts' corrections hold only near the parameters that they were made for
        for group in groups:
            problem.settle(group)
        begin = np.clip(problem.z[free] + 1, low + 1e-3, high - 1e-3)
        usual = 1e-6 + float(np.quantile(np.abs(misses(begin)), 0.95))  # a knock, beyond this, counts less
        found = least_squares(
            misses,
            begin,
            bounds=(low, high),
            loss="soft_l1",
            f_scale=usual,
            ftol=0.05,
            gtol=None,
            max_nfev=EVALUATIONS,
        )
        problem.z[free] = found.x - 1
        if np.abs(found.x - begin).max() < SETTLED:
            break
    both = np.column_stack([found.fun * (1 + (found.fun / usual) ** 2) ** 0.25, found.jac])
    edges = np.cumsum([window.size for group in groups for window in group.angles])[:-1]
    products = np.array([window.T @ window for window in np.split(both, edges)])
    return np.asarray(products[np.argsort(np.concatenate([group.rows for group in groups]))])


def fit_physics(data: Dataset, start: Rig, hold: Collection[str] = ()) -> PhysicsFit:
    data.require(MIN_TIME, "fitting the physics", driven=False)
    problem = _Problem(data, start)
    for name in set(hold) - {*NAMES[data.plant], "latency"}:
        raise unknown("parameter to hold", name, [*NAMES[data.plant], "latency"])
    held = dict.fromkeys(ALWAYS_HELD[data.plant], "it sets the scale") | dict.fromkeys(hold, "as asked")
    if not data.input_varies:
        held = {name: "the input never changes" for name in MOTOR if name in problem.names} | held
    if not problem.cut(*STAGES[0]):
        raise InputError(f"fitting the physics needs episodes of over {2 * SHORT:g} s")
    while True:
        free = [index for index, name in enumerate(problem.names) if name not in held]
        if not free:
            raise InputError("nothing is left to fit: all is held, or the data shows none of it")
        for stage in STAGES:
            groups = problem.cut(*stage)
            products = _descend(problem, groups, free)
        errors = dict(zip(free, standard_errors(products).tolist(), strict=True))
        if max(errors.values()) < UNIDENTIFIED:
            break
        # Hold the worst, and then whatever is still not identified without it.
        while errors and errors[worst := max(errors, key=errors.__getitem__)] >= UNIDENTIFIED:
            held[problem.names[worst]], problem.z[worst] = "the data does not show it", 0.0
            del errors[worst]
            keep = [0, *(1 + free.index(index) for index in errors)]
            errors = dict(zip(errors, standard_errors(products[:, keep][:, :, keep]).tolist(), strict=True))
    return _result(problem, start, groups, errors, held)


def _result(
    problem: _Problem, start: Rig, groups: list[_Windows], errors: dict[int, float], held: dict[str, str]
) -> PhysicsFit:
    values = {
        name: float(f"{value:.7g}") if abs(value) > 1e-4 * SCALES.get(name, 0.0) else 0.0
        for name, value in problem.values(problem.z).items()
    }
    scaled = {problem.names[index]: error for index, error in errors.items()}
    scaled.pop("alpha_offset", None)  # each run finds its own zero
    held.pop("alpha_offset", None)
    parameters = {name: values[name] for name in start.parameters}
    try:
        check_parameters(start.plant, parameters)
    except InputError as error:
        raise InputError(
            f"no real {start.plant} fits this data ({error}). Check its units and signs"
        ) from None
    joints = PLANTS[start.plant].joints
    misses = np.concatenate([problem.errors(problem.z, group).reshape(-1, len(joints)) for group in groups])
    return PhysicsFit(
        replace(
            start, driver="sim", parameters=parameters, latency=values["latency"], simulation=Simulation()
        ),
        {
            name: error * (values[name] if name in POSITIVE else SCALES[name])
            for name, error in scaled.items()
        },
        held,
        dict(zip(joints, np.sqrt(np.mean(misses**2, axis=0)).tolist(), strict=True)),
        problem.data,
    )
