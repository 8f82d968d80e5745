"""When a recording's rows were really sampled.

Uneven time stamps have two causes. Either the sampling was steady and the stamps came late, coarse or in bursts; or
the loop ran unevenly and the stamps are true. The motion tells which: it is smooth on the right clock.
"""

import itertools
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from qube_rt.models.data.dataset import MIN_EPISODE_ROWS
from qube_rt.rt_core.plant import Array

Mask = NDArray[np.bool_]

BURST_ROWS = 8  # late stamps are taken to catch up within this many rows
DRIFT_ROWS = 31  # a clock's rate is taken to hold for this many
RHYTHM_ROWS = 1024  # the rate is looked for in the first so many
PAUSE, PAUSE_STEPS = 0.25, 5  # s, and usual steps: across more than both, nothing is inferred
EXACT = 0.02  # of a step
WANDER = 0.35  # of a step: how far a steady clock's earliest stamps may stray
STEADY_ADVANTAGE = 1.2  # a steady clock wins unless the motion is this much rougher on it


def usual_step(t: Array) -> float:
    """The median time step, averaged over a few rows, since in a burst most steps are near zero."""
    rows = max(1, min(BURST_ROWS, len(t) // 4))
    return float(np.median(t[rows:] - t[:-rows])) / rows if len(t) > 1 else 0.0


def sampling_clock(stamps: Array, angles: Array) -> tuple[Array, Mask]:
    """From finite `stamps` and unwrapped `angles`: the true sample times, and which rows lie on a fixed grid."""
    t, steady, usual = stamps.copy(), np.zeros(len(stamps), bool), usual_step(stamps)
    steps = np.diff(stamps)
    pauses = (steps > max(PAUSE, PAUSE_STEPS * usual)) | (steps < -PAUSE_STEPS * usual)
    for first, end in itertools.pairwise([0, *(np.flatnonzero(pauses) + 1), len(t)]):
        own = stamps[first:end]
        usable = len(own) >= MIN_EPISODE_ROWS and own[-1] > own[0]
        if usable and usual_step(own) > 0 and np.mean(np.diff(own) < 0) < 0.2:
            t[first:end], steady[first:end] = _best_clock(own, angles[first:end])
    return t, steady


def _best_clock(stamps: Array, angles: Array) -> tuple[Array, bool]:
    steps = np.diff(stamps)
    ticks = steps / max(np.median(steps), usual_step(stamps) / 2)
    if np.abs(ticks - np.round(ticks).clip(1)).max() < EXACT:
        return stamps, True
    # With a few stamps out of order the rest may still be true. With many, they cannot be.
    clocks = [(stamps, False)] if np.mean(steps <= 0) < 0.05 else []
    clocks += [_smoothed(stamps, ticks) for ticks in _tick_counts(stamps)]
    return min(clocks, key=lambda clock: _roughness(clock[0], angles) / (STEADY_ADVANTAGE if clock[1] else 1))


def _tick_counts(stamps: Array) -> Iterator[Array]:
    """Candidates for each row's tick number: with no rows lost, then with some. A loss delays all later stamps."""
    from scipy.ndimage import minimum_filter1d

    steps, rows = np.diff(stamps), np.arange(len(stamps), dtype=np.float64)
    yield rows
    for step in {usual_step(stamps), float(np.median(steps))}:
        if step < usual_step(stamps) / 2:
            continue
        for _ in range(3):
            behind = stamps / step - rows
            ahead = minimum_filter1d(behind, BURST_ROWS, mode="nearest", origin=-(BURST_ROWS // 2))
            before = minimum_filter1d(behind, BURST_ROWS, mode="nearest", origin=(BURST_ROWS - 1) // 2)
            missing = np.round(np.minimum(np.diff(behind), ahead[1:] - before[:-1])).clip(0)
            step = (stamps[-1] - stamps[0]) / (len(steps) + missing.sum())
        if missing.any():
            yield rows + np.r_[0, np.cumsum(missing)]
    ticks = _beats(stamps)
    if np.diff(ticks).min() > 0 and ticks[-1] > rows[-1]:
        yield ticks


def _beats(stamps: Array) -> Array:
    """Each row's tick in the stamps' strongest rhythm, which shows missing rows where single steps cannot."""
    from scipy.ndimage import uniform_filter1d

    t = (stamps - stamps[0]) / usual_step(stamps)
    counts, _ = np.histogram(t, 8 * RHYTHM_ROWS, (0, RHYTHM_ROWS))
    rates, strengths = np.fft.rfftfreq(4 * len(counts), 1 / 8), np.abs(np.fft.rfft(counts, 4 * len(counts)))
    beats = t * rates[np.argmax(strengths * (rates > 0.9) * (rates < 1.7))]
    phase = np.unwrap(np.angle(uniform_filter1d(np.exp(2j * np.pi * beats), 2 * DRIFT_ROWS)))
    ticks = np.round(beats - phase / (2 * np.pi))
    return np.asarray(ticks - ticks[0])


def _smoothed(stamps: Array, ticks: Array) -> tuple[Array, bool]:
    """A clock through the stamps that has no jitter, and whether it keeps one rate."""
    from scipy.ndimage import minimum_filter1d, uniform_filter1d

    line = np.polynomial.Polynomial.fit(ticks, stamps - stamps[0], 1)(ticks) + stamps[0]
    step, lateness = (line[-1] - line[0]) / ticks[-1], stamps - line
    earliest = minimum_filter1d(lateness, DRIFT_ROWS)
    if np.quantile(np.abs(earliest - np.median(earliest)), 0.95) < WANDER * step:
        return line, True
    return line + uniform_filter1d(lateness, DRIFT_ROWS // 2), False


def _roughness(t: Array, angles: Array) -> float:
    """The mean distance of each angle from the cubic through its four neighbours."""
    offsets = (-2, -1, 1, 2)
    times = {k: t[2 + k : len(t) - 2 + k] - t[2:-2] for k in offsets}
    misses = np.zeros_like(angles[2:-2])
    with np.errstate(all="ignore"):
        for k in offsets:
            weight = np.prod([times[j] / (times[j] - times[k]) for j in offsets if j != k], axis=0)
            misses += weight[:, None] * (angles[2 + k : len(t) - 2 + k] - angles[2:-2])
    known = np.abs(misses[np.isfinite(misses)])
    return 1e-9 + (float(known.mean()) if len(known) else np.inf)
