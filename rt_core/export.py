"""Columns to CSV, npz or MAT."""

import csv
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from qube_rt.rt_core.files import check_writable, replacing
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
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        for start in range(0, len(columns["t"]), BLOCK_ROWS):
            block = [column[start : start + BLOCK_ROWS] for column in columns.values()]
            writer.writerows(np.column_stack(block).tolist())
