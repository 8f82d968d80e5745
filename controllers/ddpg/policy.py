"""ddpg: the trained policy, compiled, and its file."""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from qube_rt.controllers.shipped import load_shipped
from qube_rt.models.compiled import compiled, inlined, vectorised
from qube_rt.models.units import Units
from qube_rt.rt_core.errors import InputError, number, whole_number
from qube_rt.rt_core.io.store import About, Storable, Stored, check_fits, reporting_damage
from qube_rt.rt_core.plant import Array, Plant
from qube_rt.rt_core.protocols import Observation, Setup

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Singles = NDArray[np.float32]

KIND = "ddpg"
FEATURES, WIDTH = 13, 64
ODD = 12  # the features that change sign when the state is mirrored come first
SHAPES = ((FEATURES, WIDTH), (WIDTH,), (WIDTH, WIDTH), (WIDTH,), (WIDTH, 1))
MAX_REFERENCE = 1.0  # rad from the target, in the Qube's units: the largest that it is trained for


@inlined
def _fill_features(x: Array, reference: float, last_action: float, out: Singles) -> None:
    """Two scales of the same signals: a coarse one for swinging, and a fine one for balancing."""
    theta, alpha, theta_rate, alpha_rate = x[0], x[1], x[2], x[3]
    upright = 1 / (1 + 4 * alpha**2)
    out[0], out[1], out[2] = theta, theta_rate / 8, alpha_rate / 12
    out[3], out[4] = math.sin(alpha), math.sin(alpha / 2)  # the second picks a side when hanging
    out[5], out[6] = last_action, 2 * (theta - reference) * upright
    out[7], out[8], out[9] = 8 * alpha * upright**2, theta_rate * upright / 3, alpha_rate * upright / 3
    # Nearly the signs of θ' and α, for dry friction and for sway of a few encoder counts.
    out[10], out[11] = theta_rate / (0.3 + abs(theta_rate)) / 2, upright * alpha / (0.02 + abs(alpha))
    out[12] = math.cos(alpha)


@compiled
def batch_features(x: Array, references: Array, last_actions: Array) -> Singles:
    features = np.empty((len(x), FEATURES), np.float32)
    for row in range(len(x)):
        _fill_features(x[row], references[row], last_actions[row], features[row])
    return features


@vectorised
def act(layers: Singles, x: Array, reference: float, last_action: float) -> float:
    """tanh(f(s) − f(mirrored s)), so that it treats both sides alike. `layers` is all of SHAPES, end to end."""
    work = np.zeros(FEATURES + 4 * WIDTH, np.float32)
    _fill_features(x, reference, last_action, work)
    hidden1, mirrored1 = work[FEATURES : FEATURES + WIDTH], work[FEATURES + WIDTH : FEATURES + 2 * WIDTH]
    hidden2, mirrored2 = work[FEATURES + 2 * WIDTH : FEATURES + 3 * WIDTH], work[FEATURES + 3 * WIDTH :]
    for i in range(FEATURES):
        weights, value = layers[i * WIDTH : (i + 1) * WIDTH], work[i]
        mirrored = -value if i < ODD else value
        for j in range(WIDTH):
            hidden1[j] += weights[j] * value
            mirrored1[j] += weights[j] * mirrored
    zero, rest = np.float32(0), layers[FEATURES * WIDTH :]
    for i in range(WIDTH):
        weights = rest[(i + 1) * WIDTH : (i + 2) * WIDTH]
        value, mirrored = max(hidden1[i] + rest[i], zero), max(mirrored1[i] + rest[i], zero)
        for j in range(WIDTH):
            hidden2[j] += weights[j] * value
            mirrored2[j] += weights[j] * mirrored
    total, rest = 0.0, rest[(WIDTH + 1) * WIDTH :]
    for j in range(WIDTH):
        total += rest[WIDTH + j] * (max(hidden2[j] + rest[j], zero) - max(mirrored2[j] + rest[j], zero))
    return math.tanh(total)


@compiled
def _take_in(x: Array, centre: Array, sizes: Array, ticks: int, seen: Array) -> None:
    """Keep the latest positions in `seen`, and the rates' means over the `ticks` since the last action."""
    for i in range(4):
        value = (x[i] - centre[i]) / sizes[i]
        seen[i] = value if i < 2 or ticks == 1 else seen[i] + (value - seen[i]) / ticks


def merit(test: dict[str, float]) -> float:
    """The score by which rounds of training, and seeds, are ranked."""
    return test["reward"] + test["success"]


