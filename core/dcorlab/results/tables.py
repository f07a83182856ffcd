"""A result as a table that people read: every cell as text."""

from typing import NamedTuple

from dcorlab.results import frames, wording
from dcorlab.results.measurement import Measurement
from dcorlab.results.types import ResultData


class Shown(NamedTuple):
    columns: list[str]
    rows: list[list[str]]
    numeric: list[bool]  # for each column


def shown(result: ResultData) -> Shown:
    if result.type == "table":
        columns, rows, numbers = result.columns, result.rows, (Measurement, int, float, type(None))
        numeric = [all(type(row[at]) in numbers for row in rows) for at in range(len(columns))]
    else:
        frame = frames.as_shown(result).dropna(axis="columns", how="all")
        columns, rows = list(frame.columns), frame.astype(object).where(frame.notna(), None).to_numpy()
        numeric = [dtype.kind in "if" for dtype in frame.dtypes]
    return Shown(columns, [[wording.cell(value) for value in row] for row in rows], numeric)
