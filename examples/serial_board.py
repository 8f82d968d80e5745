"""A driver for a made-up board: qube run --rig examples/serial_board.py:Board:COM3

The board takes lines of text over a serial port. docs/drivers.md explains each part.

    ON, OFF    Switch the amplifier. The answer is OK
    V 1500     Apply 1500 mV. There is no answer
    READ       The answer is the arm's count, the pendulum's count, the current in mA and the board's clock in µs
"""

import math

import serial

from qube_rt import DeviceError, Reading

RADIANS_PER_COUNT = math.tau / 2048


class Board:
    def __init__(self, card, period):
        self.port = serial.Serial(card, 500_000, timeout=0.02, write_timeout=0.02, exclusive=True)
        self.port.reset_input_buffer()  # a run that was killed may have left an answer unread
        self.period, self.clock = period, None

    def enable(self):
        self.switch("ON")
        return False  # this board has no watchdog

    def read(self, periods):
        arm, pendulum, milliamps, clock = map(int, self.ask("READ").split())
        dt = self.period if self.clock is None else (clock - self.clock) % 2**32 / 1e6
        self.clock = clock
        return Reading((arm * RADIANS_PER_COUNT, pendulum * RADIANS_PER_COUNT), milliamps / 1000, dt)

    def write(self, u):
        self.port.write(f"V {round(u * 1000)}\n".encode())

    def disable(self):
        self.switch("OFF")

    def close(self):
        self.port.close()

    def switch(self, command):
        if (answer := self.ask(command)) != "OK":
            raise DeviceError(f"the board answered {command} with {answer!r}")

    def ask(self, command):
        self.port.write(f"{command}\n".encode())
        if not (answer := self.port.readline()).endswith(b"\n"):
            raise DeviceError("the board does not answer. Check its cable")
        return answer.decode().strip()
