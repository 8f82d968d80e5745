"""The trained defaults. The script beside each makes it again."""

from pathlib import Path

from qube_rt.rt_core.io.store import Stored, load_stored


def is_shipped(content: bytes) -> bool:
    return any(path.read_bytes() == content for path in Path(__file__).parent.glob("*.npz"))


def load_shipped(name: str) -> tuple[Stored, Path]:
    path = Path(__file__).with_name(f"{name}.npz")
    return load_stored(path), path
