"""Embeddings in delimited text: a column per dimension, or one column of `[0.1, 0.2, ...]`."""

import re
from array import array
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from dcorlab.data._embedding_columns import (
    Contents,
    from_numeric_columns,
    is_id_name,
    is_never_a_dimension,
    numbered_series,
)
from dcorlab.data._tables import Row, clean_text, column_names, find_separator, read_rows
from dcorlab.data._wording import quoted
from dcorlab.data.limits import Limits
from dcorlab.errors import InputError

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
    header = _find_header(name, sample, numeric)
    titles = _titles(name, header, sample, numeric)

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
        if header and row.line <= header.line:
            continue
        if len(row.cells) > len(titles):
            raise InputError(f"{name}, line {row.line} has {len(row.cells)} cells, not {len(titles)}.")
        cells = [row.cell(at) for at in dimensions]
        numbers.add(re.split(r"\s*,\s*|\s+", cells[0].strip("[] \r\n")) if vectors else cells, row.line)
        limits.check("embedding_values", len(numbers.values), name)
        for at, column in texts.items():
            column.append(clean_text(row.cell(at)))
    columns = {titles[at]: column for at, column in texts.items()}
    if vectors:
        return Contents(numbers.finish(), columns)
    return from_numeric_columns([titles[at] for at in dimensions], numbers.finish(), columns)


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
        if "," in self._first_with and ("." in self._first_with or not self._commas_are_decimal):
            examples = " and ".join(self._first_with.values())
            raise InputError(
                f"In {self._name}, a comma may mark decimals or thousands: {examples}. "
                "Save it with decimal points and no thousands separators."
            )
        return np.frombuffer(self.values).reshape(-1, self._width or 1)


def _find_header(name: str, sample: Sequence[Row], numeric: Sequence[int]) -> Row | None:
    above = []
    for row in sample:
        if _numbers_its_columns(row, sample, numeric):
            return row
        if (
            2 * sum(_holds_numbers(row.cell(at)) for at in numeric) >= len(numeric)
            and len(row.cells) > numeric[-1]
        ):
            break
        above.append(row)
    complete = [row for row in above if all(row.cell(at) for at in numeric if at or len(numeric) == 1)]
    with_ids = [row for row in complete if any(cell and is_id_name(cell.lower()) for cell in row.cells)]
    if above and not complete:
        raise InputError(
            f"{name}, line {above[-1].line} is neither a row of numbers nor a name for each column."
        )
    return with_ids[-1] if with_ids else next(iter(complete), None)


def _numbers_its_columns(row: Row, sample: Sequence[Row], numeric: Sequence[int]) -> bool:
    """Whether this is the header 0, 1, 2, ... that pandas gives an array."""
    digits = [cell for cell in row.cells if _is_number(cell)]
    counts_up = any(digits == [str(start + at) for at in range(len(digits))] for start in (0, 1))
    if not digits or not counts_up or 2 * len(digits) < len(numeric) or len(row.cells) <= numeric[-1]:
        return False
    has_names = any(is_never_a_dimension(cell.lower()) for cell in row.cells)
    columns = [at for at, cell in enumerate(row.cells) if cell.isdigit()]
    fractions = sum(
        not other.cell(columns[-1]).lstrip("-").isdigit() for other in sample if other.line > row.line
    )
    return has_names or len(digits) > 3 or 2 * fractions > len(sample)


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
