"""Results as `results.json` holds them, in this release or an earlier one."""

from typing import Annotated, Any

from pydantic import BeforeValidator, TypeAdapter

from dcorlab.results.measurement import measured
from dcorlab.results.showable import Result


def _current(result: Any) -> Any:
    """A table without a `format` kept the ends of each interval in two columns of their own."""
    if not isinstance(result, dict) or result.get("type") != "table" or "format" in result:
        return result
    columns, rows = result["columns"], result["rows"]
    lows = _low_columns(columns, rows)
    kept = [at for at in range(len(columns)) if at not in lows.values() and at - 1 not in lows.values()]
    return result | {
        "columns": [columns[at] for at in kept],
        "rows": [
            [measured(row[at], row[lows[at]], row[lows[at] + 1]) if at in lows else row[at] for at in kept]
            for row in rows
        ],
        "named_ends": bool(lows) and "low" not in columns,
    }


def _low_columns(columns: list[str], rows: list[list[Any]]) -> dict[int, int]:
    """For each column that has an interval, the position of its low end. The high end follows it."""
    found = {}
    for low, name in enumerate(columns[:-1]):
        stem = name.removesuffix("low")
        if low and (name == "low" or name.endswith(" low")) and columns[low + 1] == f"{stem}high":
            value = columns.index(stem[:-1]) if stem and stem[:-1] in columns else low - 1
            if all(type(row[at]) in (int, float, type(None)) for row in rows for at in (value, low, low + 1)):
                found[value] = low
    return found


RESULTS: TypeAdapter[dict[str, Result]] = TypeAdapter(dict[str, Annotated[Result, BeforeValidator(_current)]])
