"""Saving never replaces the data that a result may have come from."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

import qube_rt

FIXTURES = Path(__file__).parents[1] / "fixtures"


@cache
def results():
    data = qube_rt.load_data(qube_rt.collect("sim:disk", duration=6, fast=True))
    return {
        "data set": data,
        "fit": qube_rt.fit_physics(data),
        "model": qube_rt.load_model(FIXTURES / "dnn-1.npz"),
        "controller": qube_rt.train_koopman_mpc(data),
    }


@pytest.mark.parametrize("kind", ["data set", "fit", "model", "controller"])
def test_saving_replaces_no_data(kind):
    run = qube_rt.collect("sim:disk", duration=1, fast=True, log="log")
    for name in ("a.csv", "a.mat", "a.npz"):
        run.export(name)
    Path("A.TXT").write_bytes(Path("a.csv").read_bytes())
    if kind != "data set":
        qube_rt.load_data(run).save("data")
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    assert len(before) >= 5
    for path, content in before.items():
        with pytest.raises(qube_rt.InputError, match="holds recorded data"):
            results()[kind].save(path, overwrite=True)
        assert path.read_bytes() == content


@pytest.mark.parametrize("kind", ["data set", "fit", "model", "controller"])
def test_saving_replaces_earlier_results_and_damaged_files(kind):
    results()[kind].save("same.dat")
    results()["model"].save("model.npz")
    Path("cut.npz").write_bytes(Path("model.npz").read_bytes()[:-100])
    Path("empty").touch()
    for name in ("same.dat", "model.npz", "cut.npz", "empty"):
        results()[kind].save(name, overwrite=True)
        if kind == "fit":
            assert qube_rt.make_rig(name).parameters == results()[kind].rig.parameters
        else:
            with np.load(name) as saved:
                np.testing.assert_equal(dict(saved), dict(saved) | results()[kind].stored().arrays)
