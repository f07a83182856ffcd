"""Rows and columns of text, whatever format they came from."""

import json
import re
from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from dcorlab.base.errors import InputError
from dcorlab.data._notes import plain
from dcorlab.data._wording import quoted
from dcorlab.data.files import as_text
from dcorlab.specs.reading import NONE, ReadOptions

if TYPE_CHECKING:
    import pyarrow as pa

HEAD_ROWS = 60  # by which a file's separator and header are judged
BATCH_ROWS = 512

_MOST_COLUMNS = 2000
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+(e[-+]?\d+)?", re.IGNORECASE)


class RawRow(NamedTuple):
    line: int  # 0 for the names that the format itself gives its columns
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

    def exact_cell(self, column: int) -> str:
        return self.exact[column] if self.cell(column) else ""


class Strings(Sequence[str]):
    """A column of text, which Arrow holds in little more than its bytes."""

    def __init__(self, chunks: Iterable["pa.Array"] = ()) -> None:
        import pyarrow as pa

        self.array = pa.chunked_array(chunks, pa.string())

    @classmethod
    def of(cls, texts: Iterable[str]) -> Self:
        return cls(map(_chunk, _batches(texts)))

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, index: Any) -> Any:
        return self.array[int(index)].as_py()

    def __iter__(self) -> Iterator[str]:
        for chunk in self.array.iterchunks():
            yield from chunk.to_pylist()

    def are_distinct(self) -> bool:
        """Whether no cell is empty, and none repeats."""
        hashes = np.sort(np.fromiter(map(hash, self), np.int64, len(self)))
        return all(self) and (bool(np.diff(hashes).all()) or len(self.array.unique()) == len(self))


class Body(NamedTuple):
    """The rows below a table's header."""

    lines: np.ndarray
    columns: dict[str, Strings]  # a saved index has the empty name


def body_of(
    name: str, rows: Iterable[RawRow], titles: Sequence[str], separator: str, sentences: Collection[str] = ()
) -> Body:
    """The columns called `sentences` are kept to the letter."""
    lines, chunks = array("q"), [list["pa.Array"]() for _ in titles]
    for batch in _batches(rows):
        if wide := next((row for row in batch if len(row.cells) > len(titles)), None):
            raise InputError(
                f"{name}, line {wide.line} has {len(wide.cells)} cells, but the header names {len(titles)}. "
                "Name every column, and put quotation marks around a value that holds the separator."
            )
        lines.extend(row.line for row in batch)
        for at, title in enumerate(titles):
            is_exact = title in sentences
            chunks[at].append(
                _chunk([row.exact_cell(at) if is_exact else as_text(row.cell(at)) for row in batch])
            )
    columns = {}
    for at, (title, texts) in enumerate(zip(titles, map(Strings, chunks), strict=True)):
        is_index = not title and (at == 0 or all(map(str.isdigit, texts))) and texts.are_distinct()
        if title not in sentences and has_decimal_commas(texts, separator):
            texts = Strings.of(text.replace(",", ".") for text in texts)
        columns[title or ("" if is_index else f"column {at + 1}")] = texts
    return Body(np.asarray(lines), columns)


def has_decimal_commas(texts: Sequence[str], separator: str | None = None) -> bool:
    """Between commas, "1,2" may as well be two labels."""
    others = (text for text in texts if text and not _DECIMAL_COMMA.fullmatch(text))
    is_numeric = separator != "," and all(text.lstrip("+-").isdigit() for text in others)
    return is_numeric and any("," in text for text in texts)


def column_names(header: Sequence[str], name: str) -> list[str]:
    """Lower-case names. pandas' name for a saved index counts as no name."""
    names = [plain(cell) for cell in header]
    names = ["" if re.fullmatch(r"unnamed: [\d.]+|__index_level_\d+__", text) else text for text in names]
    if repeated := [text for text, count in Counter(names).items() if text and count > 1]:
        raise InputError(f"{name} has more than one column called {quoted(repeated[0])}. Rename one.")
    return names


def numbered_titles(count: int) -> list[str]:
    return [f"column {at + 1}" for at in range(count)]


def stated_header(head: Sequence[RawRow], name: str, options: ReadOptions) -> RawRow | None:
    """The row that the reading option 'header' names, if it names one."""
    if options.header in (None, NONE):
        return None
    if header := next((row for row in head if str(row.line) == options.header), None):
        return header
    raise InputError(f"{name} has no row on line {options.header}, which the reading option 'header' names.")


def with_row_names(header: RawRow, body: Sequence[RawRow], separator: str) -> RawRow:
    """R and CelebA give the first column no cell in the header. Then it gets an empty one."""
    firsts = [row.cell(0) for row in body]
    is_short = max((len(row.cells) for row in body), default=0) == len(header.cells) + 1
    is_short &= 2 * sum(len(row.exact) > len(header.cells) for row in body) > len(body)
    # A comma in every sentence or number makes the rows longer too.
    are_names = separator != "," or firsts == [str(at + 1) for at in range(len(body))]
    if header.line and is_short and are_names and len(set(firsts)) == len(body):
        return RawRow.of(header.line, ["", *header.cells])
    return header


def check_width(columns: int, name: str) -> None:
    if columns > _MOST_COLUMNS:
        raise InputError(f"{name} has more than {_MOST_COLUMNS:,} columns, too many for a dataset's table.")


def text_of(value: object) -> str:
    """A cell of any type as text; empty if it is missing."""
    if isinstance(value, list) and len(value) < 2:
        return text_of(value[0]) if value else ""
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if value is None or value != value:
        return ""
    return (value if isinstance(value, bytes) else str(value).encode(errors="backslashreplace")).decode()


def _batches(items: Iterable[Any]) -> Iterator[list[Any]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, BATCH_ROWS)), [])


def _chunk(texts: list[str]) -> "pa.Array":
    import pyarrow as pa

    return pa.array(texts, pa.string())