@dataclass(frozen=True)
class TrainedPolicy(Storable):
    """A trained actor. `voltage` and `arm` are the limits in its training, and `curve` has each round's test scores.

    It sees the state in `units`, and acts once in `hold` ticks.
    """

    plant: str
    period: float
    voltage: float
    arm: float
    layers: Singles
    origin: dict[str, Any] = field(default_factory=dict)
    curve: list[dict[str, float]] = field(default_factory=list, repr=False)
    file: Path | None = None
    units: Units = field(default=Units.plain(2), repr=False)
    hold: int = 1

    @property
    def kept(self) -> dict[str, float]:
        """The test scores of the round that was kept."""
        return self.curve[int(self.origin["round"]) - 1]

    def stored(self) -> Stored:
        details = {"voltage": self.voltage, "arm": self.arm, "curve": self.curve}
        details |= {"units": asdict(self.units), "hold": self.hold}
        return Stored(About(KIND, self.plant, self.period, self.origin, details), {"layers": self.layers})

    @classmethod
    def from_stored(cls, stored: Stored, path: Path) -> "TrainedPolicy":
        about, layers = stored.about, stored.arrays.get("layers", np.zeros(0)).astype(np.float32)
        if layers.shape != (sum(map(math.prod, SHAPES)),):
            raise InputError(f"{path} is damaged: its layers have the wrong size")
        voltage, arm = (
            number(f"{name} in {path}", about.details.get(name), 1e-12) for name in ("voltage", "arm")
        )
        curve = about.details.get("curve", [])
        hold = whole_number(f"hold in {path}", about.details.get("hold", 1), 1, 10**6)
        with reporting_damage(str(path)):
            units = Units.from_stored(about.details.get("units"), 2)
        return cls(about.plant, about.period, voltage, arm, layers, about.origin, curve, path, units, hold)

    def plot(self) -> "Figure":
        """The learning curve, as tested inside the model."""
        import matplotlib.pyplot as plt

        labels = {"reward": "mean reward", "success": "share caught", "steady_u": "steady u (RMS)"}
        figure, grid = plt.subplots(len(labels), sharex=True, figsize=(8, 6), layout="constrained")
        rounds = range(1, len(self.curve) + 1)
        for axes, (name, label) in zip(grid, labels.items(), strict=True):
            axes.plot(rounds, [point[name] for point in self.curve], ".-")
            axes.axvline(self.origin["round"], color="tab:green", label="the checkpoint that was kept")
            axes.set_ylabel(label)
            axes.grid(True, alpha=0.3)
        grid[0].legend()
        grid[-1].set_xlabel("round")
        return figure


class Ddpg:
    """Swings up and balances by itself. Without `trained` it takes the shipped policy."""

    trained_type = TrainedPolicy

    @staticmethod
    def unsuited_to(plant: Plant) -> str | None:
        if plant.has_pendulum:
            return None
        return (
            f"{KIND} needs the pendulum: two joints, of which the second hangs and is to be held upright. "
            f"This rig is a {plant.name}. Try mpc or lqr"
        )

    def __init__(self, trained: TrainedPolicy | None = None) -> None:
        self._name = str(trained.file or "this policy") if trained else "the shipped ddpg"
        self._shipped = trained is None
        self.trained = trained or TrainedPolicy.from_stored(*load_shipped(KIND))

    def prepare(self, setup: Setup) -> None:
        if self._shipped and setup.plant.name != self.trained.plant:
            raise InputError(
                f"no trained {KIND} is shipped for the {setup.plant.name}. Make one with `qube train {KIND}`"
            )
        check_fits(self._name, (self.trained.plant, self.trained.period), setup.plant.name, setup.period)
        self._layers, self._voltage = self.trained.layers, self.trained.voltage
        for name, unit in (("voltage", setup.plant.input_unit), ("arm", setup.plant.joint_units[0])):
            if (allowed := getattr(setup.limits, name)) < (needed := getattr(self.trained, name)):
                limits = f"±{needed:g} {unit}".strip() + f", and this rig allows ±{allowed:g}"
                raise InputError(f"{self._name} was trained for {limits}. Train one with this rig as --rig")
        units, self._hold = self.trained.units, self.trained.hold
        self._centre, self._sizes, self._seen = units.centre, units.sizes, np.zeros(4)
        self._zero, self._radian = units.zeros[0], units.radians[0]
        aim = (setup.plant.target[0] - self._zero) / self._radian
        self._lowest, self._highest = aim - MAX_REFERENCE, aim + MAX_REFERENCE
        self.reset()

    def reset(self) -> None:
        self._ticks, self._wait, self._u = 0, 1, 0.0

    def step(self, obs: Observation) -> float:
        self._ticks += 1
        _take_in(obs.x, self._centre, self._sizes, self._ticks, self._seen)
        if self._ticks == self._wait:
            reference = min(max((obs.reference - self._zero) / self._radian, self._lowest), self._highest)
            self._u = self._voltage * act(self._layers, self._seen, reference, obs.last_u / self._voltage)
            self._ticks, self._wait = 0, self._hold
        return self._u
