"""Embeddings in delimited text: a column per dimension, or one column of `[0.1, 0.2, ...]`."""

import re
from array import array
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from dcorlab.base.errors import InputError
from dcorlab.data._wording import quoted
from dcorlab.data.embeddings._columns import (
    ID_NAMES,
    Contents,
    from_numeric_columns,
    is_id_name,
    is_never_a_dimension,
    numbered_series,
)
from dcorlab.data.limits import Limits
from dcorlab.data.tables import Row, clean_text, column_names, find_separator, read_rows

_ROWS_TO_JUDGE_BY = 60
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def read_csv(path: Path, name: str, limits: Limits) -> Contents:
    separator = find_separator(path, name, default=" ")  # numpy.savetxt's
    sample = list(islice(read_rows(path, name, separator), _ROWS_TO_JUDGE_BY))
    if not sample:
        raise InputError(f"{name} is empty.")
    width = max(Counter(len(row.cells) for row in sample).items(), key=lambda item: item[::-1])[0]
    typical = [row for row in sample if len(row.cells) == width][-20:]
    numeric = [
        at for at in range(width) if 2 * sum(_holds_numbers(row.cells[at]) for row in typical) >= len(typical)
    ]
    if not numeric:
        raise InputError(f"{name} has no column of numbers.")
    header, start = _find_header(name, sample, numeric)
    titles = _titles(name, header, [row for row in sample if row.line >= start], numeric)

    vectors = [at for at in numeric if typical[-1].cells[at].startswith("[")]
    if len(vectors) > 1:
        raise InputError(f"{name} has several columns of vectors. Keep one.")
    series = numbered_series(titles)
    if len(series & {titles[at] for at in numeric}) < len(series) / 2:
        series = set()  # numbered text columns
    dimensions = vectors or [
        at
        for at, title in enumerate(titles)
        if title in series or (at in numeric and not is_never_a_dimension(title))
    ]
    if not dimensions:
        raise InputError(f"{name} has no column of numbers besides its ids and labels.")

    numbers = _Numbers(name)
    texts: dict[int, list[str]] = {at: [] for at in sorted(set(range(len(titles))) - set(dimensions))}
    for row in read_rows(path, name, separator):
        if row.line < start:
            continue
        if len(row.cells) > len(titles):
            raise InputError(f"{name}, line {row.line} has {len(row.cells)} cells, not {len(titles)}.")
        cells = [row.cell(at) for at in dimensions]
        numbers.add(re.split(r"\s*,\s*|\s+", cells[0].strip("[] \r\n")) if vectors else cells, row.line)
        limits.check("embedding_values", len(numbers.values), name)
        for at, column in texts.items():
            column.append(clean_text(row.cell(at)))
    columns = {titles[at]: column for at, column in texts.items()}
    contents = Contents(numbers.finish(), columns)
    if not vectors:
        contents = from_numeric_columns([titles[at] for at in dimensions], contents.values, columns)
    if not header and sample[0].line < start:
        contents.warnings.append(f"What stands above line {start} is taken as a title.")
    return contents


class _Numbers:
    """Collects rows of numbers, written with decimal points or with decimal commas throughout."""

    def __init__(self, name: str) -> None:
        self.values = array("d")
        self._name = name
        self._width = 0
        self._first_with: dict[str, str] = {}
        self._commas_are_decimal = False

    def add(self, cells: list[str], line: int) -> None:
        self._width = self._width or len(cells)
        if len(cells) != self._width:
            raise InputError(f"{self._name}, line {line} has {len(cells)} numbers, not {self._width}.")
        joined = "".join(cells)
        for mark in ".,":
            if mark in joined and mark not in self._first_with:
                self._first_with[mark] = (
                    f"{quoted(next(cell for cell in cells if mark in cell))} on line {line}"
                )
        if "," in joined and not self._commas_are_decimal:
            self._commas_are_decimal = any(
                "," in cell and not _MAY_BE_THOUSANDS.fullmatch(cell) for cell in cells
            )
        try:
            self.values.extend(map(float if joined.isascii() and "," not in joined else _number, cells))
        except ValueError:
            wrong = next(cell for cell in cells if not _is_number(cell))
            problem = f"{quoted(wrong)} is not a plain number" if wrong else "a number is missing"
            raise InputError(f"{self._name}, line {line}: {problem}.") from None

    def finish(self) -> np.ndarray:
        if not self.values:
            raise InputError(f"{self._name} has a header, but no rows.")
        if "," in self._first_with and ("." in self._first_with or not self._commas_are_decimal):
            examples = " and ".join(self._first_with.values())
            raise InputError(
                f"In {self._name}, a comma may mark decimals or thousands: {examples}. "
                "Save it with decimal points and no thousands separators."
            )
        return np.frombuffer(self.values).reshape(-1, self._width)


