"""The one reader of numeric tables, for text files as people and spreadsheets save them."""

import csv
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.files import check_readable
from qube_rt.rt_core.plant import COUNTS_PER_TURN, Array

MAX_BYTES = 4_000_000_000
HEAD_LINES = 300
BLOCK_ROWS = 2000
SEPARATORS = ("\t", ";", "|", ",", " ")
# What turns each unit into SI.
SCALES = {
    **dict.fromkeys(("", "-", "s", "sec", "secs", "seconds", "v", "volt", "volts", "a", "nm", "n m"), 1.0),
    **dict.fromkeys(("rad", "radian", "radians", "rad/s", "deg/s"), 1.0),  # rates are never read
    **dict.fromkeys(("ms", "msec", "mv", "mrad"), 1e-3),
    **dict.fromkeys(("us", "µs", "usec"), 1e-6),
    **dict.fromkeys(("deg", "degree", "degrees", "°"), math.pi / 180),
    **dict.fromkeys(("count", "counts"), math.tau / COUNTS_PER_TURN),
    "ns": 1e-9,
    "min": 60.0,
    "rev": math.tau,
}
_BRACKETED = re.compile(r"(?<!sin)(?<!cos)\s*[(\[]([^)\]\d]*)[)\]]\s*$", re.IGNORECASE)
_SUFFIXED = re.compile(r"(?<=\w)[_ /](s|ms|us|ns|v|mv|rad|mrad|deg|degrees|counts)$", re.IGNORECASE)
_THOUSANDS = re.compile(r"[\s'+−-]*[1-9]\d{0,2}[,.]\d{3}\s*")
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]?$")


@dataclass(frozen=True)
class Table:
    """Named columns. A cell that is empty or holds text is NaN; `remarks` tells of each column's first."""

    origin: str
    names: list[str]
    values: Array
    remarks: dict[int, str] = field(default_factory=dict)
    left_out: tuple[str, ...] = ()  # why each signal of another length is missing

    def find(self, *aliases: str) -> int | None:
        """The column with the first of these names, whatever its case, spacing and unit."""
        names = [bare_name(name) for name in self.names]
        for alias in map(bare_name, aliases):
            if names.count(alias) > 1:
                raise InputError(
                    f"several columns are named {alias!r}. Pick by number, as in --columns t=1,u=2"
                )
            if alias in names:
                return names.index(alias)
        return None

    def column(self, index: int) -> Array:
        """The column in SI units, if its heading names others, as in `angle (deg)`."""
        unit = _name_and_unit(self.names[index])[1]
        if unit not in SCALES:
            raise InputError(
                f"{self.origin}: the unit in {self.names[index]!r} is not known. Use s, rad or V"
            )
        return self.values[:, index] * SCALES[unit]

    def complete(self, index: int) -> Array:
        """A column that must have a number in every row."""
        column = self.column(index)
        if not np.isfinite(column).all():
            remark = self.remarks.get(index, "a value is not finite")
            raise InputError(f"{self.origin}, column {self.names[index] or index + 1}: {remark}")
        return column


def _name_and_unit(heading: str) -> tuple[str, str]:
    unit = _BRACKETED.search(heading) or _SUFFIXED.search(heading)
    return (heading[: unit.start()], unit[1].strip().lower()) if unit else (heading, "")


def bare_name(heading: str) -> str:
    return "".join(filter(str.isalnum, _name_and_unit(heading)[0].replace("'", "dot").lower()))


def read_table(path: Path) -> Table:
    check_readable(path, MAX_BYTES)
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        head = list(itertools.islice(file, HEAD_LINES))
        if any("\0" in line for line in head):
            raise InputError(f"{path} is not UTF-8 text. Save it as CSV, in UTF-8")
        try:
            separator = max(SEPARATORS, key=lambda candidate: _fit(head, candidate))
            return _Parser(str(path), separator).parse(head, file)
        except csv.Error as error:
            raise InputError(f"{path} is not a table of numbers: {error}") from None


