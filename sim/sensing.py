"""Encoder quantisation for simulated rigs."""

import math

from qube_rt.rt_core.plant import Value


def quantise(angle: Value, counts_per_turn: int) -> Value:
    """To the nearest count. Zero counts means a perfect encoder."""
    if not counts_per_turn:
        return angle + 0.0
    count = math.tau / counts_per_turn
    return (angle / count + 0.5) // 1 * count
