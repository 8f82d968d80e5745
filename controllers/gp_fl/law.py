"""The paper's law, for a chain of integrators of any order that ends in f + g u, and its ultimate bound."""

import math
from collections.abc import Sequence
from operator import mul


def wanted_rate(errors: Sequence[float], top: float, lambdas: Sequence[float], kc: float) -> float:
    """What the last state's rate must be, so that r = [λ 1]·e decays at `kc`. Then u = (this − f̂) / ĝ.

    `errors` are the states less the reference's derivatives, and `top` is its next derivative. With
    n states there are n − 1 `lambdas`, the coefficients of a Hurwitz polynomial from its constant up.
    """
    r = sum(map(mul, lambdas, errors)) + errors[-1]
    return float(top - kc * r - sum(map(mul, lambdas, errors[1:])))


def paper_beta(norm_squared: float, information_gain: float, points: int, delta: float = 0.05) -> float:
    """The β for which |f − f̂| ≤ β σ everywhere with probability 1 − δ, given a bound on f's squared RKHS norm."""
    return math.sqrt(2 * norm_squared + 300 * information_gain * math.log((points + 1) / delta) ** 3)
