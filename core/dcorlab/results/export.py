"""A result as a file. The library, the command line and the dashboard all save through here."""

import csv
import io
import math
import re
import unicodedata
from numbers import Real
from typing import TYPE_CHECKING

from dcorlab.base.errors import InputError
from dcorlab.results import frames, latex, page
from dcorlab.results.types import ResultData

if TYPE_CHECKING:
    import pandas as pd


FIGURES = (".pdf", ".svg", ".png")
SUFFIXES = (*FIGURES, ".csv", ".tex", ".html")


def formats(result: ResultData) -> tuple[str, ...]:
    """The suffixes that are worth offering for a result."""
    if result.type in ("matrix", "curves") or (result.type == "table" and result.bars):
        return (*FIGURES, ".csv", ".tex")
    return {"table": (".csv", ".tex"), "gallery": (".pdf", ".png")}.get(result.type, ())


def render(result: ResultData, suffix: str) -> bytes:
    """The content of a file with this suffix. A heatmap's CSV is in long form, to hold its intervals."""
    suffix = suffix.lower()
    if suffix in FIGURES:
        from dcorlab.results import plots

        return plots.render(result, suffix[1:])
    if suffix == ".csv":
        return to_csv(frames.long_form(result) if result.type == "matrix" else result)
    if suffix == ".tex":
        return latex.to_latex(result).encode()
    if suffix == ".html":
        return page.render_page(result.title, {"": result}).encode()
    raise InputError(f"Cannot save a result as {suffix!r}. Use one of {', '.join(SUFFIXES)}.")


def file_name(job: str, result: str, suffix: str) -> str:
    """A name that is safe on any system, from a job's title and a result's name."""
    parts = (re.sub(r"\W+", "-", part).strip("-") for part in (job, result))
    return "_".join(part.encode()[:100].decode(errors="ignore") for part in parts if part) + suffix


def to_csv(table: "ResultData | pd.DataFrame") -> bytes:
    """A result or a data frame, with a byte-order mark so that Excel reads it as UTF-8.

    Text is quoted, and gets a leading apostrophe if it starts like a formula. Numbers keep every digit.
    """
    import pandas as pd

    frame = table if isinstance(table, pd.DataFrame) else frames.as_shown(table)
    has_row_names = not pd.api.types.is_integer_dtype(frame.index)
    has_row_names = has_row_names or frame.index.name is not None
    header = [*([frame.index.name or ""] if has_row_names else []), *frame.columns]
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_cell, header))
    cells = frame.astype(object).where(frame.notna(), None)
    writer.writerows(map(_cell, row) for row in cells.itertuples(index=has_row_names, name=None))
    return text.getvalue().encode("utf-8-sig")


def _cell(value: object) -> object:
    if isinstance(value, Real) and math.isfinite(value):
        return value
    text = "" if value is None else str(value)
    start = unicodedata.normalize("NFKC", text).lstrip()
    return f"'{text}" if start.startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text
