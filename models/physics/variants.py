"""The compiled equations for the fault detector and the start-up, with the spread that wrong parameters give."""

import numpy as np

from qube_rt.models.physics.parameters import pack
from qube_rt.rt_core.plant import Array, Joints
from qube_rt.rt_core.protocols import Setup

ERROR, VARIANTS = 0.33, 32  # the share by which each parameter may be off; how many such rigs are drawn
FARTHEST_GAIN = 5.0  # a rig whose input acts this many times more or less is not physical, and is left out


class ModelEquations:
    def __init__(self, setup: Setup) -> None:
        plant = setup.plant
        dynamics, self._p = pack(plant.name, setup.parameters)
        self._accelerations, self._probe = dynamics.accelerations, plant.input_limit / 2
        errors = ERROR * np.random.default_rng(0).choice([-1.0, 1.0], (VARIANTS // 2, len(self._p)))
        errors[:, [name in ("g", "gravity") for name in plant.parameters]] = 0.0
        drawn = self._p * (1 + np.unique([*errors, *-errors], axis=0))
        gains = np.divide(self.gains(plant.rest), plant.scales)
        shares = [np.divide(self._gains(p, plant.rest), plant.scales) @ gains for p in drawn]
        least, most = gains @ gains / FARTHEST_GAIN, gains @ gains * FARTHEST_GAIN
        self._variants = [
            self._p,
            *(p for p, share in zip(drawn, shares, strict=True) if least < share < most),
        ]

    def accelerations(self, x: Joints, u: float) -> Joints:
        return self._accelerations(self._p, x, u, 0.0, 0.0)

    def gains(self, x: Joints) -> Joints:
        return self._gains(self._p, x)

    def bounds(self, x: Joints, u: float, joint: int) -> tuple[float, float]:
        found = [self._accelerations(p, x, u, 0.0, 0.0)[joint] for p in self._variants]
        return min(found), max(found)

    def _gains(self, p: Array, x: Joints) -> Joints:
        u = self._probe
        pairs = zip(
            self._accelerations(p, x, u, 0.0, 0.0), self._accelerations(p, x, -u, 0.0, 0.0), strict=True
        )
        return tuple((forth - back) / (2 * u) for forth, back in pairs)
