"""Results as pandas data frames."""

from itertools import product
from typing import TYPE_CHECKING, Any

from dcorlab.results.measurement import Measurement
from dcorlab.results.parts import NeighborIndex, split
from dcorlab.results.types import MatrixData, ResultData, TableData

if TYPE_CHECKING:
    import pandas as pd


_NUMBERS = ["value", "low", "high", "p_value"]
_P_COLUMNS = ("p", "p-value", "p value", "p_value")


def as_shown(result: ResultData) -> "pd.DataFrame":
    import pandas as pd

    if result.type == "matrix":
        return pd.DataFrame(result.values, index=result.rows, columns=result.columns, dtype=float)
    if result.type == "table":
        return _table(result)
    records: list[dict[str, Any]] = []
    if result.type == "curves":
        for series in result.series:
            given = series.model_dump(exclude={"name", "panel", "color"}, exclude_none=True)
            labels = {"panel": series.panel} if series.panel else {}
            for point in zip(*given.values(), strict=True):
                records.append({**labels, "series": series.name, **dict(zip(given, point, strict=True))})
    elif result.type == "gallery":
        records = [{"row": row.label, **each.model_dump()} for row in result.rows for each in row.pictures]
    elif result.type == "neighbors":
        records = _neighbor_records(NeighborIndex.model_validate_json(result.file(result.index)))
    else:
        records = [{"level": result.level, "text": result.text}]
    return pd.DataFrame(records)


def long_form(result: ResultData) -> "pd.DataFrame":
    """A row for each number. What a result does not have, such as a p-value, is NaN."""
    if result.type == "matrix":
        frame = _long_matrix(result)
    elif result.type == "table":
        frame = _long_table(result)
    elif result.type == "curves":
        frame = as_shown(result).rename(columns={"y": "value"})
    else:
        return as_shown(result)
    others = [column for column in frame.columns if column not in _NUMBERS]
    frame = frame.reindex(columns=[*others, *_NUMBERS])
    return frame.astype(dict.fromkeys(_NUMBERS[1:], float))


def _neighbor_records(index: NeighborIndex) -> list[dict[str, Any]]:
    return [
        {
            "query": index.ids[query],
            "model": name,
            "rank": rank,
            "neighbor": index.ids[at],
            "similarity": score,
        }
        for query in index.queries
        for name, model in index.models.items()
        for rank, (at, score) in enumerate(
            zip(model.neighbors[query], model.similarities[query], strict=True), 1
        )
    ]


def _end_names(table: TableData) -> dict[int, list[str]]:
    """For each column that holds intervals, what a frame calls their two ends."""
    found: dict[int, list[str]] = {}
    for at, name in enumerate(table.columns):
        if any(isinstance(row[at], Measurement) for row in table.rows):
            is_bare = not (found or table.named_ends or {"low", "high"} & set(table.columns))
            found[at] = ["low", "high"] if is_bare else [f"{name} low", f"{name} high"]
    return found


def _table(table: TableData) -> "pd.DataFrame":
    import pandas as pd

    ends = _end_names(table)
    return pd.DataFrame(
        [
            [part for at, cell in enumerate(row) for part in (split(cell) if at in ends else [cell])]
            for row in table.rows
        ],
        columns=[part for at, name in enumerate(table.columns) for part in (name, *ends.get(at, ()))],
    )


def _long_matrix(matrix: MatrixData) -> "pd.DataFrame":
    import numpy as np
    import pandas as pd

    frame = pd.DataFrame(product(matrix.rows, matrix.columns), columns=["row", "column"])
    about = {
        "row_title": matrix.row_title,
        "column_title": matrix.column_title,
        "measure": matrix.method.get("estimator") or matrix.value_title,
        "n": matrix.method.get("n"),
    }
    grids = zip(_NUMBERS, (matrix.values, matrix.low, matrix.high, matrix.p_values), strict=True)
    numbers = {name: np.array(grid, dtype=float).ravel() for name, grid in grids if grid}
    return frame.assign(**{name: value for name, value in about.items() if value}, **numbers)


def _long_table(table: TableData) -> "pd.DataFrame":
    import pandas as pd

    frame, names = _table(table), table.columns
    measured = {names[at]: ends for at, ends in _end_names(table).items()}
    p_value = next((name for name in names if name in _P_COLUMNS), None)
    if not measured:
        floats = [name for name in frame.select_dtypes("float") if name != p_value]
        measured = {name: [] for name in ([table.bars.value] if table.bars else floats)}
    if not measured:
        return frame
    labels = frame.drop(columns=[name for value, ends in measured.items() for name in (value, *ends)])
    # A p-value beside several quantities cannot be given to one of them.
    renamed = {name: f"{name} column" for name in [*_NUMBERS, "statistic"]}
    labels = labels.rename(columns=renamed | ({p_value: "p_value"} if len(measured) == 1 else {}))
    parts = [
        labels.assign(
            statistic=value, **{to: frame[name] for to, name in zip(_NUMBERS, (value, *ends), strict=False)}
        )
        for value, ends in measured.items()
    ]
    return pd.concat(parts).sort_index(kind="stable").reset_index(drop=True)
