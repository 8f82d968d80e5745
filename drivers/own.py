"""A user's own class as a driver: checking its shape, and taking it to the guard. docs/drivers.md is the manual."""

import base64
import inspect
import io
import itertools
import queue
import threading
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout, suppress
from functools import partial
from typing import Any

import cloudpickle

from qube_rt.drivers.adapter import Adapter, call
from qube_rt.drivers.kind import OWN_DRIVERS, DriverKind
from qube_rt.rt_core.errors import DeviceError, InputError, number, unknown
from qube_rt.rt_core.io.rig_file import logged_rig
from qube_rt.rt_core.io.user_code import UsersCode, describe, place_of
from qube_rt.rt_core.mechanism import own
from qube_rt.rt_core.plant import Plant
from qube_rt.rt_core.protocols import Driver, Pacer
from qube_rt.rt_core.registry import PLANTS
from qube_rt.rt_core.rig import MAX_LATENCY, Rig
from qube_rt.rt_core.timing.pacing import DeadlinePacer

METHODS = {"enable": (), "read": ("periods",), "write": ("u",), "disable": (), "close": ()}
OFFERED = ("card", "period", "rig")  # the constructor gets those that it names
CUT_TIMEOUT = 5.0  # s in which the guard must have opened the device and turned it off
MOVE_TO_FILE = "Put the class in a file of its own, which opens the device only in __init__"


class OwnDriver(DriverKind):
    """Making one checks the class, and enters it in OWN_DRIVERS under a name such as `board.Board`."""

    card_in_name = True
    power_switch = f"{__name__}:power_switch"
    watchdog_remedy = (
        "Make the board cut its motor 50 ms after the last write. Runs still work, and the guard covers a "
        "hung or killed one; but after a pulled cable only the power switch stops the motor, so keep it in reach"
    )

    def __init__(self, code: UsersCode, declared: type, plant: str | None = None) -> None:
        self._code, self._declared = code, declared
        self._title = f"{declared.__name__}{place_of(declared)}"
        self._check_methods()
        self._takes = self._constructor_arguments()
        self._plant = plant
        if plant is not None and (not isinstance(plant, str) or plant not in PLANTS):
            raise unknown(f"plant in {self._title}:", self._plant, PLANTS)
        latency = getattr(declared, "latency", self.latency)
        self.latency = number(f"the latency of {self._title}", latency, 0, MAX_LATENCY)
        # Two classes of one name must not stand in for each other. A file that is loaded again replaces itself.
        for count in itertools.count(1):
            self.name = code.name + f"-{count}" * (count > 1)
            holder = OWN_DRIVERS.get(self.name)
            if not isinstance(holder, OwnDriver) or holder._code == code:
                break
        OWN_DRIVERS[self.name] = self

    def open(self, rig: Rig, period: float) -> tuple[Driver, Pacer]:
        driver, pacer = Adapter(self.construct(rig, period), rig), DeadlinePacer(period)
        try:
            driver.disable()
            driver.take_zero(pacer, period)
        except BaseException:
            driver.close()
            raise
        return driver, pacer

    def construct(self, rig: Rig, period: float) -> Any:
        offered = dict(zip(OFFERED, (rig.card, period, rig), strict=True))
        arguments = {name: offered[name] for name in self._takes}
        return call(f"{self._declared.__name__}.__init__", self._declared, **arguments)

    def packed(self) -> str:
        try:
            return base64.b64encode(cloudpickle.dumps(self._code)).decode()
        except Exception as error:
            raise InputError(
                f"the guard runs in a process of its own, and {self._title} cannot be copied there "
                f"({type(error).__name__}: {error}). {MOVE_TO_FILE}"
            ) from None

    def rig_names(self) -> dict[str, str | None]:
        return {self.name.lower(): self._plant}

    def suits(self, plant: Plant) -> bool:
        return True

    def default_card(self, plant: Plant) -> str:
        if not (card := self._takes.get("card")):
            return "0"
        return "" if card.default in (card.empty, None) else str(card.default)

    def identify(self, rig: Rig) -> list[str]:
        return [self._code.name, rig.card]

    def check_rig(self, rig: Rig) -> None:
        name = self._declared.__name__
        if not rig.card:
            raise InputError(f'{self._title} needs its `card`, as in FILE.py:{name}:COM3, or card = "COM3"')
        if rig.card != "0" and not self._takes.keys() & {"card", "rig"}:
            raise InputError(f"{self._title} takes no `card` in its __init__, so it cannot open {rig.card!r}")

    def check_software(self) -> str:
        return f"{self._title} loads"

    def _check_methods(self) -> None:
        for name, arguments in METHODS.items():
            wanted = f"def {name}({', '.join(('self', *arguments))})"
            if not callable(method := getattr(self._declared, name, None)):
                raise InputError(f"{self._title} is no driver: it lacks `{wanted}`")
            # Calling any of these runs none of its body.
            lazy = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
            unbound = inspect.isfunction(inspect.getattr_static(self._declared, name))
            if any(test(method) for test in lazy) or (unbound and not _accepts(method, "self", *arguments)):
                raise InputError(
                    f"{self._declared.__name__}.{name}{place_of(method)} must be a plain `{wanted}`"
                )

    def _constructor_arguments(self) -> dict[str, inspect.Parameter]:
        constructor = inspect.getattr_static(self._declared, "__init__")
        named = dict(inspect.signature(constructor).parameters)
        takes = {name: named[name] for name in OFFERED if name in named}
        if not _accepts(constructor, "self", **takes):
            raise InputError(
                f"{self._declared.__name__}.__init__{place_of(constructor)} can be given only "
                f"{', '.join(OFFERED)}, by those names. Give its other arguments defaults"
            )
        return takes


