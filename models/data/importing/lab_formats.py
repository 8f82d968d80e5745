"""What MATLAB and LabVIEW save, as nested dicts and lists of arrays. Sizes are checked before anything is unpacked."""

import importlib
import struct
import zlib
from collections import Counter
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from qube_rt.models.data.importing.columns import WAVEFORM_TIME
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.store import SizeLimit, reading_as

MAT_HEADER, MAT_COMPRESSED = 128, 15  # bytes before the first variable, and the tag of a compressed one
NODE_BYTES = 20_000  # what each HDF5 node counts as, so that endless references meet the size limit too
MATLAB_NUMBERS = ("double", "single", "logical", "int", "uint")


def read_mat(path: Path) -> dict[str, Any]:
    from scipy.io.matlab import loadmat, matfile_version, whosmat

    limit = SizeLimit(path)
    with reading_as("a MAT file", path):
        if (version := matfile_version(path, appendmat=False)[0]) == 2:
            with _library("h5py", path, "a MAT file of version 7.3").File(path, "r") as file:
                _from_hdf5(file, limit, read=False)
                return dict(_from_hdf5(file, SizeLimit(path), read=True))
        if version == 1:
            _check_unpacked_size(path)
        for _, shape, _ in whosmat(path, appendmat=False):
            limit.add_array(shape)
        variables = loadmat(path, appendmat=False, simplify_cells=True)
    return {name: value for name, value in variables.items() if not name.startswith("__")}


def read_tdms(path: Path) -> dict[str, Any]:
    """Each channel under its name and unit. A name that several groups use has the group's before it."""
    limit, nptdms = SizeLimit(path), _library("nptdms", path, "a TDMS file")
    with reading_as("a TDMS file", path), path.open("rb") as stream, nptdms.TdmsFile.open(stream) as file:
        channels = [channel for group in file.groups() for channel in group.channels()]
        for channel in channels:
            limit.add_array([len(channel)])
        uses = Counter(channel.name for channel in channels)
        variables: dict[str, Any] = {}
        for channel in channels:
            name = channel.name if uses[channel.name] == 1 else f"{channel.group_name} {channel.name}"
            unit, values = channel.properties.get("unit_string"), channel[:]
            if values.dtype.kind == "M":
                unit, values = "s", (values - values[:1]) / np.timedelta64(1, "s")
            variables[f"{name} ({unit})" if unit else name] = values
        bases = {(len(channel), channel.properties.get("wf_increment")) for channel in channels}
        return variables | {WAVEFORM_TIME: [np.arange(rows) * step for rows, step in bases if step]}


def _library(name: str, path: Path, kind: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise InputError(
            f'{path} is {kind}, which needs {name}. In the qube-rt folder, run: pip install ".[formats]"'
        ) from None


def _check_unpacked_size(path: Path) -> None:
    """Refuse a huge MAT file. scipy gives no sizes inside a structure, but a compressed variable states its length."""
    limit = SizeLimit(path)
    with path.open("rb") as file:
        tag = struct.Struct("<II" if file.read(MAT_HEADER).endswith(b"IM") else ">II")
        while len(head := file.read(tag.size)) == tag.size:
            (kind, length), start = tag.unpack(head), file.tell()
            if kind == MAT_COMPRESSED:
                limit.add_bytes(tag.unpack(zlib.decompressobj().decompress(file.read(4096), tag.size))[1])
            file.seek(start + length)


def _from_hdf5(node: Any, limit: SizeLimit, read: bool) -> Any:
    """A MATLAB value as `loadmat` would give it, or None for an object. Without `read`, it only adds up sizes."""
    limit.add_bytes(NODE_BYTES)
    kind = np.bytes_(node.attrs.get("MATLAB_class", b"")).decode()
    if "MATLAB_empty" in node.attrs or "MATLAB_sparse" in node.attrs:
        return None
    if not hasattr(node, "dtype"):
        names = [b"".join(name).decode() for name in node.attrs.get("MATLAB_fields", ())] or list(node)
        fields = {name: _from_hdf5(node[name], limit, read) for name in names if not name.startswith("#")}
        # An array of structures is stored as one list of references for each field.
        if kind == "struct" and fields and not any("MATLAB_class" in node[name].attrs for name in fields):
            return [dict(zip(fields, each, strict=True)) for each in zip(*fields.values(), strict=True)]
        return fields
    limit.add_array(node.shape)
    if node.dtype.kind == "O":
        limit.add_bytes(NODE_BYTES * node.size)
        return [_from_hdf5(node.file[reference], limit, read) for reference in node[()].ravel()]
    if read and kind == "char":
        return "".join(map(chr, node[()].ravel()[:200]))
    return node[()].T if read and kind.startswith(MATLAB_NUMBERS) else None