def _split(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator == " ":
        lines = map(str.strip, lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _number(cell: str) -> float | None:
    try:
        return float(cell.strip().lstrip("'").replace(",", ".").replace("−", "-"))
    except ValueError:
        return None


def _numbers_in(row: list[str]) -> int:
    return sum(_number(cell) is not None for cell in row)


def _is_data(row: list[str]) -> bool:
    first = row[0].strip() if row else ""
    comment = first.startswith(("#", "%")) and not _SPREADSHEET_ERROR.match(first)
    return not comment and any(_number(cell) is not None for cell in row)


def _fit(lines: list[str], separator: str) -> int:
    """How many lines this separator turns into several numbers and little else."""
    counts = [(_numbers_in(row), len(list(filter(None, row)))) for row in _split(lines, separator)]
    return sum(numbers >= 2 and 2 * numbers >= filled for numbers, filled in counts)


class _Parser:
    def __init__(self, origin: str, separator: str) -> None:
        self._origin, self._separator = origin, separator
        self._remarks: dict[int, str] = {}
        self._header: list[str] = []
        self._width = 0
        self._decimal_marks: dict[str, str] = {}
        # The mark that may group thousands in such a file, until some number shows that it does not.
        self._doubtful: str | None = "." if separator == ";" else ","

    def parse(self, head: list[str], rest: Iterable[str]) -> Table:
        top = list(_split(head, self._separator))
        first = self._find_body(top)
        rows = itertools.chain(top[first:], _split(rest, self._separator))
        blocks: list[Array] = []
        while block := list(itertools.islice(rows, BLOCK_ROWS)):
            blocks.append(self._convert(block, first + 1 + len(blocks) * BLOCK_ROWS))
        if len(self._decimal_marks) > 1:
            places = " and ".join(self._decimal_marks.values())
            raise InputError(f"{self._origin} mixes commas and points in numbers: {places}. Use one of them")
        if self._doubtful in self._decimal_marks:
            raise InputError(
                f"{self._origin}: {self._decimal_marks[self._doubtful]} may have a thousands separator or a decimal "
                f"mark. Save it with no thousands separators, and {'commas' if self._doubtful == '.' else 'points'} "
                "for decimals"
            )
        values = np.concatenate(blocks)
        blocks.clear()
        names = [*self._header, *[""] * self._width][: self._width]
        used = [i for i, name in enumerate(names) if name or not np.isnan(values[:, i]).all()]
        remarks = {used.index(i): remark for i, remark in self._remarks.items() if i in used}
        return Table(self._origin, [names[i] for i in used], values[:, used], remarks)

    def _find_body(self, rows: list[list[str]]) -> int:
        """The index of the first row of data. Notes the header above it, if there is one."""
        shapes = Counter(_numbers_in(row) for row in rows if _numbers_in(row))
        if not shapes:
            raise InputError(f"{self._origin} has no rows of numbers in its first {HEAD_LINES} lines")
        usual = max(shapes, key=lambda count: (shapes[count], count))
        first = next(i for i, row in enumerate(rows) if _numbers_in(row) >= usual)
        self._width = Counter(len(row) for row in rows[first:] if _numbers_in(row)).most_common(1)[0][0]
        while first and _is_data(rows[first - 1]) and len(rows[first - 1]) == self._width:
            first -= 1  # data with a fault in it
        top = first
        while top and 0 < _numbers_in(rows[top - 1]) == len(rows[top - 1]):
            top -= 1
        if top and len(rows[top - 1]) == self._width and not _numbers_in(rows[top - 1]):
            first = top  # short rows, right under the header
        above = [_heading(row, self._separator) for row in rows[:first] if not _numbers_in(row)]
        # pandas leaves its index column unnamed.
        headings = [row for row in above if len(row) >= usual and sum(map(bool, row)) >= max(usual - 1, 2)]
        if len(headings) > 1 and all(_is_unit(cell) for cell in headings[-1]):
            pairs = itertools.zip_longest(headings[-2], headings[-1], fillvalue="")
            self._header = [f"{name} ({unit.strip('()[]')})" if unit else name for name, unit in pairs]
        elif headings:
            self._header = headings[-1]
        self._width = max(self._width, len(self._header))
        return first

    def _convert(self, rows: list[list[str]], first_line: int) -> Array:
        if self._doubtful != ".":
            with suppress(ValueError):
                return np.array(rows, dtype=np.float64).reshape(len(rows), self._width)
        tidy = [self._tidy(row, line) for line, row in enumerate(rows, first_line)]
        return np.array([row for row in tidy if row]).reshape(-1, self._width)

    def _tidy(self, row: list[str], line: int) -> list[float] | None:
        """The row's numbers, or None for an empty row, a comment or a repeated header."""
        if not _is_data(row):
            return None
        numbers = [_number(cell) for cell in row]
        if any(cell.strip() for cell in row[self._width :]):
            raise InputError(
                f"{self._origin}, line {line}: {len(row)} values, where others have {self._width}"
            )
        for index, (cell, value) in enumerate(itertools.zip_longest(row, numbers[: self._width])):
            if value is None:
                self._remarks.setdefault(index, f"line {line} holds {cell!r}, which is not a number")
            elif mark := next((mark for mark in ",." if mark in cell), None):
                self._decimal_marks.setdefault(mark, f"{cell!r} on line {line}")
                if mark == self._doubtful and not _THOUSANDS.fullmatch(cell):
                    self._doubtful = None
        for index in range(len(row), self._width):
            self._remarks.setdefault(index, f"line {line} ends before this column")
        numbers += [None] * (self._width - len(numbers))
        return [math.nan if value is None else value for value in numbers[: self._width]]


def _heading(row: list[str], separator: str) -> list[str]:
    """Without the comment mark that numpy and MATLAB put before it."""
    cells = [cell.strip(" #%") for cell in row]
    return cells[1:] if separator == " " and cells and not cells[0] else cells


def _is_unit(cell: str) -> bool:
    return cell.strip("()[]").lower() in SCALES
