"""Reading experiments that were made outside a study."""

from pathlib import Path

from qube_rt.controllers.tuner.search.space import Values
from qube_rt.controllers.tuner.storage.record import MAX_BYTES, Record, is_study, read_record
from qube_rt.rt_core.errors import InputError
from qube_rt.rt_core.io.files import check_readable
from qube_rt.rt_core.io.tables import Table, read_table


def read_experiments(path: Path, study: Record, most: int) -> list[tuple[Values, float | None]]:
    """From a study's file, or from a table with a column for each parameter and one for `cost`."""
    check_readable(path, MAX_BYTES)
    if is_study(path):
        _check_comparable(path, other := read_record(path), study)
        return [(trial.values, trial.cost) for trial in other.trials]
    table = read_table(path)
    if any(table.names) and not table.names[-1]:
        raise InputError(
            f"{path} has more numbers in a row than headings. Name every column, and write 1,234 as 1234"
        )
    if len(table.values) > most:
        raise InputError(f"{path} has {len(table.values):,} rows, and a study holds at most {most:,} trials")
    columns = {
        name: [int(value) if limits.whole and value % 1 == 0 else value for value in _column(table, name)]
        for name, limits in study.ranges.items()
    }
    costs = _column(table, "cost")
    return [({name: column[row] for name, column in columns.items()}, cost) for row, cost in enumerate(costs)]


def _check_comparable(path: Path, other: Record, study: Record) -> None:
    """Refuse a study with another plant or cost, where both state theirs."""
    theirs, ours = (
        {"plant": each.subject and each.subject.plant, **each.conditions} for each in (other, study)
    )
    for name in ("plant", "cost", "cost's code or values"):
        if theirs.get(name) and ours.get(name) and theirs[name] != ours[name]:
            both = f" ({theirs[name]}, not {ours[name]})" if isinstance(ours[name], str) else ""
            raise InputError(
                f"{path} is a study that differs in its {name}{both}, so its costs do not apply here"
            )


def _column(table: Table, name: str) -> list[float]:
    index = table.names.index(name) if table.names.count(name) == 1 else table.find(name)
    if index is None:
        found = ", ".join(filter(None, table.names)) or "none"
        raise InputError(f"{table.origin} has no column named {name}. Its headings are: {found}")
    if index in table.remarks:
        hint = ". Write inf for an experiment that failed" if name == "cost" else ""
        raise InputError(f"{table.origin}, column {name}: {table.remarks[index]}{hint}")
    return [float(value) for value in table.values[:, index]]
