"""Reading a user's answers, from a terminal or a pipe.

No thread waits for them: on Windows, a thread that is reading a pipe keeps extension modules from loading.
"""

import select
import sys
import time

if sys.platform == "win32":
    from qube_rt.rt_core.process.windows import input_is_waiting
else:

    def input_is_waiting() -> bool:
        return bool(select.select([0], [], [], 0)[0])


def read_answer() -> str:
    """The next line, in lower case. Raises EOFError if no more will come."""
    if sys.stdin.isatty():
        return input().strip().lower()
    with open(0, "rb", buffering=0, closefd=False) as pipe:  # a buffer would hide the lines that are waiting
        if not (line := pipe.readline()):
            raise EOFError
    return line.decode("utf-8-sig", "replace").strip().lower()


def answer_within(seconds: float) -> str:
    """As `read_answer`, but empty if there is none in time."""
    deadline = time.monotonic() + seconds
    while not input_is_waiting():
        if time.monotonic() >= deadline:
            return ""
        time.sleep(0.02)
    try:
        return read_answer()
    except EOFError:
        return ""
