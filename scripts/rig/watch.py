"""qube watch"""

import json
import math
import shutil
import sys
import time
from collections.abc import Iterable
from typing import Annotated, Any

from typer import Option

import qube_rt
from qube_rt.scripts import options

MODES = ("control", "braking", "off")


def watch(
    address: options.Address = None,
    wait: Annotated[float, Option(metavar="S", help="How long to wait for a run to start.")] = 10.0,
    as_json: Annotated[bool, Option("--json", help="Print every message, one a line.")] = False,
    key: options.Key = None,
) -> None:
    """Show a live run's status until it ends."""
    with qube_rt.Client(address, wait=wait, key=key) as client:
        if as_json:
            for topic, data in client:
                print(json.dumps({"topic": topic, **data}), flush=True)
        else:
            _show(client)
        if not client.ended:
            raise qube_rt.DeviceError("the run vanished without ending: its process was killed")


def _show(messages: Iterable[tuple[str, dict[str, Any]]]) -> None:
    """On a terminal, one line that is redrawn; elsewhere two lines a second."""
    terminal = sys.stdout.isatty()
    width = shutil.get_terminal_size().columns - 1
    shown_at, missed = -math.inf, 0
    try:
        for topic, data in messages:
            if topic == "tick":
                missed += data["missed"]
                if time.monotonic() - shown_at > (0.1 if terminal else 0.5):
                    shown_at, line = time.monotonic(), _status(data, missed)
                    print(f"\r{line:<{width}.{width}}" if terminal else f"{line}\n", end="", flush=True)
            elif topic == "event" and (data["cause"] or data["command"]):
                line = f"{data['t']:6.2f} s  {data['cause'] or 'command'}  {data['detail']}".rstrip()
                print(f"\r{line:<{width}}" if terminal else line, flush=True)
    finally:
        if terminal:
            print(f"\r{'':<{width}}\r", end="", flush=True)


def _status(tick: dict[str, Any], missed: int) -> str:
    shown = [*list(tick)[list(tick).index("t") + 1 :][:2], "u"]  # the first two states
    values = "  ".join(f"{name} {math.nan if tick[name] is None else tick[name]:+6.3f}" for name in shown)
    return f"{tick['t']:6.2f} s  {MODES[tick['mode']]:<7} {values}  heat {tick['heat']:3.0%}  missed {missed}"
