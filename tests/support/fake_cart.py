"""A stand-in board with a cart-pole on it. Its physics shares no code with the product's, and its state is in a file.

It opens in one process only, has no watchdog, and keeps its force whatever becomes of that process.
"""

import ctypes
import math
import mmap
import os
import time
from pathlib import Path

METRES, RADIANS, NEWTONS = 1e-4, math.tau / 2048, 20 / 1000  # of one count, and of one step of the drive
SOUND = {
    "cart_mass": 1.15, "bob_mass": 0.17, "length": 0.43, "dry": 0.8, "drag": 0.5, "pivot_drag": 0.002, "stop": 2.3,
    "motor": 1, "cart_sign": 1, "pole_sign": 1, "amps_per_newton": 0.5, "bounce": 0.1,
}  # fmt: skip
TIMES = ("cart_freezes", "pole_freezes", "motor_dies", "motor_reverses", "hand_comes")
STATE = (
    "t",
    "x",
    "v",
    "swing",
    "w",
    "drive",
    "on",
    "times_on",
    "peak_force",
    "blow",
    "cart",
    "pole",
    "hand",
    "paced",
)


class Cart(ctypes.Structure):
    """`swing` is 0 when hanging. A sign of -1 reverses a part, and 0 kills it. `blow` is the top speed at a stop."""

    _fields_ = [(name, ctypes.c_double) for name in (*SOUND, *TIMES, *STATE)]

    @classmethod
    def create(cls, **settings):
        Path(os.environ["FAKE_CART"]).write_bytes(bytes(ctypes.sizeof(cls)))
        cart = cls.attach()
        for name, value in (SOUND | dict.fromkeys(TIMES, math.inf) | settings).items():
            assert hasattr(cart, name), name
            setattr(cart, name, value)
        return cart

    @classmethod
    def attach(cls):
        with Path(os.environ["FAKE_CART"]).open("r+b") as file:
            return cls.from_buffer(mmap.mmap(file.fileno(), 0))

    @property
    def is_off(self):
        return not (self.on or self.drive)

    @property
    def force(self):
        working = self.on * (self.t < self.motor_dies) * (1 if self.t < self.motor_reverses else -1)
        return self.drive * NEWTONS * self.motor * working

    def now(self):
        return self.t

    def pass_time(self, seconds):
        steps = math.ceil(seconds / 0.002)
        h, m, length, force = seconds / steps, self.bob_mass, self.length, self.force
        x, v, swing, w = self.x, self.v, self.swing, self.w
        for _ in range(steps):  # the bob is at x + length sin(swing)
            on_cart = force - self.drag * v + m * length * w * w * math.sin(swing)
            on_pole = -m * 9.81 * length * math.sin(swing) - self.pivot_drag * w
            if self.t >= self.hand_comes:
                on_pole -= 15 * (swing - self.hand * min(1, self.t - self.hand_comes)) + 0.8 * w
            inertia, cross = m * length**2, m * length * math.cos(swing)
            mass, net = self.cart_mass + m - cross**2 / inertia, on_cart - cross * on_pole / inertia
            change = h * (net - max(-self.dry, min(self.dry, net + mass * v / h))) / mass
            if abs(x + h * (v + change)) > self.stop:
                self.blow, change = max(self.blow, abs(v)), -(1 + self.bounce) * v
            v, w = v + change, w + (h * on_pole - cross * change) / inertia
            x, swing = x + h * v, swing + h * w
        self.t, self.x, self.v, self.swing, self.w = self.t + seconds, x, v, swing, w
        self.peak_force = max(self.peak_force, abs(force))


class Board:
    """What the board's maker supplies."""

    def __init__(self):
        from quanser.hardware import lock  # only now, or it would hide the real SDK from `pytest --rig`

        self._cart, self._lock = Cart.attach(), Path(os.environ["FAKE_CART"] + ".lock").open("a")  # noqa: SIM115
        lock(self._lock)

    def power(self, on):
        self._cart.on, self._cart.times_on = on, self._cart.times_on + on

    def set_drive(self, steps):
        if self._lock.closed or not isinstance(steps, int) or abs(steps) > 1000:
            raise ValueError(f"cannot drive {steps!r}")
        self._cart.drive = steps

    def sample(self):
        """The cart's count, the pole's count, and the current in A."""
        cart = self._cart
        if cart.t < cart.cart_freezes:
            cart.cart = math.floor(cart.cart_sign * cart.x / METRES)
        if cart.t < cart.pole_freezes:
            cart.pole = round(cart.pole_sign * cart.swing / RADIANS)
        return int(cart.cart) + 31_000, int(cart.pole) - 700, cart.force * cart.amps_per_newton

    def release(self):
        self._lock.close()


class Pacer:
    """One period at each wait, however late that comes."""

    name = "virtual"

    def __init__(self, period):
        self._cart, self._period = Cart.attach(), period
        self.now = self._cart.now

    def start(self):
        pass

    def wait(self):
        if self._cart.paced and self._cart.on:
            time.sleep(self._period)
        self._cart.pass_time(self._period)
        return 1, 0.0
