"""Read delimited text as spreadsheets save it, leaving every cell as text."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

from dcorlab.base.errors import InputError
from dcorlab.data._wording import quoted

# Ties go to the earlier one: a row of decimal commas has about as many commas as separators.
_SEPARATORS = ("\t", ";", ",", "|")
_LINES_TO_JUDGE_BY = 60
_LONGEST_LINE = 2**26
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+(e[-+]?\d+)?", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    cells: list[str]  # stripped, without the empty ones at the end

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


def find_separator(path: Path, name: str, default: str = ",") -> str:
    """The separator that cuts the most lines into one number of cells."""
    with open_text(path, name) as lines:
        sample = list(islice((line for line in lines if line.strip()), _LINES_TO_JUDGE_BY))
    agreement = {separator: _agreeing_lines(sample, separator) for separator in _SEPARATORS}
    # With no header, decimal commas can be as regular as the separator, or more so beside a title.
    for separator in _SEPARATORS:
        if agreement[separator] >= max(1, 0.8 * max(agreement.values())):
            return separator
    return default


def read_rows(path: Path, name: str, separator: str) -> Iterator[Row]:
    """The rows that hold something."""
    with open_text(path, name) as lines:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        line = 1
        try:
            for record in reader:
                cells = list(map(str.strip, record))
                while cells and not cells[-1]:
                    cells.pop()
                if cells and not cells[0].startswith(("```", "sep=")):
                    yield Row(line, cells)
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{name}, line {line}: a quotation mark is out of place, or a cell is too long ({error})."
            ) from error


def clean_text(cell: str) -> str:
    return cell if cell.isascii() else unicodedata.normalize("NFC", cell)


def column_names(header: Sequence[str], name: str) -> list[str]:
    """Lower-case names. pandas' name for a saved index counts as no name."""
    names = [" ".join(clean_text(cell).lower().split()) for cell in header]
    names = ["" if re.fullmatch(r"unnamed: \d+|__index_level_\d+__", text) else text for text in names]
    if repeated := [text for text, count in Counter(names).items() if text and count > 1]:
        raise InputError(f"{name} has more than one column called {quoted(repeated[0])}. Rename one.")
    return names


def with_decimal_points(texts: list[str]) -> list[str]:
    """Rewrite a column of numbers that has decimal commas; return any other column as it is."""
    others = (text for text in set(texts) if text and not _DECIMAL_COMMA.fullmatch(text))
    if all(text.lstrip("+-").isdigit() for text in others):
        return [text.replace(",", ".") for text in texts]
    return texts


def _lines(text: TextIO, name: str) -> Iterator[str]:
    while line := text.readline(_LONGEST_LINE):
        if len(line) == _LONGEST_LINE:
            raise InputError(f"{name} has a line of more than {_LONGEST_LINE:,} characters.")
        yield line


def _agreeing_lines(lines: Iterable[str], separator: str) -> int:
    widths = Counter(re.sub(r'"[^"]*"', "", line).count(separator) for line in lines)
    del widths[0]
    return max(widths.values(), default=0)
