"""Numbered requests to the board, and their replies."""

from time import perf_counter, sleep

from qube_rt.drivers.bridge.frames import SEQUENCES, VERSION, Kind, Reply, ReplyFinder, request
from qube_rt.drivers.bridge.port import close_port, open_port
from qube_rt.rt_core.errors import DeviceError

BOOT_TIME = 5.0  # s. Opening the port resets most boards, and a bootloader takes up to 2 s
REPLY_TIMEOUT = 0.25  # s. The board has cut the motor long before
FLASH = "Flash it with the sketch that `qube doctor --sketch .` writes (docs/bridge.md)"


class BoardLink:
    def __init__(self, name: str) -> None:
        self._name, self._port = name, open_port(name)
        self._finder = ReplyFinder()
        self._sequence = 0

    def handshake(self) -> Reply:
        """Wait for the sketch to announce itself, and turn the motor off.

        Nothing is sent before that: other sketches for the Qube take any bytes for a voltage.
        """
        deadline = perf_counter() + BOOT_TIME
        while not (replies := self._listen()):
            if perf_counter() > deadline:
                raise DeviceError(f"the board on {self._name} does not run qube-rt's bridge. {FLASH}")
        if (version := replies[-1].version) != VERSION:
            raise DeviceError(f"the bridge on {self._name} is version {version}, not {VERSION}. {FLASH}")
        return self.ask(Kind.DISABLE, BOOT_TIME)  # what was heard may date from before the reset

    def send(self, kind: Kind, duty: int = 0) -> None:
        self._sequence += 1
        try:
            self._port.write(request(kind, self._sequence, duty))
        except OSError as error:
            raise self._lost(error) from None

    def ask(self, kind: Kind, timeout: float = REPLY_TIMEOUT, duty: int = 0) -> Reply:
        """Asks again while nothing comes. A reply to an earlier call is stale, and is dropped."""
        first, deadline = self._sequence + 1, perf_counter() + timeout
        while True:
            self.send(kind, duty)
            overdue = perf_counter() > deadline  # before listening, as this process may be paused
            while replies := self._listen():
                for reply in replies:
                    if reply.kind == kind and (reply.sequence - first) % SEQUENCES <= self._sequence - first:
                        return reply
                if perf_counter() > deadline + timeout:
                    break
            if overdue:
                raise DeviceError(f"the bridge on {self._name} stopped answering. Check its USB cable")

    def round_trip(self, pause: float) -> float:
        """Seconds from asking for a reading until it is here."""
        sleep(pause)
        start = perf_counter()
        self.ask(Kind.SAMPLE)
        return perf_counter() - start

    def close(self, after: float = 0.0) -> None:
        sleep(after)
        close_port(self._port)

    def _listen(self) -> list[Reply]:
        """The next frames, or an empty list if the line is quiet or carries only noise."""
        for _ in range(2):  # a second read finishes a frame that began after some noise
            try:
                data = self._port.read(max(self._finder.missing, self._port.in_waiting))
            except OSError as error:
                raise self._lost(error) from None
            if (replies := self._finder.feed(data)) or not data:
                break
        return replies

    def _lost(self, error: OSError) -> DeviceError:
        return DeviceError(f"the bridge on {self._name} was lost. Check its USB cable ({error})")
