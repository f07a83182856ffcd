"""Read delimited text as spreadsheets save it, leaving every cell as text."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import dropwhile, islice
from pathlib import Path
from statistics import mode
from typing import NamedTuple, Self, TextIO

from dcorlab.base.errors import InputError
from dcorlab.data._notes import plain
from dcorlab.data._wording import quoted
from dcorlab.data.files import as_text
from dcorlab.specs.reading import NONE, ReadOptions

HEAD_ROWS = 60  # by which a file's separator and header are judged

# Ties go to the earlier one: a row of decimal commas has about as many commas as separators.
_SEPARATORS = ("\t", ";", ",", "|")
_LONGEST_LINE = 2**26
_NO_SEPARATOR = "\x1f"
_NO_ROW = re.compile(r"```\w*|sep=.?")
_SPACED_NUMBERS = re.compile(r" *[^\s,;|]+( +[-+]?[\d.]++(e[-+]?\d+)?){2,}+\s*", re.IGNORECASE)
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


@dataclass(frozen=True)
class Delimited:
    """The rows of a file that hold something. They are read anew each time, and never all held."""

    path: Path
    name: str
    separator: str
    is_quoted: bool = True
    is_padded: bool = True  # with spaces that are no part of the cells

    @classmethod
    def open(cls, path: Path, name: str, default: str = ",", texts: Collection[str] = ()) -> Self:
        """Sentences hold every kind of separator, so a header that has one of `texts` decides alone."""
        with open_text(path, name) as lines:
            head = list(islice(filter(str.strip, lines), HEAD_ROWS))
        separator, is_padded = _beside_name(head, texts) or (_commonest_separator(head, default), True)
        is_quoted = separator not in "\t " or not _has_bare_quotes(path, name, separator, head)
        return cls(path, name, separator, is_quoted, is_padded)

    def __iter__(self) -> Iterator[Row]:
        # Unlike pandas and pyarrow, the csv module refuses a stray quotation mark, and knows its line.
        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_LINE))
        quote = '"' if self.is_quoted else None
        with open_text(self.path, self.name) as lines:
            reader = csv.reader(
                lines, delimiter=self.separator, quotechar=quote, skipinitialspace=self.is_padded, strict=True
            )
            line = 1
            try:
                for record in reader:
                    row = Row.of(line, record)
                    if len(row.cells) > 1 or (row.cells and not _NO_ROW.fullmatch(row.cells[0])):
                        yield Row(line, row.cells, row.cells) if self.is_padded else row
                    line = reader.line_num + 1
            except csv.Error as error:
                raise InputError(
                    f"{self.name}, line {line}: a quotation mark is out of place ({error})."
                ) from error


def stated_header(head: Sequence[Row], name: str, options: ReadOptions) -> Row | None:
    """The row that the reading option 'header' names, if it names one."""
    if options.header in (None, NONE):
        return None
    if header := next((row for row in head if str(row.line) == options.header), None):
        return header
    raise InputError(f"{name} has no row on line {options.header}, which the reading option 'header' names.")


def with_row_names(header: Row, body: Sequence[Row], separator: str) -> Row:
    """R and CelebA give the first column no cell in the header. Then it gets an empty one."""
    firsts = [row.cells[0] for row in body]
    is_short = max((len(row.cells) for row in body), default=0) == len(header.cells) + 1
    is_short &= 2 * sum(len(row.exact) > len(header.cells) for row in body) > len(body)
    # A comma in every sentence or number makes the rows longer too.
    are_names = separator != "," or firsts == [str(at + 1) for at in range(len(body))]
    if is_short and are_names and len(set(firsts)) == len(body):
        return Row.of(header.line, ["", *header.cells])
    return header


def numbered_titles(count: int) -> list[str]:
    return [f"column {at + 1}" for at in range(count)]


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
            columns[title or ("" if is_index else f"column {at + 1}")] = with_decimal_points(texts, separator)
    return columns


def with_decimal_points(texts: Sequence[str], separator: str) -> Sequence[str]:
    """Rewrite a column of numbers that has decimal commas; return any other column as it is."""
    others = (text for text in texts if text and not _DECIMAL_COMMA.fullmatch(text))
    # Between commas, "1,2" may as well be two labels.
    if separator != "," and any("," in t for t in texts) and all(t.lstrip("+-").isdigit() for t in others):
        return [text.replace(",", ".") for text in texts]
    return texts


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
    with open_text(path, name) as lines:
        for line in dropwhile(is_odd, filter(str.strip, lines)):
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


def _lines(text: TextIO, name: str) -> Iterator[str]:
    while line := text.readline(_LONGEST_LINE):
        if len(line) == _LONGEST_LINE:
            raise InputError(f"{name} has a line of more than {_LONGEST_LINE:,} characters.")
        yield line


def _agreeing_lines(lines: Iterable[str], separator: str) -> int:
    widths = Counter(re.sub(r'"[^"]*"', "", line).count(separator) for line in lines)
    del widths[0]
    return max(widths.values(), default=0)
