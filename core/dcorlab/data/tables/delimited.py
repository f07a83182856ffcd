"""Read delimited text as spreadsheets save it, leaving every cell as text."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import dropwhile, islice
from pathlib import Path
from statistics import mode

from dcorlab.base.errors import InputError
from dcorlab.data._notes import plain
from dcorlab.data.files import open_text
from dcorlab.data.tables.table import HEAD_ROWS, FileRow

# Ties go to the earlier one: a row of decimal commas has about as many commas as separators.
_SEPARATORS = ("\t", ";", ",", "|")
_LONGEST_LINE = 2**26
_NO_SEPARATOR = "\x1f"
_QUOTED_NAMES = re.compile(r'"[^"]*"( "[^"]*")+\s*')  # as R writes them
_NO_ROW = re.compile(r"|```\w*|sep=.?")
_SPACED_NUMBERS = re.compile(r" *[^\s,;|]+( +[-+]?[\d.]++(e[-+]?\d+)?){2,}+\s*", re.IGNORECASE)


def read_delimited(
    path: Path, name: str, default: str, texts: Collection[str] = ()
) -> tuple[Iterator[FileRow], str]:
    """The rows and their separator. Sentences hold every kind, so a header with one of `texts` decides."""
    head = _head(path, name)
    separator, is_padded = _beside_name(head, texts) or (_commonest_separator(head, default), True)
    is_quoted = separator not in "\t " or not _has_bare_quotes(path, name, separator, head)
    return delimited_rows(path, name, separator, is_quoted, is_padded), separator


def delimited_rows(
    path: Path, name: str, separator: str, is_quoted: bool = True, is_padded: bool = True
) -> Iterator[FileRow]:
    """Those that hold something. In a file that `is_padded`, spaces around a cell are no part of it."""
    # Between two stray quotation marks, pandas and pyarrow silently make one cell of all the rows.
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_LINE))
    quote, line = '"' if is_quoted else None, 1
    reader = csv.reader(
        lines_of(path, name), delimiter=separator, quotechar=quote, skipinitialspace=is_padded, strict=True
    )
    try:
        for record in reader:
            row = FileRow.of(line, record)
            if len(row.cells) > 1 or not _NO_ROW.fullmatch(row.cell(0)):
                yield FileRow(line, row.cells, row.cells) if is_padded else row
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{name}, line {line}: a quotation mark is out of place ({error}).") from error


def lines_of(path: Path, name: str) -> Iterator[str]:
    with open_text(path, name) as text:
        while line := text.readline(_LONGEST_LINE):
            if len(line) == _LONGEST_LINE:
                raise InputError(f"{name} has a line of more than {_LONGEST_LINE:,} characters.")
            yield line


def is_table(path: Path, name: str, texts: Collection[str], only_tabs: bool) -> bool:
    """Whether a file has a header with one of `texts`, or a separator as often in nearly every line."""
    head, separators = _head(path, name), _SEPARATORS[:1] if only_tabs else _SEPARATORS
    is_regular = any(_agreeing_lines(head, separator) >= 0.9 * len(head) for separator in separators)
    is_quoted = not only_tabs and any(_QUOTED_NAMES.fullmatch(line) for line in head[:1])
    return is_regular or is_quoted or _beside_name(head, texts) is not None


def _head(path: Path, name: str) -> list[str]:
    return list(islice(filter(str.strip, lines_of(path, name)), HEAD_ROWS))


def _commonest_separator(head: Sequence[str], default: str) -> str:
    """The one that cuts the most lines into one number of cells."""
    if 2 * sum(bool(_SPACED_NUMBERS.fullmatch(line)) for line in head) > len(head):
        return " "
    agreement = {separator: _agreeing_lines(head, separator) for separator in _SEPARATORS}
    # With no header, decimal commas can be as regular as the separator, or more so beside a title.
    enough = max(1, 0.8 * max(agreement.values()))
    return next((separator for separator in _SEPARATORS if agreement[separator] >= enough), default)


def _has_bare_quotes(path: Path, name: str, separator: str, head: Sequence[str]) -> bool:
    """GLUE and GloVe have a row on each line, and quotation marks where no CSV writer would put them."""
    cell = rf'(?: *"(?:[^"]|"")*+" *?|[^"{separator}]*+)'
    well_quoted = re.compile(rf"{cell}(?:{separator}{cell})*+ *")

    def is_odd(line: str) -> bool:
        return line.rstrip(" \r\n").count(separator) != usual

    usual = mode([line.rstrip(" \r\n").count(separator) for line in head[::-1]] or [0])
    found = False
    for line in dropwhile(is_odd, filter(str.strip, lines_of(path, name))):
        if not usual or is_odd(line):
            return False
        found = found or ('"' in line and not well_quoted.fullmatch(line.rstrip("\r\n")))
    return found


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


def _agreeing_lines(lines: Iterable[str], separator: str) -> int:
    widths = Counter(re.sub(r'"[^"]*"', "", line).count(separator) for line in lines)
    del widths[0]
    return max(widths.values(), default=0)
