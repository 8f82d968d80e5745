"""Scrolling plots of the signals that the user picks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from nicegui import ui

from qube_rt.rt_core.log.decimation import decimate
from qube_rt.rt_core.plant import Array, Plant

MAX_PLOTS, MAX_POINTS = 8, 600
SPANS = (2, 5, 10, 30, 60)
PLOT_HEIGHT, GAP = 122, 36  # px
COLOURS = ("#2563eb", "#dc2626", "#0d9488", "#9333ea", "#ea580c", "#4d7c0f", "#be185d", "#475569")
GREY, FAINT = "#64748b", "#eef2f6"
# The ECharts options that all plots share.
HIDDEN = {"show": False}
AXIS = {"type": "value", "axisLine": HIDDEN, "axisTick": HIDDEN, "splitLine": {"lineStyle": {"color": FAINT}}}
VALUE_AXIS = AXIS | {"scale": True, "splitNumber": 3, "axisLabel": {"color": GREY}}
TIME_LABELS = {"showMinLabel": False, "showMaxLabel": False, "hideOverlap": True, "color": GREY}
GRID = {"height": PLOT_HEIGHT, "left": 54, "right": 8, "outerBoundsMode": "none"}
LINE = {"type": "line", "showSymbol": False, "silent": True}
REFERENCE = {"name": "reference", "color": GREY, "lineStyle": {"width": 1, "type": "dashed"}}


class Scope:
    def __init__(self) -> None:
        with ui.element().classes("bar"):
            self._picked = ui.select([], multiple=True, label="Signals", on_change=self._lay_out)
            self._picked.props(f"dense outlined use-chips options-dense max-values={MAX_PLOTS}").classes(
                "signals"
            )
            self._span = ui.select({span: f"{span} s" for span in SPANS}, value=10, label="Span")
            self._span.props("dense outlined options-dense").classes("span")
        self._frame = ui.element().classes("plots")
        self._plant: Plant | None = None
        self._chart: ui.echart | None = None
        self._drawn: object = None

    @property
    def span(self) -> float:
        return float(self._span.value)

    def offer(self, plant: Plant, columns: Sequence[str]) -> None:
        """List a run's columns in the menu. Signals that were picked stay picked, if this run has them."""
        names = list(columns[1:])
        if (plant, names) != (self._plant, self._picked.options):
            kept = [name for name in self._picked.value or () if name in names and plant == self._plant]
            self._plant = plant
            self._picked.set_options(names, value=kept or [*plant.joints, "u"])
            self._lay_out()

    def draw(self, window: Mapping[str, Array]) -> None:
        t = window["t"]
        if not self._chart or self._drawn == (drawn := (t[-1], len(t), self.span)):
            return
        self._drawn, options, end = drawn, self._chart.options, max(float(t[-1]), self.span)
        for axis in options["xAxis"]:
            axis.update(min=round(end - self.span, 3), max=round(end, 3))
        for series in options["series"]:
            series["data"] = (
                np.column_stack(decimate(t, window[series["name"]], MAX_POINTS)).round(7).tolist()
            )
        self._chart.update()

    def _lay_out(self) -> None:
        plant, names = self._plant, self._picked.value
        self._frame.clear()
        self._chart = self._drawn = None
        if not plant or not names:
            return
        options: dict[str, Any] = {part: [] for part in ("title", "grid", "xAxis", "yAxis", "series")}
        for index, name in enumerate(names):
            top, unit, colour = index * (PLOT_HEIGHT + GAP), plant.units.get(name), COLOURS[index]
            title, font = f"{name} ({unit})" if unit else name, {"fontSize": 13, "color": colour}
            labels = TIME_LABELS | {"show": name == names[-1], "formatter": "{value} s"}
            options["title"].append({"text": title, "top": top, "left": 48, "textStyle": font})
            options["grid"].append(GRID | {"top": top + GAP - 8})
            options["xAxis"].append(AXIS | {"gridIndex": index, "axisLabel": labels})
            options["yAxis"].append(VALUE_AXIS | {"gridIndex": index})
            line = LINE | {"xAxisIndex": index, "yAxisIndex": index}
            if name == plant.joints[0]:
                options["series"].append(line | REFERENCE)
            options["series"].append(line | {"name": name, "color": colour, "lineStyle": {"width": 1.5}})
        with self._frame:
            self._chart = ui.echart(
                options | {"animation": False, "tooltip": {"trigger": "axis", "confine": True}}
            )
            self._chart.style(f"height: {len(names) * (PLOT_HEIGHT + GAP) + 20}px")
