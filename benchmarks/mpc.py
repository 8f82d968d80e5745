"""mpc's solver against CasADi with fatrop, on the same problem. It needs `pip install casadi`, and gcc.

The peer takes the solver's place inside the controller, so both have the same observer, model, cost, limits and warm
starts. Its functions are compiled, and it is called through buffers, with no conversions. Our time is the controller's
whole `step`; the peer's is its solver's call alone. Both are CPU time. Expanding the peer's problem into scalar code
gains it about a tenth at the median, and takes minutes to compile.
"""

import math
import time
from types import FunctionType, SimpleNamespace

import casadi as ca
import numpy as np
from measure import run_parts

import qube_rt
from qube_rt.controllers.mpc.controller import Mpc
from qube_rt.rt_core.registry import PLANTS

SEEDS, DURATION = range(1000, 1020), 4.0
PUSH = {"at": 3.0, "torque": 0.006}
REFERENCE = "square:0.4,0.25"
# The barrier starts small, as suits a warm start.
FATROP = {"print_level": 0, "tol": 1e-4, "mu_init": 1e-3}
COMPILER = {"flags": ["-O3", "-march=native", "-ffp-contract=fast"], "compiler": "gcc", "cleanup": False}
PLANT = PLANTS["furuta"]
SIZE, ERRORS = 5, 6


def step_function(model):
    """controllers/mpc/stepping.py and equations.py, in CasADi's symbols."""
    smooth = {
        "sin": ca.sin,
        "cos": ca.cos,
        "motor_current": lambda u, rate, p: (u - p.km * rate) / p.Rm,
        "with_dry_friction": lambda torque, *_: torque,
    }
    equations = FunctionType(PLANT.accelerations.__code__, PLANT.accelerations.__globals__ | smooth)
    p, h = SimpleNamespace(**dict(zip(PLANT.parameters, model.data.tolist(), strict=True))), model.period
    s, u, errors = ca.SX.sym("s", SIZE), ca.SX.sym("u"), ca.SX.sym("errors", ERRORS)
    q, v = s[:2], s[2:4]

    def change(volts):
        halfway = v + h / 2 * ca.vertcat(*equations(q + h / 2 * v, v, volts, p, (0, 0)))
        return h * ca.vertcat(*equations(q + h / 2 * v, halfway, volts, p, (0, 0)))

    acting = u + errors[2] * u + errors[4] * (s[4] - u)
    rise = change(acting + errors[3] * change(acting)[0] / (model.gain * h))
    rise = rise * ca.vertcat(1, 1 + errors[5]) + h * errors[:2]
    return ca.Function("step", [s, u, errors], [ca.cse(ca.vertcat(q + h * (v + rise / 2), v + rise, u))])


def cost_functions(objective):
    """The cost of a state, of the last state, and of an input. `aim` is the goal, and the limit on the lean."""
    s, u, reference, aim = ca.SX.sym("s", SIZE), ca.SX.sym("u"), ca.SX.sym("reference"), ca.SX.sym("aim", 6)
    error = s[:4] - aim[:4] - objective.slope[:4] * reference
    error[1] -= math.tau * ca.floor(error[1] / math.tau + 0.5)

    def beyond(value, limit):
        return ca.fmax(ca.fabs(value) - limit, 0) ** 2

    walls = objective.wall * beyond(s[0] + objective.lead * s[2], objective.arm_limit)
    walls += objective.walls[1] * beyond(error[1], aim[5])
    form = ca.bilin(objective.terminal, error, error)
    terminal = ca.fmin(form, objective.knee) + objective.knee * ca.log(ca.fmax(form / objective.knee, 1))
    effort = objective.effort * (u - aim[4]) ** 2 + objective.smoothness * (u - s[4]) ** 2
    return (
        ca.Function("state", [s, reference, aim], [ca.dot(objective.weights, error**2) + walls]),
        ca.Function("last", [s, reference, aim], [terminal + walls]),
        ca.Function("effort", [s, u, aim], [effort]),
    )


