"""Other programs' recordings, as tables: CSV and other text, MAT, TDMS and npz."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from qube_rt.models.data.importing.lab_formats import read_mat, read_tdms
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.store import SizeLimit, read_npz
from qube_rt.rt_core.io.tables import Table, read_table
from qube_rt.rt_core.plant import Array

MAX_COLUMNS = 1000


def read_source(path: Path) -> Table:
    suffix = path.suffix.lower()
    if suffix == ".npz":
        return _table(path, read_npz(path, numbers_only=True))
    if suffix == ".npy":
        raise InputError(f"{path} is a bare array. Save it again with numpy.savez")
    if suffix == ".mat":
        return _table(path, read_mat(path))
    if suffix == ".tdms":
        return _table(path, read_tdms(path))
    if suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a workbook. Save the sheet as CSV")
    return read_table(path)


def _table(path: Path, variables: Mapping[str, Any]) -> Table:
    """All the signals of the commonest length. Repeats of one signal, such as each scope's time, count once."""
    limit = SizeLimit(path)
    signals = [signal for name, value in variables.items() for signal in _signals(name, value, limit)]
    if not signals:
        raise InputError(
            f"{path} holds no arrays of numbers. MATLAB's timeseries and tables must be saved as arrays"
        )
    if len(signals) > MAX_COLUMNS:
        raise InputError(f"{path} holds over {MAX_COLUMNS} signals")
    lengths = [len(values) for _, values in signals]
    length = max(lengths, key=lambda length: length * (lengths.count(length) + lengths.count(length - 1)))
    names: list[str] = []
    columns: list[Array] = []
    left_out = []
    for name, values in signals:
        if len(values) == length - 1:  # inputs, beside states that have one row more
            values = np.append(values, values[-1])
        if len(values) != length:
            left_out.append(f"{name} has {len(values)} rows, not {length}")
        elif name not in names or not np.array_equal(values, columns[names.index(name)]):
            names.append(name)
            columns.append(values)
    return Table(str(path), names, np.column_stack(columns), left_out=tuple(left_out))


def _signals(name: str, value: Any, limit: SizeLimit) -> Iterator[tuple[str, Array]]:
    if isinstance(value, dict):
        if "values" in value:  # one signal of Simulink's "structure with time"
            label = value.get("label")
            yield from _signals(label if isinstance(label, str) and label else name, value["values"], limit)
            return
        for key, inner in value.items():
            yield from _signals(name if key == "signals" else key, inner, limit)
    elif isinstance(value, list):
        for inner in value:
            yield from _signals(name, inner, limit)
    elif isinstance(value, np.ndarray) and value.dtype.names:
        yield from _signals(name, {field: value[field] for field in value.dtype.names}, limit)
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size > 1:
        limit.add_array(value.shape)  # small integers grow eightfold
        array = np.squeeze(value).astype(np.float64, copy=False)
        if array.ndim == 1:
            yield name, array
        elif array.ndim == 2:  # time runs along the longer side
            rows = array.T if len(array) > array.shape[1] else array
            yield from ((f"{name}{index}", row) for index, row in enumerate(rows, 1))
