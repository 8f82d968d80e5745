"""Recordings as labs make them, from a seed: uneven clocks, lost rows, other units, signs, delays and orders."""

import math
import re
import shlex
from dataclasses import dataclass

import numpy as np

import qube_rt
from qube_rt.models.physics.dynamics import input_memory
from qube_rt.models.physics.parameters import pack_truth
from qube_rt.rt_core.registry import PLANTS

FINE = 0.001  # s: the step of the truth
COUNT = math.tau / 2048
UNITS = {"rad": 1.0, "deg": math.pi / 180, "counts": COUNT}


def law(name, generator):
    """The voltage, from the time, the first angle and its rate."""
    size, hertz = generator.uniform(0.6, 1), generator.uniform(0.8, 1.6)
    return {
        "step": lambda t, q, rate: 8 * size * (t > 0.06),
        "position": lambda t, q, rate: np.clip(1.2 * (5 * size * (t > 0.1) - q) - 0.04 * rate, -5, 5),
        "square": lambda t, q, rate: np.clip(1.2 * size * np.sign(math.sin(3 * hertz * t)) - 2 * q - rate / 10, -5, 5),
        "chirp": lambda t, q, rate: 2.5 * size * math.sin(math.tau * (hertz * t + 0.4 * t * t)) - q,
        "sine": lambda t, q, rate: 2.5 * size * math.cos(math.tau * hertz * t),
        "noise": lambda t, q, rate: 4 * size * generator.uniform(-1, 1) - q,
        "push": lambda t, q, rate: -3.0 * (t > 0.5),
        "free": lambda t, q, rate: 0.0,
    }[name]  # fmt: skip


def sampling(clock, generator, seconds):
    """When the rows were sampled, in steps of the truth, and their stamps."""
    count = round(seconds / FINE / 2)
    steps = {
        "uneven": generator.integers(12, 26, count),
        "slow start": np.where(np.arange(count) < 100, generator.integers(12, 31, count), 8),
        "hiccups": generator.integers(9, 12, count) + (generator.random(count) < 0.04)
        * generator.integers(8, 35, count),
        "fast": np.full(count, 2),
        "slow": np.full(count, 20),
    }.get(clock, np.full(count, 10))  # fmt: skip
    ticks = np.cumsum(steps) - steps[0]
    t = (ticks := ticks[ticks * FINE < seconds]) * FINE
    stamps = {
        "jitter": np.round(t + generator.uniform(0, generator.uniform(0.001, 0.006), len(t)), 3),
        "coarse": (t + 0.003) // 0.015625 * 0.015625,
        "bursts": np.ceil(t / 0.032 + 0.01) * 0.032 + (t + 0.00032) % 0.032 / 100,
    }.get(clock, t)
    return ticks, stamps


@dataclass
class Log:
    """`rows` are t, u and the angles, in our conventions. The truth is `angles` and `u`, at every fine step."""

    rig: object
    rows: np.ndarray
    angles: np.ndarray
    u: np.ndarray

    def write(self, rows=None, name="lab.csv"):
        header = ",".join(["t", "u", *PLANTS[self.rig.plant].joints])
        np.savetxt(name, self.rows if rows is None else rows, "%.6f", ",", header=header, comments="")
        return name

    def errors(self, data):
        """RMS, in the angles and the voltage, with each episode placed where it fits best. A mirror image will do."""
        stride, totals = round(data.period / FINE), []
        held = np.convolve(self.u, np.ones(stride) / stride)[stride - 1 :]
        for sign in (1, -1):
            total = np.zeros(2)
            for rows in data.episodes:
                ticks = np.round(np.arange(rows.stop - rows.start) * data.period / FINE).astype(int)
                at = np.arange(len(self.u) - ticks[-1])[:, None] + ticks
                off = sign * data.angles[rows] - self.angles[at]
                off[..., 1:] -= math.tau * np.round(off[:, :1, 1:] / math.tau)
                squares = np.c_[
                    np.square(off).sum(axis=(1, 2)), np.square(sign * data.u[rows] - held[at]).sum(axis=1)
                ]
                total += squares[np.argmin(squares @ [1, 1e-4])]
            totals.append(np.sqrt(total / len(data)))
        return min(totals, key=lambda total: total[0])  # fmt: skip


