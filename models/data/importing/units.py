"""Bringing a column into the unit that its plant declares."""

import math
import re

from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.headings import ONLY_BRACKETED, UNITS, Unit, name_and_unit
from qube_rt.rt_core.io.tables import Table
from qube_rt.rt_core.plant import COUNTS_PER_TURN, Array, Plant

ANGLE_UNITS, LENGTH_UNITS = ("rad", "deg", "counts"), ("m", "cm", "mm", "counts")
_UNKNOWN = Unit(None, 1.0)


def is_angle(plant: Plant, joint: str) -> bool:
    return UNITS.get(plant.units.get(joint, "").lower(), _UNKNOWN).quantity == "angle"


def in_plants_unit(table: Table, index: int, plant: Plant, signal: str, given: str | None = None) -> Array:
    """The column of a joint or of `u`. Its unit is `given`, or else its heading's, or else the plant's own."""
    heading, wanted = table.names[index], plant.units.get(signal, "")
    stated = given or _stated_unit(heading, signal, is_angle(plant, signal))
    if (factor := _factor(plant, signal, stated)) is not None:
        return table.values[:, index] * factor
    where = f"{table.origin}: {heading or signal!r} is in {stated}"
    if stated in UNITS and UNITS[stated] == UNITS["counts"] and signal != "u":
        raise InputError(
            f"{where}, and the {plant.name} does not say what a count is. Declare its `resolution`"
        )
    if not wanted:
        entry = "input_unit" if signal == "u" else "units"
        raise InputError(
            f"{where}, and the {plant.name} does not say what {signal} is in. Declare its `{entry}`"
        )
    if stated not in UNITS:
        raise InputError(f"{table.origin}: the unit in {heading!r} is not known. Use {wanted}, in UTF-8")
    raise InputError(f"{where}, a unit of another kind than {signal}'s, which is {wanted}")


def _stated_unit(heading: str, signal: str, angle: bool) -> str:
    if heading.lower() == signal.lower():  # a joint may be named like a unit, as s is
        return ""
    if unit := name_and_unit(heading)[1]:
        return unit
    # As in x_m and F_N. But theta_m and V_m are a motor's angle and voltage.
    last = re.split(r"[\s_/]", heading)[-1].lower()
    kind = "input" if signal == "u" else "angle" if angle else "length"
    return last if last in ONLY_BRACKETED and UNITS[last].quantity == kind and last != "a" else ""


def _factor(plant: Plant, signal: str, stated: str) -> float | None:
    """From the unit `stated` to the plant's, or None if that is not known."""
    wanted = plant.units.get(signal, "").lower()
    if stated in ("", "-") or re.sub(r"[\s·*.]", "", stated) == re.sub(r"[\s·*.]", "", wanted):
        return 1.0
    source, target = UNITS.get(stated, _UNKNOWN), UNITS.get(wanted, _UNKNOWN)
    if source == UNITS["counts"] and signal != "u":
        joint = plant.joints.index(signal)
        derived = math.isclose(plant.resolution[joint], plant.scales[joint] * math.tau / COUNTS_PER_TURN)
        return None if derived and wanted != "rad" else plant.resolution[joint]
    return source.scale / target.scale if source.base and source.base == target.base else None
