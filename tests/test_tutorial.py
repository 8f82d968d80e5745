"""The tutorial's commands, as they are written, on a stand-in Qube in virtual time."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import qube_rt
from qube_rt.scripts.main import app

PAGE = (Path(__file__).parents[1] / "docs/tutorial.md").read_text(encoding="utf-8")
TRUTH = {
    "Jr": 3.25e-4,
    "Rm": 8.3,
    "Jp": 1.3e-4,
    "br": 2.3e-4,
    "coulomb": 2e-4,
    "ks": 1.1e-3,
    "dead_band": 0.17,
}


def test_the_day(plug_in, monkeypatch):
    device = plug_in(has_watchdog=1, **TRUTH)
    monkeypatch.setenv("BROWSER", "true")
    for line in "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)).splitlines():
        answer = ["--yes"] if "doctor" in line else []
        done = CliRunner().invoke(app, [*shlex.split(line)[1:], *answer], catch_exceptions=False)
        assert (done.exit_code, device.is_off) == (0, True), f"{line}\n{done.output}"
    fitted = qube_rt.make_rig("mine.toml").parameters
    assert [fitted[name] for name in ("Jr", "Rm")] == pytest.approx([TRUTH["Jr"], TRUTH["Rm"]], rel=0.02)
    for name in ("mpc.mcap", "tuned.mcap"):
        run = qube_rt.load(name)
        assert (run.header.driver, np.abs(run["alpha"][run.t > 6]).max() < 0.5) == ("qube2", True)
    study = qube_rt.load_study("tuned.json")
    assert study.best.cost < study.trials[0].cost
    assert all(
        Path(name).stat().st_size > 10_000 for name in ("report.html", "both.png", "tuning.png", "tuned.mat")
    )
