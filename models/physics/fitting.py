"""Fitting a rig's parameters to data, by how well they predict windows of it.

No rate is measured. For any trial parameters, each window starts from the state that best explains
its first 0.2 s, and the error in the angles counts over the whole window. Times and angles are stated for the Qube,
and are in proportion to another plant's own scales.
"""

from collections.abc import Collection, Iterator
from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from qube_rt.models.data import smoothing
from qube_rt.models.data.dataset import Dataset, Rows, around
from qube_rt.models.data.importing.contact import arm_held
from qube_rt.models.physics.dynamics import input_memory
from qube_rt.models.physics.jackknife import dependence, standard_errors
from qube_rt.models.physics.model import simulate
from qube_rt.models.physics.parameters import check_parameters, pack
from qube_rt.models.physics.unknowns import MAX_LATENCY, QUBE_SCALES, Unknowns
from qube_rt.rt_core.errors import InputError, unknown
from qube_rt.rt_core.io.files import PathLike, as_path
from qube_rt.rt_core.io.rig_file import rig_toml, write_rig_file
from qube_rt.rt_core.io.store import check_savable
from qube_rt.rt_core.plant import COUNTS_PER_TURN, Array
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig, Simulation

MIN_TIME = 2.0  # s
SHORT = 0.2  # s
MAX_GROWTH = 1.0  # rad per rad/s. A long window that amplifies errors more, as near upright, is cut up
# Each stage's window length, and how much data it takes, in s. More data is thinned out evenly.
# Short windows converge from a poor start; long ones then resolve friction and the cable.
STAGES = ((SHORT, 40.0), (1.0, 240.0))
ROUNDS, EVALUATIONS, SETTLED = 8, 12, 0.03  # most rounds; evaluations in each; the step in z that ends them
ROUGH, FINE = 0.05, 0.001  # the solver's tolerances on the relative fall in cost
SAME_ERROR = 0.01  # relative difference within which two rounds count as equally good
JOINT_WEIGHTS = (1.0, 2.5)  # a Qube's pendulum is the easier to predict, and would otherwise count for little
MOTOR = ("Rm", "dead_band", "latency")
PENDULUM = ("Jp", "bp", "alpha_offset")
MIN_OUTLIER_SCALE = 0.001  # rad: errors within an encoder's count are never outliers
LOCKED = 1e6  # times the arm's inertia, while it is held


