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
from typing import TextIO

import numpy as np

from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.files import check_readable
from qube_rt.rt_core.io.headings import UNITS, bare_name, name_and_unit
from qube_rt.rt_core.plant import Array

MAX_BYTES = 4_000_000_000
HEAD_LINES = 300
MAX_LINE = 100_000  # characters
BLOCK_ROWS = 2000
MAX_PADDING = 10  # cells after padding short rows, for each cell in the file. It bounds the memory used
SEPARATORS = ("\t", ";", "|", ",", " ")
_NUMBER_AND_REST = re.compile(r"[\s'+−-]*[.,]?\d[\d.,]*\s*(.*?)\s*")
_THOUSANDS = re.compile(r"[\s'+−-]*[1-9]\d{0,2}[,.]\d{3}\s*")
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]?$")


@dataclass(frozen=True)
class Table:
    """Named columns. A cell that is empty or holds text is NaN; `remarks` describes each column's first such cell."""

    origin: str
    names: list[str]
    values: Array
    remarks: dict[int, str] = field(default_factory=dict)
    left_out: tuple[str, ...] = ()  # a message for each signal that was dropped because its length differs

    def find(self, *aliases: str) -> int | None:
        """The column with the first of these names, whatever its case, spacing and unit."""
        for alias in aliases:
            same = [i for i, name in enumerate(self.names) if name.lower() == alias.lower()]
            same = same or [i for i, name in enumerate(self.names) if bare_name(name) == bare_name(alias)]
            if len(same) > 1:
                raise InputError(
                    f"several columns are named {bare_name(alias)!r}. Pick by number, as in --columns t=1,u=2"
                )
            if same:
                return same[0]
        return None

    def quantity(self, index: int) -> str | None:
        """What the heading's unit measures, such as "time" or "angle"."""
        return UNITS.get(name_and_unit(self.names[index])[1], UNITS[""]).quantity

    def column(self, index: int, quantity: str | None = None) -> Array:
        """The column in SI units, if its heading names others, as in `angle (deg)`."""
        heading = self.names[index]
        if (unit := UNITS.get(name_and_unit(heading)[1])) is None:
            raise InputError(
                f"{self.origin}: the unit in {heading!r} is not known. Use s, ms, rad, deg or V, in UTF-8"
            )
        if quantity and unit.quantity not in (None, quantity):
            raise InputError(
                f"{self.origin}: {heading!r} is taken as the {quantity}, but its unit is of another kind"
            )
        return self.values[:, index] * unit.scale

    def complete(self, index: int, quantity: str | None) -> Array:
        """A column that must have a number in every row."""
        column = self.column(index, quantity)
        if not np.isfinite(column).all():
            remark = self.remarks.get(index, "a value is not finite")
            raise InputError(f"{self.origin}, column {self.names[index] or index + 1}: {remark}")
        return column


def read_table(path: Path) -> Table:
    check_readable(path, MAX_BYTES)
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = _lines(path, file)
        head = list(itertools.islice(lines, HEAD_LINES))
        if any("\0" in line for line in head):
            raise InputError(f"{path} is not UTF-8 text. Save it as CSV, in UTF-8")
        try:
            separator = max(SEPARATORS, key=lambda candidate: _separator_score(head, candidate))
            return _Parser(str(path), separator).parse(head, lines)
        except csv.Error as error:
            raise InputError(f"{path} is not a table of numbers: {error}") from None


def _lines(path: Path, file: TextIO) -> Iterator[str]:
    while line := file.readline(MAX_LINE):
        if len(line) == MAX_LINE:
            raise InputError(
                f"{path} is not a table with a row for each sample: a line is over {MAX_LINE:,} characters"
            )
        yield line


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


def _is_comment(row: list[str]) -> bool:
    first = row[0].strip() if row else ""
    return first.startswith(("#", "%")) and not _SPREADSHEET_ERROR.match(first)


def _is_data(row: list[str]) -> bool:
    """Whether a row holds a number, even one with a unit attached, and is not a comment."""
    rests = (match[1] for cell in row if (match := _NUMBER_AND_REST.fullmatch(cell)))
    return not _is_comment(row) and (_numbers_in(row) > 0 or any(map(_is_unit, rests)))


