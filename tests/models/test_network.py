import subprocess
import sys

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from parts import constant, public, swing_up

import qube_rt

TRUE_RIG = qube_rt.make_rig(vary=3)


@pytest.fixture(scope="module")
def twin(tmp_path_factory):
    path = tmp_path_factory.mktemp("twin") / "dnn.npz"
    qube_rt.fit_dnn(qube_rt.collect(TRUE_RIG, duration=300, fast=True), effort=0.6).save(path)
    return path


def test_on_real_data_the_networks_beat_the_datasheet_and_the_published_model(recordings):
    train, validation = public(recordings, "train"), public(recordings, "validation")
    models = [
        "datasheet",
        qube_rt.fit_dnn(train, effort=0.5),
        qube_rt.fit_dnn(train, residual=True, effort=0.5),
    ]
    datasheet, network, residual = (
        np.array([*row.rmse.values()]) for row in qube_rt.score(models, validation).rows
    )
    assert (3 * network < datasheet).all()
    assert (residual < [0.078, 0.028]).all()


def test_it_predicts_its_rig_better_than_the_default_equations(twin):
    fresh = qube_rt.collect(TRUE_RIG, duration=60, fast=True, seed=1)
    learned, default = qube_rt.score([twin, "sim:furuta"], fresh, 20).rows
    assert all(learned.rmse[joint] < default.rmse[joint] for joint in learned.rmse)


def test_controllers_run_on_it_without_torch(twin):
    script = f"""
import sys, qube_rt
sys.modules["torch"] = None
run = qube_rt.run("swingup", {str(twin)!r}, fast=True, log="twin.mcap")
assert run.ok and run.summary.catch_time < 3, run.summary
assert qube_rt.load("twin.mcap").header.files["rig"] == open({str(twin)!r}, "rb").read()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_batches_and_environments_run_on_it(twin):
    run = qube_rt.run(constant(1.0), twin, fast=True, duration=0.2)
    batch = qube_rt.Batch([qube_rt.make_rig(twin)] * 2)
    assert [batch.step(1.0)[1] for _ in range(19)][-1] == pytest.approx(run.x[-1])
    check_env(qube_rt.make_env(twin), skip_render_check=True)


def test_another_period_or_use_is_refused_by_name(twin):
    with pytest.raises(qube_rt.InputError, match="period of 10 ms, not 5 ms"):
        qube_rt.run(rig=twin, period=0.005, fast=True)
    with pytest.raises(qube_rt.InputError, match="can be varied"):
        swing_up(rig=twin, vary=True)
    with pytest.raises(qube_rt.InputError, match="not data"):
        qube_rt.load_data(twin)


@pytest.mark.parametrize("plant", ["furuta", "disk", "link"])
@pytest.mark.parametrize("residual", [False, True])
def test_ensembles_are_seeded_and_survive_saving(plant, residual):
    data = qube_rt.load_data(qube_rt.collect(f"sim:{plant}", duration=21, fast=True))
    options = {"hidden": [16], "ensemble": 2, "residual": residual, "effort": 0.02}
    first, again = (qube_rt.fit_dnn(data, **options) for _ in range(2))
    np.testing.assert_equal(first.layers, again.layers)
    assert not np.allclose(*first.layers[-2])
    first.save("model")
    before, after = qube_rt.score([first, "model"], data, 10).rows
    assert before.rmse == after.rmse


def test_a_constant_input_is_refused():
    run = qube_rt.run(constant(0.0), fast=True, duration=30, x0=[0, 1, 0, 0])
    with pytest.raises(qube_rt.InputError, match="input never changes"):
        qube_rt.fit_dnn(run)
