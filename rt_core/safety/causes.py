"""The table of causes: why a run ends, and what that means for the job and for the rig."""

import enum
from collections.abc import Iterable
from typing import NamedTuple, Self


class Cause(enum.StrEnum):
    """Why a run ended. The values are stored in logs.

    Attributes:
        asked_for: The user wanted the run to end.
        may_go_on: A long job may power the rig again, once it has rested.
        rig_in_doubt: A part has failed, so the last readings and the arm's zero may be wrong.
    """

    asked_for: bool
    may_go_on: bool
    rig_in_doubt: bool

    def __new__(cls, value: str, *columns: bool) -> Self:
        cause = str.__new__(cls, value)
        cause._value_ = value
        cause.asked_for, cause.may_go_on, cause.rig_in_doubt = columns
        return cause

    # fmt: off
    #                                       asked_for  may_go_on  rig_in_doubt
    FINISHED         = "finished",          True,      True,      False
    INTERRUPTED      = "interrupted",       True,      False,     False
    STOP_COMMAND     = "stop_command",      True,      False,     False
    CONTROLLER_ERROR = "controller_error",  False,     False,     False
    ARM_LIMIT        = "arm_limit",         False,     True,      False
    SPEED_LIMIT      = "speed_limit",       False,     True,      False
    OVERHEAT         = "overheat",          False,     True,      False
    LATE             = "late",              False,     False,     False
    AMPLIFIER_FAULT  = "amplifier_fault",   False,     False,     True
    STALL            = "stall",             False,     False,     True
    FROZEN_ENCODER   = "frozen_encoder",    False,     False,     True
    PENDULUM_ENCODER = "pendulum_encoder",  False,     False,     True
    CONTACT          = "contact",           False,     False,     True
    NO_CURRENT       = "no_current",        False,     False,     True
    BRAKING_FAILED   = "braking_failed",    False,     False,     True
    DEVICE_LOST      = "device_lost",       False,     False,     False
    LOG_FAILED       = "log_failed",        False,     False,     False
    GUARD_LOST       = "guard_lost",        False,     False,     False
    BUS_LOST         = "bus_lost",          False,     False,     False
    KILLED           = "killed",            False,     False,     False
    CUT_OFF          = "cut_off",           False,     False,     False
    # fmt: on

    @property
    def ok(self) -> bool:
        """Whether the run ended as asked, and the program goes on. After an interrupt it does not."""
        return self.asked_for and self is not Cause.INTERRUPTED

    @property
    def is_limit_trip(self) -> bool:
        return self.may_go_on and not self.asked_for


# Two jobs go on after one more cause each.
TOLERATED_IN_TUNING = Cause.CONTROLLER_ERROR  # the trial's values may be to blame, and the next has others
TOLERATED_IN_GYMNASIUM = Cause.LATE  # an agent may pause between steps


class Stop(NamedTuple):
    cause: Cause
    detail: str


def main_stop(stops: Iterable[Stop]) -> Stop:
    """The stop that is reported: the first fault of the rig, else the first not asked for, else the first."""
    return min(stops, key=lambda stop: (not stop.cause.rig_in_doubt, stop.cause.asked_for))


def fatal_stop(stops: Iterable[Stop], *tolerated: Cause) -> Stop | None:
    """The stop after which a job must not power the rig again, if there is one, even if it came while braking."""
    fatal = [stop for stop in stops if not stop.cause.may_go_on and stop.cause not in tolerated]
    return main_stop(fatal) if fatal else None
