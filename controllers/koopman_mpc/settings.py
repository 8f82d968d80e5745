"""What the MPC minimises, and the limits that it keeps."""

from dataclasses import dataclass

from qube_rt.controllers.lqr import default_weights
from qube_rt.rt_core.plant import Plant

MIN_S = 1e-6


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
    derived = {"horizon": 40, "Q": default_weights(plant), "R": 0.0, "S": 1.0}
    return Costs(**derived | plant.default(f"koopman-mpc.{form}", {}))
