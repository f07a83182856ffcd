"""Read delimited text as spreadsheets save it, leaving every cell as text."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self, TextIO

from dcorlab.base.errors import InputError
from dcorlab.data._notes import plain
from dcorlab.data._wording import quoted
from dcorlab.data.files import as_text

# Ties go to the earlier one: a row of decimal commas has about as many commas as separators.
_SEPARATORS = ("\t", ";", ",", "|")
_LINES_TO_JUDGE_BY = 60
_LONGEST_LINE = 2**26
_NO_SEPARATOR = "\x1f"
_NO_ROW = re.compile(r"```\w*|sep=.?")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+(e[-+]?\d+)?", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    cells: list[str]  # stripped, without the empty ones at the end
    exact: list[str]  # a space can matter to a language model

    @classmethod
    def of(cls, line: int, record: list[str]) -> Self:
        cells = list(map(str.strip, record))
        while cells and not cells[-1]:
            cells.pop()
        return cls(line, cells, cells if cells == record else record)

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@contextmanager
def open_text(path: Path, name: str) -> Iterator[Iterator[str]]:
    """The lines of a UTF-8 file."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as text:
            yield _lines(text, name)
    except UnicodeDecodeError as error:
        raise InputError(f"{name} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in Excel).") from error
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from error


def find_separator(path: Path, name: str, default: str = ",", texts: Collection[str] = ()) -> str:
    """The separator that cuts the most lines into one number of cells.

    Sentences hold every kind, so a header that has one of `texts` decides alone.
    """
    sample = _first_lines(path, name)
    if beside := _beside_name(sample, texts):
        return beside[0]
    agreement = {separator: _agreeing_lines(sample, separator) for separator in _SEPARATORS}
    # With no header, decimal commas can be as regular as the separator, or more so beside a title.
    for separator in _SEPARATORS:
        if agreement[separator] >= max(1, 0.8 * max(agreement.values())):
            return separator
    return default


def read_rows(
    path: Path, name: str, separator: str, texts: Collection[str] = (), quote: str | None = '"'
) -> Iterator[Row]:
    """The rows that hold something. Sentences keep their outer spaces, unless the header is padded too."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_LINE))
    beside = _beside_name(_first_lines(path, name), texts) if texts else None
    is_padded = beside is None or beside[1]
    with open_text(path, name) as lines:
        reader = csv.reader(
            lines, delimiter=separator, quotechar=quote, skipinitialspace=is_padded, strict=True
        )
        line = 1
        try:
            for record in reader:
                row = Row.of(line, record)
                if len(row.cells) > 1 or (row.cells and not _NO_ROW.fullmatch(row.cells[0])):
                    yield Row(line, row.cells, row.cells) if is_padded else row
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{name}, line {line}: a quotation mark is out of place ({error}).") from error


def column_names(header: Sequence[str], name: str) -> list[str]:
    """Lower-case names. pandas' name for a saved index counts as no name."""
    names = [plain(cell) for cell in header]
    names = ["" if re.fullmatch(r"unnamed: [\d.]+|__index_level_\d+__", text) else text for text in names]
    if repeated := [text for text, count in Counter(names).items() if text and count > 1]:
        raise InputError(f"{name} has more than one column called {quoted(repeated[0])}. Rename one.")
    return names


def columns_of(
    name: str, rows: Sequence[Row], titles: Sequence[str], key: int, separator: str
) -> dict[str, list[str]]:
    """The cells of every column but `key`. A saved index has the empty name."""
    if wide := next((row for row in rows if len(row.cells) > len(titles)), None):
        raise InputError(
            f"{name}, line {wide.line} has {len(wide.cells)} cells, but the header names {len(titles)}. "
            "Name every column, and put quotation marks around a value that holds the separator."
        )
    columns = {}
    for at, title in enumerate(titles):
        texts = [as_text(row.cell(at)) for row in rows]
        is_index = not title and all(map(str.isdigit, texts)) and len(set(texts)) == len(texts)
        if at != key:
            columns[title or ("" if is_index else f"column {at + 1}")] = _with_decimal_points(
                texts, separator
            )
    return columns


def _with_decimal_points(texts: list[str], separator: str) -> list[str]:
    """Rewrite a column of numbers that has decimal commas; return any other column as it is."""
    others = (text for text in set(texts) if text and not _DECIMAL_COMMA.fullmatch(text))
    # Between commas, "1,2" may as well be two labels.
    if separator != "," and all(text.lstrip("+-").isdigit() for text in others):
        return [text.replace(",", ".") for text in texts]
    return texts


def _first_lines(path: Path, name: str) -> list[str]:
    with open_text(path, name) as lines:
        return list(islice((line for line in lines if line.strip()), _LINES_TO_JUDGE_BY))


def _beside_name(lines: Sequence[str], names: Collection[str]) -> tuple[str, bool] | None:
    """The separator of the header that has one of `names`, and whether spaces pad its cells."""
    found = [
        (at, separator, any(cell != cell.strip() for cell in cells))
        for at, line in enumerate(lines if names else ())
        for separator in (*_SEPARATORS, _NO_SEPARATOR)
        if len(cells := line.rstrip("\r\n").split(separator)) > 1 or separator == _NO_SEPARATOR
        if any(plain(cell).strip('"') in names for cell in cells)
    ]
    # A name that stands alone is a title if a header follows at once.
    return min(found, key=lambda each: each[0] + 2.5 * (each[1] == _NO_SEPARATOR))[1:] if found else None


def _lines(text: TextIO, name: str) -> Iterator[str]:
    while line := text.readline(_LONGEST_LINE):
        if len(line) == _LONGEST_LINE:
            raise InputError(f"{name} has a line of more than {_LONGEST_LINE:,} characters.")
        yield line


def _agreeing_lines(lines: Iterable[str], separator: str) -> int:
    widths = Counter(re.sub(r'"[^"]*"', "", line).count(separator) for line in lines)
    del widths[0]
    return max(widths.values(), default=0)
