"""Results as `print` shows them."""

from collections.abc import Mapping, Sequence

from dcorlab.results import glossary, tables, wording
from dcorlab.results.types import MatrixData, ResultData, TableData

_MOST_ROWS = 12
_MOST_MATRIX_COLUMNS = 6


def whole(result: ResultData) -> str:
    """Every number of a result, however narrow the terminal."""
    if result.type == "text":
        return result.text
    if result.type == "matrix":
        body = _matrix(result, range(len(result.rows)), range(len(result.columns)), with_intervals=True)
    else:
        body = aligned(tables.shown(result))
    return f"{_heading(result)}\n{body}"


def answer(results: Mapping[str, ResultData]) -> str:
    """The verdict, the warnings, the main table cut to a few lines, and what their terms mean."""
    texts = [each for each in results.values() if each.type == "text"]
    said = [each.text for each in texts if each.level == "info"]
    said += [
        f"Warning: {line}" for each in texts if each.level == "warning" for line in each.text.splitlines()
    ]
    numbers = [each for each in results.values() if isinstance(each, MatrixData | TableData)]
    table = next((_small(each) for each in numbers if not each.section), "")
    terms = "\n".join(term.brief for term in glossary.of_answer(results))
    return "\n\n".join(filter(None, ["\n".join(said), table, terms, f"Results: {', '.join(results)}"]))


def aligned(table: tables.Shown) -> str:
    """Words to the left and numbers to the right."""
    lines = [
        [wording.printable(" ".join(text.split())) for text in line] for line in [table.columns, *table.rows]
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            text.rjust(width) if right else text.ljust(width)
            for text, width, right in zip(line, widths, table.numeric, strict=True)
        ).rstrip()
        for line in lines
    )


def _small(result: MatrixData | TableData) -> str:
    if result.type == "table":
        shown = tables.shown(result)
        body = aligned(shown._replace(rows=shown.rows[:_MOST_ROWS]))
        left_out = f"The first {_MOST_ROWS} of {len(shown.rows):,} rows." * (len(shown.rows) > _MOST_ROWS)
    else:
        height, width = len(result.rows), len(result.columns)
        columns = _spread(width, _MOST_MATRIX_COLUMNS)
        rows = columns if result.rows == result.columns else _spread(height, _MOST_ROWS)
        body = _matrix(result, rows, columns, with_intervals=width <= 3)
        left_out = f"{len(rows)} of {height} rows and {len(columns)} of {width} columns."
        left_out *= (len(rows), len(columns)) != (height, width)
    return f"{_heading(result)}\n{body}\n{left_out}".rstrip()


def _spread(count: int, most: int) -> Sequence[int]:
    """Evenly spaced positions, with the first and the last."""
    return range(count) if count <= most else [round(at * (count - 1) / (most - 1)) for at in range(most)]


def _matrix(matrix: MatrixData, rows: Sequence[int], columns: Sequence[int], with_intervals: bool) -> str:
    digits = 0 if matrix.holds_counts else 3

    def cell(row: int, column: int) -> str:
        if with_intervals and matrix.low:
            return wording.cell(matrix.cell(row, column))
        value = matrix.values[row][column]
        return wording.cell(None) if value is None else f"{value:z.{digits}f}"

    corner = " \\ ".join(dict.fromkeys(filter(None, [matrix.row_title, matrix.column_title])))
    return aligned(
        tables.Shown(
            columns=[corner, *(matrix.columns[column] for column in columns)],
            rows=[[matrix.rows[row], *(cell(row, column) for column in columns)] for row in rows],
            numeric=[False, *(True for _ in columns)],
        )
    )


def _heading(result: ResultData) -> str:
    return wording.printable(". ".join(filter(None, [result.title, wording.provenance(result)])))
