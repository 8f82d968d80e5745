from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from parts import constant, public, qube

import qube_rt
from qube_rt.models.prediction import Model
from qube_rt.rt_core.registry import PLANTS


@pytest.mark.parametrize("seed", [100, 101, 102])
def test_two_minutes_identify_a_varied_rig(seed):
    rig = qube_rt.make_rig(vary=seed)
    fit = qube_rt.fit_physics(qube_rt.collect(rig, fast=True, seed=seed))

    def figures(p):
        return [p["km"] / (p["Rm"] * p["Jr"]), p["Jp"], p["r"]]

    assert figures(fit.values) == pytest.approx(figures(rig.true_parameters), rel=0.02)
    assert fit.values["latency"] == pytest.approx(rig.true_latency, abs=5e-4)
    assert set(fit.held) == {"km", "mp", "l"}
    assert all(0 < fit.errors[name] < 0.02 * fit.values[name] for name in ("Rm", "Jr", "Jp", "r"))


@pytest.mark.parametrize(
    ("plant", "true"), [("disk", {"J": 5e-6, "b": 1e-5}), ("link", {"J": 1.7, "M": 0.6, "D": 1.0})]
)
def test_disk_and_link(plant, true):
    rig = qube_rt.make_rig(f"sim:{plant}", parameters=true)
    fit = qube_rt.fit_physics(qube_rt.collect(rig, duration=60, fast=True))
    assert {name: fit.values[name] for name in true} == pytest.approx(true, rel=0.05)


def test_the_rig_file_serves_the_simulator_and_the_hardware(plug_in):
    true = {"Rm": 7.5, "Jr": 3.4e-4}
    device = plug_in(**true)
    fit = qube_rt.fit_physics(qube_rt.collect("qube2", duration=30, log=False, bus=False))
    assert {name: fit.values[name] for name in true} == pytest.approx(true, rel=0.03)
    fit.save("mine.toml")
    assert qube_rt.make_rig("mine.toml") == fit.rig
    device.swing = device.swing_rate = device.arm = device.arm_rate = 0.0
    for rig, fast in (("mine.toml", True), ("qube2:mine.toml", False)):
        assert qube_rt.run(rig=rig, duration=3, fast=fast, log=False, bus=False).summary.catch_time < 2


def test_what_the_data_cannot_show_is_held():
    start = qube_rt.make_rig().parameters
    rig = qube_rt.make_rig(simulation={"parameters": {"Jp": 1.35e-4}})
    fit = qube_rt.fit_physics(qube_rt.run(constant(0.0), rig, fast=True, x0=[0.5, 1, 0, 0]), hold="ks")
    assert (fit.held["Rm"], fit.held["ks"]) == ("the input never changes", "as asked")
    assert [fit.values[name] for name in fit.held if name in start] == [
        start[n] for n in fit.held if n in start
    ]
    assert fit.values["Jp"] == pytest.approx(1.35e-4, rel=0.01)


@pytest.mark.parametrize(("plant", "signal", "rigs"), [("furuta", "noise", 10), ("disk", "chirp", 20)])
def test_the_truth_is_within_two_standard_errors(plant, signal, rigs):
    misses = []
    for seed in range(rigs):
        rig = qube_rt.make_rig(f"sim:{plant}", vary=seed)
        true = {**rig.true_parameters, "latency": rig.true_latency}
        start = qube_rt.make_rig(
            f"sim:{plant}", parameters={name: true[name] for name in PLANTS[plant].default("fit.held")}
        )
        fit = qube_rt.fit_physics(qube_rt.collect(rig, signal, duration=10, fast=True, seed=seed), start)
        misses += [abs(fit.values[name] - true[name]) / error for name, error in fit.errors.items()]
    assert len(misses) > 90
    assert np.mean(np.less(misses, 2)) > 0.92
    assert np.median(misses) > 0.3  # nor are the errors just wide: exact ones give 0.67


