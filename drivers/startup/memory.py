"""A card's centre, remembered from one program to the next for as long as its counts show no reset.

Labs swap Qubes and modules, so nothing else about a rig is remembered.
"""

import math
from contextlib import suppress
from typing import NamedTuple

import msgspec

from qube_rt.drivers.encoders import RADIANS_PER_COUNT, Encoders, counts_apart
from qube_rt.rt_core.io.files import state_file
from qube_rt.rt_core.plant import COUNTS_PER_TURN

SAME = 8  # counts by which an unmoved joint may differ
FRESH = 3  # counts from 0, on a card that was just switched on
DRIFT = 100  # counts by which the arm may drift after a run


class Centre(NamedTuple):
    """Where the centre is, as the arm's encoder reads now. `reach` and the cable's `rest` are from there."""

    angle: float
    reach: float
    rest: float
    reusable: bool = True  # in later runs; false if one with wider limits might find more room


class _Note(msgspec.Struct):
    """In the card's own counts, except `reach`, which is in rad."""

    centre: int
    rest: int
    left_at: int
    hanging: int
    reach: float


class CentreMemory:
    """The centre's file is deleted while the card is open, so a program that is killed leaves no stale one."""

    def __init__(self, card: str, encoders: Encoders) -> None:
        self._path, self._encoders, self._note = state_file("centre", card), encoders, None
        self.centre: Centre | None = None  # set this once the arm reads 0 there
        with suppress(OSError, msgspec.DecodeError):
            self._note = msgspec.json.decode(self._path.read_bytes(), type=_Note)
        self._path.unlink(missing_ok=True)

    def recall(self) -> Centre | None:
        """The saved centre, unless the counts have been reset, as by a power cycle or another program."""
        note, encoders = self._note, self._encoders
        if not note or abs(math.remainder(encoders.zero[1] - note.hanging, COUNTS_PER_TURN)) > SAME:
            return None
        to_rest = counts_apart(note.rest, note.left_at)  # the cable may swing the arm up to twice this far
        at_opening, at_rest = (counts_apart(c[0], note.left_at) for c in (encoders.first, encoders.zero))
        arm, pendulum = (abs(counts_apart(count, 0)) for count in encoders.first)
        if encoders.marked:  # even so, a program for the disk zeroes the arm's encoder alone
            known = abs(at_opening - to_rest) <= abs(to_rest) + DRIFT and arm > 0
        else:
            known = abs(at_opening) <= SAME and max(arm, pendulum) > FRESH
        known &= abs(at_rest - to_rest) <= abs(to_rest) + 3 * DRIFT  # or the encoder has slipped
        centre, rest = map(encoders.angle_of, (note.centre, note.rest))
        if not known or abs(centre) > note.reach + DRIFT * RADIANS_PER_COUNT:
            return None
        # The cable may have been turned since, and the arm is at rest now.
        return Centre(centre, note.reach, sorted([0.0, rest - centre, -centre])[1])

    def keep(self) -> None:
        """Save the centre, as the card is closed."""
        if not (centre := self.centre) or not centre.reusable:
            return
        encoders = self._encoders
        rest, left_at = encoders.count_of(centre.rest), encoders.counts[0]
        note = _Note(encoders.zero[0], rest, left_at, encoders.zero[1], centre.reach)
        with suppress(OSError):
            self._path.write_bytes(msgspec.json.encode(note))
