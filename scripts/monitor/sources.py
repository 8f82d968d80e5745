"""What the page can show: live runs, heard on the bus, and logs."""

import math
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from qube_rt.rt_core.bus.addresses import loopback_address
from qube_rt.rt_core.bus.client import Client
from qube_rt.rt_core.bus.discovery import LiveRun, live_runs
from qube_rt.rt_core.episode import LOG_FOLDER
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.files import as_path
from qube_rt.rt_core.log.reader import load
from qube_rt.rt_core.log.recorder import Event
from qube_rt.rt_core.mechanism.own import recorded_plant
from qube_rt.rt_core.plant import Array

MAX_SPAN = 60.0  # s that a live run's plots reach back
MAX_EVENTS, MAX_LOGS = 50, 20
STALE_AFTER = 0.5  # s, or three periods


class LiveSource:
    """A live run, whose last minute a thread buffers. `about` is its newest `run` message, or empty before one."""

    def __init__(self, client: Client, title: str) -> None:
        self.client, self.title = client, title
        self.about: dict[str, Any] = {}
        self.events: deque[Event] = deque(maxlen=MAX_EVENTS)
        self.missed, self.gone = 0, False
        self._rows, self._count, self._heard_at = np.empty((0, 0)), 0, -math.inf
        self._lock = threading.Lock()
        threading.Thread(target=self._listen, daemon=True).start()

    @property
    def silence(self) -> float:
        """Seconds since the last tick, or 0 while the data is fresh."""
        age = time.monotonic() - self._heard_at
        return age if age > max(STALE_AFTER, 3 * self.about.get("period", 0)) else 0.0

    def window(self, span: float) -> dict[str, Array]:
        with self._lock:
            rows = self._rows[: self._count]
            if not len(rows):
                return {}
            rows = rows[np.searchsorted(rows[:, 0], rows[-1, 0] - span) :].copy()
            return dict(zip(self.about["columns"], rows.T, strict=True))

    def _listen(self) -> None:
        while (message := self.client.receive(0.2)) or not self.gone:
            with self._lock:
                if message:
                    self._take(*message)
        self.client.close()

    def _take(self, topic: str, data: dict[str, Any]) -> None:
        if topic == "event":
            self.events.append(msgspec.convert(data, Event))
        elif topic == "run" and recorded_plant(data["plant"], data.get("outline")):
            if data["started"] != self.about.get("started") or data["columns"] != self.about.get("columns"):
                self._rows = np.empty((2 * math.ceil(MAX_SPAN / data["period"]), len(data["columns"])))
                self._count = self.missed = 0
                if self.about:
                    self.events.clear()
            self.about, self.missed = data, data.get("missed", self.missed)
        elif self.about and data.keys() >= set(self.about["columns"]):
            if self._count and data["t"] < self._rows[self._count - 1, 0]:  # a new episode
                self._count = 0
            if self._count == len(self._rows):
                self._count //= 2
                self._rows[: self._count] = self._rows[self._count :]
            self._rows[self._count] = [data[name] for name in self.about["columns"]]
            self._count, self._heard_at = self._count + 1, time.monotonic()
            self.missed += data["missed"]


class LogSource:
    """A log that is being played. `at` is the playback time."""

    def __init__(self, path: Path) -> None:
        run = load(path)
        if not len(run.all_ticks["t"]):
            raise InputError(f"{path} holds no ticks: the run ended before its first ({run.summary.cause})")
        self._ticks, self._events, self._header = run.all_ticks, run.events, run.header
        self._missed = self._ticks["missed"].cumsum()
        self.at, self.end = 0.0, float(self._ticks["t"][-1])

    @property
    def events(self) -> Sequence[Event]:
        return [event for event in self._events if event.t <= self.at][-MAX_EVENTS:]

    @property
    def about(self) -> dict[str, Any]:
        name, header = self._header.controller.get("name"), self._header
        for event in self._events:
            name = event.command.get("controller", name) if event.command and event.t < self.at else name
        about = {field: getattr(header, field) for field in ("plant", "period", "columns", "clock", "driver")}
        return about | {"controller": name}

    @property
    def missed(self) -> int:
        return int(self._missed[self._index(self.at)])

    def window(self, span: float) -> dict[str, Array]:
        rows = slice(self._index(self.at - span), self._index(self.at) + 1)
        return {name: column[rows] for name, column in self._ticks.items()}

    def _index(self, t: float) -> int:
        return max(0, int(np.searchsorted(self._ticks["t"], t + 1e-9)) - 1)


class Sources:
    """The runs and logs that a monitor offers: with no `source`, this machine's runs and the logs under ./runs."""

    def __init__(self, source: str | None = None, key: Path | None = None) -> None:
        self.first: Path | None = None
        self._only: str | None = None
        self._remote: LiveSource | None = None
        self._local: dict[LiveRun, LiveSource] = {}
        if key:
            self._remote = LiveSource(Client(source, key=key), str(source))
        elif source and (as_path(source).exists() or not source.rpartition(":")[2].isdigit()):
            self.first = as_path(source)
            LogSource(self.first)  # a bad one is refused now, not on the page
        elif source:
            self._only = loopback_address(source)

    def live(self) -> list[LiveSource]:
        if self._remote:
            return [self._remote]
        runs = [run for run in live_runs() if self._only in (None, run.bus)]
        for run in set(self._local) - set(runs):
            self._local.pop(run).gone = True
        for run in runs:
            if run not in self._local:
                with suppress(InputError):  # it may end while we look
                    self._local[run] = LiveSource(
                        Client(run.bus), f"{run.title}, port {run.bus.rpartition(':')[2]}"
                    )
        return list(self._local.values())

    def logs(self) -> list[Path]:
        found = sorted(LOG_FOLDER.glob("*.mcap"), reverse=True)[:MAX_LOGS]
        return list(dict.fromkeys([self.first, *found] if self.first else found))
