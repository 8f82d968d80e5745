"""The name and the unit in a column's heading, such as `time (ms)`, `angle_deg`, `Angle°` or `millis`."""

import math
import re
from typing import NamedTuple

from qube_rt.rt_core.plant import COUNTS_PER_TURN


class Unit(NamedTuple):
    """Multiplying by `scale` gives the SI unit `base`. `quantity` is None for a heading with no unit."""

    quantity: str | None
    scale: float
    base: str = ""


UNITS = {
    spelling: Unit(quantity, scale, base)
    for quantity, scale, base, spellings in (
        (None, 1.0, "", ",-"),
        ("time", 60.0, "s", "min,mins,minutes"),
        ("time", 1.0, "s", "s,sec,secs,second,seconds"),
        ("time", 1e-3, "s", "ms,msec,msecs,milli,millis,millisec,millisecs,millisecond,milliseconds"),
        ("time", 1e-6, "s", "us,µs,μs,usec,usecs,micros,microsec,microsecs,microsecond,microseconds"),
        ("time", 1e-9, "s", "ns,nsec,nanos,nanosecond,nanoseconds"),
        ("angle", 1.0, "rad", "rad,rads,radian,radians"),
        ("angle", 1e-3, "rad", "mrad,milliradians"),
        ("angle", math.pi / 180, "rad", "deg,degs,degree,degrees,°,º,˚"),
        ("angle", math.tau / COUNTS_PER_TURN, "rad", "count,counts,cnt,cts"),
        ("angle", math.tau, "rad", "rev,revs,revolutions,turns"),
        ("length", 1.0, "m", "m,metres,meters"),
        ("length", 1e-2, "m", "cm,centimetres,centimeters"),
        ("length", 1e-3, "m", "mm,millimetres,millimeters"),
        ("length", 0.0254, "m", "inch,inches"),
        ("input", 1.0, "V", "v,volt,volts"),
        ("input", 1e-3, "V", "mv,millivolts"),
        ("input", 1.0, "A", "a"),
        ("input", 1e-3, "A", "ma"),
        ("input", 1.0, "N", "n"),
        ("input", 1e3, "N", "kn"),
        ("input", 1.0, "N m", "nm,n m"),
        ("rate", 1.0, "", "rad/s,deg/s,rpm,m/s,cm/s,mm/s"),  # never read
    )
    for spelling in spellings.split(",")
}
ONLY_BRACKETED = ("a", "m", "n", "ma", "kn")  # elsewhere these are as often subscripts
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
        or (text in UNITS and text not in ONLY_BRACKETED and (text not in _ONLY_LAST or word is words[-1]))
    ]
    if not (unit := units[-1] if units else _RUN_TOGETHER.search(heading)):
        return heading, ""
    name = re.sub(r"[\s_]in[\s_]*$", "", heading[: unit.start()]) + heading[unit.end() :]
    return name if any(map(str.isalpha, name)) else heading, unit[0].lower()


def bare_name(heading: str) -> str:
    """A heading without its unit, case, spacing and punctuation."""
    return "".join(filter(str.isalnum, name_and_unit(heading)[0].replace("'", "dot").lower()))
