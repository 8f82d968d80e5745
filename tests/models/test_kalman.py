import dataclasses

import numpy as np

from qube_rt.controllers.koopman_mpc.model import advance, dynamics_of
from qube_rt.controllers.koopman_mpc.observer import Observer
from qube_rt.controllers.koopman_mpc.trained import TrainedMpc
from qube_rt.models import kalman
from qube_rt.rt_core.registry import PLANTS


def test_the_steps_are_the_textbooks():
    generator = np.random.default_rng(0)
    f, root = generator.normal(size=(2, 4, 4))
    x, angles, h = generator.normal(size=5), generator.normal(size=2), np.eye(2, 4)
    covariance, noise = kalman.COUNT_NOISE * root @ root.T, kalman.COUNT_NOISE * (1 + np.eye(4))
    prior = f @ covariance @ f.T + noise
    gain = prior @ h.T @ np.linalg.inv(h @ prior @ h.T + kalman.COUNT_NOISE * np.eye(2))
    expected = [*(x[:4] + gain @ (angles - x[:2])), x[4]]
    kalman.predict(covariance, f.T.copy(), noise)
    kalman.correct(x, covariance, angles)
    np.testing.assert_allclose(x, expected)
    np.testing.assert_allclose(covariance, prior - gain @ h @ prior)


def test_the_observer_finds_a_steady_load_on_a_plant_that_declares_no_noise():
    trained = TrainedMpc.shipped("disk", "linear")
    model = dynamics_of(trained.koopman, trained.period)
    observer = Observer(model, dataclasses.replace(PLANTS["disk"], defaults={}), adaptive=False)
    s, errors = np.zeros(4), np.array([0.3, 0, 0, 0])
    for _ in range(200):
        observer.update(np.zeros(2), s[:1].copy(), 1, 0.0)
        advance(model, s, 0.0, errors, s, np.zeros((0, 0)))
    np.testing.assert_allclose(observer.errors, errors, atol=0.01)
