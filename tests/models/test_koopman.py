import runpy
from pathlib import Path

import numpy as np
import pykoop
import pytest
from sklearn.linear_model import Lasso

import qube_rt
from qube_rt import Dictionary, Koopman

ROOT = Path(__file__).parents[2]


def episodes(step, states, inputs, count=20, length=30, seed=0):
    generator, xs, us = np.random.default_rng(seed), [], []
    for _ in range(count):
        us.append(generator.uniform(-1, 1, (length, inputs)))
        xs.append([generator.uniform(-1, 1, states)])
        for u in us[-1][:-1]:
            xs[-1].append(np.array(step(xs[-1][-1], u)))
    return [np.array(x) for x in xs], us


def slow_manifold(x, u):
    """The span of x1, x2 and x1² is invariant."""
    return [0.9 * x[0], 0.5 * x[1] + 0.31 * x[0] ** 2 + u[0]]


def soft_arm(x, u):
    """Two states and three inputs."""
    return [
        0.8 * x[0] + 0.1 * x[0] * x[1] + 0.2 * u[0] * (1 + x[1]),
        0.7 * x[1] + 0.1 * u[1] - 0.2 * x[0] * u[2],
    ]


def test_an_invariant_system_is_recovered_exactly():
    model = Koopman(Dictionary(degree=2)).fit(*episodes(slow_manifold, 2, 1))
    invariant = np.ix_([0, 1, 3], [0, 1, 3])  # ψ = [x1, x2, 1, x1², x1 x2, x2²]
    assert model.A[invariant] == pytest.approx(
        np.array([[0.9, 0, 0], [0, 0.5, 0.31], [0, 0, 0.81]]), abs=1e-9
    )
    (x,), (u,) = episodes(slow_manifold, 2, 1, count=1, length=200, seed=1)
    assert model.predict(x[:1], u[:-1]) == pytest.approx(x[1:], abs=1e-8)


@pytest.mark.parametrize(
    "model",
    [
        Koopman(Dictionary(degree=2), "bilinear"),
        Koopman(Dictionary(degree=2), "nonlinear", smoothing=2),
        Koopman(Dictionary(degree=2), "nonlinear", delays=1),
    ],
)
def test_several_inputs(model):
    model.fit(*episodes(soft_arm, 2, 3))
    x, u = map(np.array, episodes(soft_arm, 2, 3, count=2, seed=1))
    assert model.predict(x[:, :3], u[:, :-1]) == pytest.approx(x[:, 3:], abs=1e-6)


def test_delays_stand_in_for_a_hidden_state():
    x, u = episodes(lambda x, u: [0.9 * x[0] + 0.3 * x[1], 0.8 * x[1] - 0.3 * x[0] + u[0]], 2, 1)
    seen = [each[:, :1] for each in x]
    assert (
        Koopman(delays=1).fit(seen, u).error(seen, u, 10)
        < 1e-9
        < 0.3
        < Koopman().fit(seen, u).error(seen, u, 10)
    )


def test_trigonometric_and_radial_dictionaries():
    def pendulum(x, u):
        return [x[0] + 0.3 * x[1], 0.9 * x[1] - 0.5 * np.sin(x[0]) + 0.3 * u[0] * np.cos(x[0])]

    data, fresh = episodes(pendulum, 2, 1, count=100), episodes(pendulum, 2, 1, seed=1)
    kinds = Dictionary(harmonics=1, angles=[0]), Dictionary(centres=30), Dictionary()
    waves, bumps, plain = (Koopman(kind, "bilinear").fit(*data).error(*fresh, 10) for kind in kinds)
    assert waves < 1e-9
    assert bumps < plain / 3


@pytest.mark.parametrize("degree", [1, 3])
def test_it_agrees_with_pykoop(degree):
    x, u = episodes(soft_arm, 2, 3)
    packed = np.vstack(
        [np.column_stack([np.full(len(a), i), a, b]) for i, (a, b) in enumerate(zip(x, u, strict=True))]
    )
    of_state = [("monomials", pykoop.PolynomialLiftingFn(order=degree)), ("one", pykoop.ConstantLiftingFn())]
    peer = pykoop.KoopmanPipeline([("split", pykoop.SplitPipeline(of_state))], pykoop.Edmd())
    peer.fit(packed, n_inputs=3, episode_feature=True)
    theirs = peer.predict_trajectory(packed[:30], relift_state=False)[1:, 1:]
    ours = Koopman(Dictionary(degree)).fit(x, u)
    assert ours.predict(x[0][:1], u[0][:-1]) == pytest.approx(theirs, abs=1e-7)


