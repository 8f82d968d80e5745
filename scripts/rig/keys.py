"""qube keys"""

from pathlib import Path
from typing import Annotated

from typer import Option

import qube_rt
from qube_rt.rt_core.io.shell import shell_words
from qube_rt.scripts import options


def keys(
    out: Annotated[Path, Option(metavar="FOLDER", help="Where the three files go.")] = Path("qube-keys"),
    yes: options.Yes = False,
) -> None:
    """Make the keys that let other machines watch or command a run."""
    paths = qube_rt.make_keys(out, overwrite=yes)
    print(f"{paths['rig']} stays by the rig:  qube run --bus 0.0.0.0:5555 --key {shell_words(paths['rig'])}")
    print(f"{paths['operator']} watches and commands:  qube monitor HOST:5555 --key operator.key")
    print(f"{paths['watcher']} only watches")
