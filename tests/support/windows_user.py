"""What users and their editors do to a program on Windows. At its console: python windows_user.py ACTION PID"""

import ctypes
import os
import sys
from contextlib import suppress
from ctypes import wintypes

import psutil

kernel = ctypes.WinDLL("kernel32")
for function in (kernel.OpenProcess, kernel.CreateRemoteThread, kernel.CreateJobObjectW, kernel.CreateFileW):
    function.restype = wintypes.HANDLE
CTRL_C, CTRL_BREAK, CLOSE = range(3)
BREAKAWAY_OK, KILL_ON_CLOSE = 0x800, 0x2000


def handle_of(pid):
    return wintypes.HANDLE(kernel.OpenProcess(0x1FFFFF, False, pid))


class Job:
    """A job object, such as an editor puts a program in."""

    def __init__(self, breakaway):
        self._handle = wintypes.HANDLE(kernel.CreateJobObjectW(None, None))
        limits = (wintypes.DWORD * 36)()
        limits[4] = KILL_ON_CLOSE | BREAKAWAY_OK * breakaway
        assert kernel.SetInformationJobObject(self._handle, 9, limits, ctypes.sizeof(limits))

    def take(self, suspended):
        assert kernel.AssignProcessToJobObject(self._handle, handle_of(suspended.pid))
        psutil.Process(suspended.pid).resume()

    def end(self):
        assert kernel.TerminateJobObject(self._handle, 1)


def join_console(pid):
    """Returns the others on it, the newest first."""
    kernel.FreeConsole()
    assert kernel.AttachConsole(pid)
    pids = (wintypes.DWORD * 64)()
    others = [
        psutil.Process(each) for each in pids[: kernel.GetConsoleProcessList(pids, 64)] if each != os.getpid()
    ]
    return sorted(others, key=lambda process: -process.create_time())


def notify(process, event):
    """As the console host does: a new thread runs the process's handlers. Returns that thread."""
    handlers = ctypes.cast(kernel.CtrlRoutine, wintypes.LPVOID)
    thread = kernel.CreateRemoteThread(
        handle_of(process.pid), None, 0, handlers, wintypes.LPVOID(event), 0, None
    )
    return wintypes.HANDLE(thread)


def screen():
    buffer = wintypes.HANDLE(kernel.CreateFileW("CONOUT$", 0xC0000000, 3, None, 3, 0, None))
    text, length = ctypes.create_unicode_buffer(20_000), wintypes.DWORD()
    assert kernel.ReadConsoleOutputCharacterW(buffer, text, len(text) - 1, 0, ctypes.byref(length))
    return text.value


def main(action, pid):
    processes = join_console(pid)
    if action == "read":
        sys.stdout.buffer.write(screen().encode())
        return
    for process in processes:
        thread = notify(process, {"SIGINT": CTRL_C, "SIGBREAK": CTRL_BREAK, "close": CLOSE}[action])
        if action == "close":  # each in turn is killed once its handlers return, or after 5 s
            kernel.WaitForSingleObject(thread, 5000)
            with suppress(psutil.Error):
                process.kill()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
