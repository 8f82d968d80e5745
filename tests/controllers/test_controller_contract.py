"""What every built-in controller promises, and that `check_controller` can tell."""

import math
import random

import numpy as np
import pytest
from parts import Law

import qube_rt
from qube_rt.rt_core.registry import CONTROLLERS

PENDULUM_ONLY = {"swingup", "ddpg"}
CASES = [
    (name, f"sim:{plant}")
    for name in CONTROLLERS
    for plant in ("furuta", "disk", "link")
    if plant == "furuta" or name not in PENDULUM_ONLY
]


@pytest.mark.parametrize(("name", "rig"), CASES)
def test_contract(name, rig):
    qube_rt.check_controller(name, rig)
    controller = qube_rt.make_controller(name)
    first, second = (qube_rt.run(controller, rig, fast=True, duration=3, reference=0.3) for _ in range(2))
    assert first.ok
    np.testing.assert_equal(first.all_ticks, second.all_ticks)


@pytest.mark.parametrize(("name", "rig"), CASES)
def test_unknown_settings_are_refused(name, rig):
    with pytest.raises(qube_rt.InputError, match="unknown setting 'nope'"):
        qube_rt.run(name, rig, fast=True, settings={"nope": 1})


class Forgetful(Law):
    total = 0.0

    def step(self, obs):
        self.total += 0.01
        return self.total


class LateSignal(Law):
    def step(self, obs):
        self.signals = {"late": 1.0}
        return 0.0


@pytest.mark.parametrize(
    ("controller", "message"),
    [
        (Forgetful(None), "Clear all state"),
        (Law(lambda obs: random.random()), "seed any random numbers"),
        (Law(lambda obs: 1 / float(obs.x[0])), "ZeroDivisionError"),
        (Law(lambda obs: math.inf if abs(obs.x[3]) > 15 else 0), "returned inf"),
        (Law(lambda obs: obs.x), "one number"),
        (LateSignal(None), "not recorded"),
    ],
)
def test_check_controller_finds(controller, message):
    with pytest.raises(AssertionError, match=message):
        qube_rt.check_controller(controller)
