"""The controller menu, the reference and the parameter fields."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

from nicegui import ui

from qube_rt.rt_core.bus.client import Client
from qube_rt.rt_core.errors import QubeError
from qube_rt.rt_core.registry import PLANTS
from qube_rt.scripts.options import parse_value, value_text

FIELD = "dense outlined"


class Controls:
    """The controls show the values that the run reports. A field that is being edited is left alone."""

    def __init__(self) -> None:
        self._frame = ui.element().classes("controls")
        self._client: Client | None = None
        self._layout: object = ()
        self._shown: dict[str, str] = {}
        self._fields: dict[str, ui.input] = {}

    def show(self, client: Client | None, about: Mapping[str, Any]) -> None:
        """`client` is None when there is no live run to command."""
        self._client, self._about = client, about
        steerable = bool(client and client.may_command and "offered" in about)
        layout = (
            steerable,
            about.get("plant"),
            about.get("controller"),
            about.get("offered"),
            list(about.get("parameters", ())),
        )
        if layout != self._layout:
            self._layout = layout
            self._build(steerable)
        if "offered" in about:
            texts = {name: value_text(value) for name, value in about["parameters"].items()}
            for name, text in (texts | {"": about["reference"]}).items():
                if self._shown.get(name) != text:
                    field, before = self._fields[name], self._shown.get(name, "")
                    field.value = text if field.value == before else field.value
                    self._shown[name] = text

    def _build(self, steerable: bool) -> None:
        about = self._about
        self._frame.clear()
        self._shown, self._fields = {}, {}
        with self._frame:
            if "offered" not in about:
                ui.label("Controller").classes("hint")
                ui.label(about.get("controller") or "–").classes("in-charge")
                return
            menu: ui.select = ui.select(
                about["offered"],
                value=about["controller"],
                label="Controller",
                on_change=lambda: self._switch(menu),
            )
            menu.props(f"{FIELD} options-dense").classes("wide").set_enabled(steerable)
            self._field(
                "", PLANTS[about["plant"]].labelled("Reference", "reference"), "wide", steerable
            ).props('placeholder="0.5, square:0.5,0.25, sine:…"')
            for name, value in about["parameters"].items():
                self._field(name, name, "wide" if isinstance(value, list) else "narrow", steerable)
            ui.label("Enter applies a value." if steerable else "Shown only.").classes("hint wide")
            if about["nudge"]:
                for label, sign in (("Push −", -1), ("Push +", 1)):
                    button = ui.button(
                        label,
                        on_click=lambda sign=sign: self._send(
                            lambda client: client.push(sign * about["nudge"])
                        ),
                    )
                    button.props("outline no-caps").classes("narrow").set_enabled(steerable)

    def _field(self, name: str, label: str, width: str, enabled: bool) -> ui.input:
        async def apply() -> None:
            text = str(field.value)
            done = await self._send(
                lambda client: client.set(**{name: parse_value(text)}) if name else client.set_reference(text)
            )
            if done and field.value == text:
                field.value = self._shown.get(name, "")  # from here on it follows the run again

        self._fields[name] = field = ui.input(label, value="").props(FIELD).classes(width)
        field.on("keydown.enter", apply).set_enabled(enabled)
        field.on("blur", lambda: field.set_value(self._shown.get(name, "")))
        return field

    async def _switch(self, menu: ui.select) -> None:
        name = menu.value
        if name != self._about["controller"] and not await self._send(lambda client: client.switch(name)):
            menu.value = self._about["controller"]

    async def _send(self, command: Callable[[Client], None]) -> bool:
        try:
            if self._client:
                await asyncio.to_thread(command, self._client)
        except QubeError as error:
            with self._frame:
                ui.notify(str(error), type="negative", multi_line=True)
            return False
        return bool(self._client)
