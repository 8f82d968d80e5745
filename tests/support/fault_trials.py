"""Seeded trials on stand-in Qubes with no watchdog: one fault and one job each, or a sound rig that is disturbed."""

import math
import os
import random
import tempfile
from contextlib import chdir, closing, contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import labs
from fake_qube import FakeQube, NotingGuard

import qube_rt
from qube_rt.drivers.quanser.driver import QuanserQube
from qube_rt.rt_core.registry import CONTROLLERS

GENTLE = 1.5  # rad/s at a stop
DURATION, SLIP_DURATION = 7.0, 30.0
# Each fault's settings, and the words of which its message must have one.
AT_OPENING = {
    "reversed motor": ({"motor_sign": -1}, ["the motor is reversed"]),
    "reversed arm": ({"arm_sign": -1}, ["the arm's encoder is reversed"]),
    "reversed pendulum": ({"swing_sign": -1}, ["the pendulum's encoder is reversed"]),
    "dead arm encoder": ({"arm_sign": 0}, ["the arm's encoder is dead"]),
    "dead pendulum encoder": ({"swing_sign": 0}, ["the pendulum's encoder is dead"]),
    "pendulum for disk": ({}, ["the pendulum is attached instead"]),
    "disk for pendulum": ({"disk": 1}, ["the disk, or nothing, is attached", "no pendulum is attached"]),
}
OFF_CENTRE = ("off centre", "slack cable")
# Each with the stand-in's time, and the causes that name it. A slip shows only at contact.
WHILE_RUNNING = {
    "frozen arm encoder": ("freeze_at", {"frozen_encoder"}),
    "frozen pendulum encoder": ("swing_freeze_at", {"pendulum_encoder"}),
    "slip": ("slip_at", {"contact"}),
    "dead motor": ("dead_at", {"no_current", "frozen_encoder"}),
}
FAULTS = (*AT_OPENING, *OFF_CENTRE, *[*WHILE_RUNNING][:2] * 4, *WHILE_RUNNING)
JOBS = (*[*CONTROLLERS, "collect"] * 3, "tune", "gymnasium")


class Outcome(NamedTuple):
    fault: str
    job: str
    phase: str  # when the fault came: opening, balancing, swinging, hanging, or never
    cause: str
    detail: str
    contact: float  # the fastest, in rad/s
    off: bool
    motion: tuple[float, ...]

    @property
    def named(self):
        if self.fault in AT_OPENING:
            return any(words in self.detail for words in AT_OPENING[self.fault][1])
        return self.cause in WHILE_RUNNING[self.fault][1] or (
            self.fault == "dead motor" and "no power" in self.detail
        )


