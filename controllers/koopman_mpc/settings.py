"""What the MPC minimises, and the limits that it keeps."""

from dataclasses import dataclass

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


# For 10 ms. R is zero in the linear form, where it would leave an offset against gravity or the cable.
DEFAULTS = {
    ("furuta", "bilinear"): Costs(60, (25.0, 25.0, 0.25, 0.1), 0.2, 0.5, 2000.0, reserve=0.1),
    ("furuta", "linear"): Costs(40, (30.0, 30.0, 0.3, 0.3), 0.0, 3.0, reserve=0.4),
    ("disk", "linear"): Costs(20, (30.0, 0.02), 0.0, 3.0),
    ("link", "linear"): Costs(50, (100.0, 2.0), 0.0, 0.1),
}
