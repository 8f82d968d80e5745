import json
import signal

import numpy as np
import pytest
import zmq
from parts import qube, until

import qube_rt
from qube_rt.rt_core.registry import live_runs


def test_slow_dead_and_many_subscribers_cost_the_log_nothing(start):
    process = start("run", "--period", "0.002", "--duration", "inf", "--log", "run.mcap")
    frozen, doomed = start("watch", "--json"), start("watch", "--json")
    for watcher, fate in ((frozen, signal.SIGSTOP), (doomed, signal.SIGKILL)):
        watcher.stdout.readline()
        watcher.send_signal(fate)
    idle = [qube_rt.Client() for _ in range(20)]
    with qube_rt.Client() as client:
        messages = [client.receive(30) for _ in range(1500)]
        client.stop()
        messages += client
    process.communicate(timeout=60)
    for other in idle:
        other.close()
    run = qube_rt.load("run.mcap")
    ticks = run.all_ticks
    assert np.array_equal(np.round(np.diff(ticks["t"]) / 0.002) - 1, ticks["missed"][1:])
    heard = [data for topic, data in messages if topic == "tick"]
    assert [data["u"] for data in heard] == ticks["u"][[data["seq"] for data in heard]].tolist()
    assert next(data for topic, data in messages if topic == "run")["columns"] == list(run.header.columns)
    assert [data["cause"] for topic, data in messages if topic == "event"] == ["stop_command", None]
    assert not live_runs()


def test_two_runs_at_once_do_not_collide(start):
    processes = [start("run", "--duration", "inf", "--json") for _ in range(2)]
    until(lambda: len(live_runs()) == 2)
    ambiguous = qube("ctl", "stop")
    assert ambiguous.returncode == 2
    for run in live_runs():
        assert run.bus in ambiguous.stderr
        assert qube("ctl", "stop", run.bus).returncode == 0
    logs = {json.loads(process.communicate(timeout=60)[0])["log"] for process in processes}
    assert [qube_rt.load(log).summary.cause for log in logs] == ["stop_command"] * 2


def test_junk_commands_are_refused_and_a_watcher_ends_with_a_killed_run(start):
    process = start("run", "--duration", "inf")
    (run,) = until(live_runs)
    with zmq.Context() as context, context.socket(zmq.REQ) as request:
        request.connect(run.commands)
        for junk in (b"", b"\xff", b'"\xff"', b"[" * 1000, b'{"command": "faster"}'):
            request.send(junk)
            assert request.poll(30_000)
            assert request.recv_json() == {"ok": False}
    watcher = start("watch")
    assert "control" in watcher.stdout.readline()
    process.kill()
    assert watcher.wait(30) == 1


@pytest.mark.parametrize("address", ["tcp://*:5555", "tcp://0.0.0.0:5555", "ipc://bus", 70000])
def test_the_bus_stays_on_loopback(address):
    with pytest.raises(qube_rt.InputError, match="loopback"):
        qube_rt.run(fast=True, bus=address)
