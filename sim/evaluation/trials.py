"""The three trials: what each asks of a controller, and how its run is judged. docs/eval.md defines them."""

import math
from dataclasses import dataclass

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from qube_rt.rt_core.control.reference import Reference, make_reference, piecewise_linear
from qube_rt.rt_core.errors import InputError, unknown
from qube_rt.rt_core.log.run import Run
from qube_rt.rt_core.log.summary import STEADY_TIME, UPRIGHT
from qube_rt.rt_core.mechanism.scales import PUSH_TIME
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Push, Rig
from qube_rt.rt_core.safety.causes import Cause
from qube_rt.rt_core.safety.machine import Mode
from qube_rt.sim.variation import start_state

TASKS = ("swingup", "tracking", "push")
# Times and the first joint's angles are for the Qube. Other plants' are in proportion to their own scales.
SWING_UP_TIME, CATCH_BY = 10.0, 6.0
LEAD = 2.0  # s at a reference of 0 before the tracking or the push; a real pendulum gets CATCH_BY to rise
LEVELS, LEVEL_TIME = (0.5, -0.5, 0.5), 3.0  # rad; s
LEVEL_STEADY = (1.5, 2.0)  # s into a level that count as steady. Later, preview starts the move to the next
TRACKED, FALLEN = 0.25, 0.8  # rad: the largest steady RMS error that succeeds; the |α| that counts as fallen
# Seconds allowed after a push, and the error in rad that counts as recovered, with no pendulum.
RECOVER_BY, RECOVERED = 3.0, 0.05


class Metrics(msgspec.Struct, gc=False):
    """One trial's metrics, in SI units. Infinity: never reached, or the run stopped early. NaN: does not apply."""

    success: bool
    cause: Cause
    detail: str
    catch_time: float
    error: float
    effort: float
    steady_error: float
    steady_alpha: float
    steady_u: float
    peak_angle: float


@dataclass(frozen=True)
class TrialPlan:
    """How to run one trial. Only what follows the first `lead` seconds is judged."""

    task: str
    rig: Rig
    x0: list[float] | None
    reference: Reference
    lead: float
    duration: float


def tasks_for(rig: Rig, wanted: list[str] | None) -> list[str]:
    """The `wanted` tasks, or by default all that the rig allows. Raises InputError for one that it does not."""
    plant = PLANTS[rig.plant]
    farthest = abs(plant.target[0]) + max(LEVELS) * plant.scales[0]
    obstacles = {
        "swingup": not plant.needs_raising and "needs the pendulum",
        "tracking": (not plant.follows[0] and f"needs a plant that can hold {plant.joints[0]} off its target")
        or (
            rig.limits.arm <= farthest
            and f"needs an arm limit above {farthest:.3g} {plant.joint_units[0]}".strip()
        ),
        "push": (not rig.simulated or rig.simulation.model)
        and "needs a rig that is simulated by the equations",
    }
    tasks = list(dict.fromkeys(str(task).lower().replace("-", "") for task in wanted or ()))
    for task in tasks:
        if task not in TASKS:
            raise unknown("task", task, TASKS)
        if obstacles[task]:
            raise InputError(f"the {task} trial {obstacles[task]}")
    return tasks or [task for task in TASKS if not obstacles[task]]


def plan_trial(task: str, rig: Rig, seed: int) -> TrialPlan:
    plant = PLANTS[rig.plant]
    slowness, centre = plant.slowness, plant.target[0]
    x0, level = start_state(rig.plant, seed) if rig.simulated else None, make_reference(centre)
    if task == "swingup":
        return TrialPlan(task, rig, x0, level, 0.0, SWING_UP_TIME * slowness)
    if x0:
        x0 = plant.pose(centre + (x0[0] - plant.rest[0]) * plant.follows[0])
    if task == "tracking":
        lead, each = (LEAD if x0 or not plant.needs_raising else CATCH_BY) * slowness, LEVEL_TIME * slowness
        times = np.repeat(lead + each * np.arange(len(LEVELS)), 2).tolist()
        levels = centre + plant.scales[0] * np.repeat([0.0, *LEVELS], 2)[1:-1]
        square = piecewise_linear(times, levels.tolist(), "the tracking trial")
        return TrialPlan(task, rig, x0, square, lead, lead + each * len(LEVELS))
    generator = np.random.default_rng([seed, 2])
    torque = float(generator.choice([-1, 1]) * generator.uniform(0.5, 1)) * plant.default("push.strongest")
    push = Push(LEAD * slowness, torque, PUSH_TIME * slowness)
    pushed = replace(rig, simulation=replace(rig.simulation, pushes=(*rig.simulation.pushes, push)))
    return TrialPlan(task, pushed, x0, level, push.at, (LEAD + RECOVER_BY + STEADY_TIME) * slowness)


def judge(plan: TrialPlan, run: Run) -> Metrics:
    plant, judged = run.plant, (run["mode"] == Mode.CONTROL) & (run.t > plan.lead - 1e-9)
    t, u, x, reference = run.t[judged] - plan.lead + 1e-9, run.u[judged], run.x[judged], run.reference[judged]
    pendulum, finished = bool(plant.upright), run.summary.cause is Cause.FINISHED
    error, alpha, slowness = plant.errors(x, reference)[:, 0], plant.lean(x, reference), plant.slowness
    stayed_up = finished and bool(np.all(plant.fall(x, reference) < FALLEN))
    if plan.task == "tracking":
        steady, caught = np.digitize(t / slowness % LEVEL_TIME, LEVEL_STEADY) == 1, math.nan
        success = stayed_up and _rms(error[steady]) < TRACKED * plant.scales[0]
    else:
        steady = t > plan.duration - plan.lead - STEADY_TIME * slowness
        settled = alpha < UPRIGHT if pendulum else np.abs(error) < RECOVERED * plant.scales[0]
        caught = _settling_time(t, settled) if finished else math.inf
        in_time = caught <= (CATCH_BY if plan.task == "swingup" else RECOVER_BY) * slowness
        success = in_time and (plan.task == "swingup" or stayed_up)
    return Metrics(
        success=success,
        cause=run.summary.cause,
        detail=run.summary.detail,
        catch_time=caught,
        error=_rms(error) if finished else math.inf,
        effort=_rms(u) if finished else math.inf,
        steady_error=_rms(error[steady]) if finished else math.inf,
        steady_alpha=math.nan if not pendulum else _rms(alpha[steady]) if finished else math.inf,
        steady_u=_rms(u[steady]) if finished else math.inf,
        peak_angle=run.summary.peak_angle,
    )


def was_raised(plan: TrialPlan, run: Run) -> bool:
    """Whether a pendulum began hanging, and was brought upright."""
    if not len(run.t):
        return False
    alpha = run.plant.lean(run.x, run.reference)
    return bool(alpha[0] > FALLEN and np.any(alpha[run["mode"] == Mode.CONTROL] < UPRIGHT))


def _settling_time(t: Array, inside: NDArray[np.bool_]) -> float:
    """The settling time: the first `t` from which `inside` holds to the end."""
    first = int(np.max(np.flatnonzero(~inside), initial=-1)) + 1
    return round(float(t[first]), 6) if first < len(t) else math.inf


def _rms(values: Array) -> float:
    return math.sqrt(np.mean(values**2)) if len(values) else math.inf
