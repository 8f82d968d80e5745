"""Where a bus may be: on loopback, or with keys anywhere."""

import re

from qube_rt.rt_core.errors import InputError

ANY_PORT = "tcp://127.0.0.1:*"
QUEUE_MESSAGES = 1000  # for each peer; a slower one loses messages


def loopback_address(address: str | int) -> str:
    """Expand a port or a loopback address to tcp://127.0.0.1:PORT. Any other host is refused."""
    match = re.fullmatch(r"(?:(?:tcp://)?(?:127\.0\.0\.1|localhost):)?(\d{1,5}|\*)", str(address))
    if not match or (match[1] != "*" and not 0 < int(match[1]) < 65536):
        raise InputError(
            f"without keys the bus is loopback only: give a port or tcp://127.0.0.1:PORT, not {address!r}. "
            "For another machine, make keys with `qube keys` and pass --key"
        )
    return f"tcp://127.0.0.1:{match[1]}"


def shared_addresses(address: object) -> tuple[str, str]:
    """Telemetry at HOST:PORT, and commands at the next port."""
    match = re.fullmatch(r"(?:tcp://)?([\w.*-]+):(\d{1,5})", str(address), re.ASCII)
    if not match or not 0 < int(match[2]) < 65535:
        raise InputError(f"a key goes with the bus's address as HOST:PORT, not with {address!r}")
    return f"tcp://{match[1]}:{match[2]}", f"tcp://{match[1]}:{int(match[2]) + 1}"
