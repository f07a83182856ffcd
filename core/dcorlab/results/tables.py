"""A table as it is read: every cell as text."""

from typing import NamedTuple

from dcorlab.results import wording
from dcorlab.results.measurement import Measurement
from dcorlab.results.types import TableData


class Shown(NamedTuple):
    columns: list[str]
    rows: list[list[str]]
    numeric: list[bool]  # for each column


def shown(table: TableData) -> Shown:
    numbers = (Measurement, int, float, type(None))
    return Shown(
        columns=table.columns,
        rows=[[wording.cell(value) for value in row] for row in table.rows],
        numeric=[all(type(row[at]) in numbers for row in table.rows) for at in range(len(table.columns))],
    )