def _accepts(function: Callable[..., Any], /, *arguments: object, **named: object) -> bool:
    with suppress(TypeError):
        inspect.signature(function).bind(*arguments, **named)
        return True
    return False


def unpack(packed: str) -> OwnDriver:
    """In a helper process: the driver whose `packed` this is. It comes from the parent, and never from a file."""
    try:
        code = cloudpickle.loads(base64.b64decode(packed))
        return OwnDriver(code, code.load())
    except (Exception, SystemExit) as error:
        reason = error if isinstance(error, InputError) else describe(error)
        raise DeviceError(f"a second process cannot load the driver: {reason}. {MOVE_TO_FILE}") from None


def power_switch(
    name: str, card: str, *, packed: str, plant: str, rig: str, period: float
) -> Callable[[], None]:
    """For the guard: load the driver, and try it once. So it is known to work, and needs no file later."""
    own.unpack(plant)
    construct = partial(unpack(packed).construct, logged_rig(rig), period)

    def cut(trial: bool) -> None:
        device, failures = construct(), {}
        # 0 V in case `disable` leaves the voltage on, and `disable` again in case a write enables.
        for method, *arguments in (["disable"], ["write", 0.0], ["disable"], ["close"]):
            try:
                call(f"{type(device).__name__}.{method}", getattr(device, str(method)), *arguments)
            except DeviceError as error:
                failures[method] = str(error)
        if failures and (trial or "disable" in failures):
            raise DeviceError(failures.get("disable") or next(iter(failures.values())))

    _in_time(partial(cut, trial=True))
    return partial(_in_time, partial(cut, trial=False))


def _in_time(cut: Callable[[], None]) -> None:
    """What hung the loop may hang the guard too, which must then still raise the alarm."""
    outcome: queue.Queue[BaseException | None] = queue.Queue()

    def work() -> None:
        try:
            cut()
            outcome.put(None)
        except BaseException as error:
            outcome.put(error)

    # The terminal may be gone, and a driver's `print` would then fail.
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        threading.Thread(target=work, daemon=True).start()
        try:
            error = outcome.get(timeout=CUT_TIMEOUT)
        except queue.Empty:
            error = DeviceError(f"opening, disabling and closing the driver took over {CUT_TIMEOUT:g} s")
    if error:
        raise DeviceError(str(error))
