"""A Qube's outputs: voltage, amplifier, LED and watchdog. The loop and the guard both use this."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from qube_rt.drivers.quanser.sdk import attempt, bits, call, channels, doubles, int32s, load_sdk
from qube_rt.rt_core.errors import DeviceError
from qube_rt.rt_core.rig import AMPLIFIER_VOLTS

WATCHDOG_TIMEOUT = 0.05
RED, GREEN, BLUE, YELLOW = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0), (1.0, 1.0, 0.0)


class CardOutputs:
    """Voltages here are in the card's own sign."""

    def __init__(self, sdk: Any, card: Any) -> None:
        self._sdk, self._card = sdk, card
        self._first, self._leds = channels(0), channels(11000, 11001, 11002)
        self._volts = doubles(0.0)
        self._enabled = self.watchdog_running = self._expired = self.checking = False

    def enable(self, watchdog: bool) -> None:
        self._write_volts(0.0)
        self.show(YELLOW if self.checking else GREEN)
        self._expired = False
        self.watchdog_running = watchdog and self._start_watchdog()
        self._write_amplifier(1)
        self._enabled = True

    def write(self, volts: float) -> None:
        if not math.isfinite(volts) or abs(volts) > AMPLIFIER_VOLTS:
            raise DeviceError(f"refused to write {volts} V")
        if not self._enabled:
            self._write_volts(0.0)  # so that a tick can be timed with the amplifier off
            return
        if self._expired:
            # The loop has seen the expiry, so this is a braking voltage. Enable the outputs again for it.
            self.cut()
            self.enable(watchdog=True)
        elif self.watchdog_running and not call(self._sdk, self._card.watchdog_reload):
            self._expired = True
            return
        self._write_volts(volts)

    def watchdog_has_expired(self, ask: bool) -> bool:
        """As of the last write, or with `ask` as of now."""
        if ask and self.watchdog_running and not self._expired:
            with suppress(DeviceError):  # not every card can say
                self._expired = bool(call(self._sdk, self._card.watchdog_is_expired))
        return self._expired

    def cut(self) -> None:
        """0 V and amplifier off, from any state that this or a crashed program left."""
        self._enabled = False
        # An expired watchdog locks the outputs, and clearing it may bring the old ones back:
        # so zero them before and after.
        for write, zero in ((self._write_volts, 0.0), (self._write_amplifier, 0)):
            with suppress(DeviceError):
                write(zero)  # type: ignore[arg-type]
        for release in (self._card.watchdog_stop, self._card.watchdog_clear):
            attempt(self._sdk, release)
        self.watchdog_running = False
        try:
            self._write_volts(0.0)
        finally:
            self._write_amplifier(0)

    def show(self, colour: tuple[float, float, float]) -> None:
        call(self._sdk, self._card.write_other, self._leds, 3, doubles(*colour))

    def _start_watchdog(self) -> bool:
        sdk, card, first = self._sdk, self._card, self._first
        zeroes = attempt(sdk, card.watchdog_set_analog_expiration_state, first, 1, doubles(0.0))
        low = int32s(sdk.DigitalState.LOW)
        disables = attempt(sdk, card.watchdog_set_digital_expiration_state, first, 1, low)
        attempt(sdk, card.watchdog_set_other_expiration_state, self._leds, 3, doubles(*BLUE))
        # Without a safe state, an expiry could lock the last voltage in.
        if not ((zeroes or disables) and attempt(sdk, card.watchdog_start, WATCHDOG_TIMEOUT)):
            return False
        if not (reloads := attempt(sdk, card.watchdog_reload)):
            attempt(sdk, card.watchdog_stop)
        return reloads

    def _write_volts(self, volts: float) -> None:
        self._volts[0] = volts
        call(self._sdk, self._card.write_analog, self._first, 1, self._volts)

    def _write_amplifier(self, on: int) -> None:
        call(self._sdk, self._card.write_digital, self._first, 1, bits(on))


def power_switch(card_type: str, card_id: str) -> Callable[[], None]:
    """For the guard: loads the SDK now, and returns a function that opens the card and turns it off."""
    sdk = load_sdk()

    def cut_power() -> None:
        card = call(sdk, sdk.HIL, card_type, card_id)
        try:
            outputs = CardOutputs(sdk, card)
            outputs.cut()
            outputs.show(RED)
        finally:
            call(sdk, card.close)

    return cut_power
