"""The trained defaults. The script beside each makes it again."""

from pathlib import Path

from qube_rt.rt_core.store import Stored, load_stored


def load_shipped(name: str) -> tuple[Stored, Path]:
    path = Path(__file__).with_name(f"{name}.npz")
    return load_stored(path), path
