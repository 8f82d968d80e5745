"""Drawing the rig as an SVG. Only numbers are put into it, so it needs no sanitising."""

import math
from collections.abc import Mapping

from qube_rt.rt_core.plant import Plant

ELEVATION = math.radians(22)  # of the viewpoint, which faces the arm's centre position
ARM, PENDULUM, CUBE, HUB = 85.0, 100.0, 48.0, 18.0  # mm, roughly; CUBE is half a side
RAIL = 130.0  # half its length
PIVOT = '<circle cx="{:.1f}" cy="{:.1f}" r="5" class="hub"/>'


def rig_svg(plant: Plant, tick: Mapping[str, float]) -> str:
    """A Qube's pendulum from the front and above, and any other plant by its `drawing`. The reference is dashed."""
    positions, reference = [tick[joint] for joint in plant.joints], tick["reference"]
    if plant.has_pendulum and plant.has_motor:
        shapes = _arm_and_pendulum(positions[0], positions[1], reference) + PIVOT.format(0, 0)
    else:
        shapes = _mechanism(plant, positions, reference)
    return f'<svg viewBox="-150 -125 300 260" role="img" aria-label="the rig">{shapes}</svg>'


def _mechanism(plant: Plant, positions: list[float], reference: float) -> str:
    """Each slide has a rail of its own. A rod or a dial turns on the slide before it, and an elbow on a rod's tip."""
    shapes, base, tip, heading, rails = "", (0.0, 0.0), (0.0, 0.0), 0.0, 0
    length = PENDULUM / (1 + plant.drawing.count("elbow"))
    for index, (shape, position) in enumerate(zip(plant.drawing, positions, strict=True)):
        wanted = reference if index == 0 else math.nan
        if shape == "slide":
            scale = RAIL / (plant.hard_stop if plant.hard_stop < math.inf else 4 * plant.scales[index])
            x, goal = (max(-RAIL, min(RAIL, scale * _finite(each))) for each in (position, wanted))
            base = tip = x, (y := 30.0 * rails)
            shapes += _line((-RAIL, y), (RAIL, y), "rail") + _line(
                (goal, y - 20), (goal, y + 20), "wanted", wanted
            )
            shapes, rails = shapes + _line((x - 14, y), (x + 14, y), "cart", position), rails + 1
            continue
        if shape == "elbow":
            start, zero = tip, heading - plant.target[index]
        else:  # an angle of 0 is drawn hanging
            start, zero = (
                base,
                math.pi - plant.target[index] if index in plant.upright else -plant.rest[index],
            )
        if shape == "dial":
            shapes += f'<circle cx="{start[0]:.1f}" cy="{start[1]:.1f}" r="{length + 5:.0f}" class="top"/>'
        for angle, kind in ((wanted, "wanted"), (position, "arm" if shape == "dial" else "pendulum")):
            heading = zero + _finite(angle)
            tip = start[0] + length * math.sin(heading), start[1] + length * math.cos(heading)
            shapes += _line(start, tip, kind, angle)
        shapes += PIVOT.format(*start)
    return shapes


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
