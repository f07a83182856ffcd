"""CSV files that a spreadsheet opens as data. Users' text never becomes a formula."""

import csv
import io
import math
import unicodedata
from numbers import Real
from typing import TYPE_CHECKING

from dcorlab.results.types import Matrix, Result

if TYPE_CHECKING:
    import pandas as pd


def to_csv(table: "Result | pd.DataFrame") -> bytes:
    """A result or a data frame, with a byte-order mark so that Excel reads it as UTF-8.

    Text is quoted, and gets a leading apostrophe if it starts like a formula. Numbers keep every digit.
    """
    import pandas as pd

    frame = table if isinstance(table, pd.DataFrame) else table.to_frame()
    has_row_names = isinstance(table, Matrix) or not pd.api.types.is_integer_dtype(frame.index)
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
