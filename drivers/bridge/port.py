"""Opening a serial port for ourselves alone, and saying why that failed."""

import errno
import sys
from contextlib import suppress

import serial

from qube_rt.rt_core.errors import DeviceError

BAUD = 500_000
READ_TIMEOUT, WRITE_TIMEOUT = 0.008, 0.25


def open_port(name: str) -> serial.Serial:
    try:
        port = serial.Serial(name, BAUD, timeout=READ_TIMEOUT, write_timeout=WRITE_TIMEOUT, exclusive=True)
    except Exception as error:  # pyserial lets termios's own errors through
        raise DeviceError(_explain(name, error)) from None
    if sys.platform == "linux":
        with suppress(AttributeError, ValueError):  # not every adapter has it
            port.set_low_latency_mode(True)
    _set_exclusive(port, True)
    return port


def close_port(port: serial.Serial) -> None:
    _set_exclusive(port, False)
    with suppress(OSError):
        port.close()


def ports_found() -> str:
    from serial.tools.list_ports import comports

    found = [f"{port.device} ({port.description})" for port in sorted(comports()) if port.vid]
    return f"USB serial ports here: {', '.join(found) or 'none'}"


def _set_exclusive(port: serial.Serial, exclusive: bool) -> None:
    """pyserial's lock binds only programs that ask for it too, which a serial monitor does not."""
    if sys.platform != "win32":
        import fcntl
        import termios

        with suppress(OSError, AttributeError):
            fcntl.ioctl(port.fileno(), termios.TIOCEXCL if exclusive else termios.TIOCNXCL)


def _explain(name: str, error: Exception) -> str:
    # On Windows pyserial passes on only the text of the system's error.
    code, text = getattr(error, "errno", None), str(error)
    if code == errno.ENOENT or "FileNotFoundError" in text:
        return f"there is no port {name}. Check the Arduino's USB cable. {ports_found()}"
    if code in (errno.EBUSY, errno.EAGAIN) or "PermissionError" in text:
        return (
            f"the port {name} is in use by another program. "
            "Close it (a serial monitor, or another `qube run`) and try again"
        )
    if code == errno.EACCES:
        return f"no permission to open {name}. Run `sudo usermod -aG dialout $USER`, and log in again"
    return f"{name} does not work as a serial port ({text}). {ports_found()}"
