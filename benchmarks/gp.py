"""The Gaussian process and gp-fl: python benchmarks/gp.py [speed] [control]. `speed` needs `pip install gpytorch`."""

import time
from contextlib import suppress

import numpy as np
from measure import run_parts, seconds

import qube_rt

SINE = {"fast": True, "reference": "sine:0.5,0.25"}
DOUBLING = {"changes": [{"at": 12, "parameters": {"M": 2.0}}]}


def gpytorch_fit(
    x: np.ndarray, y: np.ndarray, start: qube_rt.GaussianProcess, goal: float
) -> tuple[float, float]:
    """L-BFGS with exact Cholesky solves, from our own start, until our likelihood less 0.1. Gives time and value."""
    import gpytorch
    import torch

    class Exact(gpytorch.models.ExactGP):
        def __init__(self) -> None:
            noise = gpytorch.likelihoods.GaussianLikelihood(noise_constraint=gpytorch.constraints.Positive())
            super().__init__(torch.tensor(x), torch.tensor(y), noise)
            self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel(ard_num_dims=x.shape[1]))

        def forward(self, points):
            return gpytorch.distributions.MultivariateNormal(0 * points[:, 0], self.kernel(points))

    model = Exact().double()
    model.kernel.base_kernel.lengthscale = torch.tensor(start.f.lengths)
    model.kernel.outputscale, model.likelihood.noise = start.f.scale**2, start.noise**2
    likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    optimiser, best = (
        torch.optim.LBFGS(model.parameters(), max_iter=200, line_search_fn="strong_wolfe"),
        [-np.inf],
    )

    def loss():
        optimiser.zero_grad()
        value = -likelihood(model(model.train_inputs[0]), model.train_targets)
        best.append(-value.item() * len(y))
        if best[-1] > goal - 0.1:
            raise StopIteration
        value.backward()
        return value

    began = time.perf_counter()
    with gpytorch.settings.fast_computations(False, False, False), suppress(StopIteration):
        optimiser.step(loss)
    return time.perf_counter() - began, max(best)


def speed() -> None:
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF

    for count in (20, 50, 500, 5000):  # the first only warms both up
        generator = np.random.default_rng(count)
        x = generator.uniform(-2, 2, (count, 4))
        y = np.sin(2 * x[:, 0]) * x[:, 1] + np.cos(x[:, 2] + x[:, 3]) + generator.normal(0, 0.1, count)
        start, ours = qube_rt.GaussianProcess().fit(x, y, optimise=False), qube_rt.GaussianProcess()
        mine = seconds(ours.fit, x, y, repeats=1)
        theirs, reached = gpytorch_fit(x, y, start, ours.log_likelihood)
        peer = GaussianProcessRegressor(
            ours.f.scale**2 * RBF(ours.f.lengths), alpha=ours.noise**2, optimizer=None
        ).fit(x, y)
        one = seconds(lambda gp=ours, point=x[0]: (gp.at(point), gp.variance()), repeats=201)
        other = seconds(peer.predict, x[:1], return_std=True, repeats=201 if count < 5000 else 21)
        if count > 20:
            print(
                f"{count} points: mean and variance {one * 1e6:.1f} us, "
                f"scikit-learn {other * 1e6:.0f}: {other / one:.1f} x"
            )
            print(
                f"  fit {mine:.3f} s to {ours.log_likelihood:.1f}, "
                f"GPyTorch {theirs:.3f} s to {reached:.1f}: {theirs / mine:.1f} x",
                flush=True,
            )
    for plant in ("link", "furuta"):
        busy = (
            qube_rt.run("gp-fl", f"sim:{plant}", reference="sine:0.5,0.25", settings={"online": True})["busy"]
            * 1e6
        )
        print(
            f"online on the {plant}, read to write in real time: "
            f"p99 {np.quantile(busy, 0.99):.0f} us, worst {busy.max():.0f}"
        )


def error(run: qube_rt.Run, start: float, end: float = np.inf) -> float:
    return float(np.sqrt(np.mean((run.x[:, 0] - run.reference)[(run.t >= start) & (run.t < end)] ** 2)))


def control() -> None:
    for plant in ("link", "disk"):
        learned, prior = (
            error(qube_rt.run("gp-fl", f"sim:{plant}", settings={"prior": on}, **SINE), 2)
            for on in (False, True)
        )
        print(f"{plant}: RMS error {learned:.4f} rad, on the prior {prior:.4f}: {prior / learned:.0f} x")
    for online in (True, False):
        run = qube_rt.run(
            "gp-fl",
            qube_rt.make_rig("sim:link", simulation=DOUBLING),
            duration=21,
            settings={"online": online},
            **SINE,
        )
        print(
            f"mass doubled, online={online}: {error(run, 8, 12):.4f} rad before, {error(run, 17):.4f} from 5 s after"
        )


if __name__ == "__main__":
    run_parts(speed, control)
