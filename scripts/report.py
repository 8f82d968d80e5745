"""A run's summary, for people and for programs."""

import dataclasses
import json

from qube_rt.rt_core.result import Run


def summary_json(run: Run) -> str:
    about = {
        "controller": run.header.controller["name"],
        "driver": run.header.driver,
        "plant": run.plant.name,
    }
    return json.dumps({**about, "ok": run.ok, **dataclasses.asdict(run.summary), "log": str(run.log)})


def summary_text(run: Run) -> str:
    summary, header = run.summary, run.header
    joint, unit = run.plant.joints[0], run.plant.input_unit
    lines = {
        "Run": f"{header.controller['name']} on {header.driver} ({header.plant}), {header.period * 1e3:g} ms",
        "Ended": f"{summary.cause} after {summary.duration:g} s",
    }
    if summary.ticks:
        steady = f"{joint} error {summary.steady_error:.4f} rad, u {summary.steady_u:.2f} {unit}"
        if summary.steady_alpha is not None:
            caught = summary.catch_time
            lines["Pendulum"] = "not upright at the end" if caught is None else f"upright from {caught:.2f} s"
            steady = f"alpha {summary.steady_alpha:.4f} rad, {steady}"
        lines["Last 3 s"] = f"RMS {steady}"
        lines["Peaks"] = (
            f"{joint} {summary.peak_angle:.2f} rad; u clamped on {summary.clamped} of {summary.ticks} ticks"
        )
    if header.clock != "virtual":
        lines["Timing"] = (
            f"{summary.missed} missed; wake-up p99 {summary.lateness_p99 * 1e6:.0f} us, "
            f"worst {summary.lateness_max * 1e6:.0f}; read to write p99 {summary.busy_p99 * 1e6:.0f} us, "
            f"worst {summary.busy_max * 1e6:.0f}"
        )
        lines["Granted"] = summary.granted or "no real-time priority, pinning or locked memory"
    if summary.protection:
        lines["Guarded"] = f"by {summary.protection}"
    lines["Log"] = str(run.log)
    return "\n".join(f"{label:<9} {text}" for label, text in lines.items())
