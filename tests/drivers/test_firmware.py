"""The sketch itself, spoken to byte by byte: built for this computer, and as an Uno's binary."""

import random
import re
from pathlib import Path

import firmware
import pytest
from fake_bridge import corrupt
from parts import qube

from qube_rt.drivers.bridge import driver, port
from qube_rt.drivers.bridge.frames import REPLY_SIZE, Kind, ReplyFinder, State, request
from qube_rt.drivers.bridge.sketch import SOURCE


class Host:
    def __init__(self, bridge):
        self.bridge, self.qube, self.sequence = bridge, bridge.qube, 0
        bridge.pass_time(0.002)

    def frame(self, kind, duty=0):
        self.sequence += 1
        return request(kind, self.sequence, duty)

    def put(self, data):
        self.bridge.put(data)
        self.bridge.pass_time(0.002 + len(data) * 2e-5)
        return ReplyFinder().feed(self.bridge.take())

    def send(self, kind, duty=0):
        return self.put(self.frame(kind, duty))

    def power(self, duty):
        for kind in (Kind.DISABLE, Kind.ENABLE, Kind.DRIVE):
            self.send(kind, duty)
        assert self.qube.enabled


@pytest.fixture(params=["host", "uno"])
def host(request, plug_in_bridge):
    bridge = plug_in_bridge(request.param, disk=1)
    yield Host(bridge)
    assert not bridge.bad_packets


def test_it_compiles_for_an_uno_with_room_to_spare():
    firmware.uno_image()
    code, data, zeroed = map(int, firmware.tool("avr-size", "uno.elf").splitlines()[1].split()[:3])
    assert 0 < code + data < 32256 / 2
    assert data + zeroed < 2048 / 2


def test_the_host_and_the_sketch_agree_on_their_constants():
    constants = {name: int(value) for name, value in re.findall(r"(\w+) = (\d+);", SOURCE.read_text())}
    assert constants["MAX_DUTY"] == round(driver.MAX_VOLTS / driver.VOLTS_PER_DUTY)
    assert (constants["TIMEOUT_US"], constants["BAUD"]) == (driver.TIMEOUT * 1e6, port.BAUD)


def test_users_can_get_the_sketch():
    copy = Path("sketches/qube_bridge/qube_bridge.ino")
    assert qube("doctor", "--sketch", "sketches").returncode == 0
    assert copy.read_bytes() == SOURCE.read_bytes()
    copy.write_text("mine")
    assert (qube("doctor", "--sketch", "sketches").returncode, copy.read_text()) == (2, "mine")


@pytest.mark.parametrize(("duty", "volts"), [(100, 2.4), (-100, -2.4), (418, 10.008), (-32768, -10.008)])
def test_it_clamps_the_voltage(host, duty, volts):
    host.power(duty)
    assert host.qube.volts == pytest.approx(volts)


def test_it_cuts_after_50_ms_of_silence_and_stays_off(host):
    host.power(100)
    written_at = host.bridge.t - 0.002
    for _ in range(30):  # being asked for readings is no sign of a controller
        (reply,) = host.send(Kind.SAMPLE)
    assert host.qube.off_at - written_at == pytest.approx(0.0505, abs=0.001)
    assert (reply.state, host.qube.blue) == (State.TIMED_OUT, 1)
    host.send(Kind.DRIVE, 100)
    assert host.qube.is_off
    host.send(Kind.ENABLE)
    assert (host.qube.enabled, host.qube.volts) == (1, 0)


def test_the_time_out_holds_while_the_boards_clock_wraps(plug_in_bridge):
    host = Host(plug_in_bridge(disk=1))
    host.bridge.pass_time(1.97)
    host.power(100)
    assert host.bridge.volts_after(0.04)
    assert not host.bridge.volts_after(0.012)


@pytest.mark.parametrize("flood", [b"\0", b"\xff", b"\xa5", request(Kind.DRIVE, 1, 300)])
def test_no_flood_drives_the_motor_or_holds_up_the_time_out(host, flood):
    host.power(50)
    host.put(flood * (3000 // len(flood)))
    assert host.bridge.duties == [0, 50]
    assert host.qube.is_off


def test_a_reset_turns_off_what_was_on_and_needs_a_new_greeting(host):
    host.power(100)
    host.bridge.reset(0.0)
    assert not host.bridge.volts_after(0.001)
    assert host.send(Kind.ENABLE)[0].state == State.RESTARTED
    host.send(Kind.DRIVE, 100)
    assert host.qube.is_off


def test_old_frames_are_ignored_also_where_the_count_wraps(host):
    host.sequence = 0xFFFF - 4
    host.power(10)
    old, new = host.frame(Kind.DRIVE, 20), host.frame(Kind.DRIVE, 30)
    host.put(new + old + new)
    assert host.bridge.duties == [0, 10, 30]


def test_it_forwards_fault_and_stall(host):
    host.power(10)
    for bit, name in ((1, "fault_at"), (3, "warning_at"), (7, "stall_at")):
        setattr(host.qube, name, 0.0)
        assert host.send(Kind.SAMPLE)[0].flags == bit


def test_a_failing_supply_cuts_the_motor_within_a_millisecond(plug_in_bridge):
    host = Host(plug_in_bridge("uno", disk=1))
    host.power(100)
    host.bridge.supply(4.6)
    assert host.bridge.volts_after(0.01)
    host.bridge.supply(4.2)
    assert not host.bridge.volts_after(0.001)
    assert host.send(Kind.ENABLE)[0].state == State.LOW_SUPPLY


@pytest.mark.parametrize(("board", "frames"), [("host", 10_000), ("uno", 500)])
@pytest.mark.parametrize("rate", [0.003, 0.03, 0.3])
def test_damaged_bytes_never_give_a_voltage_that_was_not_commanded(plug_in_bridge, board, frames, rate):
    host, generator = Host(plug_in_bridge(board, disk=1)), random.Random(rate)
    damaged = duty = 0
    for index in range(frames):
        if index % 15 == 0:
            host.power(0)
        before, previous, duty = host.qube.volts, duty, generator.randint(-417, 417)
        frame = host.frame(Kind.DRIVE, duty)
        host.bridge.duties.clear()
        host.put(arrived := corrupt(frame, rate, generator))
        # The previous frame, if it lost its last byte, may by chance be completed by this one's first.
        assert set(host.bridge.duties) <= {previous, duty}
        assert host.qube.volts in (before, previous * 0.024, duty * 0.024)
        assert frame not in arrived or host.qube.volts == duty * 0.024  # whatever came before it
        damaged += frame not in arrived
    assert damaged > rate * frames


def test_damaged_replies_are_never_believed_and_whole_ones_never_lost(plug_in_bridge):
    host, generator, finder = Host(plug_in_bridge(disk=1)), random.Random(0), ReplyFinder()
    found = 0
    for _ in range(3000):
        host.bridge.put(host.frame(Kind.SAMPLE))
        host.bridge.pass_time(0.002)
        frame = host.bridge.take()
        assert len(frame) == REPLY_SIZE
        arrived, cut = corrupt(frame, 0.03, generator), generator.randrange(REPLY_SIZE)
        replies = finder.feed(arrived[:cut]) + finder.feed(arrived[cut:])
        if frame in arrived:
            assert replies[-1:] == ReplyFinder().feed(frame)
        assert all(host.sequence - reply.sequence in (0, 1) and reply.module == 777 for reply in replies)
        found += len(replies)
    assert 1000 < found < 2000
