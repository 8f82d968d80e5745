"""The name and the unit in a column's heading, such as `time (ms)`, `angle_deg`, `Angle°` or `millis`."""

import math
import re
from typing import NamedTuple

from qube_rt.rt_core.plant import COUNTS_PER_TURN


class Unit(NamedTuple):
    """Multiplying by `scale` gives SI units. `quantity` is None for a heading with no unit."""

    quantity: str | None
    scale: float


UNITS = {
    spelling: Unit(quantity, scale)
    for quantity, scale, spellings in (
        (None, 1.0, ",-"),
        ("time", 60.0, "min,mins,minutes"),
        ("time", 1.0, "s,sec,secs,second,seconds"),
        ("time", 1e-3, "ms,msec,msecs,milli,millis,millisec,millisecs,millisecond,milliseconds"),
        ("time", 1e-6, "us,µs,μs,usec,usecs,micros,microsec,microsecs,microsecond,microseconds"),
        ("time", 1e-9, "ns,nsec,nanos,nanosecond,nanoseconds"),
        ("angle", 1.0, "rad,rads,radian,radians"),
        ("angle", 1e-3, "mrad,milliradians"),
        ("angle", math.pi / 180, "deg,degs,degree,degrees,°,º,˚"),
        ("angle", math.tau / COUNTS_PER_TURN, "count,counts,cnt,cts"),
        ("angle", math.tau, "rev,revs,revolutions,turns"),
        ("input", 1.0, "v,volt,volts,a,nm,n m"),
        ("input", 1e-3, "mv,millivolts"),
        ("rate", 1.0, "rad/s,deg/s,rpm"),  # never read
    )
    for spelling in spellings.split(",")
}
# In order of preference.
TIME_HEADINGS = (
    *("t", "time", "tout", "timestamp", "seconds"),
    *("sec", "ms", "msec", "millis", "milliseconds", "micros", "microseconds"),
)
ANGLE_UNIT_HEADINGS = ("rad", "radians", "deg", "degrees", "counts")
_UNREADABLE = "\ufffd"  # what is left of ° or µ in a file that is not UTF-8
_BRACKETED = re.compile(r"(?<!sin)(?<!cos)\s*[(\[]([^)\]\d]+)[)\]]\s*$", re.IGNORECASE)
_WORD = re.compile(rf"[°º˚]|{_UNREADABLE}s?(?![^\W\d_])|(?<![a-z])mV|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Zº]+")
_RUN_TOGETHER = re.compile(
    r"(?:deg|degs|degrees?|radians|counts|millis|micros|(?:m|u|milli|micro)sec(?:s|onds)?"
    r"|(?:(?<=time)|(?<=stamp)|(?<=^t))[mun]s)$",
    re.IGNORECASE,
)
# Units only at the end of a heading. Elsewhere they are ordinary words.
_ONLY_LAST = ("s", "v", "us", "ns", "min", "rev", "count", "second", "milli")


def name_and_unit(heading: str) -> tuple[str, str]:
    """Split a heading. The unit is in lower case and may not be in `UNITS`. A bare unit is also the name."""
    if bracketed := _BRACKETED.search(heading):
        return heading[: bracketed.start()], bracketed[1].strip().lower()
    words = list(_WORD.finditer(heading))
    units = [
        word
        for word in words
        if (text := word[0].lower()).startswith(_UNREADABLE)
        or (text in UNITS and text != "a" and (text not in _ONLY_LAST or word is words[-1]))
    ]
    if not (unit := units[-1] if units else _RUN_TOGETHER.search(heading)):
        return heading, ""
    name = re.sub(r"[\s_]in[\s_]*$", "", heading[: unit.start()]) + heading[unit.end() :]
    return name if any(map(str.isalpha, name)) else heading, unit[0].lower()


def bare_name(heading: str) -> str:
    """A heading without its unit, case, spacing and punctuation."""
    return "".join(filter(str.isalnum, name_and_unit(heading)[0].replace("'", "dot").lower()))
