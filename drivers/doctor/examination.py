"""The doctor's checks, in order. Each relies only on what those before it have shown."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

import msgspec

from qube_rt.drivers.doctor import shake
from qube_rt.drivers.doctor.centre import check_centre
from qube_rt.drivers.doctor.findings import Diagnosis
from qube_rt.drivers.doctor.samples import Samples, Tap
from qube_rt.drivers.doctor.unpowered import check_sdk, check_timing, wait_until_still
from qube_rt.drivers.doctor.watchdog import check_watchdog
from qube_rt.drivers.encoders import NotStill
from qube_rt.drivers.latency import SlowLink
from qube_rt.drivers.startup.checks import Check, CheckFailed
from qube_rt.drivers.startup.mover import VOLTS, Mover
from qube_rt.drivers.startup.pulse import check_pulse
from qube_rt.rt_core.connection import Connection
from qube_rt.rt_core.errors import DeviceError
from qube_rt.rt_core.io.rig_file import amend
from qube_rt.rt_core.plant import Plant
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig

# The measurements that each check keeps out of the rig file if it fails. Rm, Jr and Jp are valid only together.
INVALIDATES = {"latency": {"latency"}, "motor": {"Rm", "Jr", "Jp", "J"}, "dead band": {"dead_band"}}
DISK_WARNING = f"The disk will now turn, at {VOLTS:g} V at most, for about 15 s. Keep clear of it."
PENDULUM_WARNING = (
    f"The arm will now move, at {VOLTS:g} V at most, for about 25 s: it shakes, and then slowly touches "
    "both stops. Centre it, let the pendulum hang, and keep clear of its whole circle."
)


def check_names(plant: Plant) -> list[str]:
    """The checks that apply to `plant`, in order."""
    last = ["pendulum", "watchdog", "arm centre"] if plant.has_pendulum else ["watchdog"]
    powered = ["encoders", "module", "signs", "latency", "motor", "current", "dead band"]
    return ["SDK", "card", "rest", "timing", *powered, *last]


@dataclass
class Examination:
    """`connect` opens the rig, zeroed and unpowered. `may_move` shows a warning, and returns the user's consent."""

    rig: Rig
    connect: Callable[[], AbstractContextManager[Connection]]
    physics: shake.Physics
    may_move: Callable[[str], bool]
    measured: dict[str, float] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)
    samples: Samples = field(default_factory=Samples)
    failure: CheckFailed | None = None  # what ended the checks early

    def run(self, show: Callable[[Check], None]) -> Diagnosis:
        """`show` is given each check as it is made, while the motor is off."""
        diagnosis = Diagnosis(self.checks, self.measured, None)

        def note(check: Check) -> None:
            diagnosis.checks.append(check)
            show(check)

        try:
            self._examine(note)
            invalid = {name for check in diagnosis.failures for name in INVALIDATES.get(check.name, ())}
            valid = {name: value for name, value in self.measured.items() if name not in invalid}
            diagnosis.rig = _with_measurements(self.rig, valid)
        except CheckFailed as failure:
            self.failure = failure
            note(failure.check)
        made = {check.name for check in diagnosis.checks}
        diagnosis.checks += [
            Check(name, "skip", "not reached")
            for name in check_names(PLANTS[self.rig.plant])
            if name not in made
        ]
        return diagnosis

    def _examine(self, note: Callable[[Check], None]) -> None:
        rig, measured, pendulum = self.rig, self.measured, PLANTS[self.rig.plant].has_pendulum
        try:
            note(check_sdk(rig))
        except DeviceError as error:
            raise CheckFailed.because("SDK", str(error)) from None
        finding = "the simulator runs" if rig.simulated else f"{rig.driver} {rig.card} answers"
        card = Check("card", "pass", finding)
        with self._opened(lambda: note(card)) as connection:
            note(Check("rest", "pass", "nothing moves"))
            self.samples.begin("timing")
            note(check_timing(rig, connection, measured))
        if not self.may_move(PENDULUM_WARNING if pendulum else DISK_WARNING):
            remedy = "Answer yes on a terminal, or pass --yes (yes=True)"
            finding = "the other checks move the motor, and that was not allowed"
            raise CheckFailed("permission", finding, remedy)
        with self._opened() as connection:  # anew, since the arm may have been centred meanwhile
            mover = Mover(connection, self.physics.input_gain(rig.parameters))
            mover.announce = self.samples.begin
            for check in check_pulse(rig, mover):
                note(check)
            shaken, fit = shake.identify(rig, mover, self.physics)
            measured["latency"] = fit.values["latency"]
            note(shake.check_latency(rig, measured["latency"]))
            note(shake.check_motor(rig, fit, self.physics, measured))
            note(shake.check_current(shaken, fit, measured))
            note(shake.check_dead_band(fit, measured))
            if pendulum:
                note(shake.check_pendulum(rig, fit, measured))
            note(check_watchdog(rig, fit.values, mover))
            if pendulum:
                note(check_centre(rig, fit.values, mover, measured))

    @contextmanager
    def _opened(self, answered: Callable[[], None] = lambda: None) -> Iterator[Connection]:
        """Opening a rig tries the card, the link's speed and stillness in one go. This tells them apart."""
        try:
            with self.connect() as connection:
                self.samples.begin("rest")
                connection.driver = Tap(connection, self.samples)
                if self.rig.simulated:
                    wait_until_still(connection)
                answered()
                yield connection
        except (NotStill, SlowLink) as error:
            answered()
            name = "rest" if isinstance(error, NotStill) else "latency"
            raise CheckFailed.because(name, str(error)) from None
        except DeviceError as error:
            raise CheckFailed.because("card", str(error)) from None


def _with_measurements(rig: Rig, measured: Mapping[str, float]) -> Rig:
    """The rig with the measured values. Its limits are narrowed to the travel that was found, and never widened."""
    parameters = {name: measured[name] for name in rig.parameters if name in measured}
    settings: dict[str, Any] = {"parameters": parameters}
    if "latency" in measured:
        settings["latency"] = round(measured["latency"], 4)
    settings["limits"] = msgspec.to_builtins(rig.limits.within(measured.get("clear_travel", math.inf)))
    if rig.simulated and not rig.simulation.model:  # measuring the simulator must not change it
        truth = {name: rig.true_parameters[name] for name in parameters}
        settings["simulation"] = {"latency": rig.true_latency, "parameters": truth}
    return amend(rig, settings)
