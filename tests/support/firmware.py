"""Building the bridge's sketch: for this computer, and for an Uno. Each is built once, and skips without its tools."""

import atexit
import ctypes
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest

from qube_rt.drivers.bridge.sketch import SOURCE

BOARD = Path(__file__).parent / "board"
ARDUINO = Path("/usr/share/arduino/hardware/arduino/avr")
CORE, SPI = ARDUINO / "cores" / "arduino", ARDUINO / "libraries" / "SPI" / "src"
STRICT = ("-Wall", "-Wextra", "-Werror")
# As Arduino's own build does it.
UNO = (
    "-mmcu=atmega328p", "-DF_CPU=16000000L", "-DARDUINO=10807", "-DARDUINO_AVR_UNO", "-DARDUINO_ARCH_AVR", "-Os",
    "-flto", "-ffunction-sections", "-fdata-sections",
    *(f"-I{folder}" for folder in (CORE, ARDUINO / "variants" / "standard", SPI)),
)  # fmt: skip
CPP = ("-std=gnu++11", "-fno-exceptions", "-fno-threadsafe-statics")


@cache
def folder():
    path = Path(tempfile.mkdtemp(prefix="qube-firmware-"))
    atexit.register(shutil.rmtree, path, ignore_errors=True)
    return path


def need(found, packages):
    if not found:
        pytest.skip(f"the bridge's firmware needs {packages} (docs/bridge.md)")


def tool(*command):
    done = subprocess.run(list(map(str, command)), cwd=folder(), capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def library(name, *options):
    need(shutil.which("g++"), "g++")
    tool("g++", "-O1", "-shared", "-fPIC", *STRICT, BOARD / f"{name}.cpp", *options, "-o", f"{name}.so")
    board = ctypes.CDLL(str(folder() / f"{name}.so"))
    board.board_boot.argtypes = ctypes.c_uint64, ctypes.c_char_p
    board.board_put.argtypes = ctypes.c_uint64, ctypes.c_char_p, ctypes.c_int
    board.board_run.argtypes, board.board_run.restype = (ctypes.c_uint64, ctypes.c_uint), ctypes.c_uint64
    return board


@cache
def uno_image():
    """The bytes for an Uno's flash. uno.elf lies beside them."""
    need(shutil.which("avr-g++") and CORE.is_dir(), "gcc-avr, avr-libc and arduino-core-avr")
    tool("avr-g++", *UNO, *CPP, *STRICT, "-c", "-x", "c++", SOURCE, "-o", "sketch.o")
    used = ("main", "abi", "Print", "HardwareSerial", "HardwareSerial0")
    tool("avr-g++", *UNO, *CPP, "-c", SPI / "SPI.cpp", *(CORE / f"{name}.cpp" for name in used))
    tool("avr-gcc", *UNO, "-c", *(CORE / f"{name}.c" for name in ("wiring", "wiring_digital", "hooks")))
    tool("avr-gcc", *UNO, "-Wl,--gc-sections", *sorted(folder().glob("*.o")), "-o", "uno.elf")
    tool("avr-objcopy", "-O", "binary", "-R", ".eeprom", "uno.elf", "uno.bin")
    return folder() / "uno.bin"


@cache
def board(kind):
    """The library that runs the sketch, and what it boots from."""
    if kind == "host":
        return library("host", f"-I{BOARD}", f'-DSKETCH="{SOURCE}"'), None
    need(Path("/usr/include/simavr").is_dir(), "libsimavr-dev")
    image = bytes(uno_image())
    return library("uno", "-O2", "-Wno-unused-parameter", "-lsimavr"), image
