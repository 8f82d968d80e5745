"""Checking a Qube's recording against the physics, to catch wrong units, signs, zeros, delays and columns.

Every likely interpretation of it is judged by its misfit. Options are advised only if the recording fits well with
them, and no interpretation that contradicts them fits about as well.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from qube_rt.models.data.dataset import Dataset
from qube_rt.models.data.importing.agreement import check_agreement
from qube_rt.models.data.importing.columns import USUAL_JOINTS, reorderings
from qube_rt.models.data.importing.episodes import (
    GAP,
    SLOW_ROW,
    USUAL_PERIOD,
    NeedsLongerPeriod,
    to_dataset,
    unknown_input,
)
from qube_rt.models.data.importing.misfit import USUAL_GRAVITY, MotorEquation, pendulum_misfit, window_rows
from qube_rt.models.data.importing.recording import (
    WAY_OUT,
    ImportOptions,
    Recording,
    identify,
    liveliest,
    read_recording,
)
from qube_rt.models.data.importing.units import ANGLE_UNITS
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.tables import Table
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig

GOOD, HOPELESS = 0.2, 0.4  # misfits
CLEARLY_WORSE, MARGIN = 1.6, 0.0005  # a misfit is clearly worse than another beyond this factor and this sum
ABOUT_AS_GOOD = 1.25
LEAST_SHARE = 0.25  # of the rows: a few of them can be fitted in any unit and order
DELAYS = [0.01 * count for count in range(-7, 13)]  # s
# The longest delay that is left in the data as the rig's own latency: in rows, but clipped to this range in s.
LATENCY_ROWS, LATENCY_RANGE = 0.75, (0.0075, 0.025)
MAX_GUESSED = 0.1  # share of the input's power: with more of it in missing rows, its delay cannot be told


@dataclass(frozen=True)
class _Interpretation:
    """One way to read a recording. `changes` are its differences from the user's options, as (what, value)."""

    changes: frozenset[tuple[str, str]]
    options: ImportOptions
    misfits: tuple[float | None, float | None]  # of the pendulum's equation and the motor's
    data: Dataset = field(repr=False)
    guessed: float  # share of the input's power in `data` that stands in for missing rows

    @property
    def known(self) -> list[float]:
        return [misfit for misfit in self.misfits if misfit is not None]

    @property
    def convincing(self) -> bool:
        """Whether no other order of the columns need be tried. In a free swing, either angle may pass for α."""
        if not self.known:
            return not self.changes
        return self.misfits[1] is not None and max(self.known) < GOOD / 4

    def rivals(self, best: "_Interpretation") -> bool:
        """Whether this fits about as well as `best`."""
        pairs = zip(self.misfits, best.misfits, strict=True)
        return bool(self.known) and all(
            (own or 0) <= CLEARLY_WORSE * (least or 0) + MARGIN for own, least in pairs
        )


def check_physics(tables: Sequence[Table], options: ImportOptions, rig: Rig | None = None) -> None:
    """Raise InputError if the recording contradicts the physics. It names the options that mend it, if it can."""
    plant = PLANTS[identify(tables, options)[1]]
    if not (plant.has_motor and set(plant.joints) <= set(USUAL_JOINTS)):
        check_agreement(tables, options, (rig or plant).parameters)
        return
    try:
        advice = _advice(tables, options)
    except NeedsLongerPeriod as error:
        try:
            _advice(tables, replace(options, resample=error.period))
        except InputError:  # no advice that leads only to another refusal
            raise InputError(error.fault) from None
        raise
    if advice:
        raise InputError(advice)


