"""The energy law of a swing-up, as an acceleration of the first joint, and when to hand over to balancing.

Its numbers are for the Qube. Another plant's state is put into the Qube's units and time, in which its pendulum
moves alike. If it then has less travel or a weaker input than the Qube, all its moves are smaller by that share.
"""

import math
from dataclasses import dataclass

from qube_rt.controllers.swingup.pendulum import Pendulum
from qube_rt.rt_core.bus.live_parameters import POSITIVE
from qube_rt.rt_core.control.estimator import RateFilter
from qube_rt.rt_core.errors import number
from qube_rt.rt_core.protocols import Setup

# Energy is in units of the pendulum's full lift: −1 hanging at rest, 0 upright at rest.
LOW_ENERGY = -0.73  # below it the pumping is bang-bang, to get started
AT_REST = 1.0  # rad/s
FADE_RATE = 5.9  # rad/s of the pendulum, below which pumping fades out
LEAD = 0.017  # s by which the state is predicted ahead, since the saturated motor follows late
WALL, WALL_STIFFNESS, WALL_LEAD = 1.45, 450.0, 0.07  # rad, 1/s², s: a spring that turns the arm back
NEAR_TOP = 1.3  # rad, within which a swing's apex corrects the target energy
LEARNING_RATE, TARGET_RANGE = 0.5, (-0.3, 0.4)
CATCHABLE = 0.75  # rad: the largest unstable mode, α + α'/ω, at which balancing takes over
QUBE, QUBE_TRAVEL, QUBE_VOLTS = Pendulum(omega=11.0, coupling=1.05, gain=30.6), 1.92, 8.0


@dataclass
class EnergyLaw:
    """Brings the pendulum's energy to `surplus` above upright.

    `pump` (rad/s² per unit of energy) is capped at `acceleration`. `stiffness` (1/s²) and `damping` (1/s)
    keep the arm near its centre. Balancing takes over within `catch` rad of upright, until `release`.
    """

    pump: float = 560.0
    acceleration: float = 165.0
    surplus: float = 0.15
    stiffness: float = 78.0
    damping: float = 12.2
    catch: float = 0.4
    release: float = 0.8

    raised_by = "energy law"

    def __post_init__(self) -> None:
        for name, limits in RANGES.items():
            number(name, getattr(self, name), *limits)

    def design(self, setup: Setup, pendulum: Pendulum) -> None:
        plant, limits = setup.plant, setup.limits
        self._centre, self._upright = plant.target[:2]
        # How much of the plant's first joint and of its time make one rad and one second of the Qube's.
        self._length = self._slowness = self._share = 1.0
        self._wall = WALL
        if not plant.has_motor:
            self._slowness, length = QUBE.omega / pendulum.omega, QUBE.coupling / pendulum.coupling
            travel = min(
                limits.arm - abs(self._centre), math.pi if plant.joints[0] in plant.wraps else math.inf
            )
            room = travel / abs(length) / QUBE_TRAVEL
            strength = (
                abs(pendulum.gain * limits.voltage / length) * self._slowness**2 / (QUBE.gain * QUBE_VOLTS)
            )
            self._share = min(1.0, room, strength)
            self._length, self._wall = length * self._share, WALL * room / self._share
        self._omega, self._lead = pendulum.omega * self._slowness, LEAD + setup.latency / self._slowness
        self._rate_lead = self._lead + RateFilter[float]().lag(setup.period) / self._slowness

    def restart(self) -> None:
        self.is_balancing = self._rising = False
        self._target = self.surplus * self._share

    def hands_over(self, x: list[float]) -> bool:
        """Decides `is_balancing`. True on the tick at which that begins."""
        alpha, rate = x[1] - self._upright, x[3] * self._slowness
        if self.is_balancing:
            self.is_balancing = abs(alpha) < max(self.catch, self.release)
        elif abs(alpha) < self.catch and abs(alpha + rate / self._omega) < CATCHABLE * self._share:
            self.restart()
            self.is_balancing = True
            return True
        return False

    def energy(self, x: list[float]) -> float:
        return self._energy(self._as_qube(x))

    def swing(self, x: list[float], first: float, pendulum: float) -> tuple[list[float], float]:
        """From the state and both accelerations: the predicted state, and the first joint's wanted acceleration."""
        length, time = self._length, self._slowness
        ahead, wanted = self._swing(self._as_qube(x), first * time**2 / length, pendulum * time**2)
        positions = [self._centre + ahead[0] * length, self._upright + ahead[1]]
        return [*positions, ahead[2] * length / time, ahead[3] / time], wanted * length / time**2

    def _as_qube(self, x: list[float]) -> list[float]:
        length, time = self._length, self._slowness
        return [(x[0] - self._centre) / length, x[1] - self._upright, x[2] * time / length, x[3] * time]

    def _energy(self, x: list[float]) -> float:
        return (x[3] / (2 * self._omega)) ** 2 + (math.cos(x[1]) - 1) / 2

    def _swing(self, x: list[float], arm: float, pendulum: float) -> tuple[list[float], float]:
        theta_rate, alpha_rate = x[2] + arm * self._rate_lead, x[3] + pendulum * self._rate_lead
        theta, alpha = x[0] + theta_rate * self._lead, x[1] + alpha_rate * self._lead
        energy = self._energy(ahead := [theta, alpha, theta_rate, alpha_rate])
        if x[3]:
            # A swing that falls short, or goes over the top, shows how far off the model is.
            was_rising, self._rising = self._rising, x[1] * x[3] < 0
            if was_rising and not self._rising and abs(x[1]) < NEAR_TOP:
                self._target = _clip(self._target - LEARNING_RATE * energy, *TARGET_RANGE)
        lever = alpha_rate * math.cos(alpha)  # the energy's rate is this times the arm's acceleration
        if energy < LOW_ENERGY:
            direction = math.copysign(1.0, lever if abs(x[3]) > AT_REST * self._share else -x[0])
        else:
            direction = _clip(lever / FADE_RATE, -1.0, 1.0)
        wanted = direction * _clip(self.pump * (self._target - energy), -self.acceleration, self.acceleration)
        # Over many weak swings, centring as stiff as the Qube's would resonate with them and undo the pumping.
        wanted -= self._share**2 * self.stiffness * theta + self._share**0.5 * self.damping * theta_rate
        predicted = theta + WALL_LEAD * theta_rate
        return ahead, wanted - WALL_STIFFNESS * (predicted - _clip(predicted, -self._wall, self._wall))


RANGES = dict.fromkeys(EnergyLaw.__dataclass_fields__, POSITIVE) | {"surplus": TARGET_RANGE}


def _clip(value: float, low: float, high: float) -> float:
    return max(low, min(high, value))