@dataclass(frozen=True)
class PhysicsFit:
    """`errors` are standard errors of what was fitted. `held` says why each of the others was not."""

    rig: Rig
    errors: dict[str, float]
    held: dict[str, str]
    residual: dict[str, float]  # RMS over the windows, in each joint's unit
    motion: dict[str, float]  # likewise, of each angle about its window's mean
    data: Dataset = field(repr=False)

    @property
    def values(self) -> dict[str, float]:
        return {**self.rig.parameters, "latency": self.rig.latency}

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a rig file. `overwrite` lets it replace a file, but never a log, a recording or a data set."""
        check_savable(as_path(path), overwrite)
        remarks = {name: f"± {error:.2g}" for name, error in self.errors.items()}
        remarks |= {name: f"held: {reason}" for name, reason in self.held.items()}
        lines = [f"# Fitted by `qube fit physics` to {len(self.data) * self.data.period:.0f} s of data."]
        for line in rig_toml(self.rig, portable=True).splitlines():
            remarks = {} if line == "[limits]" else remarks  # a parameter may share a limit's name
            remark = remarks.get(line.partition(" = ")[0])
            lines.append(f"{line:<24}# {remark}" if remark else line)
        write_rig_file(as_path(path), "\n".join(lines))


@dataclass
class _Windows:
    """Windows of one length. `correction` maps errors in the first `early` ticks to a better initial state `x`."""

    rows: Rows
    x: Array
    earlier: Array
    u: Array
    angles: Array
    early: int
    arm_held: bool

    def __post_init__(self) -> None:
        self.correction = np.zeros((*self.x.shape, self.angles[0, : self.early + 1].size))


class _Problem:
    """The `unknowns` at `z`, and their errors on windows of the data. Those are in units of the joints' scales."""

    def __init__(self, data: Dataset, start: Rig) -> None:
        self.data, self._arm_held = data, arm_held(data)
        self.plant = plant = PLANTS[data.plant]
        values = {**start.parameters, "latency": min(start.latency, MAX_LATENCY)}
        self.unknowns = Unknowns(plant, values | ({"alpha_offset": 0.0} if 1 in plant.upright else {}))
        self.names, self.z = self.unknowns.names, np.zeros(len(self.unknowns.names))
        self._state_scales = np.r_[plant.scales, np.divide(plant.scales, plant.slowness)]
        self.weights = JOINT_WEIGHTS[: len(plant.joints)] if plant.has_motor else 1.0
        coarseness = max(np.divide(plant.resolution, plant.scales)) / (2 * np.pi / COUNTS_PER_TURN)
        self._least_outlier = MIN_OUTLIER_SCALE * coarseness

    def outlier_scale(self, residuals: Array) -> float:
        """The scale of the robust loss: an error beyond it is given less weight."""
        return float(max(self._least_outlier, np.quantile(np.abs(residuals), 0.95)))

    def cut(self, seconds: float, most: float) -> list[_Windows]:
        """Cut up to `most` s of the data into windows of `seconds`, or into short ones where errors grow fast."""
        data, period = self.data, self.data.period / self.plant.slowness
        memory = input_memory(MAX_LATENCY + 1e-6, data.period) - 1
        before = max(memory, smoothing.margin(data.period))
        length, short = (max(4, round(time / period)) for time in (seconds, SHORT))
        starts = data.starts(before, length, length)
        if len(starts) * length < len(data) / 2:  # episodes too short for such windows
            length, starts = short, data.starts(before, short, short)
        count = min(len(starts), round(most / length / period))
        starts = starts[np.linspace(0, len(starts), count, endpoint=False, dtype=int)]

        def windows(chosen: Rows, ticks: int) -> Iterator[_Windows]:
            for held in np.unique(self._arm_held[chosen]).tolist():
                rows = chosen[self._arm_held[chosen] == held]
                earlier, u = data.u[around(rows, -1, -memory)], data.u[around(rows, 0, ticks - 1)]
                angles = data.angles[around(rows, 0, ticks)]
                self.refine_starts(group := _Windows(rows, data.x[rows], earlier, u, angles, short, held))
                yield group

        if length == short:
            return list(windows(starts, short))
        groups: list[_Windows] = []
        for group in windows(starts, length):
            sensitive = self._growth(group) > MAX_GROWTH
            pieces = (group.rows[sensitive, None] + np.arange(0, length - short + 1, short)).ravel()
            groups += [*windows(group.rows[~sensitive], length), *windows(pieces, short)]
        return groups

    def _growth(self, windows: _Windows) -> Array:
        """The most that an error in a starting rate moves an angle, in rad per rad/s."""
        x, ticks, h = windows.x, windows.u.shape[1], 0.02
        nudges = h * np.diag(self._state_scales)[x.shape[1] // 2 :]
        plain, *nudged = (self._simulate(self.z, x + nudge, windows, ticks) for nudge in (0, *nudges))
        return np.asarray(np.abs(np.array(nudged) - plain).max(axis=(0, 2, 3)) / h)

    def errors(self, z: Array, windows: _Windows) -> Array:
        """The prediction errors, as [window, row, joint]."""
        return self._simulate(z, self._best_start(z, windows), windows, windows.u.shape[1])

    def refine_starts(self, windows: _Windows) -> None:
        """Refine the windows' initial states by Gauss-Newton, with the parameters fixed."""
        for _ in range(2):
            x, h = windows.x, 1e-5
            tries = [
                self._simulate(self.z, x + e, windows, windows.early)
                for e in (0, *h * np.diag(self._state_scales))
            ]
            slopes = np.stack([(errors - tries[0]).reshape(len(x), -1) / h for errors in tries[1:]], axis=1)
            # The ridge regularises a rate that is unobservable, as when friction holds the arm.
            gram = slopes @ slopes.swapaxes(1, 2)
            ridge = (1e-5 + 1e-12 * gram.max(axis=(1, 2), keepdims=True)) * np.eye(x.shape[1])
            windows.correction[:] = self._state_scales[:, None] * np.linalg.solve(gram + ridge, slopes)
            windows.x = self._best_start(self.z, windows)

    def _best_start(self, z: Array, windows: _Windows) -> Array:
        early = self._simulate(z, windows.x, windows, windows.early).reshape(len(windows.x), -1, 1)
        return np.asarray(windows.x - (windows.correction @ early)[..., 0])

    def _simulate(self, z: Array, x: Array, windows: _Windows, ticks: int) -> Array:
        values, joints = self.unknowns.values(z), x.shape[1] // 2
        if windows.arm_held:
            values["Jr"] *= LOCKED
        dynamics, p = pack(self.data.plant, values)
        latency = max(values["latency"], 0.0)
        states = simulate(dynamics, p, latency, x, windows.earlier, windows.u[:, :ticks], self.data.period)
        angles = np.concatenate([x[:, None, :joints], states[..., :joints]], axis=1)
        angles[..., 1:2] += values.get("alpha_offset", 0.0)
        errors = (angles - windows.angles[:, : ticks + 1]) / self.plant.scales
        return np.asarray(np.nan_to_num(errors, nan=10.0).clip(-10, 10))


def _weighted_errors(problem: _Problem, groups: list[_Windows], z: Array) -> Array:
    weighted = (problem.errors(z, group) * problem.weights for group in groups)
    return np.concatenate([errors.ravel() for errors in weighted])


def _descend(problem: _Problem, groups: list[_Windows], free: list[int], tolerance: float) -> None:
    """Improve `problem.z`, by alternating between the free parameters and the windows' initial states."""
    from scipy.optimize import least_squares

    def residuals(moved: Array) -> Array:
        z = problem.z.copy()
        z[free] = moved - 1
        return _weighted_errors(problem, groups, z)

    def snapshot() -> tuple[float, Array, list[_Windows]]:
        error = float(np.abs(_weighted_errors(problem, groups, problem.z)).mean())
        return error, problem.z.copy(), deepcopy(groups)

    # The solver sizes its first step by the starting point, so that is moved away from zero.
    low, high = problem.unknowns.low[free] + 1, problem.unknowns.high[free] + 1
    rounds = [snapshot()]
    for _ in range(ROUNDS):  # the starts' corrections hold only near the parameters that they were made for
        begin = np.clip(problem.z[free] + 1, low + 1e-3, high - 1e-3)
        found = least_squares(
            residuals,
            begin,
            bounds=(low, high),
            loss="soft_l1",
            f_scale=problem.outlier_scale(residuals(begin)),
            ftol=tolerance,
            gtol=None,
            max_nfev=EVALUATIONS,
        )
        problem.z[free] = found.x - 1
        for group in groups:
            problem.refine_starts(group)
        rounds.append(snapshot())
        if np.abs(found.x - begin).max() < SETTLED:
            break
    # With stick-slip friction, as in balancing, a round can make the fit worse. Keep the last of the best.
    least = min(error for error, _, _ in rounds)
    _, problem.z, groups[:] = [each for each in rounds if each[0] <= (1 + SAME_ERROR) * least][-1]


def _gram_matrices(problem: _Problem, groups: list[_Windows]) -> Array:
    """For each window in order of time, the Gram matrix of its errors and their Jacobian. See jackknife.py."""
    z, h = problem.z, 1e-6
    residuals = _weighted_errors(problem, groups, z)
    slopes = [(_weighted_errors(problem, groups, z + e) - residuals) / h for e in h * np.eye(len(z))]
    softening = (
        1 + (residuals / problem.outlier_scale(residuals)) ** 2
    ) ** 0.25  # as the solver's loss weighs them
    both = np.column_stack([residuals * softening, np.transpose(slopes) / softening[:, None] ** 3])
    edges = np.cumsum([window.size for group in groups for window in group.angles])[:-1]
    products = np.array([window.T @ window for window in np.split(both, edges)])
    return np.asarray(products[np.argsort(np.concatenate([group.rows for group in groups]))])


def fit_physics(data: Dataset, start: Rig, hold: Collection[str] = ()) -> PhysicsFit:
    plant = PLANTS[data.plant]
    data.require(MIN_TIME * plant.slowness, "fitting the physics", driven=False)
    problem = _Problem(data, start)
    for name in set(hold) - {*start.parameters, "latency"}:
        raise unknown("parameter to hold", name, [*start.parameters, "latency"])
    # Some parameters cannot be identified together, so those that the plant names are taken as known.
    known = dict.fromkeys(plant.default("fit.held", ()), "it sets the scale")
    known |= dict.fromkeys(hold, "as asked")
    confounded = problem.unknowns.confounded(known)
    held = known | {name: f"no motion tells it from {', '.join(like)}" for name, like in confounded.items()}
    # With no voltage, the motor only adds to the arm's damping.
    unpowered = not data.input_varies and abs(np.median(data.u)) < QUBE_SCALES["dead_band"]
    if plant.has_motor and plant.has_pendulum and unpowered:
        held = dict.fromkeys(MOTOR, "the input never changes") | held
    if arm_held(data).all():
        held = {name: "the arm is held" for name in problem.names if name not in PENDULUM} | held
    if not problem.cut(*STAGES[0]):
        raise InputError(f"fitting the physics needs episodes of over {2 * SHORT * plant.slowness:.2g} s")
    free = [index for index, name in enumerate(problem.names) if name not in held]
    if not free:
        raise InputError("nothing is left to fit: all is held")
    while True:
        for stage in STAGES:
            groups = problem.cut(*stage)
            _descend(problem, groups, free, ROUGH)
        _descend(problem, groups, free, FINE)
        products = _gram_matrices(problem, groups)
        unidentifiable = _unidentifiable(problem, products, free)
        held |= {problem.names[index]: "the data does not show it" for index in unidentifiable}
        problem.z[unidentifiable], free = 0.0, [index for index in free if index not in unidentifiable]
        if not free:
            return _result(problem, start, groups, {}, held)
        if not unidentifiable:
            break
    guessed = [problem.names.index(name) for name in held if name not in known]
    doubts = problem.unknowns.prior_std.copy()
    for name in confounded:
        doubts[problem.names.index(name)] = problem.unknowns.spread(name)
    inherited = np.linalg.norm(dependence(products, free, guessed) * doubts[guessed], axis=1)
    errors = np.hypot(standard_errors(products, free), inherited)
    return _result(problem, start, groups, dict(zip(free, errors.tolist(), strict=True)), held)


def _unidentifiable(problem: _Problem, products: Array, free: list[int]) -> list[int]:
    """The parameters that are not identifiable: the data says less about them than their prior, and agrees with it.

    They are removed worst first, since the others may be identifiable without it.
    """
    left, prior = list(free), np.clip(np.abs(problem.z) / 2, problem.unknowns.prior_std, 1)
    while left:
        uncertainty = standard_errors(products, left) / prior[left]
        if uncertainty.max() < 1:
            break
        del left[uncertainty.argmax()]
    return [index for index in free if index not in left]


def _result(
    problem: _Problem, start: Rig, groups: list[_Windows], errors: dict[int, float], held: dict[str, str]
) -> PhysicsFit:
    scales = problem.unknowns.scales
    values = {
        name: float(f"{value:.7g}") if abs(value) > 1e-4 * scales.get(name, 0.0) else 0.0
        for name, value in problem.unknowns.values(problem.z).items()
    }
    absolute = {}
    for index, error in errors.items():
        if (name := problem.names[index]) != "alpha_offset":  # each run finds its own zero
            absolute[name] = error * scales.get(name, values[name])
    held.pop("alpha_offset", None)
    parameters = {name: values[name] for name in start.parameters}
    try:
        check_parameters(start.plant, parameters)
    except InputError as error:
        raise InputError(
            f"no real {start.plant} fits this data ({error}). Check its units and signs"
        ) from None
    joints = PLANTS[start.plant].joints
    swings = [group.angles - group.angles.mean(axis=1, keepdims=True) for group in groups]

    def rms(parts: list[Array]) -> dict[str, float]:
        rows = np.concatenate([part.reshape(-1, len(joints)) for part in parts])
        return dict(zip(joints, np.sqrt(np.mean(rows**2, axis=0)).tolist(), strict=True))

    rig = replace(
        start, driver="sim", parameters=parameters, latency=values["latency"], simulation=Simulation()
    )
    misses = [problem.errors(problem.z, group) * problem.plant.scales for group in groups]
    return PhysicsFit(rig, absolute, held, rms(misses), rms(swings), problem.data)
