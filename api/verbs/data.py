"""Getting data: collecting it on a rig, importing it, and loading what is stored."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from qube_rt.controllers.excitation import Excitation
from qube_rt.models.data.dataset import Dataset, combine
from qube_rt.models.data.importing.episodes import to_dataset
from qube_rt.models.data.importing.plausibility import check_physics
from qube_rt.models.data.importing.recording import ImportOptions, read_recording
from qube_rt.models.data.importing.sources import read_source
from qube_rt.rigs import RigSpec, make_rig
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.files import PathLike, as_path
from qube_rt.rt_core.io.store import is_stored, load_stored
from qube_rt.rt_core.io.tables import Table
from qube_rt.rt_core.log.reader import is_log, load
from qube_rt.rt_core.log.run import Run
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import Rig
from qube_rt.verbs.run import run

logger = logging.getLogger("qube_rt")

Source: TypeAlias = PathLike | Dataset | Run
DataSpec: TypeAlias = Source | Iterable[Source]

DATA_SUFFIXES = (".mcap", ".npz", ".mat", ".tdms", ".csv", ".tsv")
DURATION, MIX_TIME = (
    120.0,
    45.0,
)  # s: by default, and for over a round of the mix on a plant as fast as the Qube


def collect(
    rig: RigSpec = "sim:furuta",
    signal: str = "mix",
    *,
    duration: float | None = None,
    amplitude: float | None = None,
    seed: int = 0,
    **options: Any,
) -> Run:
    """Excite the rig through the ordinary loop. After a limit trip it rests and goes on.

    Args:
        rig, options: As for `run`.
        signal: "mix", "sine", "chirp", "noise" or "free".
        duration: In s. By default 120, or longer if the plant is too slow to get through the mix in that time.
        amplitude: The signal's size, in the input's unit.
        seed: Of the signal, and of the run.
    """
    if duration is None:
        duration = max(DURATION, round(MIX_TIME * PLANTS[make_rig(rig).plant].slowness))
    return run(Excitation(signal, amplitude, seed), rig, duration=duration, seed=seed, resume=True, **options)


def import_data(
    files: PathLike | Iterable[PathLike],
    *,
    rig: RigSpec | None = None,
    join: bool = False,
    check: bool = True,
    **options: Any,
) -> Dataset:
    """Read other programs' recordings as one data set.

    Args:
        files: CSV, MAT, TDMS or npz files, or folders of them.
        rig: The rig that they were recorded on. A plant of your own is `FILE.py:Class`, or its class.
        join: The files hold the signals of one recording, row for row.
        check: Check each recording against the physics.
        options: `columns`, `plant`, `angles`, `lengths`, `alpha_zero`, `negate`, `delay`, `period`, `time_unit`,
            `resample`, `skip` and `clip`, as for `qube import` in docs/twin.md.

    Returns:
        The data set. Its `notes` tell of each repair.

    Raises:
        InputError: If a file is unreadable, would lose much of its motion, or contradicts the physics. The
            message names the options that mend it, if the motion shows them.
    """
    if isinstance(negate := options.get("negate"), str):
        options["negate"] = [name.strip() for name in negate.split(",")]
    if named := make_rig(rig) if rig else None:
        if options.get("plant") not in (None, named.plant):
            raise InputError(f"--rig is a {named.plant}, and --plant says {options['plant']}. Give only one")
        options["plant"] = named.plant
    settings = ImportOptions(**options)
    paths = [path for file in _each(files) for path in _expand(file)]
    groups = [paths] if join else [[path] for path in paths]
    return _announced(combine([_imported(group, settings, named, check) for group in groups]))


def load_data(sources: DataSpec, rig: RigSpec | None = None) -> Dataset:
    """Logs, runs, data sets, and folders of them, as one data set.

    A table that needs no import options will do too. `rig` names its plant, if that is one of your own.

    Raises:
        InputError: If they differ in plant or period, or the plant has been given other joints since.
    """
    parts, named = [], make_rig(rig) if rig else None
    for source in _each(sources):
        if isinstance(source, Dataset | Run):
            parts.append(source if isinstance(source, Dataset) else _from_run(source, "the run"))
        else:
            parts += [_announced(_load(path, named)) for path in _expand(source)]
    data = combine(parts)
    data.check_joints()
    return data


def _each(sources: Any) -> list[Any]:
    listed = [sources] if isinstance(sources, str | os.PathLike | Dataset | Run) else list(sources)
    if not listed:
        raise InputError("no data was given")
    return listed


def _expand(source: PathLike) -> Iterator[Path]:
    path = as_path(source)
    if not path.is_dir():
        yield path
    elif files := sorted(file for file in path.iterdir() if file.suffix.lower() in DATA_SUFFIXES):
        for other in sorted(set(path.glob("*.*")) - set(files)):
            if other.suffix.lower() in (".txt", ".dat", ".log", ".xlsx", ".npy"):
                logger.warning("Left out %s. Name it if it is a recording.", other)
        yield from files
    else:
        raise InputError(f"the folder {path} holds no {', '.join(DATA_SUFFIXES)} file")


def _load(path: Path, rig: Rig | None = None) -> Dataset:
    if is_stored(path):
        return Dataset.from_stored(load_stored(path), str(path))
    if is_log(path):
        return _from_run(load(path), str(path))
    table = read_source(path)
    try:
        return _converted([table], ImportOptions(plant=rig.plant if rig else None), rig, check=True)
    except InputError as error:
        raise InputError(f"{error}. These are options of `qube import`: run that first") from None


def _from_run(result: Run, name: str) -> Dataset:
    data = Dataset.from_run(result, name)
    if not len(data):
        raise InputError(f"{name} holds too few ticks to use")
    return data


def _imported(paths: Sequence[Path], options: ImportOptions, rig: Rig | None, check: bool) -> Dataset:
    own_files = {path: _load(path) for path in paths if is_stored(path) or is_log(path)}
    for data in own_files.values():
        data.check_joints()
    tables = [own_files[path].as_table() if path in own_files else read_source(path) for path in paths]
    plant = options.plant or next((data.plant for data in own_files.values()), None)
    rigs = tuple(text for data in own_files.values() for text in data.rigs)
    return replace(_converted(tables, replace(options, plant=plant), rig, check), rigs=rigs)


def _converted(tables: Sequence[Table], options: ImportOptions, rig: Rig | None, check: bool) -> Dataset:
    if check:
        check_physics(tables, options, rig)
    return to_dataset(read_recording(tables, options), options)


def _announced(data: Dataset) -> Dataset:
    for note in data.notes:
        logger.warning("%s", note)
    return data
