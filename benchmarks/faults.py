"""Rigs that are miswired or fail, and sound ones that must not be stopped: python benchmarks/faults.py [PART]...

FIRST_SEED and RUNS, in the environment, choose other trials.
"""

import logging
import os
import sys
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from measure import run_parts, seconds

import qube_rt

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path.insert(0, str(TESTS / "support"))
from fault_trials import GENTLE, OFF_CENTRE, changed_the_motion, fault_trial, sound_trial  # noqa: E402

FIRST_SEED, SOUND_TIME = int(os.environ.get("FIRST_SEED", "400000")), 30.0
logging.disable(logging.WARNING)


def trials(job, runs):
    with ProcessPoolExecutor(int(os.environ.get("WORKERS", "2"))) as pool:
        seeds = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("RUNS", runs)))
        return list(zip(seeds, pool.map(job, seeds, chunksize=5), strict=True))


def judged(seed):
    outcome = fault_trial(seed)
    unnoticed = outcome.cause == "finished" and outcome.phase not in ("opening", "never")
    return outcome, unnoticed and changed_the_motion(seed, outcome)


def faults():
    groups = defaultdict(list)
    for seed, (outcome, missed) in trials(judged, 2000):
        groups[outcome.fault, outcome.phase].append((seed, outcome, missed))
    for (fault, phase), rows in sorted(groups.items()):
        seeds, outcomes, missed = map(list, zip(*rows, strict=True))
        hits = [seed for seed, outcome in zip(seeds, outcomes, strict=True) if outcome.contact > GENTLE]
        print(f"{fault}, {phase}: {len(rows)} runs, {len(hits)} hit {hits[:4]}", end="")
        print(f", fastest contact {max(outcome.contact for outcome in outcomes):.1f} rad/s", end="")
        if fault not in OFF_CENTRE:
            print(f"; {sum(outcome.named for outcome in outcomes)} named", end="")
        print(f"; finished with the motion changed: {sum(missed)} {np.compress(missed, seeds)[:4]}", end="")
        print(f"; motor left on: {sum(not outcome.off for outcome in outcomes)}")
        print("   ", dict(Counter(outcome.cause for outcome in outcomes)))


def disturbed(seed):
    job, run, qube = sound_trial(seed, SOUND_TIME)
    stops = [
        (job, event.t, event.cause, qube.stop_speed)
        for event in run.events
        if event.cause and event.cause.rig_in_doubt
    ]
    powered = np.count_nonzero(run.all_ticks["mode"] < 2) * 0.01
    return stops, powered, (qube.yellow_time, qube.yellow_stop_speed, qube.yellow_volts)


def false_stops():
    results = trials(disturbed, 2520)
    false = [(seed, *stop[:3]) for seed, (stops, _, _) in results for stop in stops[:1] if not stop[3]]
    true = sum(bool(stops and stops[0][3]) for _, (stops, _, _) in results)
    hours = sum(powered for _, (_, powered, _) in results) / 3600
    print(f"{hours:.1f} h under power: {len(false)} false stops {false}")
    print(f"{true} stops after a push or a hand really had put the arm on a hard stop")
    start_ups = np.array([start_up for _, (_, _, start_up) in results])
    for name, values in zip(("time, s", "contact, rad/s", "volts"), start_ups.T, strict=True):
        print(f"Pulse and homing, {name}: median {np.median(values):.2f}, worst {values.max():.2f}")


def detector():
    """What it adds to a whole tick, which is more than it takes when it is timed alone."""

    def tick():
        return seconds(qube_rt.run, fast=True, duration=100, repeats=5) * 100

    with_it = tick()
    with patch("qube_rt.sessions.opening._detector_applies", lambda *given: False):
        print(f"A tick of swingup: {with_it:.1f} us with the detector, {tick():.1f} without")


def drivers():
    """Faults of the device, the line and the controller, on every driver."""
    os.environ["QUBE_FAULT_RUNS"] = "1000"
    assert not pytest.main(["-q", str(TESTS / "test_random_faults.py")])


if __name__ == "__main__":
    run_parts(faults, false_stops, detector, drivers)
