"""Koopman fitting and the MPC, beside pykoop and OSQP: python benchmarks/koopman.py [fit] [tick] [control]"""

import time

import numpy as np
import osqp
import pykoop
import scipy.sparse
from measure import run_parts, seconds

import qube_rt
from qube_rt.rt_core.control.preview import WithoutPreview

FIRST_SEED = 7_000_000
SQUARE = {"x0": [0, 0.02, 0, 0], "reference": "square:0.8,0.25", "duration": 20}


def fit() -> None:
    """Monomials of degree 3 in four states, and one input: the same model in both."""
    for rows in (60_000, 600_000):
        run = qube_rt.collect(signal="noise", amplitude=2, duration=rows / 100, fast=True)
        x, u = run.x.copy(), run.u[:, None]
        x[:, 1] = (run["alpha_raw"]) % (2 * np.pi) - np.pi
        ours = qube_rt.Koopman(qube_rt.Dictionary(degree=3))
        of_state = [("monomials", pykoop.PolynomialLiftingFn(order=3)), ("one", pykoop.ConstantLiftingFn())]
        peer = pykoop.KoopmanPipeline([("split", pykoop.SplitPipeline(of_state))], pykoop.Edmd())
        packed = np.hstack([x, u])
        with pykoop.config_context(skip_validation=True):  # its fastest setting
            mine, theirs = seconds(ours.fit, x, u), seconds(peer.fit, packed, n_inputs=1)
            print(f"{rows:,} rows, fit: {mine:.3f} s, pykoop {theirs:.3f} s: {theirs / mine:.1f} x")
            mine = seconds(ours.predict, x[:1], u[:-1])
            theirs = seconds(peer.predict_trajectory, packed, relift_state=False, repeats=1)
        print(f"  prediction: {mine:.4f} s, pykoop {theirs:.1f} s: {theirs / mine:.0f} x", flush=True)


class Timed:
    """Times each whole step, and a warm OSQP on the programme that the step posed."""

    def __init__(self, settings: dict[str, object]) -> None:
        self._mpc = qube_rt.make_controller("koopman-mpc", settings)
        self.ours: list[float] = []
        self.theirs: list[float] = []

    def prepare(self, setup: qube_rt.Setup) -> None:
        self._mpc.prepare(setup)
        programme, self._osqp = self._mpc.planner.programme, osqp.OSQP()
        hessian, rows = (scipy.sparse.csc_matrix(matrix) for matrix in (programme.hessian, programme.rows))
        self._osqp.setup(
            hessian, np.zeros(hessian.shape[0]), rows, programme.lower, programme.upper, verbose=False
        )

    def reset(self) -> None:
        self._mpc.reset()

    def step(self, obs: qube_rt.Observation) -> float:
        start = time.perf_counter()
        u = self._mpc.step(obs)
        between = time.perf_counter()
        self.ours.append(between - start)
        self._osqp.update(u=self._mpc.planner.room[0], l=self._mpc.planner.room[1])
        self._osqp.solve(raise_error=False)
        self.theirs.append(time.perf_counter() - between)
        return u


def spread(times: list[float]) -> np.ndarray:
    return np.quantile(times, [0.5, 0.99, 1]) * 1e6


def tick() -> None:
    np.set_printoptions(precision=1, suppress=True)
    print("Median, p99 and worst, in us")
    # The solver is called only while a limit is in play, so the limits are tight.
    timed = Timed({"form": "linear", "arm_limit": 0.78, "voltage": 2, "voltage_step": 0.6})
    qube_rt.run(timed, fast=True, **SQUARE)  # loads the compiled code
    timed.ours, timed.theirs = [], []
    assert qube_rt.run(timed, fast=True, **SQUARE).summary.steady_alpha < 0.2
    ours, theirs = spread(timed.ours), spread(timed.theirs)
    print(f"linear, limited: {ours}, OSQP {theirs}, ratios {theirs / ours}")
    pushes = [{"at": at, "torque": 0.03} for at in range(2, 28, 3)]
    run = qube_rt.run("koopman-mpc", qube_rt.make_rig(simulation={"pushes": pushes}), duration=30)
    print(
        f"bilinear, knocked down every 3 s, read to write in real time: {spread(run['busy'])}; {run.summary.cause}"
    )


def control() -> None:
    for name, settings in (
        ("lqr", {}),
        *(("koopman-mpc", {"form": f, "arm_limit": 0.82}) for f in ("bilinear", "linear")),
    ):
        law = qube_rt.make_controller(name, settings)
        for label, each in (("with", law), ("without", WithoutPreview(law))):
            run = qube_rt.run(each, fast=True, **SQUARE)
            error, peak = np.mean((run.x[:, 0] - run.reference) ** 2), np.abs(run.x[:, 0]).max()
            print(f"{name} {settings}, {label} preview: mean squared error {error:.3f}, peak {peak:.3f} rad")
    trials = []
    for seed in range(FIRST_SEED, FIRST_SEED + 40):
        rig = qube_rt.make_rig(vary=seed)
        trained = qube_rt.train_koopman_mpc(qube_rt.collect(rig, duration=300, fast=True, seed=seed))
        trials += qube_rt.evaluate(trained, rig, task="swingup", trials=5, seed=5 * seed)[0].trials
    catch = np.median([trial.catch_time for trial in trials])
    print(
        f"retrained on each of 40 varied rigs: {np.mean([trial.success for trial in trials]):.1%}, catch {catch:.2f} s"
    )


if __name__ == "__main__":
    run_parts(fit, tick, control)
