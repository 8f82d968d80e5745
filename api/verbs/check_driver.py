"""`qube_rt.check_driver`: the tests that every driver must pass."""

import logging
from contextlib import suppress

from qube_rt.drivers.contract import check_contract
from qube_rt.drivers.encoders import NotStill
from qube_rt.drivers.startup.checks import Check, CheckFailed
from qube_rt.drivers.startup.mover import Mover
from qube_rt.drivers.startup.procedure import unsafe_to_drive
from qube_rt.rigs import RigSpec, make_rig
from qube_rt.rt_core.errors import DeviceError, InputError, number
from qube_rt.rt_core.registry import PLANTS
from qube_rt.sessions.opening import check_timing, connect, input_gain, longest_period

logger = logging.getLogger("qube_rt")

WARNING = "The checks WILL MOVE THE MOTOR, in short kicks of at most %s. Keep clear of the rig."


def check_driver(rig: RigSpec, *, period: float | None = None) -> list[Check]:
    """Test a driver on its device. THIS MOVES THE MOTOR, in short kicks with no feedback.

    They are of at most 1.5 V on a Qube, and of half the input's limit on another plant.
    Centre the first joint, let the pendulum hang, and keep clear. docs/drivers.md lists the checks.

    Args:
        rig: The driver's class, `FILE.py:Class`, or any other rig, as for `run`.
        period: In seconds. By default, the plant's usual one.

    Returns:
        The checks, all of them passed.

    Raises:
        InputError: If the class is no driver, or its plant cannot be driven safely. Nothing has been opened then.
        DeviceError: At the first check that fails, once the motor is off.
    """
    chosen = make_rig(rig)
    if reason := unsafe_to_drive(PLANTS[chosen.plant], chosen.parameters):
        raise InputError(f"the {chosen.plant} cannot be checked: {reason}")
    longest = longest_period(chosen)
    period = number(
        "for the checks, the period", check_timing(chosen, period, chosen.simulated), 1e-3, longest
    )
    with connect(chosen, period, chosen.simulated) as connection:
        mover = Mover(connection, input_gain(chosen.plant, chosen.parameters))
        if not chosen.simulated:
            logger.warning(WARNING, f"{mover.volts:g} {mover.plant.input_unit}".rstrip())
            connection.rest(connection.idle)  # a moment to read that
        try:
            checks = list(check_contract(chosen, connection, mover))
        except CheckFailed as failure:
            raise DeviceError(f"the driver failed the check `{failure.check.name}`: {failure}") from None
        connection.driver.close()  # and again, as the block ends
    try:
        with suppress(NotStill), connect(chosen, period, chosen.simulated):  # the pendulum may swing yet
            pass
    except DeviceError as error:
        raise DeviceError(f"the driver failed the check `close`: it does not open again: {error}") from None
    return [*checks, Check("close", "pass", "it lets go of the device, which then opens again")]
