"""The monitor's server, with no browser."""

import sys
from http.client import HTTPConnection

import pytest
from parts import itself, press_ctrl_c, qube, until, url_from

import qube_rt


def get(url, headers=None):
    connection = HTTPConnection(url.removeprefix("http://"), timeout=120)
    connection.request("GET", "/", headers=headers or {})
    response = connection.getresponse()
    return response.status, response.read().decode()


def test_it_serves_a_log_to_its_own_page_alone_and_ends_on_ctrl_c(start):
    qube_rt.run(duration=1, fast=True, log="β.mcap")
    server = start("monitor", "β.mcap", "--no-browser", "--port", "0")
    url = url_from(server.stdout)
    status, page = get(url)
    assert (status, "STOP" in page) == (200, True)
    port = url.rpartition(":")[2]
    for headers in (
        {"Host": f"rebound.example:{port}"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ):
        assert get(url, headers)[0] == 403
    assert "is taken" in qube("monitor", "--no-browser", "--port", port).stderr
    press_ctrl_c(server)
    assert "Traceback" not in server.communicate(timeout=60)[1]


def test_a_runs_own_server_ends_with_it(start, monkeypatch):
    monkeypatch.setenv("BROWSER", '"{}" -c "" %s'.format(sys.executable.replace("\\", "/")))
    process = start("run", "--duration", "inf", "--monitor")
    assert get(url_from(process.stderr))[0] == 200
    helpers = itself(process).children(recursive=True)
    assert qube("ctl", "stop").returncode == 0
    assert process.wait(60) == 0
    until(lambda: not any(each.is_running() and each.status() != "zombie" for each in helpers))


def test_a_bad_source_or_a_fast_run_is_refused():
    assert "no such file" in qube("monitor", "missing.mcap").stderr
    with pytest.raises(qube_rt.InputError, match="real time"):
        qube_rt.run(fast=True, monitor=True)
