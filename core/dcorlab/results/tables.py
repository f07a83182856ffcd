"""A table as it is read: each interval stands in one column with its value."""

from typing import TYPE_CHECKING, NamedTuple

from dcorlab.results import wording

if TYPE_CHECKING:
    from dcorlab.results.types import Table


class Shown(NamedTuple):
    columns: list[str]
    rows: list[list[str]]
    numeric: list[bool]  # for each column


def intervals(table: "Table") -> dict[int, tuple[int, int]]:
    """The position of each column that has an interval, with the positions of its two ends."""
    found = {}
    for low, (name, following) in enumerate(zip(table.columns, table.columns[1:], strict=False)):
        stem = name.removesuffix("low")
        if low and (name == "low" or name.endswith(" low")) and following == f"{stem}high":
            value = table.columns.index(stem[:-1]) if stem and stem[:-1] in table.columns else low - 1
            if all(is_numeric(table, column) for column in (value, low, low + 1)):
                found[value] = low, low + 1
    return found


def is_numeric(table: "Table", column: int) -> bool:
    return all(type(row[column]) in (int, float, type(None)) for row in table.rows)


def shown(table: "Table") -> Shown:
    ends = intervals(table)
    hidden = {end for pair in ends.values() for end in pair}
    kept = [column for column in range(len(table.columns)) if column not in hidden]

    def text(row: list, column: int) -> str:
        if column in ends:
            return wording.interval(row[column], *(row[end] for end in ends[column]))
        return wording.cell(row[column])

    return Shown(
        columns=[table.columns[column] for column in kept],
        rows=[[text(row, column) for column in kept] for row in table.rows],
        numeric=[is_numeric(table, column) for column in kept],
    )
