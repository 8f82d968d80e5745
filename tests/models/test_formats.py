"""What LabVIEW and MATLAB save, units in headings, and files that claim to be huge."""

import io
import math
import struct
import sys
import tracemalloc
import zipfile
import zlib
from functools import cache
from pathlib import Path

import h5py
import hdf5storage
import nptdms
import numpy as np
import psutil
import pytest
import scipy.io
from lab_logs import COUNT, record

import qube_rt

HUGE = 400_000_000


@cache
def signals():
    return record("disk", "chirp").rows.T


def assert_read(name, **options):
    _, u, q = signals()
    data = qube_rt.import_data(name, plant="disk", **options)
    assert data.period == 0.01
    assert np.c_[data.u, data.angles] == pytest.approx(np.c_[u, q], abs=1e-5)


def write_tdms(**channels):
    with nptdms.TdmsWriter("a.tdms") as writer:
        writer.write_segment([nptdms.ChannelObject("Rig", name, *each) for name, each in channels.items()])
    return "a.tdms"


def write_mat73(**variables):
    hdf5storage.savemat("a.mat", variables, format="7.3", store_python_metadata=False)
    return "a.mat"


def test_tdms_waveforms_give_their_time_and_units():
    _, u, q = signals()
    wave = {"wf_increment": 0.01}
    assert_read(write_tdms(Voltage=(u, wave), Position=(np.degrees(q), wave | {"unit_string": "deg"})))


def test_tdms_with_a_channel_of_time_stamps():
    t, u, q = signals()
    stamps = np.datetime64("2024-05-01T12:00") + np.round(t * 1e6).astype("timedelta64[us]")
    assert_read(write_tdms(Time=(stamps,), u=(u,), q=(q,)))


def test_mat_7_3_vectors_matrices_and_structures():
    t, u, q = signals()
    assert_read(write_mat73(t=t, u=u, q=q, note="first try"))
    Path("a.mat").unlink()
    assert_read(write_mat73(data=signals().T), columns="t,u,q")
    Path("a.mat").unlink()
    assert_read(write_mat73(u=u, scope={"time": t, "signals": {"values": q, "label": "angle"}}))


@pytest.mark.parametrize("library", ["h5py", "nptdms"])
def test_a_missing_library_names_the_extra(library, monkeypatch):
    name = write_mat73(u=signals()[1]) if library == "h5py" else write_tdms(u=(signals()[1],))
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(qube_rt.InputError, match=r"pip install .*\[formats\]"):
        qube_rt.import_data(name)


@pytest.mark.parametrize(
    ("header", "time_unit", "angle_unit"),
    [
        ("ms,u,degrees", 1e-3, math.pi / 180),
        ("millis,volts,Angle°", 1e-3, math.pi / 180),
        ("timeMs,Vm,angleDeg", 1e-3, math.pi / 180),
        ("micros,u,position_counts", 1e-6, COUNT),
        ("Time in seconds,u,angle (rev)", 1, math.tau),
        ("time (ms),u,angle\nms,V,deg", 1e-3, math.pi / 180),
        ("timestamp,voltage,radians", 1, 1),
    ],
)
def test_units_in_headings(header, time_unit, angle_unit):
    rows = signals().T / [time_unit, 1, angle_unit]
    np.savetxt("a.csv", rows, delimiter=",", header=header, comments="", encoding="utf-8")
    assert_read("a.csv", check=False)


@pytest.mark.parametrize("column", ["²", "9" * 5000, "0"])
def test_a_column_that_only_looks_like_a_number(column):
    with pytest.raises(qube_rt.InputError, match="there is no column"):
        qube_rt.import_data(record("disk", "step").write(), plant="disk", columns=f"u={column}")


def huge_npz(shapes, first="u"):
    with zipfile.ZipFile("a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        for index, shape in enumerate(shapes):
            with archive.open(f"{index or first}.npy", "w") as file:
                header = {"descr": "|i1", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
    return "a.npz"


def huge_mat4():
    Path("a.mat").write_bytes(struct.pack("<5i", 0, HUGE, 1, 0, 2) + b"u\0" + bytes(800))
    return "a.mat"


def huge_mat7():
    """The size is hidden in a compressed structure."""
    scipy.io.savemat(plain := io.BytesIO(), {"scope": {"u": np.zeros(100)}})
    header, variable = plain.getvalue()[:128], plain.getvalue()[128:]
    packed = zlib.compress(variable[:4] + struct.pack("<I", 8 * HUGE) + variable[8:])
    Path("a.mat").write_bytes(header + struct.pack("<II", 15, len(packed)) + packed)
    return "a.mat"


def huge_mat73():
    with h5py.File(write_mat73(t=np.zeros(3)), "a") as file:
        file.create_dataset("u", (1, HUGE), float, chunks=True).attrs["MATLAB_class"] = np.bytes_("double")
    return "a.mat"


def huge_tdms():
    """TDMS is never compressed, so only the rows that are there may be read."""
    content = Path(write_tdms(u=(np.zeros(77),))).read_bytes()
    content = content.replace(struct.pack("<Q", 77), struct.pack("<Q", HUGE))
    Path("a.tdms").write_bytes(content[:12] + struct.pack("<Q", 8 * HUGE + 200) + content[20:])
    return "a.tdms"


def huge_table():
    """Short rows under a wide header, which would be filled out."""
    Path("a.csv").write_text("a," * 40_000 + "\n" + "1,2\n" * 100_000)
    return "a.csv"


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: huge_npz([(HUGE,)]), "declares 400,000,000 rows"),
        (lambda: huge_npz([(HUGE,)], first="qube_rt"), "declares 400,000,000 rows"),
        (lambda: huge_npz([(20_000, 20_000)]), "unpacks to over"),
        (lambda: huge_npz([(1_000_000,)] * 400), "unpacks to over"),
        (huge_mat4, "declares 400,000,000 rows"),
        (huge_mat7, "unpacks to over"),
        (huge_mat73, "declares 400,000,000 rows"),
        (huge_tdms, "it lacks"),
        (huge_table, "far fewer values than its 40,001 columns"),
    ],
)
def test_oversized_files_are_refused_before_they_are_unpacked(write, message):
    name, read = write(), qube_rt.import_data
    tracemalloc.start()
    try:
        with pytest.raises(qube_rt.InputError, match=message):
            read(name)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["a.csv", "a.npz", "old.mat", "a.mat", "a.tdms", "set.npz"])
def test_no_file_stays_open_or_mapped_since_windows_could_not_replace_it(name):
    columns = dict(zip("tuq", signals(), strict=True))
    np.savetxt("a.csv", signals().T, delimiter=",", header="t,u,q")
    np.savez("a.npz", **columns)
    scipy.io.savemat("old.mat", columns)
    write_mat73(**columns)
    write_tdms(**{key: (column,) for key, column in columns.items()})
    qube_rt.import_data("a.csv", plant="disk", check=False).save("set.npz")
    whole, process, kept = Path(name).read_bytes(), psutil.Process(), []
    for content in (whole, whole[:-30], whole[:600], whole[:70]):
        Path(name).write_bytes(content)
        try:
            kept.append(qube_rt.import_data(name, plant="disk", check=False))
        except qube_rt.InputError as error:
            kept.append(error)  # with its traceback, as a notebook keeps it
        in_use = [*process.open_files(), *(process.memory_maps() if psutil.LINUX else ())]
        assert name not in [Path(each.path).name for each in in_use]
    assert (type(kept[0]), type(kept[-1])) == (qube_rt.Dataset, qube_rt.InputError)
