"""Comparing without preview, and saying who looks ahead and who raises the pendulum."""

import json
import re
import shlex
from pathlib import Path

import pytest
from parts import FailsAt, Law, qube

import qube_rt

ROUTES = {
    "preview": lambda obs: obs.preview(30)[-1],
    "call": lambda obs: obs.trajectory(obs.t + 0.3),
    "value": lambda obs: obs.trajectory.value(obs.t + 0.3),
    "record": lambda obs: obs.trajectory.record.get("reference", [obs.reference])[-1],
}


def following(target):
    return Law(lambda obs: 4 * (target(obs) - obs.x[0]) - 0.1 * obs.x[1])


def test_without_preview_no_route_shows_the_future():
    laws = {name: following(route) for name, route in ROUTES.items()}
    laws["present"] = following(lambda obs: obs.reference + obs.reference_rate + obs.reference_acceleration)
    options = {"rig": "sim:disk", "task": "tracking", "trials": 1}
    *ahead, present = qube_rt.evaluate(laws, **options)
    assert [(row.looks_ahead, row.error == present.error) for row in ahead] == [(True, False)] * len(ROUTES)
    assert not present.looks_ahead
    laws["peak"] = following(lambda obs: obs.reference + obs.trajectory.peak - abs(obs.reference))
    withheld = qube_rt.evaluate(laws, preview=False, **options)
    assert {(row.looks_ahead, row.error) for row in withheld} == {(False, present.error)}
    assert "without preview" in withheld.title


def test_the_mpc_owes_its_tracking_to_its_preview_and_either_log_replays():
    options = {"task": "tracking", "trials": 3, "logs": "logs"}
    (ahead,), (withheld,) = (qube_rt.evaluate("koopman-mpc", preview=on, **options) for on in (True, False))
    assert (ahead.success, withheld.success) == (1, 1)
    assert ahead.error < 0.1
    assert withheld.error == pytest.approx(0.26, abs=0.03)
    assert all(qube_rt.replay(row.trials[0].log).same for row in (ahead, withheld))


def test_preview_is_withheld_on_hardware_too(plug_in):
    plug_in()
    gaps = set()
    spy = Law(lambda obs: gaps.add(obs.preview(5)[-1] - obs.reference) or 0.0)
    assert qube_rt.evaluate(spy, "qube2", task="tracking", trials=1, preview=False)[0].safety_stops == 0
    assert gaps == {0}


def test_tables_and_reports_say_who_looks_ahead_and_who_raises_the_pendulum():
    class Declared(FailsAt):
        raised_by = "my rule"

    laws = {name: name for name in ("lqr", "gp-fl", "et-irl", "koopman-mpc", "ddpg", "pid")}
    laws["wrapped"] = FailsAt(qube_rt.make_controller("gp-fl"), 99)
    laws["declared"] = Declared(qube_rt.make_controller("swingup"), 99)
    result = qube_rt.evaluate(laws, task="swingup", trials=1)
    assert {line[0]: line[-2:] for line in result.cells()} == {
        "controller": ["looks ahead", "raised by"],
        **{name: ["no", "energy law"] for name in ("lqr", "gp-fl", "et-irl", "wrapped")},
        "koopman-mpc": ["yes", "itself"],
        "ddpg": ["no", "itself"],
        "pid": ["no", "-"],
        "declared": ["no", "my rule"],
    }
    labels = {label.get_text() for label in result.plot().axes[0].get_yticklabels()}
    assert {"et-irl (raised by energy law)", "koopman-mpc (looks ahead)", "ddpg"} < labels
    result.report("report.html"), result.export("trials.csv")
    assert "<td>yes</td><td>itself</td>" in Path("report.html").read_text(encoding="utf-8")
    assert Path("trials.csv").read_text().splitlines()[1].endswith(",0,energy law")


def test_the_command_that_repeats_a_trial_withholds_preview_too():
    done = qube("eval", "pid", "--task", "tracking", "--trials", "1", "--no-preview", "--json")
    (row,) = json.loads(done.stdout)["rows"]
    assert (row["looks_ahead"], row["raised_by"]) == (False, None)
    assert "--no-preview" in shlex.split(row["repeat"])


def test_the_readme_gives_the_mpcs_tracking_error_both_ways():
    options = {"task": "tracking", "trials": 20, "vary": True, "seed": 7_000_000, "workers": 1}
    errors = [qube_rt.evaluate("koopman-mpc", preview=on, **options)[0].error for on in (True, False)]
    readme = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")
    claimed = re.search(r"([\d.]+) looking ahead; ([\d.]+) without", readme).groups()
    assert errors == pytest.approx(list(map(float, claimed)), rel=0.05)
