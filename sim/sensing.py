"""The encoders of simulated rigs."""

from qube_rt.rt_core.plant import COUNTS_PER_TURN, Value
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig


def count_sizes(rig: Rig) -> list[float]:
    """One count of each joint's encoder. It is 0 for a perfect one."""
    counts = rig.simulation.counts_per_turn
    return [size * COUNTS_PER_TURN / counts if counts else 0.0 for size in PLANTS[rig.plant].resolution]


def quantise(position: Value, count: float) -> Value:
    """To the nearest count."""
    return (position / count + 0.5) // 1 * count if count else position + 0.0
