"""Everything that shapes a DDPG training."""

from dataclasses import dataclass
from typing import Any

from qube_rt.rt_core.errors import number, unknown, whole_number


@dataclass(frozen=True)
class DdpgSettings:
    rounds: int = 24  # each ends with a test inside the model, and may become the checkpoint
    round_ticks: int = 400
    rigs: int = 128  # rollouts in parallel
    updates: int = 2  # of the critic, for each tick
    batch: int = 256
    memory_ticks: int = 3000
    n_step: int = 5
    discount: float = 0.985
    actor_rate: float = 1e-3
    critic_rate: float = 2e-3
    target_rate: float = 0.02
    uncertainty: float = 1.0  # how far rigs differ from the model; 1 is about as far as in `qube eval --vary`
    # TD3's three additions. The defaults take only the delay.
    actor_delay: int = 2
    twin_critics: bool = False
    target_noise: float = 0.0
    seed: int = 0

    @classmethod
    def of(cls, settings: dict[str, Any]) -> "DdpgSettings":
        for name in settings.keys() - cls.__dataclass_fields__:
            raise unknown("setting", name, cls.__dataclass_fields__)
        return cls(**settings)

    def __post_init__(self) -> None:
        for name, low, high in (
            ("rounds", 1, 10_000),
            ("round_ticks", 20, 10_000),
            ("rigs", 1, 2048),
            ("updates", 1, 100),
            ("batch", 8, 65_536),
            ("memory_ticks", 100, 20_000),
            ("n_step", 1, 15),
            ("actor_delay", 1, 100),
        ):
            whole_number(name, getattr(self, name), low, high)
        whole_number("the seed", self.seed, 0, 2**32 - 1)
        for name in ("actor_rate", "critic_rate", "target_rate", "target_noise"):
            number(name, getattr(self, name), 0, 1)
        number("discount", self.discount, 0.5, 0.9999)
        number("uncertainty", self.uncertainty, 0, 2)