def _advice(tables: Sequence[Table], options: ImportOptions) -> str | None:
    """None if the recording fits as it is read. Raises InputError if no other reading is known to mend it."""
    name, plant, roles = identify(tables, options)
    sample, unskipped = liveliest(tables, options), replace(options, skip=0.0)
    candidates = list(_interpretations(sample, unskipped, frozenset()))
    if not any(candidate.convincing for candidate in candidates):
        for columns, description in reorderings(tables, roles, PLANTS[plant].joints):
            other = replace(unskipped, columns=columns)
            candidates += _interpretations(sample, other, frozenset({("columns", description)}))
    given = next((candidate for candidate in candidates if not candidate.changes), None)
    if given and max(given.known, default=1) < GOOD / 2:  # then none may win by leaving rows out as blocked
        candidates = [candidate for candidate in candidates if len(candidate.data) > 0.95 * len(given.data)]
    best = min((each for each in candidates if each.known), key=lambda each: sum(each.known), default=None)
    rivals = [candidate for candidate in candidates if best and candidate.rivals(best)]
    good = best is not None and max(best.known) < GOOD
    guessed = best is not None and best.guessed > MAX_GUESSED
    if good and not guessed and (advice := _agreed(rivals)) and advice.changes:
        mended = replace(advice.options, skip=options.skip)
        to_dataset(read_recording(tables, mended), mended)  # no advice for a file that is lost anyway
        faults, flags = zip(*_differences(unskipped, advice), strict=True)
        return f"{name}: {', and '.join(faults)}. Use {' '.join(flags)}. {WAY_OUT}"
    to_dataset(read_recording(tables, options), options)  # which names any fault that is not in the physics
    if guessed:
        raise InputError(
            f"{name}: rows are missing where its voltage changes fast, so its delay cannot be checked. {WAY_OUT}"
        )
    if given and PLANTS[plant].has_pendulum:
        _check_time_base(name, given)
    if given and max(given.known, default=0) < HOPELESS:
        undecided = not given.known and not good
        if undecided or any(each is given for each in rivals):
            return None
    raise InputError(
        f"{name} does not move like a {plant} as it is read, and the motion does not single out the cause. "
        f"Compare its columns, units, signs and time between rows with the program that wrote it. {WAY_OUT}"
    )


def _agreed(rivals: list[_Interpretation]) -> _Interpretation | None:
    """The interpretation whose changes are common to all the rivals, if there is one."""
    return next((each for each in rivals if all(each.changes <= other.changes for other in rivals)), None)


def _check_time_base(name: str, given: _Interpretation) -> None:
    """Refuse a wrong time scale. It shows in the fitted gravity, which goes with its square."""
    misfit, gravity = pendulum_misfit(given.data, (0.01, 100.0)) or (1.0, 1.0)
    usual = USUAL_GRAVITY[0] < gravity < USUAL_GRAVITY[1]
    if not usual and misfit < GOOD / 2 and (given.misfits[0] or 0) > CLEARLY_WORSE * misfit + MARGIN:
        raise InputError(
            f"{name}: the pendulum swings too {'fast' if gravity > 1 else 'slowly'} for its time base. If it is the "
            f"standard pendulum, its rows are about {gravity**0.5:.2g} times as far apart as they are read. {WAY_OUT}"
        )


def _interpretations(
    tables: Sequence[Table], options: ImportOptions, changes: frozenset[tuple[str, str]]
) -> Iterator[_Interpretation]:
    """The interpretations for each distinct unit of angle in which the recording is usable."""
    seen: list[Recording] = []
    for unit in (options.angles, *ANGLE_UNITS):
        mended = replace(options, angles=unit)
        try:
            recording = read_recording(tables, mended)
            if any(np.array_equal(recording.angles, other.angles, equal_nan=True) for other in seen):
                continue
            seen.append(recording)
            data, guessed = _data_to_judge(recording, mended)
        except InputError:
            continue
        own = changes | ({("angles", str(unit))} if unit != options.angles else set())
        if ("angles", "counts") in own and not _whole_counts(recording):
            continue
        if own and len(data) * data.period < LEAST_SHARE * len(recording.t) * recording.sample_time:
            continue
        for candidate in _alpha_variants(_Interpretation(own, mended, (None, None), data, guessed)):
            yield from _input_variants(candidate, recording.sample_time)


def _data_to_judge(recording: Recording, options: ImportOptions) -> tuple[Dataset, float]:
    """At one period for all files, and the share of its input that is guessed.

    Lost rows are spanned only if too few rows, or too few of the input's changes, are in the windows between them.
    """
    usual = replace(options, resample=USUAL_PERIOD)
    with suppress(InputError):
        data = to_dataset(recording, usual)
        width = window_rows(data)
        changes = [(len(u), np.square(np.diff(u)).sum()) for u in (data.u[rows] for rows in data.episodes)]
        unseen = sum(change for rows, change in changes if rows <= width + 1)
        if len(data.starts(1, width)) > len(data) / 4 and unseen <= sum(change for _, change in changes) / 2:
            return data, 0.0
    bridged = max(SLOW_ROW, GAP * (options.resample or 0))
    return to_dataset(recording, usual, bridged), unknown_input(recording, bridged)


