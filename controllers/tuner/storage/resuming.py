"""Where a study is kept, and going on with one that is there already."""

import itertools
import logging
import shutil
from contextlib import suppress
from pathlib import Path

from qube_rt.controllers.tuner.storage.record import is_study
from qube_rt.controllers.tuner.study import Study
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.destinations import check_apart
from qube_rt.rt_core.io.files import PathLike, check_writable

logger = logging.getLogger("qube_rt")


def usual_path(study: Study, label: str, earlier: PathLike | None) -> Path:
    """The first name that is free, or that holds this same study and is not the input `earlier`."""
    stem = "-".join(filter(None, ["tuned", "".join(c for c in label if c.isalnum() or c == "-")[:40]]))
    for count in itertools.count(1):
        path = Path(f"{stem}{f'-{count}' if count > 1 else ''}.json")
        with suppress(InputError):
            check_apart({"the study": path}, [earlier])
            if not path.exists() or not Study.load(path).record.differences(study.record):
                break
    return path


def resumed(study: Study, path: Path, overwrite: bool) -> Study:
    """The saved study, if `path` holds this same one. Otherwise `study`, if `path` is writable. It saves nothing."""
    try:
        if is_study(path):
            saved = Study.load(path)
            if not (differences := saved.record.differences(study.record)):
                logger.info("%s holds this study, with %d trials done.", path, saved.done)
                saved.path = None
                return saved
            raise InputError(
                f"{path} holds a study that differs in: {', '.join(differences)}. "
                "Choose another name, or pass --yes (overwrite=True) to replace it"
            )
    except InputError:
        if not overwrite:
            raise
    check_writable(path, overwrite)
    return study


def back_up(path: Path) -> None:
    """Keep a study that is about to be replaced. It stays in its folder, since its paths are relative."""
    if is_study(path):
        names = (path.with_stem(f"{path.stem}-backup{count}") for count in itertools.count(1))
        shutil.copy2(path, backup := next(name for name in names if not name.exists()))
        logger.warning("%s held another study, which is kept as %s.", path, backup)
