"""Whether a fit is good enough to design a controller from."""

from collections.abc import Iterator

from qube_rt.models.physics.fitting import PhysicsFit
from qube_rt.models.physics.unknowns import MAX_LATENCY
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig

POOR = 0.4  # the largest RMS residual, as a fraction of the RMS motion. Real recordings leave up to 0.22
LEAST_ERROR = 1.63  # counts of residual that encoder quantisation alone may cause
# Plausible multiples of the starting value. J's range is from the bare hub to a heavy load.
FACTORS = {"Rm": (0.4, 2.0), "Jr": (0.4, 2.5), "Jp": (0.5, 2.0), "r": (0.6, 1.6), "J": (0.1, 10.0)}
MAX_LOSS = 1.5  # V more than at the start, for the dead band or for dry friction
MAX_DAMPING = 8.0  # the most that damping may exceed its starting value, in multiples of the back-EMF's


def fit_faults(fit: PhysicsFit, start: Rig) -> list[str]:
    """What is wrong with a fit that began at `start`, in words. A poor fit's values mean nothing."""
    return list(_poor(fit)) or list(_implausible(fit, start))


def _poor(fit: PhysicsFit) -> Iterator[str]:
    plant = PLANTS[fit.rig.plant]
    for joint, count, unit in zip(plant.joints, plant.resolution, plant.joint_units, strict=True):
        if (error := fit.residual[joint]) > POOR * fit.motion[joint] + LEAST_ERROR * count:
            miss = f"{error:.2g} {unit}".strip()
            yield f"the equations miss {joint} by {miss} RMS, where it moves by {fit.motion[joint]:.2g}"
    if not fit.errors:
        yield "the data shows none of the parameters"


def _implausible(fit: PhysicsFit, start: Rig) -> Iterator[str]:
    if "latency" in fit.errors and fit.rig.latency > 0.97 * MAX_LATENCY:
        yield f"the input acts {MAX_LATENCY * 1e3:g} ms late or more, which is beyond what can be fitted"
    if not PLANTS[start.plant].has_motor:  # not a Qube, so its parameters may have any size
        return
    p = start.parameters
    ranges = {name: (low * p[name], high * p[name]) for name, (low, high) in FACTORS.items() if name in p}
    torque, damping = p["km"] / p["Rm"], MAX_DAMPING * p["km"] ** 2 / p["Rm"]
    extras = {"dead_band": MAX_LOSS, "coulomb": MAX_LOSS * torque, "br": damping, "b": damping}
    ranges |= {name: (0.0, p[name] + extra) for name, extra in extras.items() if name in p}
    for name, (low, high) in ranges.items():
        if not low <= fit.values[name] <= high:
            yield f"{name} comes out as {fit.values[name]:.3g}, outside the plausible {low:.3g} to {high:.3g}"
