import json
import socket
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
import zmq
from parts import WINDOWS, free_ports, itself, qube, until

import qube_rt
from qube_rt.rt_core.bus.discovery import live_runs
from qube_rt.rt_core.bus.keys import load_key
from qube_rt.rt_core.bus.publisher import Bus
from qube_rt.rt_core.protocols import Setup


def test_slow_dead_and_many_subscribers_cost_the_log_nothing(start):
    process = start("run", "--period", "0.002", "--duration", "inf", "--log", "run.mcap")
    frozen, doomed = start("watch", "--json"), start("watch", "--json")
    for watcher, fate in ((frozen, psutil.Process.suspend), (doomed, psutil.Process.kill)):
        watcher.stdout.readline()
        fate(itself(watcher))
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
            assert request.recv_json()["error"].startswith("not a valid command")
    watcher = start("watch")
    assert "control" in watcher.stdout.readline()
    process.kill()
    assert watcher.wait(30) == 1


@pytest.mark.parametrize("address", ["tcp://*:5555", "tcp://0.0.0.0:5555", "ipc://bus", 70000])
def test_the_bus_stays_on_loopback(address):
    with pytest.raises(qube_rt.InputError, match="loopback"):
        qube_rt.run(fast=True, bus=address)


def test_ctl_steers_a_run_whose_log_then_replays(start):
    process = start("run", "--duration", "inf", "--log", "run.mcap")
    with qube_rt.Client(wait=60) as client:
        assert client.status()["offered"] == ["swingup", "lqr"]
        for words in (["reference", "-0.2"], ["set", "R=2", "pump=500"], ["push"], ["switch", "lqr"]):
            assert qube("ctl", *words).returncode == 0
        client.set(K=np.array([-2, 35, -1.5, 3]))
        assert json.loads(qube("ctl", "status", "--json").stdout)["parameters"]["K"] == [-2, 35, -1.5, 3]
        refused = qube("ctl", "switch", "ddpg")
        assert (refused.returncode, "--offer" in refused.stderr) == (2, True)
        for bad in (
            lambda: client.push(float("nan")),
            lambda: client.set(K=[0.123456789] * 9000),
            lambda: client.set(R=print),
        ):
            with pytest.raises(qube_rt.InputError):
                bad()
        client.stop()
    assert process.wait(60) == 0
    commands = [event.command for event in qube_rt.load("run.mcap").events if event.command]
    assert [command["command"] for command in commands] == ["reference", "set", "push", "switch", "set"]
    assert len(commands[1]["designed"]["K"]) == 4
    assert qube("replay", "run.mcap").returncode == 0


def test_stop_passes_a_flood_and_is_answered_by_the_last_controlled_tick(start):
    process = start("run", "--duration", "inf", "--period", "0.2", "--rig", "sim:link", "--log", "run.mcap")
    with qube_rt.Client(wait=60) as client, zmq.Context() as context, context.socket(zmq.DEALER) as flood:
        client.status()
        flood.linger = 0
        flood.connect(live_runs()[0].commands)
        for count in range(60):
            flood.send_json({"command": "reference", "spec": count / 100})
        assert flood.poll(30_000)
        client.stop()
    assert process.wait(60) == 0
    run = qube_rt.load("run.mcap")
    assert run.summary.cause == "stop_command"
    assert sum(bool(event.command) for event in run.events) < 20  # of the 32 that were waiting


def test_a_web_pages_request_is_no_command(start):
    process = start("run", "--duration", "inf", "--log", "run.mcap")
    with qube_rt.Client(wait=60) as client:
        client.status()
        stop = b'{"command":"stop"}'
        # Read as ZeroMQ's oldest protocol, "P" is the length of a first frame, and the stop is a second one.
        request = b"POST /".ljust(81, b"a") + bytes([len(stop) + 1, 0]) + stop
        with socket.create_connection(("127.0.0.1", int(live_runs()[0].commands.rpartition(":")[2]))) as page:
            page.sendall(request)
            time.sleep(0.3)
        client.set_reference(0.1)
    assert process.poll() is None