def _separator_score(lines: list[str], separator: str) -> int:
    """Score a separator: how many lines it splits into two or more numbers and little else."""
    counts = [(_numbers_in(row), len(list(filter(None, row)))) for row in _split(lines, separator)]
    return sum(numbers >= 2 and 2 * numbers >= filled for numbers, filled in counts)


class _Parser:
    def __init__(self, origin: str, separator: str) -> None:
        self._origin, self._separator = origin, separator
        self._remarks: dict[int, str] = {}
        self._header: list[str] = []
        self._preamble: list[list[str]] = []
        self._width = 0
        self._decimal_marks: dict[str, str] = {}
        # The mark that could be a thousands separator. None once a number shows that it is a decimal mark.
        self._thousands: str | None = "." if separator == ";" else ","

    def parse(self, head: list[str], rest: Iterable[str]) -> Table:
        top = list(_split(head, self._separator))
        first = self._find_body(top)
        self._preamble = [_heading(row, self._separator) for row in top[:first]]
        rows = itertools.chain(top[first:], _split(rest, self._separator))
        blocks: list[Array] = []
        while block := list(itertools.islice(rows, BLOCK_ROWS)):
            blocks.append(self._convert(block, first + 1 + len(blocks) * BLOCK_ROWS))
        if len(self._decimal_marks) > 1:
            places = " and ".join(self._decimal_marks.values())
            raise InputError(f"{self._origin} mixes commas and points in numbers: {places}. Use one of them")
        if self._thousands in self._decimal_marks:
            raise InputError(
                f"{self._origin}: {self._decimal_marks[self._thousands]} may have a thousands separator or a decimal "
                f"mark. Save it with no thousands separators, and {'commas' if self._thousands == '.' else 'points'} "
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
            first -= 1  # a data row with a bad cell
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
            self._header = [_with_unit(name, unit.strip("()[]")) for name, unit in pairs]
        elif headings:
            self._header = headings[-1]
        self._width = max(self._width, len(self._header))
        return first

    def _convert(self, rows: list[list[str]], first_line: int) -> Array:
        if self._thousands != ".":
            with suppress(ValueError):
                return np.array(rows, dtype=np.float64).reshape(len(rows), self._width)
        if sum(self._width - MAX_PADDING * len(row) for row in rows if row) > BLOCK_ROWS:
            raise InputError(
                f"{self._origin}: from line {first_line} on, its rows have far fewer values than its "
                f"{self._width:,} columns"
            )
        parsed = [self._parse_row(row, line) for line, row in enumerate(rows, first_line)]
        return np.array([row for row in parsed if row]).reshape(-1, self._width)

    def _parse_row(self, row: list[str], line: int) -> list[float] | None:
        """The row's numbers, or None for an empty row, a comment, a repeated header or a line of prose."""
        if not _is_data(row) and not self._is_garbled(row):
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
                if mark == self._thousands and not _THOUSANDS.fullmatch(cell):
                    self._thousands = None
        for index in range(len(row), self._width):
            self._remarks.setdefault(index, f"line {line} ends before this column")
        numbers += [None] * (self._width - len(numbers))
        return [math.nan if value is None else value for value in numbers[: self._width]]

    def _is_garbled(self, row: list[str]) -> bool:
        """Whether a row with no readable number is damaged data: it starts with digits, or fills every column."""
        if not row or _is_comment(row) or _heading(row, self._separator) in self._preamble:
            return False
        filled = sum(bool(cell.strip()) for cell in row)
        return bool(_NUMBER_AND_REST.fullmatch(row[0])) or filled == self._width


def _heading(row: list[str], separator: str) -> list[str]:
    """A header row's cells, without the comment mark that numpy and MATLAB put before them."""
    cells = [cell.strip(" #%") for cell in row]
    return cells[1:] if separator == " " and cells and not cells[0] else cells


def _with_unit(name: str, unit: str) -> str:
    return name if not unit or name_and_unit(name)[1] == unit.lower() else f"{name} ({unit})"


def _is_unit(cell: str) -> bool:
    return cell.strip("()[]").lower() in UNITS