class Fatrop:
    """Multiple shooting, warm-started from the last solution, moved on by a tick."""

    def __init__(self, planner, iterations):
        self.horizon = horizon = len(planner.plan.u)
        self.step, (state, last, effort) = step_function(planner.model), cost_functions(planner.objective)
        s = [ca.MX.sym("s", SIZE) for _ in range(horizon + 1)]
        u = [ca.MX.sym("u") for _ in range(horizon)]
        given = [ca.MX.sym("given", size) for size in (SIZE, ERRORS, 6, horizon)]
        start, errors, aim, references = given
        gaps = [s[k + 1] - self.step(s[k], u[k], errors) for k in range(horizon)]
        cost = sum(
            effort(s[k], u[k], aim) + (state if k < horizon - 1 else last)(s[k + 1], references[k], aim)
            for k in range(horizon)
        )
        problem = {
            "x": ca.vertcat(*(part for pair in zip(s, u, strict=False) for part in pair), s[-1]),
            "p": ca.vertcat(*given),
            "f": cost,
            "g": ca.vertcat(gaps[0], s[0] - start, *gaps[1:]),
        }
        options = {
            "structure_detection": "auto",
            "equality": [True] * problem["g"].numel(),
            "fatrop": FATROP | {"max_iter": iterations},
            "jit": True,
            "jit_cleanup": False,  # the scratch folder goes
            "compiler": "shell",
            "jit_options": COMPILER,
            "print_time": False,
            **dict.fromkeys(("calc_f", "calc_g", "calc_lam_x", "calc_lam_p"), False),  # no work after a solve
        }
        self.solver = solver = ca.nlpsol("solver", "fatrop", problem, options)
        self.cost = ca.Function("cost", [problem["x"], problem["p"]], [cost, problem["g"]])
        self.buffer, self.solve = solver.buffer()
        self.inputs = {name: np.zeros(solver.nnz_in(name)) for name in solver.name_in()}
        self.outputs = {name: np.zeros(solver.nnz_out(name)) for name in solver.name_out()}
        for index, array in enumerate(self.inputs.values()):
            self.buffer.set_arg(index, memoryview(array))
        for index, array in enumerate(self.outputs.values()):
            self.buffer.set_res(index, memoryview(array))
        self.inputs["ubx"][:] = np.inf
        self.inputs["ubx"][SIZE :: SIZE + 1] = planner.objective.voltage
        self.inputs["lbx"][:] = -self.inputs["ubx"]

    def load(self, objective, s, errors, references, plan, shift):
        rows = np.minimum(np.arange(self.horizon + 1) + shift, self.horizon)
        inputs = plan.u[np.minimum(rows, self.horizon - 1)].clip(-objective.voltage, objective.voltage)
        self.inputs["x0"][:] = np.column_stack([plan.s[rows], inputs]).ravel()[:-1]
        self.inputs["x0"][:SIZE] = s
        self.inputs["p"][:] = np.r_[s, errors, objective.goal, min(objective.limits[1], 10.0), references]

    def improve(self, objective, s, errors, references, plan, elapsed):
        """Returns the plan's cost, and the time that the solver took."""
        self.load(objective, s, errors, references, plan, int(elapsed))
        began = time.thread_time()
        self.solve()
        took = time.thread_time() - began
        solution = np.append(self.outputs["x"], 0.0).reshape(-1, SIZE + 1)
        plan.s[:], plan.u[:] = solution[:, :SIZE], solution[:-1, SIZE]
        return float(self.cost(self.outputs["x"], self.inputs["p"])[0]), took


class Timed(Mpc):
    """With a `peer`, that solves in place of our solver."""

    def __init__(self, peer=None):
        super().__init__()
        self._peer, self._times, self._unsolved = peer, [], 0

    def prepare(self, setup):
        super().prepare(setup)
        if self._peer:
            self.planner._improve = self._improve

    def _improve(self, s, errors, references, plan, elapsed):
        cost, took = self._peer.improve(self.planner.objective, s, errors, references, plan, elapsed)
        if plan is self.planner.plan:  # a rival plan's solve is not counted
            self._times.append(took)
            self._unsolved += not self._peer.buffer.stats()["success"]
        return cost

    def step(self, obs):
        began = time.thread_time()
        u = super().step(obs)
        if not self._peer:
            self._times.append(time.thread_time() - began)
        return u


def check_same_problem(controller, peer):
    """One of our plans, in mid-swing, must meet the peer's constraints and have the same cost."""
    planner, s, errors = controller.planner, controller.observer.start, controller.observer.errors
    references = np.linspace(0, 0.4, peer.horizon)
    ours = planner._improve(s, errors, references, planner.plan, 0.0)
    peer.load(planner.objective, s, errors, references, planner.plan, 0)
    theirs, gaps = peer.cost(peer.inputs["x0"], peer.inputs["p"])
    assert abs(float(theirs) / ours - 1) < 1e-9
    assert np.abs(gaps.full()).max() < 1e-9


def closed_loop_cost(controller, seed, objective):
    """The stage cost, summed over a swing-up, steps of the reference and a push, on a varied rig."""
    rig = qube_rt.make_rig(vary=seed, simulation={"pushes": [PUSH]})
    run = qube_rt.run(controller, rig, fast=True, duration=DURATION, reference=REFERENCE)
    if run.error:
        raise run.error
    if not run.ok:
        return math.inf
    ticks = run.t < DURATION
    x, u = run.x[ticks], run.u[ticks]
    excess = (np.abs(x[:, 0] + objective.lead * x[:, 2]) - objective.arm_limit).clip(0)
    x[:, 0] -= run.reference[ticks]
    effort = objective.effort * u @ u + objective.smoothness * np.sum(np.diff(u, prepend=0) ** 2)
    return float(np.sum(x**2 @ objective.weights) + objective.wall * excess @ excess + effort)


def solver() -> None:
    qube_rt.run(swinging := Mpc(), qube_rt.make_rig(vary=0), fast=True, duration=0.2)
    planner = swinging.planner
    converged, single = Fatrop(planner, 200), Fatrop(planner, 1)
    check_same_problem(swinging, converged)
    rows = {"mpc": Timed(), "fatrop, converged": Timed(converged), "fatrop, one iteration": Timed(single)}
    costs = np.array(
        [[closed_loop_cost(each, seed, planner.objective) for each in rows.values()] for seed in SEEDS]
    )
    print(
        f"CasADi {ca.__version__}; {converged.horizon} steps; {len(SEEDS)} varied rigs, {DURATION:g} s each"
    )
    for (name, each), own in zip(rows.items(), costs.T, strict=True):
        median, p99 = 1e6 * np.percentile(each._times, [50, 99])
        print(f"{name:22} tick {median:6.0f} us median, {p99:6.0f} us p99; costs {np.round(own, 1).tolist()}")
    print(f"Ticks in which fatrop did not converge: {rows['fatrop, converged']._unsolved}")
    ratios = (costs[:, 0] / costs[:, 1])[np.isfinite(costs[:, 1])]
    print(f"Our cost over the converged one's: mean {ratios.mean():.3f}, worst {ratios.max():.3f}")
    ours, *theirs = (np.percentile(each._times, [50, 99]) for each in rows.values())
    for name, times in zip(list(rows)[1:], theirs, strict=True):
        print("Faster than {}: {:.1f} times at the median, {:.1f} at p99".format(name, *times / ours))


if __name__ == "__main__":
    run_parts(solver)
