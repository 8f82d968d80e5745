"""Why a run ends, and which of those causes let a job go on."""

import enum
from typing import NamedTuple


class Cause(enum.StrEnum):
    """Why a run ended. These words are stored in logs."""

    FINISHED = "finished"
    INTERRUPTED = "interrupted"
    STOP_COMMAND = "stop_command"
    CONTROLLER_ERROR = "controller_error"
    ARM_LIMIT = "arm_limit"
    SPEED_LIMIT = "speed_limit"
    OVERHEAT = "overheat"
    LATE = "late"
    AMPLIFIER_FAULT = "amplifier_fault"
    STALL = "stall"
    FROZEN_ENCODER = "frozen_encoder"
    PENDULUM_ENCODER = "pendulum_encoder"
    CONTACT = "contact"
    NO_CURRENT = "no_current"
    BRAKING_FAILED = "braking_failed"
    DEVICE_LOST = "device_lost"
    LOG_FAILED = "log_failed"
    GUARD_LOST = "guard_lost"
    BUS_LOST = "bus_lost"
    KILLED = "killed"
    CUT_OFF = "cut_off"


ASKED_FOR = (Cause.FINISHED, Cause.STOP_COMMAND, Cause.INTERRUPTED)
LIMIT_TRIPS = (Cause.ARM_LIMIT, Cause.SPEED_LIMIT, Cause.OVERHEAT)  # after which a long job may go on
# After these the last readings, and the arm's zero, may be wrong.
RIG_FAULTS = (
    Cause.AMPLIFIER_FAULT,
    Cause.STALL,
    Cause.FROZEN_ENCODER,
    Cause.PENDULUM_ENCODER,
    Cause.CONTACT,
    Cause.NO_CURRENT,
    Cause.BRAKING_FAILED,
)


class Stop(NamedTuple):
    cause: Cause
    detail: str
