"""The bridge's sketch, in virtual time: python benchmarks/bridge.py"""

import random
import sys
import tempfile
from pathlib import Path

from qube_rt.drivers.bridge.frames import REPLY_SIZE, Kind, request

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "support"))
import firmware
from fake_bridge import FakeBridge, corrupt
from fake_qube import FakeQube

STEP, FRAMES = 1e-5, 300_000


def powered(folder: str, board: str) -> FakeBridge:
    bridge = FakeBridge(FakeQube.create(folder, disk=1), board)
    for sequence, kind in enumerate((Kind.SAMPLE, Kind.DISABLE, Kind.ENABLE)):
        bridge.pass_time(0.002)
        bridge.put(request(kind, sequence))
    bridge.pass_time(0.002)
    bridge.take()
    return bridge


def timings(folder: str) -> None:
    def milliseconds(done) -> str:
        start = bridge.t
        while not done():
            bridge.pass_time(STEP)
        return f"{(bridge.t - start) * 1e3:.2f} ms"

    bridge = powered(folder, "uno")
    print(firmware.tool("avr-size", "uno.elf"), end="")
    bridge.put(request(Kind.SAMPLE, 3))
    print("request to reading:", milliseconds(lambda: bridge.in_waiting >= REPLY_SIZE))
    bridge.put(request(Kind.DRIVE, 4, 100))
    print("write to motor:", milliseconds(lambda: bridge.qube.volts))
    print("then silence to cut:", milliseconds(lambda: bridge.qube.is_off))
    bridge = powered(folder, "uno")
    bridge.supply(4.2)
    print("falling supply to cut:", milliseconds(lambda: bridge.qube.is_off))


def damage(folder: str, rate: float) -> None:
    bridge, generator = powered(folder, "host"), random.Random(1000)
    damaged = wrong = duty = 0
    for index in range(FRAMES):
        if index % 20 == 0:
            bridge.put(request(Kind.ENABLE, 2 * index + 3))
        previous, duty = duty, generator.randint(-417, 417)
        frame = request(Kind.DRIVE, 2 * index + 4, duty)
        bridge.put(arrived := corrupt(frame, rate, generator))
        bridge.pass_time(0.001)
        damaged += arrived != frame
        wrong += len(set(bridge.duties) - {0, previous, duty})
        bridge.duties.clear(), bridge.sent.clear(), bridge.take()
    print(f"{rate:.0%} of bytes: {damaged:,} of {FRAMES:,} frames damaged, {wrong} voltages not commanded")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        timings(scratch)
        for share in (0.03, 0.3):
            damage(scratch, share)
