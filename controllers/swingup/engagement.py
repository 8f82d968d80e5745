"""For controllers that only balance: waiting until the pendulum is lifted by hand."""

from qube_rt.rt_core.protocols import Observation, Setup

ENGAGE, RELEASE = 0.2, 0.8  # rad


class Engagement:
    """True from when |α| < `engage` until it passes `release`. Always true with no pendulum, or after a hand-over."""

    def __init__(self, setup: Setup, engage: float = ENGAGE, release: float = RELEASE) -> None:
        self._plant, self._waits = setup.plant, setup.plant.needs_raising and not setup.handed_over
        self._engage, self._release = engage, max(engage, release)
        self.reset()

    def reset(self) -> None:
        self._engaged = False

    def __call__(self, obs: Observation) -> bool:
        if not self._waits:
            return True
        lean = max(abs(obs.x[joint] - self._plant.target[joint]) for joint in self._plant.upright)
        self._engaged = bool(lean < (self._release if self._engaged else self._engage))
        return self._engaged
