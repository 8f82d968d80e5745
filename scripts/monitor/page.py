"""One open page: which source it shows, its state, and STOP."""

import asyncio
import math
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from nicegui import ui

from qube_rt.rt_core.errors import QubeError
from qube_rt.rt_core.plant import Array
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.safety.machine import Mode
from qube_rt.scripts.monitor.controls import Controls
from qube_rt.scripts.monitor.drawing import rig_svg
from qube_rt.scripts.monitor.scope import Scope
from qube_rt.scripts.monitor.sources import LiveSource, LogSource, Sources

# Seconds between frames; frames between plots; seconds between searches for runs.
FRAME, PLOT_EVERY, SEARCH = 0.04, 3, 0.5
EVENTS_SHOWN = 6
MODES = {Mode.CONTROL: "Controlling", Mode.BRAKING: "Braking", Mode.OFF: "Motor off"}
FIGURES = ("Safety", "Motor heat", "Missed ticks", "Wake-up, worst", "Read to write, worst", "Loop")
_stopper = ThreadPoolExecutor(8)  # so that a stop waits behind no other command


class Page:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._source: LiveSource | LogSource | None = None
        self._choices: dict[str, LiveSource | Path] = {}
        self._live: list[LiveSource] = []
        self._older: list[LiveSource] = []  # runs that were live at the same time as the one shown
        self._frames, self._played_at, self._playing = 0, 0.0, False
        self._events_shown: object = None
        with ui.element("header").classes("banner"):
            ui.label("qube-rt").classes("brand")
            self._menu = ui.select({}, label="Run", on_change=self._choose).props(
                "dense outlined options-dense"
            )
            self._menu.classes("runs")
            self._badge = ui.label().classes("badge").props("role=status")
            self._stop = ui.button("STOP", color="negative", on_click=self._stop_run).props("unelevated")
            self._stop.classes("stop")
        self._empty = ui.label("No run is live. Start one with “qube run”, or pick a log.").classes("empty")
        with ui.element("main").classes("cards") as self._cards:
            self._lay_out_cards()
        self._search()
        ui.timer(SEARCH, self._search)
        ui.timer(FRAME, self._refresh)

    def _lay_out_cards(self) -> None:
        with ui.element().classes("side"):
            with ui.element("section").classes("card rig"):
                self._rig = ui.html(sanitize=False)
                self._readout = ui.label().classes("readout")
            with ui.element("section").classes("card state"), ui.element().classes("figures"):
                self._figures = {}
                for name in FIGURES:
                    ui.label(name).classes("name")
                    self._figures[name] = ui.label().classes("value")
            with ui.element("section").classes("card history"):
                ui.label("Events").classes("hint")
                self._events = ui.element().classes("events")
        with ui.element("section").classes("card scope"):
            with ui.element().classes("bar player") as self._player:
                self._play = ui.button(
                    icon="play_arrow", on_click=lambda: self._set_playing(not self._playing)
                )
                self._play.props('round unelevated dense aria-label="Play or pause"')
                self._slider = ui.slider(min=0, max=1, step=0.01, value=0).props('aria-label="Time"')
                self._slider.on("pan", lambda: self._set_playing(False))
                self._clock = ui.label().classes("clock")
            self._scope = Scope()
        with ui.element("section").classes("card steer"):
            self._controls = Controls()

    def _search(self) -> None:
        """Update the menu of runs and logs. Once the run that is shown has gone, follow the next to start."""
        self._live = self._sources.live()
        current = self._source
        if isinstance(current, LiveSource) and not current.gone:
            self._older = self._live
        newer = [run for run in self._live if run not in self._older]
        runs = [current, *self._live] if isinstance(current, LiveSource) and current.gone else self._live
        choices: dict[str, LiveSource | Path] = {f"live {id(run)}": run for run in runs}
        choices |= {str(path): path for path in self._sources.logs()}
        if isinstance(current, LogSource) and self._menu.value in self._choices:
            choices.setdefault(self._menu.value, self._choices[self._menu.value])
        if list(choices) != list(self._choices):
            self._choices = choices
            labels = {
                key: each.name if isinstance(each, Path) else each.title for key, each in choices.items()
            }
            self._menu.set_options(labels)
        if self._menu.value is None and self._sources.first:
            self._menu.value = str(self._sources.first)
        elif newer and (self._menu.value is None or (isinstance(current, LiveSource) and current.gone)):
            self._menu.value = f"live {id(newer[-1])}"

    async def _choose(self) -> None:
        key = self._menu.value
        choice, self._source = self._choices.get(key), None
        if not isinstance(choice, Path):
            self._source = choice
            return
        try:
            log = await asyncio.to_thread(LogSource, choice)
        except (QubeError, OSError) as error:
            ui.notify(str(error), type="negative", multi_line=True)
            return
        if self._menu.value == key:
            self._source, self._slider.props["max"] = log, log.end
            self._slider.set_value(0.0)
            self._slider.update()
            self._set_playing(True)

    def _set_playing(self, playing: bool) -> None:
        self._playing, self._played_at = playing, time.monotonic()
        self._play.set_icon("pause" if playing else "play_arrow")
        if playing and isinstance(self._source, LogSource) and self._slider.value >= self._source.end:
            self._slider.set_value(0.0)

    @property
    def _stoppable(self) -> list[LiveSource]:
        """The runs that STOP acts on: the one shown or, while a log or an ended run is shown, every live one."""
        shown = [run for run in self._live if run is self._source]
        return [run for run in shown or self._live if run.client.may_command]

    async def _stop_run(self) -> None:
        stops = [asyncio.wrap_future(_stopper.submit(run.client.stop)) for run in self._stoppable]
        for error in await asyncio.gather(*stops, return_exceptions=True):
            if error:
                ui.notify(
                    f"STOP failed: {error}", type="negative", multi_line=True, timeout=0, close_button=True
                )

    async def _refresh(self) -> None:
        source, self._frames = self._source, self._frames + 1
        if isinstance(source, LogSource):
            self._advance(source)
        full_redraw = self._frames % PLOT_EVERY == 1
        window = source.window(self._scope.span if full_redraw else 0.0) if source else {}
        self._stop.set_enabled(bool(self._stoppable))
        self._stop.text = "STOP ALL" if self._stoppable and source not in self._live else "STOP"
        self._empty.set_visibility(not source and not self._live)
        self._cards.set_visibility(bool(window))
        self._player.set_visibility(isinstance(source, LogSource))
        tick = {name: float(column[-1]) for name, column in window.items()}
        self._show_badge(tick)
        if not source or not window:
            return
        self._rig.content = rig_svg(PLANTS[source.about["plant"]], tick)
        if full_redraw:
            self._show(source, window, tick)
            with suppress(TimeoutError):  # a slow browser gets fewer frames, not older ones
                await ui.run_javascript("0", timeout=5)

    def _advance(self, log: LogSource) -> None:
        if self._playing:
            now, before = time.monotonic(), self._played_at
            self._played_at = now
            self._slider.set_value(min(log.end, self._slider.value + now - before))
            if self._slider.value >= log.end:
                self._set_playing(False)
        log.at = self._slider.value
        self._clock.text = f"{log.at:.2f} / {log.end:.2f} s"

    def _show_badge(self, tick: Mapping[str, float]) -> None:
        source, kind, text = self._source, "idle", "No run"
        if isinstance(source, LogSource):
            text = "Log"
        elif source:
            if source.events and source.events[-1].kind == "end":
                kind, text = "ended", "Ended"
            elif source.gone:
                kind, text = "bad", "Lost: the run vanished"
            elif not tick:
                text = "Waiting for data"
            elif silence := source.silence:
                kind, text = "bad", f"Stale: no data for {silence:.0f} s"
            else:
                kind, text = "good", "Live"
        self._badge.set_text(text)
        self._badge.classes(replace=f"badge {kind}")
        self._cards.classes(**{"add" if kind == "bad" else "remove": "stale"})

    def _show(
        self, source: LiveSource | LogSource, window: Mapping[str, Array], tick: Mapping[str, float]
    ) -> None:
        about = source.about
        plant, events = PLANTS[about["plant"]], list(source.events)
        self._scope.offer(plant, about["columns"])
        self._scope.draw(window)
        self._controls.show(
            source.client if isinstance(source, LiveSource) and not source.gone else None, about
        )
        self._readout.text = "   ".join(f"{name} {tick[name]:+.3f}" for name in (*plant.joints, "u"))
        mode, causes = Mode(int(tick["mode"])), [event.cause for event in events if event.cause]
        cause = causes[-1] if causes and mode is not Mode.CONTROL else None
        timed = about["clock"] != "virtual"
        values = (
            MODES[mode] + (f": {cause.replace('_', ' ')}" if cause else ""),
            f"{tick['heat']:.0%} of its limit" if math.isfinite(tick["heat"]) else "–",
            f"{source.missed:,}",
            *(f"{np.max(window[name]) * 1e6:,.0f} µs" if timed else "–" for name in ("lateness", "busy")),
            f"{about['period'] * 1e3:g} ms, {about['driver']}",
        )
        for label, value in zip(self._figures.values(), values, strict=True):
            label.text = value
        tone = "good" if mode is Mode.CONTROL else "" if cause and cause.asked_for else "bad"
        self._figures["Safety"].classes(replace=f"value {tone}")
        if events != self._events_shown:
            self._events_shown = events
            self._events.clear()
            with self._events:
                for event in reversed(events[-EVENTS_SHOWN:]):
                    words = [] if event.command else [(event.cause or event.kind).replace("_", " ")]
                    ui.label(f"{event.t:.2f} s").classes("name")
                    ui.label(": ".join(filter(None, [*words, event.detail])))
