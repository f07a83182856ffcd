"""Results as booktabs tables. Users' text never becomes a command."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from dcorlab.results import frames, tables, wording
from dcorlab.results.measurement import Measurement

if TYPE_CHECKING:
    from dcorlab.results.types import Matrix, Result

# What fits a page. A larger table goes on in further floats.
_MOST_COLUMNS = 8
_MOST_ROWS = 40
_LINE_CHARACTERS = 85


def to_latex(result: "Result") -> str:
    caption = f"{result.title}. {wording.provenance(result)}".strip().rstrip(".") + "."
    if result.type == "text":
        return escape(result.text) + "\n"
    if result.type == "matrix":
        return _matrix(result, caption)
    if result.type == "table":
        columns, rows, numeric = tables.shown(result)
        caption += " Intervals are in parentheses." * any(
            isinstance(cell, Measurement) for row in result.rows for cell in row
        )
    else:
        frame = frames.as_shown(result)
        columns, numeric = list(frame.columns), [kind.kind in "if" for kind in frame.dtypes]
        cells = frame.astype(object).where(frame.notna(), None).to_numpy()
        rows = [[wording.cell(value) for value in row] for row in cells]
    cells_of = [
        [_number(text) if right else escape(text) for text, right in zip(row, numeric, strict=True)]
        for row in rows
    ]
    return _floats(
        _alignment([columns, *rows], numeric), list(map(escape, columns)), cells_of, escape(caption)
    )


def escape(text: str) -> str:
    from pylatexenc.latexencode import unicode_to_latex

    encoded = unicode_to_latex(" ".join(text.split()), unknown_char_warning=False)
    encoded = encoded.replace(r"{\texttwosuperior}", "$^2$")  # which many set-ups have only as a bitmap
    # After the `\\` that ends a row, these two would be read as its options.
    return re.sub(r"^([\[*])", r"{\1}", encoded)


def _matrix(matrix: "Matrix", caption: str) -> str:
    digits = 0 if wording.are_counts(matrix.values) else 2

    def cell(row: int, column: int) -> str:
        value, low, high = (
            grid[row][column] if grid else None for grid in (matrix.values, matrix.low, matrix.high)
        )
        if value is None:
            return "--"
        ends = "" if low is None or high is None else f"_{{{low:.2f}}}^{{{high:.2f}}}"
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


def _floats(alignment: str, header: list[str], rows: list[list[str]], caption: str) -> str:
    floats = []
    for start in range(0, max(1, len(rows)), _MOST_ROWS):
        lines = [
            r"\begin{table}[htbp]",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}\renewcommand{\arraystretch}{1.2}",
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
