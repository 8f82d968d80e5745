"""Where a study is kept, and going on with one that is there already."""

import inspect
import itertools
import logging
import zlib
from contextlib import suppress
from pathlib import Path

from qube_rt.controllers.tuner.record import is_study
from qube_rt.controllers.tuner.study import Study
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.files import check_writable
from qube_rt.rt_core.user_code import source_of

logger = logging.getLogger("qube_rt")


def fingerprint(code: object) -> int:
    """Of a user's class, instance or function, so that a study does not go on after an edit to it."""
    definition = code if inspect.isclass(code) or inspect.isroutine(code) else type(code)
    source = None
    with suppress(OSError, TypeError):  # of a script, the definition alone; of FILE.py:name, the file
        whole_file = definition.__module__.startswith("qube_user_")
        source = inspect.getsource(inspect.getmodule(definition) or definition if whole_file else definition)
    return zlib.crc32((source or source_of(code) or "").encode(errors="replace"))


def usual_path(study: Study, label: str) -> Path:
    """The first name that is free, or that holds this same study."""
    stem = "-".join(filter(None, ["tuned", "".join(c for c in label if c.isalnum() or c == "-")[:40]]))
    for count in itertools.count(1):
        path = Path(f"{stem}{f'-{count}' if count > 1 else ''}.json")
        with suppress(InputError):
            if not path.exists() or not Study.load(path).record.differences(study.record):
                break
    return path


def resumed(study: Study, path: Path, overwrite: bool) -> Study:
    """The same study from `path`, or else `study` if it may go there. Nothing is written."""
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
