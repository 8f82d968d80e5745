"""The general fault detector, on users' plants: python benchmarks/own_faults.py [PART]...

FIRST_SEED, RUNS (for each controller) and PLANTS, in the environment, choose other trials.
"""

import logging
import os
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

from measure import run_parts

import qube_rt

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support"))
from plant_trials import SPECS, faults_for, faults_named, trial

FIRST_SEED, RUNS = int(os.environ.get("FIRST_SEED", "1000")), int(os.environ.get("RUNS", "10"))
RIGS = {name: SPECS[name] for name in os.environ.get("PLANTS", " ".join(SPECS)).split()}
logging.disable(logging.WARNING)


def trials(spec, **options):
    """Two in three have friction that the equations lack."""
    rig = qube_rt.make_rig(spec)
    for controller in ("lqr", "mpc", "collect"):
        with suppress(qube_rt.InputError):  # it does not suit the plant
            for seed in range(FIRST_SEED, FIRST_SEED + RUNS):
                yield f"{controller} {seed}", *trial(rig, controller, seed, friction=seed % 3 > 0, **options)


def sound():
    for name, spec in RIGS.items():
        for disturbance in (None, "push", "hand"):
            runs = list(trials(spec, disturbance=disturbance))
            false = [
                f"{label}: {faults[0].cause}"
                for label, run, driver, _ in runs
                if (faults := faults_named(run)) and not driver.touched_hard_stop
            ]
            print(
                f"{name}, {disturbance or 'alone'}: {len(false)} false stops in {len(runs)}",
                *false,
                flush=True,
            )


def faulty():
    for name, spec in RIGS.items():
        for fault in faults_for(qube_rt.make_rig(spec)):
            runs = [each for each in trials(spec, fault=fault) if each[1].summary.duration > each[3]]
            causes = Counter(str(run.summary.cause) for _, run, _, _ in runs)
            hits = sum(driver.touched_hard_stop for _, _, driver, _ in runs)
            missed = [label for label, run, _, _ in runs if run.ok]
            print(f"{name}, {fault['kind']}: {dict(causes)}; {hits} met a stop", *missed, flush=True)


if __name__ == "__main__":
    run_parts(sound, faulty)
