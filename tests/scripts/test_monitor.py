"""The page, in headless Chromium."""

import os
import re
import shutil
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import psutil
import pytest
from parts import itself, until, url_from
from playwright.sync_api import expect, sync_playwright

import qube_rt
from qube_rt.rt_core.bus.discovery import live_runs

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
PLOTTED = "getElement(document.querySelector('.plots > *')).chart.getOption().series"
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")
expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    """It fails the test on a script error, or a request that leaves this machine."""
    faults = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"]
        )
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on(
            "request",
            lambda request: (
                re.match(r"http://127\.0\.0\.1:|data:", request.url) or faults.append(request.url)
            ),
        )
        yield page
        browser.close()
    assert not faults


def newest_time(page):
    page.wait_for_function(f"() => {{ try {{ return {PLOTTED}[1].data.length > 1 }} catch {{}} }}")
    return page.evaluate(f"{PLOTTED}[1].data.at(-1)[0]")


def choose(page, menu, option):
    page.locator(".q-select", has_text=menu).click()
    page.get_by_role("option", name=option, exact=True).click()


def test_see_a_run_move_change_a_gain_switch_and_stop(start, page):
    options = ("--duration", "inf", "--monitor", "--offer", "lqr", "--log", "run.mcap")
    process = start("run", *options, env=os.environ | {"BROWSER": "true"})
    page.goto(url_from(process.stderr))
    expect(page.locator(".badge")).to_have_text("Live")
    first, drawing = newest_time(page), page.locator(".rig svg").inner_html()
    page.get_by_label("Reference (rad)").fill("sine:0.3,0.5")
    page.keyboard.press("Enter")
    until(lambda: newest_time(page) > first + 0.5 and page.locator(".rig svg").inner_html() != drawing)
    page.get_by_label("K", exact=True).fill("1, <b>2</b>")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not a valid command")
    page.get_by_label("K", exact=True).fill("-2 35 -1.5 3")
    page.keyboard.press("Enter")
    expect(page.get_by_label("K", exact=True)).to_have_value("-2, 35, -1.5, 3")
    choose(page, "Signals", "energy")
    page.keyboard.press("Escape")
    page.wait_for_function(f"() => {{ try {{ return {PLOTTED}[4].data.length > 1 }} catch {{}} }}")
    choose(page, "Controller", "lqr")
    expect(page.get_by_label("pump")).to_have_count(0)
    helpers = psutil.Process(process.pid).children()
    page.get_by_role("button", name="STOP").click()
    assert process.wait(60) == 0
    assert not any(helper.is_running() for helper in helpers)
    run = qube_rt.load("run.mcap")
    details = [event.detail for event in run.events if event.command]
    assert details == ["reference sine:0.3,0.5", "set K=[-2.0, 35.0, -1.5, 3.0]", "switch to lqr"]
    assert run.summary.cause == "stop_command"


def test_it_finds_runs_shows_stale_data_and_follows_the_next(start, page):
    page.set_viewport_size({"width": 390, "height": 844})
    page.goto(url_from(start("monitor", "--no-browser", "--port", "0").stdout))
    expect(page.locator(".badge")).to_have_text("No run")
    expect(page.get_by_role("button", name="STOP")).to_be_disabled()
    process = start("run", "--duration", "inf", "--rig", "sim:link")
    expect(page.locator(".badge")).to_have_text("Live")
    itself(process).suspend()
    expect(page.locator(".badge")).to_contain_text("Stale")
    itself(process).resume()
    expect(page.locator(".badge")).to_have_text("Live")
    process.kill()
    expect(page.locator(".badge")).to_contain_text("Lost")
    process = start("run", "--duration", "inf", "--rig", "sim:disk")
    expect(page.locator(".badge")).to_have_text("Live")
    page.mouse.wheel(0, 2000)
    expect(page.get_by_role("button", name="STOP")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    other = start("run", "--duration", "inf", "--rig", "sim:link")
    bus = until(lambda: next((run.bus for run in live_runs() if run.pid == other.pid), None))
    page.locator(".runs").click()
    expect(page.get_by_role("option", name=bus.rpartition(":")[2])).to_be_visible()
    page.keyboard.press("Escape")
    page.get_by_role("button", name="STOP").click()
    assert (process.wait(60), other.poll()) == (0, None)
    expect(page.get_by_role("button", name="STOP ALL")).to_be_enabled()
    expect(page.locator(".badge")).to_have_text("Ended")
    page.get_by_role("button", name="STOP ALL").click()
    assert (other.wait(60), live_runs()) == (0, [])


def test_it_plays_a_log_reconnects_and_answers_no_other_site(start, page):
    name = "<img src=x onerror=alert(1)>.mcap"
    qube_rt.run(duration=600, fast=True, log=name)
    server = start("monitor", name, "--no-browser", "--port", "0")
    url = url_from(server.stdout)
    port = int(url.rpartition(":")[2])
    page.goto(url)
    expect(page.locator(".runs")).to_contain_text(name)
    first = newest_time(page)
    until(lambda: newest_time(page) > first)
    page.get_by_label("Play or pause").click()
    page.get_by_role("slider").first.click()  # its middle
    until(lambda: 290 < newest_time(page) < 310)

    server.kill()
    expect(page.locator(".cards")).to_have_css("opacity", "0.4")
    start("monitor", name, "--no-browser", "--port", port)
    expect(page.locator(".cards")).to_have_css("opacity", "1")

    opens = """port => new Promise(done => {
        const socket = new WebSocket(`ws://127.0.0.1:${port}/_nicegui_ws/socket.io/?EIO=4&transport=websocket`);
        socket.onopen = () => done(true); socket.onerror = () => done(false) })"""
    assert page.evaluate(opens, port)
    with HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as other_site:
        threading.Thread(target=other_site.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other_site.server_port}")
        assert not page.evaluate(opens, port)
        page.set_content(f'<iframe src="{url}"></iframe>')
        assert "STOP" not in page.frames[1].content()
        other_site.shutdown()
