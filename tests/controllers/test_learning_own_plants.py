"""The networks, the Koopman models and their controllers, on plants in other units and at other speeds."""

from pathlib import Path

import numpy as np
import plants
import pytest

import qube_rt
from qube_rt.controllers.ddpg.policy import act
from qube_rt.controllers.ddpg.world import World
from qube_rt.models.data.dataset import Dataset
from qube_rt.models.dnn.training import train_network
from qube_rt.models.koopman.rig_model import KoopmanModel, averaged, default_koopman, episodes_of
from qube_rt.models.loading import load_learned
from qube_rt.rt_core.registry import PLANTS


def short_runs(rig, count=240):
    """Encoder counts under random inputs. Half of the runs start near the target, and half at any angle."""
    plant, random = PLANTS[rig.plant], np.random.default_rng(0)
    joints, ticks = len(plant.joints), round(35 * plant.slowness)
    sizes = np.where(np.arange(count) % 2, 0.1, 1.0)[:, None]
    reach = [np.pi if joint in plant.wraps else 0.2 * plant.scales[i] for i, joint in enumerate(plant.joints)]
    rates = [(1.5 if joint in plant.wraps else 0.1 * plant.scales[i]) for i, joint in enumerate(plant.joints)]
    spread = np.r_[reach, np.divide(rates, plant.time_scale)]
    batch = qube_rt.Batch([rig] * count)
    seen = [batch.reset(plant.target + sizes * spread * random.uniform(-1, 1, (count, 2 * joints)))]
    u = (plant.input_limit * np.sqrt(sizes) * random.uniform(-0.8, 0.8, (count, 18))).repeat(
        -(-ticks // 18), 1
    )
    seen += [batch.step(each) for each in u.T[: ticks - 1]]
    angles = np.stack(seen, 1)[..., :joints]
    for joint, _ in plant.wrapping:
        angles[..., joint] = np.unwrap(angles[..., joint])
    kept = np.abs(angles[..., 0]).max(axis=1) < plant.travel
    bounds = ticks * np.arange(kept.sum() + 1)
    return Dataset(plant.name, 0.01, np.concatenate(angles[kept]), u[kept, :ticks].ravel(), bounds)


def acceleration_error(model, rig):
    """The largest joint's RMS error in a tick's change in rate, as a share of that change."""
    data, truth = short_runs(rig, 40), qube_rt.load_model(rig)
    joints, u = data.angles.shape[1], data.u[:, None]
    found, true = (
        (each.step(data.x, u.repeat(each.memory(0.01), 1), 0.01) - data.x)[:, joints:]
        for each in (model, truth)
    )
    return np.max(np.sqrt(np.mean((found - true) ** 2, axis=0) / np.mean(true**2, axis=0)))


@pytest.mark.parametrize("kind", [plants.Millimetres, plants.Slow, plants.Masses])
def test_a_koopman_model_learns_it(kind):
    rig = qube_rt.make_rig(kind)
    koopman = default_koopman(rig.plant, "bilinear", 0.01).fit(*episodes_of(averaged(short_runs(rig)), 0.0))
    KoopmanModel(rig, 0.01, koopman, 0.0, []).save("model.npz")
    assert acceleration_error(load_learned(Path("model.npz")), rig) < 0.15


def test_a_network_learns_four_joints_that_are_no_angles():
    rig = qube_rt.make_rig(plants.Masses)
    train_network(short_runs(rig), rig, [32], 1, False, 0.2, 0, lambda share: None).save("model.npz")
    assert acceleration_error(load_learned(Path("model.npz")), rig) < 0.2


def test_a_residual_corrects_a_joint_that_the_input_does_not_drive():
    rig, wrong = (
        qube_rt.make_rig(plants.Millimetres),
        qube_rt.make_rig(plants.Millimetres, parameters={"l": 0.124}),
    )
    model = train_network(short_runs(rig), wrong, [32], 1, True, 0.5, 0, lambda share: None)
    assert acceleration_error(model, rig) < acceleration_error(qube_rt.load_model(wrong), rig) / 1.5


def test_koopman_mpc_swings_up_in_millimetres_with_a_reversed_input():
    rig = qube_rt.make_rig(plants.Millimetres)
    qube_rt.train_koopman_mpc(short_runs(rig, 600)).save("mpc.npz")
    run = qube_rt.run("mpc.npz", rig, fast=True, duration=6, reference=100, settings={"voltage": 240})
    assert run.ok
    assert run.x[-100:, :2].mean(axis=0) == pytest.approx([100, np.pi], rel=0.03)
    assert np.abs(run.u).max() == pytest.approx(240)


def test_the_linear_form_moves_four_joints_in_steps_of_several_ticks():
    rig = qube_rt.make_rig(plants.Masses)
    qube_rt.train_koopman_mpc(short_runs(rig)).save("mpc.npz")
    run = qube_rt.run("mpc.npz", rig, fast=True, duration=8, reference=0.3)
    assert run.x[-1, :4] == pytest.approx([0.3] * 4, abs=0.01)
    assert set(np.flatnonzero(np.diff(run.u)) % 4) == {3}


@pytest.mark.parametrize("kind", [plants.Millimetres, plants.Slow])
def test_a_policy_acts_in_the_loop_as_in_its_training(kind):
    rig = qube_rt.make_rig(kind)
    trained = qube_rt.train_ddpg(model=rig, rounds=1, round_ticks=20, rigs=4)
    trained.layers[:] = np.random.default_rng(0).normal(0, 0.1, trained.layers.shape)
    trained.save("policy.npz")
    world = World(rig, None, 0.01, 1, 0.0)
    world.begin(np.random.default_rng(0), testing=True)
    reference, start = world.references[0], world.batch.state[0].tolist()
    actions = [0.0]
    for _ in range(20):
        actions.append(act(trained.layers, world.units.scaled(world._seen)[0], reference, actions[-1]))
        world.step(np.array(actions[-1:]))
    run = qube_rt.run(
        "policy.npz", rig, fast=True, duration=2, x0=start, reference=reference * world.units.radians[0]
    )
    assert np.std(actions) > 0.005
    assert run.u[: 20 * world.hold] / rig.limits.voltage == pytest.approx(
        np.repeat(actions[1:], world.hold), abs=1e-4
    )


@pytest.mark.parametrize("kind", [plants.Millimetres, plants.Slow])
def test_the_reward_is_highest_at_the_target_and_low_at_rest(kind):
    rig = qube_rt.make_rig(kind)
    world, plant = World(rig, None, 0.01, 2, 0.0), PLANTS[rig.plant]
    world.begin(np.random.default_rng(0), testing=True)
    world.references[:], world._x = 0.0, world.batch.reset([plant.target, plant.rest])
    assert world.step(np.zeros(2))[1] == pytest.approx([1.0, 0.11], abs=0.01)


def test_ddpg_says_why_it_cannot_run():
    with pytest.raises(qube_rt.InputError, match=r"two joints.*Try mpc"):
        qube_rt.train_ddpg(model=plants.Masses)
    with pytest.raises(qube_rt.InputError, match="qube train ddpg"):
        qube_rt.run("ddpg", plants.Slow, fast=True)
