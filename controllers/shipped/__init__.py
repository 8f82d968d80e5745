"""The trained defaults. The script beside each makes it again."""

from pathlib import Path

from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.store import Stored, load_stored

LEARNS_ON_THE_RIG = ("et-irl",)  # the others learn from data


def is_shipped(content: bytes) -> bool:
    return any(path.read_bytes() == content for path in Path(__file__).parent.glob("*.npz"))


def load_shipped(kind: str, *variant: str) -> tuple[Stored, Path]:
    """`variant` is the plant's name, if the method ships one file for each, and then any form."""
    path = Path(__file__).with_name(f"{'-'.join([kind, *variant])}.npz")
    if variant and not path.is_file():
        raise InputError(
            f"no trained {kind} is shipped for the {variant[0]}. Train one with: {_commands(kind, variant[0])}"
        )
    return load_stored(path), path


def _commands(kind: str, plant: str) -> str:
    file, own, name = plant.rpartition(".")
    rig = f"--rig {file}.py:{name}" if own else f"--rig sim:{plant}"
    training = [f"qube train {kind} {rig}"]
    if kind not in LEARNS_ON_THE_RIG:
        training = [f"qube collect {rig} --out data.mcap", f"qube train {kind} data.mcap"]
    return "; ".join([*training, f"qube run {kind}.npz {rig}"])
