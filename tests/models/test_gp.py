import numpy as np
import pytest
import scipy.optimize
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

import qube_rt
from qube_rt import GaussianProcess, Kernel

F, G = Kernel((0.7, 1.5, 2.0), 1.3), Kernel((1.1, 0.9, 3.0), 0.4)


def sample(count, seed=0):
    generator = np.random.default_rng(seed)
    x, u = generator.uniform(-2, 2, (count, 3)), generator.uniform(-2, 2, count)
    return x, np.sin(x[:, 0]) + (1.5 + 0.3 * x[:, 1]) * u + generator.normal(0, 0.05, count), u


def peer_kernel(kernel):
    return kernel.scale**2 * RBF(kernel.lengths)


def test_it_agrees_with_scikit_learn():
    (x, y, _), (probes, _, _) = sample(150), sample(40, 1)
    ours = GaussianProcess(F, noise=0.2).fit(x, y, optimise=False)
    peer = GaussianProcessRegressor(peer_kernel(F), alpha=0.04, optimizer=None).fit(x, y)
    mean, deviation = peer.predict(probes, return_std=True)
    assert ours.log_likelihood == pytest.approx(peer.log_marginal_likelihood(), abs=1e-8)
    assert np.array(ours.predict(probes)[:2]) == pytest.approx(np.array([mean, deviation**2]), abs=1e-8)
    singly = [(ours.at(probe)[0], ours.variance()) for probe in probes]
    assert singly == pytest.approx(np.c_[mean, deviation**2], abs=1e-8)


def test_the_control_affine_kernel_follows_its_formulas():
    (x, y, u), (probes, _, inputs) = sample(101), sample(30, 1)
    ours = GaussianProcess(F, G, 0.1, b=2.0).fit(x, y, u, optimise=False)
    kf, kg = peer_kernel(F)(probes, x), peer_kernel(G)(probes, x) * u
    whole = peer_kernel(F)(x) + np.outer(u, u) * peer_kernel(G)(x) + 0.01 * np.eye(len(x))
    weights = np.linalg.solve(whole, y - 2 * u)

    def explained(k):
        return np.sum(k * np.linalg.solve(whole, k.T).T, axis=1)

    expected = [kf @ weights, F.scale**2 - explained(kf), 2 + kg @ weights, G.scale**2 - explained(kg)]
    assert np.array(ours.predict(probes)) == pytest.approx(np.array(expected), abs=1e-8)
    assert ours.log_likelihood == pytest.approx(multivariate_normal(2 * u, whole).logpdf(y), abs=1e-8)
    joint = F.scale**2 + (G.scale * inputs) ** 2 - explained(kf + inputs[:, None] * kg)
    singly = [(*ours.at(probe), ours.variance(each)) for probe, each in zip(probes, inputs, strict=True)]
    assert singly == pytest.approx(np.c_[expected[0], expected[2], joint], abs=1e-8)


@pytest.mark.parametrize("driven", [False, True])
def test_the_likelihoods_gradient_is_exact(driven):
    x, y, u = sample(60)
    gp = GaussianProcess(b=1.0).fit(x, y, u if driven else None, optimise=False)
    logs = np.random.default_rng(0).normal(-0.3, 0.3, 9 if driven else 5)
    numeric = scipy.optimize.approx_fprime(logs, lambda point: gp.loss(point)[0], 1e-7)
    assert gp.loss(logs)[1] == pytest.approx(numeric, abs=1e-5)


@pytest.mark.parametrize("known", [False, True])
def test_fitting_finds_f_g_the_noise_and_the_idle_input(known):
    def g(x):
        return 1.5 + 0.3 * x[:, 1]

    gp, (probes, _, _) = GaussianProcess(b=1.0, known_g=g if known else None).fit(*sample(200)), sample(50, 1)
    found = gp.predict(probes)
    assert found.f == pytest.approx(np.sin(probes[:, 0]), abs=0.08)
    assert found.g == pytest.approx(g(probes), abs=0.03)
    assert gp.noise == pytest.approx(0.05, rel=0.25)
    assert gp.f.lengths[2] > 10 * gp.f.lengths[0]


@pytest.mark.parametrize("seed", range(10))
def test_variance_never_grows_with_data_and_adding_equals_fitting(seed):
    (x, y, u), (probes, _, _) = sample(40, seed), sample(25, 100 + seed)
    gp = GaussianProcess(F, G, 0.05, b=1.0).fit(x[:1], y[:1], u[:1], optimise=False, room=30)
    for count in range(2, 41):
        before = gp.predict(probes)
        gp.add(x[count - 1], y[count - 1], u[count - 1])
        after = gp.predict(probes)
        assert count > 30 or (np.array(after[1::2]) <= np.array(before[1::2]) + 1e-12).all()
    afresh = GaussianProcess(F, G, 0.05, b=1.0).fit(x[10:], y[10:], u[10:], optimise=False)
    assert np.array(after) == pytest.approx(np.array(afresh.predict(probes)), abs=1e-8)
    assert gp.log_likelihood == pytest.approx(afresh.log_likelihood, abs=1e-8)


def test_the_chosen_subset_beats_a_random_one_on_lopsided_data():
    x, y, u = sample(3000)
    x[100:] *= 0.05
    gp = GaussianProcess(F, G, 0.05).fit(x[:5], y[:5], u[:5], optimise=False)
    subsets = gp.most_informative(x, u, 60), np.random.default_rng(0).choice(3000, 60)
    chosen, random = (
        gp.fit(x[s], y[s], u[s], optimise=False).predict(x[:100]).f_variance.mean() for s in subsets
    )
    assert len(set(subsets[0])) == 60
    assert chosen < random / 3


@pytest.mark.parametrize(
    ("gp", "x", "message"),
    [
        (GaussianProcess(), np.zeros((10_001, 1)), "10,000"),
        (GaussianProcess(), np.full((5, 1), np.nan), "finite"),
        (GaussianProcess(F), np.zeros((5, 2)), "2 length scales"),
    ],
)
def test_refusals(gp, x, message):
    with pytest.raises(qube_rt.InputError, match=message):
        gp.fit(x, np.ones(len(x)))
