"""Loading Quanser's SDK, opening a card, and saying what its error codes mean."""

import importlib
import time
from array import array
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from qube_rt.rt_core.errors import DeviceError

INTERRUPTED = -35
BUSY = (-1073, -109)
REOPEN_DELAY = 0.2
_REMEDIES = {
    (-108,): "no Qube was found. Check its power and USB cable, and that the rig's name fits the model",
    BUSY: "the Qube is in use by another program. Close it (QUARC, or another `qube run`) and try again",
    (-986, -179): "Quanser's SDK has no driver for this card. Install its support, or update the SDK",
    (-401,): 'there is no card with this id. The first Qube is card = "0"',
    (-816,): "nothing answers at the card's address. Open the Qube's workspace in QLabs",
    (-1029, -1194, -88, -105): "the Qube was lost. Check its power and USB cable",
    (-843, -14): "the Qube did not answer in time. Check its power and USB cable",
    (-144, -150, -151): "the card's clock cannot run at this period. Try --period 0.01",
    (-462, -1188, -1265): "this version of Quanser's SDK lacks a setting that is needed. Update it",
    (-1037,): "the motor stalled. Free the arm",
}


# The SDK reinterprets the bytes of whatever it is given, so every buffer is made by one of these.
def channels(*numbers: int) -> "array[int]":
    return array("I", numbers)


def doubles(*values: float) -> "array[float]":
    return array("d", values)


def int32s(*values: int) -> "array[int]":
    return array("i", values)


def bits(*values: int) -> "array[int]":
    return array("b", values)


def load_sdk() -> Any:
    """`quanser.hardware`, which loads native libraries as it is imported."""
    try:
        importlib.import_module("quanser.hardware.enumerations")
        return importlib.import_module("quanser.hardware")
    except ImportError:
        raise DeviceError(
            "Quanser's SDK is not installed for this Python. Install the SDK, then the quanser_api wheel "
            "that comes with it (docs/hardware.md). With no Qube, use --rig sim:furuta"
        ) from None
    except OSError as error:
        raise DeviceError(
            f"Quanser's SDK cannot load its native libraries. Install it again. ({error})"
        ) from None


def code_of(error: BaseException) -> int | None:
    return getattr(error, "error_code", None)


def explain(error: Exception) -> DeviceError:
    code = code_of(error)
    meaning = next((remedy for codes, remedy in _REMEDIES.items() if code in codes), None)
    if meaning is None:
        meaning = "Quanser's SDK failed"
        with suppress(Exception):  # fetching the text can fail too
            meaning += f": {error.get_error_message()}"  # type: ignore[attr-defined]
    return DeviceError(f"{meaning} (SDK error {code})")


def call(sdk: Any, function: Callable[..., Any], *arguments: object) -> Any:
    """Call the SDK, raising its errors as DeviceError. A call that Ctrl-C interrupts is retried, so braking goes on."""
    while True:
        try:
            return function(*arguments)
        except sdk.HILError as error:
            if code_of(error) != INTERRUPTED:
                raise explain(error) from error


def attempt(sdk: Any, function: Callable[..., Any], *arguments: object) -> bool:
    """For what not every card supports. Returns whether it worked; a lost card shows at the next call."""
    try:
        call(sdk, function, *arguments)
    except DeviceError:
        return False
    return True


def open_card(sdk: Any, card_type: str, card_id: str) -> Any:
    """Open the card. It tries twice, since one that was closed a moment ago may still count as busy."""
    try:
        return call(sdk, sdk.HIL, card_type, card_id)
    except DeviceError as error:
        if code_of(error.__cause__ or error) not in BUSY:
            raise
    time.sleep(REOPEN_DELAY)
    return call(sdk, sdk.HIL, card_type, card_id)
