"""What the MPC minimises, and the limits that it keeps."""

from dataclasses import dataclass
from typing import Any

from qube_rt.controllers.lqr import default_weights
from qube_rt.rt_core.mechanism.own import is_own
from qube_rt.rt_core.plant import Plant

MIN_S = 1e-6
# For a user's plant, in the Qube's units.
OWN_WEIGHTS = (30.0, 0.3)  # on each position, and each rate
OWN_COSTS: dict[str, dict[str, Any]] = {
    "linear": {"S": 3.0, "reserve": 0.4},
    "bilinear": {
        "horizon": 60,
        "Q": (25.0, 25.0, 0.25, 0.1),
        "R": 0.2,
        "S": 0.5,
        "wall": 2000.0,
        "reserve": 0.1,
    },
}


@dataclass(frozen=True)
class Costs:
    """Each tick costs Σ Q (x − reference)² + R u² + S (change in u)² + wall (excess over `limits`)²."""

    horizon: int
    Q: tuple[float, ...]
    R: float
    S: float
    wall: float = 1e4
    reserve: float = 0.0  # the share of the voltage that a plan leaves for feedback
    limits: tuple[float, ...] = ()  # soft, on the size of each state
    voltage: float = 0.0
    voltage_step: float = 0.0


def default_costs(plant: Plant, form: str) -> Costs:
    """For a period of 10 ms. R is zero unless declared, since it leaves an offset against gravity or a cable."""
    derived: dict[str, Any] = {"horizon": 40, "R": 0.0, "S": 1.0}
    if is_own(plant.name):
        derived |= {"Q": tuple(weight for weight in OWN_WEIGHTS for _ in plant.joints)} | OWN_COSTS[form]
    else:
        derived["Q"] = default_weights(plant)
    return Costs(**derived | plant.default(f"koopman-mpc.{form}", {}))