@contextmanager
def stand_in(**settings):
    """In virtual time, in a folder of its own."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        qube = FakeQube.create(folder, from_green=1, **settings)
        paths = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
        with (
            patch.dict(os.environ, FAKE_QUBE=folder, QUBE_RT_STATE=folder, PYTHONPATH=paths),
            patch("qube_rt.sessions.opening.Guard", NotingGuard),
            patch("qube_rt.rt_core.episode.real_time", lambda pin: nullcontext([])),
            patch.object(QuanserQube, "now", staticmethod(qube.now)),
        ):
            yield qube


def fault_trial(seed, fault=None, job=None, sound=False, **changes):
    """With `sound`, the same trial less a fault that comes while running."""
    generator = random.Random(seed)
    fault, job = fault or FAULTS[seed % len(FAULTS)], job or JOBS[seed // len(FAULTS) % len(JOBS)]
    settings, rig = labs.varied(generator), "qube2"
    side = generator.choice([-1, 1])
    if fault in AT_OPENING:
        settings |= AT_OPENING[fault][0] | {"off_centre": generator.uniform(-1.5, 1.5)}
        if fault == "pendulum for disk":
            rig, job = "qube2-disk", "pid" if job in ("swingup", "ddpg") else job
    elif fault == "off centre":
        settings["off_centre"] = side * generator.uniform(0.6, 1.5)
    elif fault == "slack cable":
        settings |= {
            "ks": 2e-4,
            "arm": side * generator.uniform(0.6, 1.5),
            "coulomb": 3.3e-4,
            "tilt": 0,
            "swing": 0,
        }
        settings |= {"off_centre": settings["arm"], "arm": 0}
    else:
        at = generator.uniform(0.02, generator.choice([1.5, 5.0]))
        settings |= {WHILE_RUNNING[fault][0]: math.inf if sound else at, "slip": 50 * side}
    reference = generator.choice([0.0, 0.0, "sine:0.5,0.3", "square:0.5,0.2"])
    with stand_in(**settings | changes) as qube:
        try:
            cause, detail = _do(job, rig, reference, seed, SLIP_DURATION if fault == "slip" else DURATION)
        except qube_rt.DeviceError as error:
            detail = str(error)
            cause = detail.partition(", on ")[2].partition(":")[0] or "refused"
        off, came = qube.is_off, qube.t > min(getattr(qube, time) for time, _ in WHILE_RUNNING.values())
        motion = qube.arm, math.cos(qube.swing)
        qube.pass_time(3.0)  # it may yet coast into a stop
        phase = _phase(qube) if came else "never" if fault in WHILE_RUNNING else "opening"
        return Outcome(
            fault, job, phase, cause, detail, max(qube.stop_speed, qube.yellow_stop_speed), off, motion
        )


def changed_the_motion(seed, outcome):
    """Against the same trial on a sound rig."""
    sound = fault_trial(seed, outcome.fault, outcome.job, sound=True)
    return math.dist(sound.motion, outcome.motion) > 0.2


def sound_trial(seed, duration):
    """A varied or modified rig under pushes and a hand. Returns the job, the rig's settings and the run."""
    generator = random.Random(seed)
    settings = labs.varied(generator, modified=seed % 2)
    job = generator.choice([*CONTROLLERS, "collect"])
    reference = generator.choice([0.0, 0.0, 1.5, "sine:0.5,0.3", "square:0.5,0.2"])
    uniform, side = generator.uniform, generator.choice([-1, 1])
    settings |= {
        "push_at": uniform(0, duration),
        "push_time": generator.choice([uniform(0.02, 0.1), uniform(0.3, 3)]),
    }
    settings |= generator.choice(
        [{"arm_push": side * uniform(0, 0.02)}, {"swing_push": side * uniform(0, 0.008)}]
    )
    if generator.random() < 0.6:
        settings |= {"hand_at": uniform(0, duration / 2), "hand_time": uniform(1.5, 6)}
        settings |= {"hand_goal": generator.choice([math.pi, math.pi, 0.0, uniform(-3, 3)])}
        settings |= {"hand_stiffness": 0.05 * 20 ** generator.random()}
    with stand_in(**settings) as qube:
        options = {"duration": duration, "log": False, "bus": False}
        if job == "collect":
            run = qube_rt.collect("qube2", seed=seed, **options)
        else:
            run = qube_rt.run(job, "qube2", reference=reference, resume=True, **options)
        return job, run, qube


def _do(job, rig, reference, seed, duration):
    options = {"duration": duration, "log": False}
    if job == "gymnasium":
        with closing(qube_rt.make_env(rig, duration=duration)) as env:
            env.reset()
            for tick in range(round(duration / 0.01) + 1):
                if info := env.step([0.15 * math.sin(0.09 * tick)])[4]:
                    return info["cause"], info["detail"]
    if job == "tune":
        qube_rt.tune(rig=rig, trials=1, out="study.json", **options)
        return "finished", ""
    if job == "collect":
        run = qube_rt.collect(rig, seed=seed, bus=False, **options)
    else:
        run = qube_rt.run(job, rig, reference=reference, bus=False, **options)
    return str(run.summary.cause), run.summary.detail


def _phase(qube):
    height, speed = -math.cos(qube.sound_swing), abs(qube.sound_swing_rate)
    return "swinging" if speed > 3 or abs(height) < 0.97 else "balancing" if height > 0 else "hanging"
