"""Plants as users might write them: in other units, at other speeds, and with other conventions."""

from math import cos, pi, sin, tanh

import numpy as np


def cart_pole(force, angle, rate, p):
    s, c = sin(angle), cos(angle)
    cart = (force + p.m * s * (p.g * c - p.l * rate**2)) / (p.M + p.m * s * s)
    return cart, (p.g * s + c * cart) / p.l


class Millimetres:
    """A small, quick cart-pole in mm, on a PWM input that drives it backwards. It hangs at 0."""

    joints, wraps = ("cart", "pole"), ("pole",)
    parameters = {"M": 0.3, "m": 0.05, "l": 0.12, "g": 9.81, "newtons": 0.03, "drag": 0.8}
    rest, target = (0, 0), (0, pi)
    input_limit, travel = 255, 400
    resolution, units = (0.05, 2 * pi / 2400), ("mm", "rad")

    @staticmethod
    def accelerations(q, v, u, p):
        cart, pole = cart_pole(-p.newtons * u - p.drag * v[0] / 1000, q[1] - pi, v[1], p)
        return 1000 * cart, pole


class Slow:
    """A cart-pole as tall as a house, with friction."""

    joints, wraps = ("x", "alpha"), ("alpha",)
    parameters = {"M": 200.0, "m": 30.0, "l": 6.0, "g": 9.81, "friction": 20.0}
    rest, target = (0, pi), (0, 0)
    input_limit, travel = 4000.0, 25.0

    @staticmethod
    def accelerations(q, v, u, p):
        return cart_pole(u - p.friction * tanh(v[0] / 0.05), q[1], v[1], p)


class Crane:
    """The load is to hang still."""

    joints, wraps = ("x", "swing"), ("swing",)
    parameters = {"M": 5.0, "m": 2.0, "l": 1.0, "g": 9.81}
    input_limit, travel = 40.0, 3.0

    @staticmethod
    def accelerations(q, v, u, p):
        return cart_pole(u, q[1] + pi, v[1], p)


class Pendulum:
    """Its motor is too weak to lift it in one go."""

    joints = wraps = ("theta",)
    parameters = {"m": 1.0, "l": 1.0, "b": 0.05}
    rest, target = (0,), (pi,)
    input_limit = 4.0

    @staticmethod
    def accelerations(q, v, u, p):
        return (u - p.b * v[0]) / (p.m * p.l**2) - 9.81 / p.l * sin(q[0])


class BallAndBeam:
    """The input turns the beam, and does not act on the first joint."""

    joints = ("ball", "beam")
    parameters = {"J": 0.05, "m": 0.05, "b": 0.1}
    input_limit, travel = 2.0, 0.5

    @staticmethod
    def accelerations(q, v, u, p):
        torque = u - p.b * v[1] - p.m * q[0] * (2 * v[0] * v[1] + 9.81 * cos(q[1]))
        return [5 / 7 * (q[0] * v[1] ** 2 - 9.81 * sin(q[1])), torque / (p.J + p.m * q[0] ** 2)]


class TwoPoles:
    """A cart with two poles, written with its mass matrix. It starts upright."""

    joints, wraps = ("x", "long", "short"), ("long", "short")
    parameters = {"M": 1.0, "m": 0.1, "l1": 0.8, "l2": 0.2}
    input_limit, travel = 40.0, 2.0
    resolution = (1e-5, 2 * pi / 2**16, 2 * pi / 2**16)
    G = 9.81

    @staticmethod
    def accelerations(q, v, u, p):
        c1, c2 = -p.m * p.l1 * np.cos(q[1]), -p.m * p.l2 * np.cos(q[2])
        s1, s2 = p.m * p.l1 * np.sin(q[1]), p.m * p.l2 * np.sin(q[2])
        mass = np.array([[p.M + 2 * p.m, c1, c2], [c1, p.m * p.l1**2, 0.0], [c2, 0.0, p.m * p.l2**2]])
        forces = np.array([u - s1 * v[1] ** 2 - s2 * v[2] ** 2, TwoPoles.G * s1, TwoPoles.G * s2])
        return np.linalg.solve(mass, forces)


class Masses:
    """Four masses in a row, joined by springs. The force is on the first."""

    joints = ("x1", "x2", "x3", "x4")
    parameters = {"m": 1.0, "k": 40.0, "b": 0.3}
    input_limit, travel = 10.0, 1.0

    @staticmethod
    def accelerations(q, v, u, p):
        pulls = [p.k * (q[i + 1] - q[i]) + p.b * (v[i + 1] - v[i]) for i in range(3)]
        return (u + pulls[0]) / p.m, (pulls[1] - pulls[0]) / p.m, (pulls[2] - pulls[1]) / p.m, -pulls[2] / p.m