def _whole_counts(recording: Recording) -> bool:
    counts = np.diff(recording.angles, axis=0) / PLANTS[recording.plant].resolution
    return bool(np.mean(np.abs(counts - np.round(counts)) > 0.01) < 0.01)


def _alpha_variants(candidate: _Interpretation) -> Iterator[_Interpretation]:
    """The interpretation with each choice of α's zero and sign."""
    if not PLANTS[candidate.data.plant].has_pendulum:
        yield candidate
        return
    for turned, mirrored in itertools.product((False, True), repeat=2):
        changes, options = set(candidate.changes), candidate.options
        if turned:
            changes.add(("alpha_zero", ""))
            options = replace(options, alpha_zero="up" if options.alpha_zero == "down" else "down")
        if mirrored:
            changes.add(("negate", "alpha"))
            options = _negating(options, "alpha", candidate.data.plant)
        angles = candidate.data.angles * [1, -1 if mirrored else 1] + [0, math.pi * turned]
        data = replace(candidate.data, angles=angles)
        misfit, _ = pendulum_misfit(data) or (None, None)
        if not changes or (misfit is not None and misfit < HOPELESS):
            yield _Interpretation(frozenset(changes), options, (misfit, None), data, candidate.guessed)


def _input_variants(candidate: _Interpretation, step: float) -> Iterator[_Interpretation]:
    """The interpretation with each sign of the input: as timed, and with the best delay if that exceeds a latency."""
    motor, plant = MotorEquation(candidate.data, DELAYS[-1]), candidate.data.plant
    longest = float(np.clip(LATENCY_ROWS * step, *LATENCY_RANGE))
    options = _negating(candidate.options, "u", plant)
    negated = replace(candidate, changes=candidate.changes | {("negate", "u")}, options=options)
    for sign, signed in ((1, candidate), (-1, negated)):
        if not motor.informative:
            yield signed
            continue
        misfit, delay = motor.best_delay(sign, DELAYS)
        delayed = replace(signed, misfits=(signed.misfits[0], misfit))
        sure = motor.sharp and misfit < GOOD and DELAYS[0] < delay < DELAYS[-2]
        # In doubt, advise too little: a fit takes the rest as latency, which cannot be negative.
        if not sure and delay > longest and motor.misfit(sign, delay - longest / 3) < ABOUT_AS_GOOD * misfit:
            delay -= longest / 3
        if -longest * (0.4 if sure else 0.5) < delay <= longest:
            yield delayed
            continue
        if not sure:
            yield replace(signed, misfits=(signed.misfits[0], motor.misfit(sign, longest / 3)))
        if DELAYS[0] < delay < DELAYS[-2]:
            rows: float = math.floor((delay + longest / 3) / step - 0.01)  # what is left is the latency
            rows = rows if delay - rows * step <= longest else round(delay / step, 1)
            options = replace(signed.options, delay=signed.options.delay + rows)
            yield replace(delayed, changes=signed.changes | {("delay", "")}, options=options)


def _negating(options: ImportOptions, signal: str, plant: str) -> ImportOptions:
    """Toggle the sign of `signal`. Negating u and all angles is a symmetry, so the shorter equivalent list is used."""
    negate = set(options.negate) ^ {signal}
    others = negate ^ {"u", *PLANTS[plant].joints}
    return replace(options, negate=sorted(others if len(others) < len(negate) else negate))


def _differences(given: ImportOptions, candidate: _Interpretation) -> Iterator[tuple[str, str]]:
    """Each fault, and the option that mends it."""
    best, changes = candidate.options, dict(candidate.changes)
    if "columns" in changes:
        yield changes["columns"], f"--columns {best.columns}"
    if "angles" in changes:
        yield f"the angles seem to be in {best.angles}", f"--angles {best.angles}"
    if "alpha_zero" in changes:
        yield f"α seems to be 0 with the pendulum {best.alpha_zero}", f"--alpha-zero {best.alpha_zero}"
    if "negate" in changes:
        yield "a sign is mirrored", f"--negate {','.join(best.negate)}" if best.negate else "no --negate"
    if "delay" in changes:
        when = "later" if best.delay > given.delay else "earlier"
        yield f"the voltage acts {when} than its row says", f"--delay {best.delay:g}"
