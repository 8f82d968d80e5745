"""The real sketch between a serial line and a stand-in Qube's SPI panel. One may exist at a time.

`FakeBridge` runs in virtual time, behind a stand-in for pyserial. `behind_a_terminal` runs one in real time,
for other processes. The Qube's own faults are settings of its `FakeQube`, such as `stall_at`.
"""

import ctypes
import errno
import math
import os
import random
import select
import struct
import threading
import time
from collections import deque
from contextlib import contextmanager, suppress

import firmware
import serial

from qube_rt.rt_core.timing.realtime import raise_priority

PORT = "/dev/fake-bridge"
RIG = f"serial:{PORT}"
ANY = 2**31
Packet = ctypes.c_uint8 * 17
Sense = ctypes.CFUNCTYPE(None, ctypes.c_uint64, ctypes.POINTER(Packet))
Act = ctypes.CFUNCTYPE(None, ctypes.c_uint64, ctypes.POINTER(Packet), ctypes.c_int)


def corrupt(data, rate, generator):
    """Each byte is dropped, doubled or given a flipped bit, with probability `rate`."""
    damaged = bytearray()
    for byte in data:
        if generator.random() < rate:
            damaged.extend(generator.choice([[], [byte, byte], [byte ^ 1 << generator.randrange(8)]]))
        else:
            damaged.append(byte)
    return bytes(damaged)


class FakeBridge:
    """Times are in seconds on the Qube's clock. Set any of these at any moment."""

    latency = 0.0  # of the way to the host
    flush_every = 0.0  # a USB chip's timer: 0.004096 on an Uno, 0.016 on an FTDI as it comes
    boot_time = 0.3  # opening the port resets the board
    unplug_at = math.inf  # the USB cable; the board keeps its power
    corrupt_at, corrupt_rate = math.inf, 0.01  # both ways
    spi_loose_at = math.inf  # the wire from the panel

    def __init__(self, qube, board="host", seed=0, **settings):
        self.qube, self.t = qube, qube.t
        self.duties, self.sent, self.bad_packets = [], bytearray(), 0  # to the panel, and from the host
        self._random = random.Random(seed)
        self._board, self._image = firmware.board(board)
        self._wires = Sense(self._sense), Act(self._act)
        self._board.board_wire(*self._wires)
        self._under_way, self._arrived = deque(), bytearray()
        self._buffer, self._left_at = ctypes.create_string_buffer(4096), ctypes.c_uint64()
        self.is_open = self.low_latency = False
        for name, value in settings.items():
            assert hasattr(self, name), name
            setattr(self, name, value)
        self.reset(0.0)

    def reset(self, boot_time):
        """The panel keeps its voltage until the sketch runs again."""
        self._boots_at = self.t + boot_time

    def supply(self, volts):
        self._board.board_supply(round(volts * 1e3))

    def volts_after(self, seconds=0.06):
        """What the motor has, once the sketch's time-out has had its chance."""
        self.pass_time(seconds)
        return self.qube.volts if self.qube.enabled else 0.0

    def pass_time(self, seconds):
        self._run(self.t + seconds)
        self.qube.run_until(self.t)

    def _run(self, until, wanted=ANY):
        """Until then, or sooner until the host holds `wanted` bytes."""
        while True:
            while self._under_way and self._under_way[0][0] <= self.t:
                self._arrived += self._under_way.popleft()[1]
            if self.t >= until or len(self._arrived) >= wanted:
                return
            goal = min(until, self._under_way[0][0]) if self._under_way else until
            if self._boots_at is not None:
                self.t = min(goal, max(self.t, self._boots_at))
                if self.t >= self._boots_at:
                    self._board.board_boot(round(self.t * 1e6), self._image)
                    self._boots_at = None
                continue
            self.t = max(self.t, min(goal, self._board.board_run(int(goal * 1e6) + 1, 1) / 1e6))
            if count := self._board.board_take(self._buffer, 4096, ctypes.byref(self._left_at)):
                due = self._left_at.value / 1e6
                if self.flush_every:
                    due = math.ceil(due / self.flush_every) * self.flush_every
                self._under_way.append((due + self.latency, self._carried(self._buffer[:count])))

    def _carried(self, data):
        if self.t >= self.unplug_at:
            return b""
        return corrupt(data, self.corrupt_rate, self._random) if self.t >= self.corrupt_at else data

    # The panel

    def _sense(self, at, packet):
        qube = self.qube
        if qube.enabled or at / 1e6 > qube.t + 0.002:
            qube.run_until(at / 1e6)
        flags = sum(
            bit
            for bit, since in ((1, qube.fault_at), (2, qube.warning_at), (4, qube.stall_at))
            if qube.t >= since
        )
        flags |= not qube.enabled  # the fault bit means nothing then
        counts = b"".join((count % 2**24).to_bytes(3) for count in qube.counts())
        current = min(max(round(8190 + 9927 * qube.current), 0), 16383)
        fields = struct.pack(">H6s3sBH3x", 777, counts, b"\x7f\xff\xff", flags, current)
        packet.contents[:] = b"\xff" * 17 if qube.absent or qube.t >= self.spi_loose_at else fields

    def _act(self, at, packet, length):
        qube = self.qube
        mode, mask, *leds, motor = struct.unpack(">BxB3H6xH", bytes(packet.contents))
        if (length, mode, mask) != (17, 1, 0x1F) or max(leds) > 999:
            self.bad_packets += 1
            return
        qube.run_until(at / 1e6)
        on, duty = motor >> 15, (motor + 0x4000) % 0x8000 - 0x4000
        if on != qube.enabled:
            setattr(qube, "enabled_at" if on else "off_at", qube.t)
            qube.times_enabled += on
            qube.times_green += on and not leds[0]
        if on and not leds[0] and (not self.duties or duty != self.duties[-1]):
            self.duties.append(duty)
        qube.enabled, qube.volts = on, duty * 0.024
        qube.peak_volts = max(qube.peak_volts, abs(qube.volts))
        qube.red, qube.green, qube.blue = (level / 999 for level in leds)

    # As much of pyserial as the driver uses

    def open(self, name, baud, *, timeout, write_timeout, exclusive):
        assert (baud, exclusive) == (500_000, True)
        if name != PORT or self.t >= self.unplug_at:
            raise serial.SerialException(errno.ENOENT, "could not open port")
        if self.is_open:
            raise serial.SerialException(errno.EAGAIN, "Could not exclusively lock port")
        self.is_open, self._timeout = True, timeout
        self._arrived.clear()
        if self.boot_time:
            self.reset(self.boot_time)
        return self

    def set_low_latency_mode(self, on):
        self.low_latency = on

    @property
    def in_waiting(self):
        self._check_plugged()
        return len(self._arrived)

    def read(self, size):
        self._run(self.t + self._timeout, size)
        self._check_plugged()
        return self.take(size)

    def write(self, data):
        self._check_plugged()
        self.put(data)

    def close(self):
        self.is_open = False

    def put(self, data):
        self.sent += data
        if self._boots_at is None:
            data = self._carried(data)
            self._board.board_put(round(self.t * 1e6), data, len(data))

    def take(self, size=ANY):
        data = bytes(self._arrived[:size])
        del self._arrived[:size]
        return data

    def _check_plugged(self):
        if self.t >= self.unplug_at:
            raise serial.SerialException("device disconnected")

    # The host's clock

    def pacer(self, period):
        return BridgePacer(self, period)


