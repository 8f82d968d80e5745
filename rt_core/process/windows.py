"""What Windows needs and other systems do not: job objects, consoles and access lists. Tried only under Wine."""

import ctypes
import io
import msvcrt
import os
import signal
import sys
import time
from contextlib import suppress
from ctypes import wintypes
from functools import cache
from pathlib import Path

assert sys.platform == "win32"

_kernel = ctypes.WinDLL("kernel32")
_QUERY_PROCESS, _ACCESS_LIST = 0x400, 4
_CLOSE_EVENT = 2  # those for logging off and shutting down have higher numbers
_CLOSING_TIME = 4.8  # s: Windows ends the process after 5
_ERROR_BOX_ON_TOP = 0x10 | 0x1000
_OWNER_ONLY = (
    "D:P(A;;FA;;;OW)(A;;FA;;;SY)(A;;FA;;;BA)"  # with the system and the administrators, as root elsewhere
)


def is_in_job(pid: int) -> bool:
    """Whether a process belongs to a job object, all of whose members can be killed at once."""
    _kernel.OpenProcess.restype = wintypes.HANDLE
    handle, inside = wintypes.HANDLE(_kernel.OpenProcess(_QUERY_PROCESS, False, pid)), wintypes.BOOL(True)
    _kernel.IsProcessInJob(handle, None, ctypes.byref(inside))
    _kernel.CloseHandle(handle)
    return bool(inside)


def console_users() -> list[int]:
    """The processes on the console that shows our stderr, if one does."""
    if isinstance(sys.stderr, UsersConsole):
        return sys.stderr.pids
    pids = (wintypes.DWORD * 64)()
    return list(pids[: _kernel.GetConsoleProcessList(pids, len(pids))]) if os.isatty(2) else []


class UsersConsole(io.TextIOBase):
    """A helper's stderr. Closing a console kills all who share it, so a helper joins it only to write."""

    def __init__(self, pids: list[int]) -> None:
        self.pids = pids

    def write(self, text: str) -> int:
        _kernel.FreeConsole()
        if any(map(_kernel.AttachConsole, self.pids)):
            with suppress(OSError), Path("CONOUT$").open("w", encoding="utf-8") as console:
                console.write(text)
            _kernel.FreeConsole()
        return len(text)


def show_alarm(text: str) -> None:
    """Show a message above all windows, until the user dismisses it."""
    ctypes.WinDLL("user32").MessageBoxW(None, text, "qube-rt", _ERROR_BOX_ON_TOP)


def _on_console_event(event: int) -> bool:
    if event >= _CLOSE_EVENT and callable(signal.getsignal(signal.SIGBREAK)):
        signal.raise_signal(signal.SIGBREAK)
        time.sleep(_CLOSING_TIME)  # in a thread of its own. The process dies as soon as this returns
    return False


_HANDLER = ctypes.WINFUNCTYPE(wintypes.BOOL, wintypes.DWORD)(_on_console_event)


@cache  # and never undone, since removing a handler waits for it to return
def outlast_closing_console() -> None:
    """When the console is closed, give the handler of SIGBREAK, if there is one, a few seconds to act."""
    _kernel.SetConsoleCtrlHandler(_HANDLER, True)


def input_is_waiting() -> bool:
    """Whether a key has been pressed, or a read of the standard input would return at once."""
    if os.isatty(0):
        return bool(msvcrt.kbhit())
    pipe, waiting = wintypes.HANDLE(msvcrt.get_osfhandle(0)), wintypes.DWORD()
    is_open_pipe = _kernel.PeekNamedPipe(pipe, None, 0, None, ctypes.byref(waiting), None)
    return bool(waiting) or not is_open_pipe


def restrict_to_owner(path: Path) -> None:
    """Windows ignores a file's mode, and would give it the access list of its folder."""
    security, owner_only = ctypes.WinDLL("advapi32"), wintypes.LPVOID()
    security.ConvertStringSecurityDescriptorToSecurityDescriptorW(
        _OWNER_ONLY, 1, ctypes.byref(owner_only), None
    )
    security.SetFileSecurityW(str(path), _ACCESS_LIST, owner_only)  # a FAT drive has no such lists
    _kernel.LocalFree(owner_only)