def _find_header(name: str, sample: Sequence[Row], numeric: Sequence[int]) -> tuple[Row | None, int]:
    """The header, if there is one, and the line at which the samples begin."""

    def is_mostly_numbers(row: Row) -> bool:
        return 2 * sum(_holds_numbers(row.cell(at)) for at in numeric) >= len(numeric)

    whole_rows = (
        at for at, row in enumerate(sample) if is_mostly_numbers(row) and len(row.cells) > numeric[-1]
    )
    start = next(whole_rows)
    above, first = sample[:start], sample[start]
    complete = [row for row in above if all(row.cell(at) for at in numeric if at or len(numeric) == 1)]
    with_ids = [row for row in complete if any(cell and is_id_name(cell.lower()) for cell in row.cells)]
    if complete:
        header = with_ids[-1] if with_ids else complete[0]
        return header, header.line + 1
    if _is_a_header_of_numbers(first, sample[start + 1 :]):
        return first, first.line + 1
    # Two columns under one name may be a single column with decimal commas.
    if doubtful := [row for row in above if len(numeric) < 3 or sum(map(_is_number, row.cells)) > 1]:
        raise InputError(
            f"{name}, line {doubtful[0].line} is neither a whole row nor a name for each column."
        )
    return None, first.line


def _is_a_header_of_numbers(row: Row, below: Sequence[Row]) -> bool:
    """Columns may be named by wavelength or time, or 0, 1, 2, ... as pandas names an array's."""
    if any(cell.lower() in (*ID_NAMES, "label") for cell in row.cells):
        return True
    if not row.cells[0] and not any("." in other.cells[0] and _is_number(other.cells[0]) for other in below):
        return True
    columns = [at for at, cell in enumerate(row.cells) if _is_number(cell)]
    numbers = [row.cells[at] for at in columns]
    if not numbers or not any(numbers == [str(start + n) for n in range(len(numbers))] for start in (0, 1)):
        return False
    fractions = sum(not other.cell(columns[-1]).lstrip("-").isdigit() for other in below)
    return len(numbers) > 3 or 2 * fractions > len(below)


def _titles(name: str, header: Row | None, sample: Sequence[Row], numeric: Sequence[int]) -> list[str]:
    if header:
        titles = column_names(header.cells, name)
        titles += [""] * (numeric[-1] + 1 - len(titles))
        # Unnamed columns get names without digits, which would make them look like dimensions.
        return [title or (f"unnamed{'_' * at}" if at else "") for at, title in enumerate(titles)]
    whole = [at for at in numeric if all(row.cell(at).isdigit() for row in sample)]
    for at in (numeric[0], numeric[-1]):
        if whole == [at] and len(numeric) > 1 and len({row.cell(at) for row in sample}) > 1:
            raise InputError(
                f"Column {at + 1} of {name} could be an id, a label or a dimension. "
                "Add a header that names the columns, such as id,label,e0,e1."
            )
    width = max(len(row.cells) for row in sample if len(row.cells) <= len(sample[0].cells))
    return [str(at) if at in numeric else f"column {at + 1}" for at in range(max(width, numeric[-1] + 1))]


def _number(cell: str) -> float:
    return float(cell.replace(",", ".").replace("−", "-"))


def _is_number(cell: str) -> bool:
    try:
        _number(cell)
    except ValueError:
        return False
    return True


def _holds_numbers(cell: str) -> bool:
    return _is_number(cell) or bool(re.match(r"\[+\s*[-+.]?\d", cell))
