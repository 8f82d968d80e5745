"""What a driver declares about itself, so that no other code has to know it by name."""

from collections.abc import Mapping
from typing import ClassVar

from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.files import state_files
from qube_rt.rt_core.mechanism.own import is_own
from qube_rt.rt_core.plant import Plant
from qube_rt.rt_core.protocols import Driver, Pacer
from qube_rt.rt_core.registry import DRIVERS
from qube_rt.rt_core.rig import Rig
from qube_rt.rt_core.safety.guard import turn_off_abandoned_motors


class DriverKind:
    """An entry of the registry. A subclass defines `open`, and overrides whatever else differs.

    Attributes:
        name: As registered. It is a rig's `driver`.
        latency: The default, in s from a reading until its voltage acts.
        parameters: Those that differ from the plant's own.
        card_in_name: Whether a rig's name gives its card, as in `serial:PORT`.
        physical: Whether a real motor moves. If so, a late tick stops the run, the motor's heat is remembered,
            and the doctor tests the watchdog.
        homed: Whether the start-up finds a pendulum's centre by touching the stops.
        power_switch: For a guard process, a function's `module:name`. It is called with the strings from `identify`,
            and returns a function that turns the motor off.
        protection: What turns the motor off if the program dies and there is no guard. The log records it.
        watchdog_remedy: The doctor's advice if the motor does not stop when the writes do.
    """

    latency = 0.001  # assumed, not measured
    parameters: ClassVar[Mapping[str, float]] = {}
    card_in_name = False
    physical = homed = True
    power_switch: str | None = None
    protection = ""
    watchdog_remedy = "Keep the power switch in reach"

    def __init__(self, name: str) -> None:
        self.name = name

    def open(self, rig: Rig, period: float) -> tuple[Driver, Pacer]:
        """Open the device, zeroed and unpowered. Returns its driver, and the clock that paces the loop."""
        raise InputError(f"the driver {self.name} is not loaded. Name its file or its class as the rig")

    def packed(self) -> str:
        """A user's driver, for a helper process. The others are found there by their names."""
        return ""

    def rig_names(self) -> dict[str, str | None]:
        """The names for `--rig`, each with its plant if it fixes one. Each begins with `name`."""
        return {self.name: None}

    def suits(self, plant: Plant) -> bool:
        return plant.has_motor

    def default_card(self, plant: Plant) -> str:
        return "" if self.card_in_name else "0"

    def accepts_card(self, card: str) -> bool:
        """Whether to keep the card of a rig file that names no driver."""
        return False

    def identify(self, rig: Rig) -> list[str]:
        """Strings that identify this device. Its heat and its centre are stored under them."""
        return [self.name, rig.card]

    def check_rig(self, rig: Rig) -> None:
        """Raise InputError if this driver cannot serve the rig's settings."""

    def check_software(self) -> str:
        """For the doctor: say what the driver needs, or raise DeviceError if that is missing."""
        return "this driver needs none"

    def latency_remedy(self, rig: Rig) -> str:
        return "Use a USB port of the computer itself, with no hub or virtual machine between"


OWN_DRIVERS: dict[str, DriverKind] = {}  # the users' drivers that have been named in this process


def driver_kind(name: str) -> DriverKind:
    """The driver that is registered as `name`. This imports a built-in one, but never a user's."""
    if is_own(name):
        return OWN_DRIVERS.get(name) or DriverKind(name)
    kind: DriverKind = DRIVERS[name](name)
    return kind


def turn_off_motors_left_on() -> None:
    """Turn off any motor whose program and guard were both killed. For one on a user's driver, only warn."""
    if state_files("powered"):  # only then are all the drivers imported
        turn_off_abandoned_motors([switch for name in DRIVERS if (switch := driver_kind(name).power_switch)])
