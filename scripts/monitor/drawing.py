"""Drawing the rig as an SVG. Only numbers are put into it, so it needs no sanitising."""

import math
from collections.abc import Mapping

from qube_rt.rt_core.plant import Plant

ELEVATION = math.radians(22)  # of the viewpoint, which faces the arm's centre position
ARM, PENDULUM, CUBE, HUB = 85.0, 100.0, 48.0, 18.0  # mm, roughly; CUBE is half a side


def rig_svg(plant: Plant, tick: Mapping[str, float]) -> str:
    """A pendulum from the front and above, a disk from above, or a link from the side. The reference is dashed."""
    reference = tick["reference"]
    if plant.has_pendulum and plant.has_motor:
        shapes = _arm_and_pendulum(tick[plant.joints[0]], tick[plant.joints[1]], reference)
    else:
        disk = plant.is_rotor
        shapes = f'<circle r="{105 if disk else 8}" class="top"/>'
        for angle, kind in ((reference, "wanted"), (tick[plant.joints[0]], "arm" if disk else "pendulum")):
            tip = 100 * math.sin(_finite(angle)), 100 * math.cos(_finite(angle))
            shapes += _line((0, 0), tip, kind, angle)
    return f'<svg viewBox="-150 -125 300 260" role="img" aria-label="the rig">{shapes}<circle r="5" class="hub"/></svg>'


def _arm_and_pendulum(theta: float, alpha: float, reference: float) -> str:
    def arm_end(angle: float, sideways: float = 0.0, up: float = 0.0) -> tuple[float, float]:
        sin, cos = math.sin(_finite(angle)), math.cos(_finite(angle))
        return _project(ARM * sin + sideways * cos, -ARM * cos + sideways * sin, up)

    lean = _finite(alpha)
    tip = arm_end(theta, -PENDULUM * math.sin(lean), PENDULUM * math.cos(lean))
    top = [_project(x * CUBE, y * CUBE, -HUB) for x, y in ((-1, -1), (1, -1), (0.85, 1), (-0.85, 1))]
    front = [*top[:2], *(_project(x * CUBE, -CUBE, -HUB - 2 * CUBE) for x in (1, -1))]
    cube = _face(front, "front") + _face(top, "top") + _line((0, 0), _project(0, 0, -HUB), "shaft")
    arms = _line((0, 0), arm_end(reference), "wanted", reference) + _line(
        (0, 0), arm_end(theta), "arm", theta
    )
    pendulum = _line(arm_end(theta), tip, "pendulum", alpha)
    return cube + arms + pendulum if abs(theta) < math.pi / 2 else pendulum + cube + arms


def _project(right: float, away: float, up: float) -> tuple[float, float]:
    return right, -up * math.cos(ELEVATION) - away * math.sin(ELEVATION)


def _finite(angle: float) -> float:
    return angle if math.isfinite(angle) else 0.0


def _line(start: tuple[float, float], end: tuple[float, float], kind: str, angle: float = 0.0) -> str:
    """An SVG line, or nothing if `angle` is not finite."""
    ends = f'x1="{start[0]:.1f}" y1="{start[1]:.1f}" x2="{end[0]:.1f}" y2="{end[1]:.1f}"'
    return f'<line {ends} class="{kind}"/>' if math.isfinite(angle) else ""


def _face(corners: list[tuple[float, float]], kind: str) -> str:
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in corners)
    return f'<polygon points="{points}" class="{kind}"/>'
