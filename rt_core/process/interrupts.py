"""Turning Ctrl-C, SIGTERM and a closed terminal into an orderly stop."""

import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

from qube_rt.rt_core.loop import Loop

if sys.platform == "win32":
    from qube_rt.rt_core.process.windows import outlast_closing_console

SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGTSTP", "SIGBREAK")
_CALL_USERS_CODE = (Loop.ask.__code__, Loop.estimate.__code__, Loop.between_ticks.__code__)


@contextmanager
def stop_on_signals(loop: Loop) -> Iterator[None]:
    """Signals reach only the main thread; elsewhere this does nothing."""

    def handle(number: int, frame: FrameType | None) -> None:
        loop.interrupted_by = signal.Signals(number).name
        # User code that hangs would never let the loop see the flag, so interrupt it. Its callers catch this.
        callers = traceback.walk_stack(frame.f_back) if frame and frame.f_back else ()
        if any(caller.f_code in _CALL_USERS_CODE for caller, _ in callers):
            raise KeyboardInterrupt

    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for number in (getattr(signal, name) for name in SIGNALS if hasattr(signal, name)):
                undo.callback(signal.signal, number, signal.signal(number, handle) or signal.SIG_DFL)
            if sys.platform == "win32":
                outlast_closing_console()
        yield