class BridgePacer:
    name = "virtual"

    def __init__(self, bridge, period):
        self._bridge, self._period = bridge, period
        self.start()

    def start(self):
        self._due = self.now()

    def wait(self):
        periods = max(1, round((self.now() - self._due) / self._period))
        self._due += periods * self._period
        self._bridge.pass_time(max(0.0, self._due - self.now()))
        return periods, max(0.0, self.now() - self._due)

    def now(self):
        return self._bridge.t


@contextmanager
def behind_a_terminal(bridge):
    """Yields the name of a pseudo-terminal, and a function that unplugs it."""
    import tty

    master, slave = os.openpty()
    tty.setraw(slave)
    os.set_blocking(master, False)
    done, unplugged = threading.Event(), threading.Event()

    def serve():
        raise_priority(50)  # a real board has a processor to itself
        origin, ends = time.monotonic() - bridge.t, [master]
        while not done.is_set():
            if ends and unplugged.is_set():
                os.close(ends.pop())
            heard = select.select(ends, [], [], 0.002)[0]
            # While this thread is kept from running, the board and the Qube stand still too.
            origin = max(origin, time.monotonic() - bridge.t - 0.02)
            bridge.pass_time(max(0.0, time.monotonic() - origin - bridge.t))
            if heard:
                bridge.put(os.read(master, 4096))
                bridge.pass_time(0.001)
            if (data := bridge.take()) and ends:
                with suppress(BlockingIOError):
                    os.write(master, data)
        for end in ends:
            os.close(end)

    server = threading.Thread(target=serve, daemon=True)
    server.start()
    try:
        yield os.ttyname(slave), unplugged.set
    finally:
        done.set()
        server.join()
        os.close(slave)
