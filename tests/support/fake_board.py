"""The made-up board of examples/serial_board.py, in place of pyserial's port, with a `FakeQube` behind it.

It opens in one process only, has no watchdog, and keeps its voltage whatever becomes of that process.
"""

import os
import time
from pathlib import Path

import serial
from fake_qube import FakeQube, NotingGuard
from patience import be_patient

from qube_rt.drivers import kind, own

PORT = "COM7"
EXAMPLE = Path(__file__).parents[2] / "examples" / "serial_board.py"


class Port:
    def __init__(self, name, baud, **options):
        from quanser.hardware import lock  # only now, or it would hide the real SDK from `pytest --rig`

        if name != PORT:
            raise serial.SerialException(f"could not open port {name}")
        self._qube, self._answers = FakeQube.attach(), []
        self._lock = (Path(os.environ["FAKE_QUBE"]) / "lock").open("a")
        try:
            lock(self._lock)
        except OSError:
            self._lock.close()
            raise serial.SerialException(f"could not exclusively lock port {name}") from None

    def write(self, line):
        qube = self._qube
        if self._lock.closed or qube.t >= qube.unplug_at:
            raise serial.SerialException("the port is gone")
        match line.decode().split():
            case ["V", millivolts]:  # the stand-in's motor and arm turn against Quanser's convention
                qube.volts, qube.writes = -int(millivolts) / 1000, qube.writes + 1
                qube.peak_volts = max(qube.peak_volts, abs(qube.volts))
            case ["ON" | "OFF" as command]:
                qube.enabled = command == "ON"
                qube.times_enabled += qube.enabled
                self._answers.append("OK")
            case ["READ"]:
                arm, pendulum = qube.counts()
                self._answers.append(f"{-arm} {pendulum} {round(-qube.current * 1000)} {round(qube.t * 1e6)}")

    def readline(self):
        return f"{self._answers.pop(0)}\n".encode() if self._answers else b""

    def reset_input_buffer(self):
        self._answers.clear()

    def close(self):
        self._lock.close()


class Pacer:
    """The stand-in's time: one period at each wait, however late that comes."""

    name = "virtual"

    def __init__(self, period):
        self._qube, self._period = FakeQube.attach(), period
        self.now = self._qube.now

    def start(self):
        pass

    def wait(self):
        if self._qube.paced and self._qube.enabled:
            time.sleep(self._period)
        self._qube.pass_time(self._period)
        return 1, 0.0


def install(set_attribute=setattr):
    """A test's driver file calls this, so that it reaches every process that loads the driver."""
    set_attribute(serial, "Serial", Port)
    set_attribute(own, "DeadlinePacer", Pacer)
    set_attribute(own, "CUT_TIMEOUT", 60.0)
    be_patient(FakeQube.attach(), set_attribute)


def plug_in(plug_in_qube, monkeypatch, **settings):
    """The board, for this process, whose guard only takes notes."""
    device = plug_in_qube(**settings)
    install(monkeypatch.setattr)
    monkeypatch.setattr("qube_rt.sessions.opening.Guard", lambda *given, **extras: NotingGuard(*given))
    kind.OWN_DRIVERS.clear()
    return device
