"""`qube_rt.doctor`: checking and measuring a rig before its first run."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from qube_rt.drivers.doctor.examination import Examination
from qube_rt.drivers.doctor.findings import Diagnosis
from qube_rt.drivers.doctor.shake import Fit
from qube_rt.drivers.startup.checks import Check
from qube_rt.models.data.dataset import Dataset
from qube_rt.models.physics.fitting import fit_physics
from qube_rt.rigs import RigSpec, make_rig
from qube_rt.rt_core.errors import InputError, number
from qube_rt.rt_core.io.destinations import protecting_inputs
from qube_rt.rt_core.io.files import PathLike, as_path, check_writable
from qube_rt.rt_core.log.run import Run
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig
from qube_rt.sessions.opening import LONGEST_PERIOD, check_timing, connect, input_gain

logger = logging.getLogger("qube_rt")

LEAST_VOLTS = 1.0
HELD = ("r",)  # parameters that so small a motion cannot identify


class _Physics:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig

    def input_gain(self, parameters: Mapping[str, float]) -> float:
        return input_gain(self._rig.plant, parameters)

    def fit(self, run: Run) -> Fit:
        hold = [name for name in HELD if name in self._rig.parameters]
        fit = fit_physics(Dataset.from_run(run), self._rig, hold)
        return Fit(fit.values, fit.held)


@contextmanager
def _saying_each_thing_once() -> Iterator[None]:
    """The checks open the rig twice, and each opening announces itself."""
    said: Counter[str] = Counter()

    def is_new(record: logging.LogRecord) -> bool:
        said[record.getMessage()] += 1
        return record.levelno > logging.INFO or said[record.getMessage()] == 1

    logger.addFilter(is_new)
    try:
        yield
    finally:
        logger.removeFilter(is_new)


def _resting_state(rig: Rig) -> list[float] | None:
    """A simulated arm starts at its cable's rest angle, where a real one would have settled."""
    if not rig.simulated or "theta0" not in rig.parameters:
        return None
    angle = min(max(rig.true_parameters["theta0"], -rig.limits.hard_stop), rig.limits.hard_stop)
    return [angle, *PLANTS[rig.plant].rest[1:]]


def doctor(
    rig: RigSpec = "sim:furuta",
    *,
    yes: bool | Callable[[], bool] = False,
    period: float = 0.01,
    fast: bool = False,
    out: PathLike | None = None,
    overwrite: bool = False,
    show: Callable[[Check], None] = lambda check: None,
) -> Diagnosis:
    """Check a rig, and measure it. docs/hardware.md explains each check.

    Args:
        rig, period, fast: As for `run`.
        yes: The motor moves only if this is True, or a function that returns True after the warning.
        out: A rig file for the measurements. It is written if the checks get to their end.
        overwrite: Let `out` replace a file.
        show: Called with each check as it is made.

    Returns:
        The checks and the measurements. A failed check returns normally: see `Diagnosis.ok`.

    Raises:
        InputError: If an argument is wrong, or the rig is not a Qube.
    """
    with protecting_inputs({"--out": out}):
        chosen = make_rig(rig)
    if not PLANTS[chosen.plant].has_motor:
        raise InputError(f"the checks are for the pendulum and the disk; no Qube is a {chosen.plant}")
    number("for the checks, the period", check_timing(chosen, period, fast), 1e-3, LONGEST_PERIOD)
    number("for the checks, limits.voltage", chosen.limits.voltage, LEAST_VOLTS)
    if out is not None:
        check_writable(as_path(out), overwrite)

    def may_move(warning: str) -> bool:
        if yes:
            logger.warning("%s", warning)
        return (yes() if callable(yes) else yes) is True

    opener = partial(connect, chosen, period, fast, _resting_state(chosen))
    with _saying_each_thing_once():
        diagnosis = Examination(chosen, opener, _Physics(chosen), may_move).run(show)
    if out is not None and diagnosis.rig:
        diagnosis.save(out, overwrite=overwrite)
    return diagnosis
