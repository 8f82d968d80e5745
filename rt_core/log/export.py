"""Columns to CSV, npz or MAT."""

from collections.abc import Mapping
from pathlib import Path

import msgspec
import numpy as np

from qube_rt.rt_core.io.files import check_writable, replacing
from qube_rt.rt_core.plant import Array

SUFFIXES = (".csv", ".npz", ".mat")
BLOCK_ROWS = 10_000


def export(columns: Mapping[str, Array], path: Path, overwrite: bool) -> None:
    check_writable(path, overwrite, SUFFIXES)
    suffix = path.suffix.lower()
    with replacing(path) as scratch:
        if suffix == ".csv":
            _write_csv(columns, scratch)
        elif suffix == ".npz":
            with scratch.open("wb") as file:
                np.savez(file, **columns)  # type: ignore[arg-type]
        else:
            from scipy.io import savemat

            savemat(scratch, dict(columns), appendmat=False, oned_as="column", long_field_names=True)


def _write_csv(columns: Mapping[str, Array], path: Path) -> None:
    """Through JSON, whose numbers are as exact as Python's own and are written five times as fast."""
    with path.open("wb") as file:
        file.write(",".join(columns).encode() + b"\n")  # the names are identifiers
        for start in range(0, len(columns["t"]), BLOCK_ROWS):
            block = np.column_stack([column[start : start + BLOCK_ROWS] for column in columns.values()])
            file.write(
                msgspec.json.encode(block.tolist())[2:-2].replace(b"],[", b"\n").replace(b"null", b"nan")
                + b"\n"
            )
