"""CURVE keys, for a bus that other machines can reach."""

import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

import msgspec
import zmq

from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.files import PathLike, as_path, check_format, check_writable, read_text, replacing

if sys.platform == "win32":
    from qube_rt.rt_core.process.windows import restrict_to_owner

FORMAT = 1
ROLES = ("rig", "operator", "watcher")


class Key(msgspec.Struct, frozen=True):
    """One role's secret, and every role's public key, in Z85."""

    format: int
    role: Literal["rig", "operator", "watcher"]
    secret: str
    public: dict[str, str]

    def secure(self, socket: "zmq.Socket[Any]") -> None:
        socket.curve_secretkey, socket.curve_publickey = self.secret.encode(), self.public[self.role].encode()
        if self.role == "rig":
            socket.curve_server = True
        else:
            socket.curve_serverkey = self.public["rig"].encode()


def make_keys(folder: PathLike = "qube-keys", *, overwrite: bool = False) -> dict[str, Path]:
    """Write the keys with which other machines reach a run, each readable by its owner alone.

    Args:
        folder: Where rig.key, operator.key (may command) and watcher.key (may only listen) go.
        overwrite: Whether to replace keys that are there. Otherwise they raise InputError.

    Returns:
        Each file's path, by its role.
    """
    folder = as_path(folder)
    if folder.is_file():
        raise InputError(f"{folder} is a file. Name a folder for the keys")
    folder.mkdir(parents=True, exist_ok=True)
    paths = {role: folder / f"{role}.key" for role in ROLES}
    for path in paths.values():
        check_writable(path, overwrite)
    pairs = {role: [half.decode() for half in zmq.curve_keypair()] for role in ROLES}
    public = {role: pair[0] for role, pair in pairs.items()}
    with ExitStack() as written:  # the three work only as a set, so none is replaced until all are whole
        for role, path in paths.items():
            scratch = written.enter_context(replacing(path))
            with open(scratch, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                if sys.platform == "win32":
                    restrict_to_owner(scratch)
                file.write(msgspec.json.encode(Key(FORMAT, role, pairs[role][1], public)))  # type: ignore[arg-type]
    return paths


def load_key(file: PathLike, *roles: str) -> Key:
    path = as_path(file)
    text = read_text(path, 10_000)
    try:
        key = msgspec.json.decode(text, type=Key)
        valid = all(len(key.public[role]) == 40 for role in ROLES)
        valid = valid and zmq.curve_public(key.secret.encode()).decode() == key.public[key.role]
    except (ValueError, KeyError, RecursionError, zmq.ZMQError):
        valid = False
    if not valid:
        raise InputError(f"{path} is damaged, or was not made by `qube keys`")
    check_format(path, key.format, FORMAT)
    if key.role not in roles:
        raise InputError(
            f"{path} is the {key.role}'s key. This needs {' or '.join(f'{r}.key' for r in roles)}"
        )
    return key
