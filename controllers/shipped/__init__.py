"""The trained defaults. The script beside each makes it again."""

from pathlib import Path

from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.store import Stored, load_stored


def is_shipped(content: bytes) -> bool:
    return any(path.read_bytes() == content for path in Path(__file__).parent.glob("*.npz"))


def load_shipped(kind: str, *variant: str) -> tuple[Stored, Path]:
    """`variant` is the plant's name, if the method ships one file for each, and then any form."""
    path = Path(__file__).with_name(f"{'-'.join([kind, *variant])}.npz")
    if variant and not path.is_file():
        raise InputError(
            f"no trained {kind} is shipped for the {variant[0]}. Make one with `qube train {kind}`"
        )
    return load_stored(path), path
