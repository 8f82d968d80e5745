"""The simulator's entry among the drivers. The driver itself is in sim/, and api/sessions/opening.py opens it."""

from qube_rt.drivers.kind import DriverKind
from qube_rt.rt_core.plant import Plant
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig


class Simulator(DriverKind):
    latency, physical = 0.0, False

    def rig_names(self) -> dict[str, str | None]:
        return {**{f"{self.name}:{plant}": plant for plant in PLANTS}, self.name: None}

    def suits(self, plant: Plant) -> bool:
        return True

    def latency_remedy(self, rig: Rig) -> str:
        return "Lower the latency in the rig file"