def test_l1_agrees_with_scikit_learn_and_the_projection_mends_its_drift():
    x, u = episodes(soft_arm, 2, 3)
    plain, sparse, projected = (
        Koopman(Dictionary(2), **options).fit(x, u)
        for options in ({"project": True}, {"l1": 0.05}, {"l1": 0.05, "project": True})
    )
    now, then = (np.vstack([sparse.lift(each[rows]) for each in x]) for rows in (slice(-1), slice(1, None)))
    regressors = np.hstack([now, np.vstack([each[:-1] for each in u])])
    scale, change = np.sqrt(np.mean(regressors**2, axis=0)), (then - now)[:, 0]
    size = np.sqrt(np.mean(change**2))
    peer = Lasso(0.05, fit_intercept=False, tol=1e-10).fit(regressors / scale, change / size)
    assert sparse.weights[0] - np.eye(9)[0] == pytest.approx(peer.coef_ * size / scale, abs=1e-5)
    assert (sparse.weights == 0).mean() > 0.4
    assert np.allclose(plain.P, np.eye(6), atol=1e-7)
    misses = [np.linalg.norm(regressors @ model.weights.T - then) for model in (plain, projected, sparse)]
    assert misses[0] < misses[1] < misses[2]


def test_ridge_shrinks_towards_standing_still():
    assert Koopman(ridge=1e9).fit(*episodes(soft_arm, 2, 3)).weights == pytest.approx(np.eye(3, 6), abs=1e-6)


def test_choosing_by_held_out_error():
    candidates = [Koopman(Dictionary(d), "bilinear", ridge=r) for d in (1, 2, 19) for r in (0, 0.1)]
    best = qube_rt.choose_koopman(candidates, *episodes(soft_arm, 2, 3, count=5, length=100), horizon=10)
    assert (best.dictionary.degree, best.ridge, len(best.ranking)) == (2, 0, 4)


@pytest.mark.parametrize(
    ("model", "x", "message"),
    [
        (Koopman(Dictionary(20), delays=50), np.zeros((100, 30)), "over the limit"),
        (Koopman(Dictionary(3)), np.ones((5, 2)), "too few"),
        (Koopman(), np.full((50, 2), np.nan), "NaN"),
        (Koopman(Dictionary(1, 1, [5])), np.ones((50, 2)), "angle's index"),
    ],
)
def test_refusals(model, x, message):
    with pytest.raises(qube_rt.InputError, match=message):
        model.fit(x)


@pytest.mark.parametrize(
    ("plant", "form", "settings", "error"),
    [
        ("furuta", "bilinear", {}, 0.02),
        ("furuta", "nonlinear", {"delays": 1, "harmonics": 3}, 0.1),
        ("disk", "linear", {"centres": 5}, 0.05),
        ("link", "linear", {"delays": 2, "l1": 1e-6, "project": True}, 0.01),
    ],
)
def test_rig_models_are_saved_scored_and_run_on(plant, form, settings, error):
    train, test = qube_rt.load_data(qube_rt.collect(f"sim:{plant}", duration=200, fast=True)).split()
    model = qube_rt.fit_koopman(train, form, **settings)
    model.save("model")
    before, after = qube_rt.score([model, "model"], test, 10).rows
    assert before.rmse == after.rmse
    assert max(after.rmse.values()) < error
    assert qube_rt.run(rig="model", fast=True, duration=4, reference=0.3).ok


def test_the_default_ridge_keeps_a_model_with_delays_from_overfitting_a_chirp():
    rig = qube_rt.make_rig(vary=1)
    train, test = (
        qube_rt.collect(rig, "chirp", duration=duration, amplitude=volts, fast=True, seed=seed)
        for seed, (duration, volts) in enumerate([(40, 1.5), (25, 1.2)])
    )
    fixed, chosen = (qube_rt.fit_koopman(train, delays=2, **given) for given in ({"ridge": 1e-4}, {}))
    assert (fixed.koopman.ridge, fixed.koopman.ranking) == (1e-4, [])
    overfitted, held_in = (sum(row.rmse.values()) for row in qube_rt.score([fixed, chosen], test).rows)
    assert held_in < overfitted / 2.5


def test_the_least_data_still_gives_a_default_fit():
    model = qube_rt.fit_koopman(qube_rt.collect(signal="noise", duration=5.2, fast=True))
    assert len(model.koopman.ranking) > 1


def test_the_papers_comparison(recordings):
    compare = runpy.run_path(ROOT / "examples" / "koopman_comparison.py")["compare"]
    errors = compare(recordings / "servo2-fall-and-noise", effort=0.05)
    assert errors["nonlinear Koopman"] < errors["linear Koopman"] < errors["linear state-space"]
