"""Results as booktabs tables. Users' text never becomes a command."""

import re
from collections.abc import Sequence

import numpy as np

from dcorlab.results import tables, wording
from dcorlab.results.measurement import Measurement
from dcorlab.results.parts import split
from dcorlab.results.prepared import numbers_its_columns
from dcorlab.results.types import MatrixData, ResultData

# What fits a page. A larger table goes on in further floats.
_MOST_COLUMNS = 8
_MOST_ROWS = 40
_LINE_CHARACTERS = 85
_SMALL_LINE_CHARACTERS = 88
_USUAL = r"\footnotesize\setlength{\tabcolsep}{4pt}"
_SMALL = r"\scriptsize\setlength{\tabcolsep}{2.5pt}"


def to_latex(result: ResultData) -> str:
    caption = f"{result.title}. {wording.provenance(result)}".strip().rstrip(".") + "."
    if result.type == "text":
        return escape(result.text) + "\n"
    if result.type == "matrix":
        return (_zoo if numbers_its_columns(result.rows, result.columns) else _matrix)(result, caption)
    if result.type == "table" and any(isinstance(cell, Measurement) for row in result.rows for cell in row):
        caption += " Intervals are in parentheses."
    columns, rows, numeric = tables.shown(result)
    cells = [
        [_number(text) if right else escape(text) for text, right in zip(row, numeric, strict=True)]
        for row in rows
    ]
    return _floats(_alignment([columns, *rows], numeric), list(map(escape, columns)), cells, escape(caption))


def escape(text: str) -> str:
    from pylatexenc.latexencode import unicode_to_latex

    encoded = unicode_to_latex(
        wording.printable(" ".join(text.split())).replace("\ufffd", "?"), unknown_char_warning=False
    )
    encoded = encoded.replace(r"{\texttwosuperior}", "$^2$")  # which many set-ups have only as a bitmap
    # After the `\\` that ends a row, these two would be read as its options.
    return re.sub(r"^([\[*])", r"{\1}", encoded)


def _matrix(matrix: MatrixData, caption: str) -> str:
    digits = 0 if matrix.holds_counts else 2

    def cell(row: int, column: int) -> str:
        value, low, high = split(matrix.cell(row, column))
        if value is None:
            return "--"
        ends = "" if low is None else f"_{{{low:.2f}}}^{{{high:.2f}}}"
        return f"${value:.{digits}f}{ends}$"

    sides = {"Rows": matrix.row_title, "Columns": matrix.column_title}
    caption += "".join(f" {side}: {title}." for side, title in sides.items() if title)
    caption += " Small figures are the ends of the 95% interval." * bool(matrix.low)
    longest = max(map(len, matrix.rows), default=0)
    step = max(
        1, min(_MOST_COLUMNS, (_LINE_CHARACTERS - longest) // (max([7, *map(len, matrix.columns)]) + 2))
    )
    blocks = []
    for start in range(0, len(matrix.columns), step):
        block = range(start, min(start + step, len(matrix.columns)))
        header = ["", *(escape(matrix.columns[column]) for column in block)]
        rows = [
            [escape(name), *(cell(row, column) for column in block)] for row, name in enumerate(matrix.rows)
        ]
        title = f"{matrix.title}, continued." if start else caption
        blocks.append(_floats("l" + "r" * len(block), header, rows, escape(title)))
    return "\n".join(blocks)


def _zoo(matrix: MatrixData, caption: str) -> str:
    """Each name stands once, beside its number, and a symmetric map gives each pair once."""
    values, count = np.array(matrix.values, dtype=float), len(matrix.rows)
    is_symmetric = np.allclose(values, values.T, atol=1e-4, equal_nan=True)
    digits = 0 if matrix.holds_counts else 2
    caption += " Columns are numbered as the rows are."
    if matrix.low and matrix.high:
        reach = np.nan_to_num(np.abs(np.array([matrix.low, matrix.high], dtype=float) - values)).max()
        caption += f" Every 95% interval lies within {np.ceil(100 * reach) / 100:.2f} of its value."

    def cell(row: int, column: int) -> str:
        if is_symmetric and column > row:
            return ""
        return "--" if np.isnan(values[row, column]) else f"${values[row, column]:z.{digits}f}$"

    step = max(4, (_SMALL_LINE_CHARACTERS - max(map(len, matrix.rows)) - 4) // 5)
    blocks = []
    for start in range(0, count, step):
        block = range(start, min(start + step, count))
        rows = [
            [str(row + 1), escape(matrix.rows[row]), *(cell(row, column) for column in block)]
            for row in range(start * is_symmetric, count)
        ]
        header = ["", "", *(str(column + 1) for column in block)]
        title = f"{matrix.title}, continued." if start else caption
        blocks.append(_floats("rl" + "r" * len(block), header, rows, escape(title), _SMALL))
    return "\n".join(blocks)


def _number(text: str) -> str:
    return re.sub(r"(?<![\w.])-(?=\d)", "$-$", escape(text))


def _alignment(lines: Sequence[Sequence[str]], numeric: Sequence[bool]) -> str:
    """Long text wraps, where the table would otherwise run off the page."""
    widths = [max(map(len, column)) + 2 for column in zip(*lines, strict=True)]
    wraps = [
        sum(widths) > _LINE_CHARACTERS and width > 20 and not right
        for width, right in zip(widths, numeric, strict=True)
    ]
    wrapped = sum(width for width, wrap in zip(widths, wraps, strict=True) if wrap)
    room = max(0.3, 0.95 - (sum(widths) - wrapped) / _LINE_CHARACTERS)
    return "".join(
        f"p{{{room * width / wrapped:.2f}\\linewidth}}" if wrap else "r" if right else "l"
        for width, wrap, right in zip(widths, wraps, numeric, strict=True)
    )


def _floats(
    alignment: str, header: list[str], rows: list[list[str]], caption: str, size: str = _USUAL
) -> str:
    floats = []
    for start in range(0, max(1, len(rows)), _MOST_ROWS):
        lines = [
            r"\begin{table}[htbp]",
            rf"\centering{size}\renewcommand{{\arraystretch}}{{1.2}}",
            rf"\caption{{{'Continued.' if start else caption}}}",
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            " & ".join(header) + r" \\",
            r"\midrule",
            *(" & ".join(row) + r" \\" for row in rows[start : start + _MOST_ROWS]),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
        floats.append("\n".join(lines) + "\n")
    # LaTeX holds only a few dozen floats at a time.
    return ("\\clearpage\n" if len(floats) > 2 else "\n").join(floats)