def record(plant, signal, clock="even", seed=0, seconds=5.0, x0=None, **simulation):
    generator = np.random.default_rng([seed, 7])
    rig = qube_rt.make_rig(qube_rt.make_rig(f"sim:{plant}", vary=seed), simulation=simulation)
    (dynamics, p), voltage, joints = pack_truth(rig), law(signal, generator), len(PLANTS[plant].joints)
    ticks, stamps = sampling(clock, generator, seconds)
    x = np.array(x0 or PLANTS[plant].rest, dtype=float)
    if signal == "free" and not x0:
        x[1] -= generator.uniform(0.6, 2.8)
    inputs = np.zeros(input_memory(rig.true_latency, FINE))
    angles, applied, rows, u = [], [], [], 0.0
    for tick in range(ticks[-1] + 40):
        if len(rows) < len(ticks) and tick == ticks[len(rows)]:
            seen = np.round(x[:joints] / COUNT) * COUNT
            u = float(voltage(tick * FINE, seen[0], x[joints]))
            rows.append([stamps[len(rows)], u, *seen])
        angles.append(x[:joints].copy())
        applied.append(u)
        dynamics.step(p, x, inputs, u, rig.true_latency, FINE, rig.limits.hard_stop, 0.0, 0.0)
    return Log(rig, np.array(rows), np.array(angles), np.array(applied))


def follow_advice(name, **options):
    """The data set, or None after a refusal that gives no options; and each refusal on the way."""
    refusals = []
    while len(refusals) < 3:
        try:
            return qube_rt.import_data(name, **options), refusals
        except qube_rt.InputError as error:
            refusals.append(str(error))
        if not (advice := re.search(r"Use ((?:--|no ).*?)(?:\. If|$)", refusals[-1])):
            return None, refusals
        words = shlex.split(advice[1].replace("no --negate", "--negate ''"))
        for flag, value in zip(words[::2], words[1::2], strict=True):
            number = flag in ("--delay", "--resample")
            options[flag[2:].replace("-", "_")] = float(value) if number else value or ()
    raise AssertionError(f"the advice does not lead anywhere: {refusals}")


SIGNALS = {
    "disk": ("step", "position", "square", "chirp", "noise"),
    "furuta": ("square", "chirp", "noise", "sine", "free"),
}
CLOCKS = ("even", "jitter", "coarse", "bursts", "uneven", "slow start", "hiccups", "fast", "slow")


def spoiled(seed):
    """A log, its rows as some lab might have written them, and what was done to them."""
    generator = np.random.default_rng([seed, 8])
    plant = ("disk", "furuta")[seed % 2]
    done = {
        "plant": plant,
        "signal": str(generator.choice(SIGNALS[plant])),
        "clock": str(generator.choice(CLOCKS)),
    }
    log = record(*done.values(), seed)
    rows = log.rows.copy()
    if generator.random() < 0.3 and done["clock"] in ("even", "jitter", "coarse", "bursts", "slow"):
        done["delay"] = delay = int(generator.choice([-2, -1, 1, 2, 3]))
        rows[:, 1] = np.roll(rows[:, 1], -delay)
        rows = rows[max(-delay, 0) : len(rows) - max(delay, 0)]
    if generator.random() < 0.3 and done["clock"] in ("even", "jitter", "fast", "slow"):
        done["dropped"] = float(generator.choice([0.005, 0.03, 0.1, 0.25]))
        rows = rows[generator.random(len(rows)) > done["dropped"]]
    if plant == "furuta" and generator.random() < 0.4:
        done["zero"] = "down"
        rows[:, 3] -= math.pi
    done["unit"] = str(generator.choice(list(UNITS)))
    rows[:, 2:] /= UNITS[done["unit"]]
    done["signs"] = generator.choice([1, 1, -1], rows.shape[1] - 1).tolist()
    rows[:, 1:] *= done["signs"]
    if generator.random() < 0.25:
        done["order"] = [0, *(1 + generator.permutation(rows.shape[1] - 1)).tolist()]
        rows = rows[:, done["order"]]
    return log, rows, done
