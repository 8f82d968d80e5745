"""`qube_rt.doctor`: checking and measuring a rig before its first run."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

from qube_rt.drivers.doctor.examination import Examination
from qube_rt.drivers.doctor.findings import Diagnosis
from qube_rt.drivers.doctor.report import write_report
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
def _saying_each_thing_once() -> Iterator[Iterable[str]]:
    """The checks open the rig twice, and each opening announces itself. Yields what has been said."""
    said: Counter[str] = Counter()

    def is_new(record: logging.LogRecord) -> bool:
        said[record.getMessage()] += 1
        return record.levelno > logging.INFO or said[record.getMessage()] == 1

    logger.addFilter(is_new)
    try:
        yield said
    finally:
        logger.removeFilter(is_new)


@contextmanager
def _reporting(write: Callable[..., None], path: PathLike | None) -> Iterator[None]:
    """Write the report before the block, which shows that it can be written, and again however the block ends."""
    write("unfinished")
    try:
        yield
    except BaseException as error:
        try:
            write("interrupted" if isinstance(error, KeyboardInterrupt) else "error", error)
            if path:
                logger.warning("Wrote the report %s.", path)
        except OSError as failure:  # the first error matters more
            logger.warning("The report %s lacks its end: %s", path, failure)
        raise
    write("finished")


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
    period: float | None = None,
    fast: bool = False,
    out: PathLike | None = None,
    report: PathLike | None = None,
    overwrite: bool = False,
    show: Callable[[Check], None] = lambda check: None,
) -> Diagnosis:
    """Check a rig, and measure it. docs/hardware.md explains each check.

    Args:
        rig, period, fast: As for `run`.
        yes: The motor moves only if this is True, or a function that returns True after the warning.
        out: A rig file for the measurements. It is written if the checks get to their end.
        report: A .json file to attach to a bug report, with the versions, the checks and the raw samples.
            It is written however the checks end, and names no user, folder or computer.
        overwrite: Let `out` and `report` replace files.
        show: Called with each check as it is made.

    Returns:
        The checks and the measurements. A failed check returns normally: see `Diagnosis.ok`.

    Raises:
        InputError: If an argument is wrong, or the rig is not a Qube.
    """
    with protecting_inputs({"--out": out, "--report": report}):
        chosen = make_rig(rig)
    if not PLANTS[chosen.plant].has_motor:
        raise InputError(f"the checks are for the pendulum and the disk; no Qube is a {chosen.plant}")
    period = number("for the checks, the period", check_timing(chosen, period, fast), 1e-3, LONGEST_PERIOD)
    number("for the checks, limits.voltage", chosen.limits.voltage, LEAST_VOLTS)
    if out is not None:
        check_writable(as_path(out), overwrite)
    if report is not None:
        check_writable(as_path(report), overwrite, [".json"])

    def may_move(warning: str) -> bool:
        if yes:
            logger.warning("%s", warning)
        return (yes() if callable(yes) else yes) is True

    opener = partial(connect, chosen, period, fast, _resting_state(chosen))
    examination = Examination(chosen, opener, _Physics(chosen), may_move)

    def write(ended: str, error: BaseException | None = None) -> None:
        if report is not None:
            write_report(as_path(report), examination, period, said, ended, error)

    def note(check: Check) -> None:
        with suppress(OSError):  # only the last write must succeed
            write("unfinished")  # this is what remains after a kill, or a crash inside the SDK
        show(check)

    with _saying_each_thing_once() as said, _reporting(write, report):
        diagnosis = examination.run(note)
        if out is not None and diagnosis.rig:
            diagnosis.save(out, overwrite=overwrite)
    return diagnosis