def test_a_run_that_is_stopped_while_it_prepares_never_ticks(start, tmp_path):
    slow = "import os\nclass Slow:\n  def prepare(self, setup):\n    while not os.path.exists('go'): pass\n"
    (tmp_path / "slow.py").write_text(slow + "  def reset(self): pass\n  def step(self, obs): return 1.0\n")
    process = start("run", "slow.py:Slow", "--json")
    with qube_rt.Client(wait=60) as client:
        client.stop()
        (tmp_path / "go").touch()
        summary = json.loads(process.communicate(timeout=60)[0])
        assert (summary["cause"], summary["ticks"]) == ("stop_command", 0)
        client.stop()
        with pytest.raises(qube_rt.InputError, match="has ended"):
            client.push()


def test_a_stop_holds_for_later_episodes():
    with closing(Bus("tcp://127.0.0.1:*", "a job")) as bus, qube_rt.Client() as client:
        with pytest.raises(qube_rt.InputError, match="not ticking"):
            client.set_reference(0.1)
        client.stop()
        run = qube_rt.run(duration=0.1, fast=True)
        for _ in range(2):
            assert bus.begin(run.header, Setup.of(qube_rt.make_rig(), 0.01), None).cause == "stop_command"
            bus.end()


def test_only_the_operators_key_commands_and_only_given_keys_watch(start, tmp_path):
    assert qube("keys", "--out", "keys").returncode == 0
    assert qube("keys", "--out", "keys").returncode == 2
    assert WINDOWS or (tmp_path / "keys/rig.key").stat().st_mode & 0o077 == 0
    strangers = json.loads(qube_rt.make_keys("others")["operator"].read_text())
    strangers["public"]["rig"] = load_key("keys/rig.key", "rig").public["rig"]
    (tmp_path / "stranger.key").write_text(json.dumps(strangers))
    (tmp_path / "promoted.key").write_text(json.dumps(promoted(tmp_path / "keys/watcher.key")))
    address = f"127.0.0.1:{free_ports()}"
    process = start(
        "run", "--duration", "inf", "--bus", address, "--key", "keys/rig.key", "--log", "run.mcap"
    )
    with qube_rt.Client(address, key="keys/watcher.key") as watcher:
        assert watcher.status(60)["controller"] == "swingup"
        with pytest.raises(qube_rt.InputError, match="watcher"):
            watcher.stop()
        with (
            qube_rt.Client(address, key="stranger.key") as stranger,
            zmq.Context() as context,
            context.socket(zmq.SUB) as plain,
        ):
            plain.subscribe(b"")
            plain.connect(f"tcp://{address}")
            for key in ("stranger.key", "promoted.key"):
                with qube_rt.Client(address, key=key) as client, pytest.raises(qube_rt.DeviceError):
                    client._command(0.5, command="stop")
            assert (stranger.receive(0), plain.poll(0)) == (None, 0)
        with qube_rt.Client(address, key="keys/operator.key") as operator:
            operator.set_reference(0.25)
            operator.stop()
        assert [data["kind"] for topic, data in watcher if topic == "event"][-3:] == [
            "command",
            "stop",
            "end",
        ]
    assert process.wait(60) == 0
    for file, words in (("keys/watcher.key", "rig.key"), ("run.mcap", "limit")):
        with pytest.raises(qube_rt.InputError, match=words):
            qube_rt.run(bus=address, key=file)


def test_the_documented_client_needs_only_pyzmq(start):
    page = (Path(__file__).parents[2] / "docs/live.md").read_text(encoding="utf-8")
    code = page.split("only pyzmq:")[1].split("```")[1].removeprefix("py")
    process = start("run", "--duration", "inf")
    until(live_runs)
    client = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert client.stdout.splitlines()[100:] == ["{'ok': True}"]
    assert process.wait(60) == 0


def promoted(path):
    """A watcher's key, edited to pass the client's own check."""
    key = json.loads(path.read_text())
    return key | {"role": "operator", "public": key["public"] | {"operator": key["public"]["watcher"]}}