def noise_data():
    return qube_rt.load_data(qube_rt.collect(signal="noise", duration=8, fast=True))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: replace(data, u=4 * data.u), r"Rm comes out as 39\.\d, outside"),
        (lambda data: replace(data, period=0.02), "Jp comes out as 0.0005"),
        (lambda data: replace(data, u=np.roll(data.u, -4)), "30 ms late or more"),
        (lambda data: replace(data, u=data.u[::-1].copy()), "the equations miss theta"),
    ],
)
def test_a_poor_or_implausible_fit_gives_no_rig(spoil, message):
    with pytest.raises(qube_rt.InputError, match=message):
        qube_rt.fit_physics(spoil(noise_data()))


def test_an_unusual_rig_is_written_only_from_rough_values_for_it():
    data = noise_data()
    replace(data, u=3 * data.u).save("data.npz")
    assert qube("fit", "physics", "data.npz").returncode == 2
    assert not Path("rig.toml").exists()
    fit = qube_rt.fit_physics("data.npz", qube_rt.make_rig(parameters={"Rm": 25}))
    assert fit.values["Rm"] == pytest.approx(3 * qube_rt.make_rig().parameters["Rm"], rel=0.02)


def test_a_learned_model_needs_no_plausible_equations(caplog):
    data = noise_data()
    assert qube_rt.fit_koopman(replace(data, u=3 * data.u), "linear").plant == "furuta"
    assert "Rm comes out as" in caplog.text


def test_each_public_balancing_recording_gives_a_plausible_rig(recordings):
    for path in (recordings / "servo1-balance").glob("*.csv"):
        fit = qube_rt.fit_physics(qube_rt.import_data(path, columns="u=plant_input", skip=1, negate="alpha"))
        assert fit.values["Rm"] == pytest.approx(8.4, rel=0.25)  # the datasheet's


@pytest.mark.parametrize("fit", [qube_rt.fit_physics, qube_rt.fit_dnn])
def test_useless_data_is_refused(fit):
    with pytest.raises(qube_rt.InputError, match="at least"):
        fit(qube_rt.load_data(qube_rt.collect(duration=1, fast=True)).take([slice(0, 100)]))
    with pytest.raises(qube_rt.InputError, match="stands still"):
        fit(qube_rt.run(constant(0.0), fast=True, duration=30))


def test_the_default_rig_is_the_fit_to_the_public_training_data(recordings):
    fit = qube_rt.fit_physics(public(recordings, "train"), hold=["bp", "latency"])
    for name, value in qube_rt.make_rig().parameters.items():
        assert fit.values[name] == pytest.approx(value, abs=fit.errors.get(name, 0.0))
    (score,) = qube_rt.score("sim:furuta", public(recordings, "validation")).rows
    assert score.rmse["theta"] <= 0.085
    assert score.rmse["alpha"] <= 0.032


def test_the_score_is_the_stated_windows_and_sees_no_future():
    data = qube_rt.load_data(qube_rt.collect(signal="noise", duration=8, fast=True)).take([slice(0, 751)])

    class Still(Model):
        plant, period = "furuta", None

        def predict(self, past, u):
            return past.angles[:, -1:].repeat(u.shape[1], axis=1)

    short, long = qube_rt.score(Still(), data, [10, 100]).rows
    errors = [data.angles[start + 1 : start + 101] - data.angles[start] for start in range(50, 651, 50)]
    assert (short.windows, long.windows) == (14, 13)
    assert list(long.rmse.values()) == pytest.approx(np.sqrt(np.mean(np.square(errors), axis=(0, 1))))
    assert max(qube_rt.score("sim:furuta", data)[0].rmse.values()) < 0.02
    with pytest.raises(qube_rt.InputError, match="made for the disk"):
        qube_rt.score("sim:disk", data)
    with pytest.raises(qube_rt.InputError, match="horizon"):
        qube_rt.score("sim:furuta", replace(data, bounds=np.arange(0, 751, 125)))
