"""Two links, with a motor at the shoulder only. Swing it up with: qube run mpc --rig examples/pendubot.py:Pendubot

Each link is a uniform rod. The shoulder's angle is 0 when it points up, and the elbow's is 0 when it is straight.
"""

from math import cos, pi, sin


class Pendubot:
    joints = wraps = ("shoulder", "elbow")
    parameters = {"m1": 0.5, "m2": 0.3, "l1": 0.25, "l2": 0.4, "b1": 0.005, "b2": 0.0005}
    rest, target = (pi, 0), (0, 0)
    input_limit, input_unit = 3.0, "N m"
    resolution = (2 * pi / 4096, 2 * pi / 4096)
    drawing = ("rod", "elbow")

    @staticmethod
    def accelerations(q, v, u, p):
        # The mass matrix is [[inner + outer + 2 cross, outer + cross], [outer + cross, outer]].
        inner, outer, lever = (p.m1 / 3 + p.m2) * p.l1**2, p.m2 * p.l2**2 / 3, p.m2 * p.l1 * p.l2 / 2
        cross, whirl = lever * cos(q[1]), lever * sin(q[1])
        weight = 9.81 * p.m2 * p.l2 / 2 * sin(q[0] + q[1])
        on_shoulder = u - p.b1 * v[0] + whirl * v[1] * (2 * v[0] + v[1]) + weight
        on_shoulder += 9.81 * (p.m1 / 2 + p.m2) * p.l1 * sin(q[0])
        on_elbow = -p.b2 * v[1] - whirl * v[0] ** 2 + weight
        shoulder = (outer * on_shoulder - (outer + cross) * on_elbow) / (inner * outer - cross**2)
        return shoulder, (on_elbow - (outer + cross) * shoulder) / outer
