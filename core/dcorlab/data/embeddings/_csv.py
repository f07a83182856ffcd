"""Embeddings in delimited text: a column per dimension, or one column of `[0.1, 0.2, ...]`."""

import re
from array import array
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import multimode

import numpy as np
import pandas as pd

from dcorlab.base.errors import InputError
from dcorlab.data._notes import Notes
from dcorlab.data._wording import quoted
from dcorlab.data.disk_arrays import BLOCK_VALUES, Scratch
from dcorlab.data.embeddings._columns import Contents, choose_dimensions, may_be_dimensions, numbered_series
from dcorlab.data.embeddings._ids import ID_NAMES, is_id_name
from dcorlab.data.labels.classes import LABEL_NAMES
from dcorlab.data.tables.delimited import read_delimited
from dcorlab.data.tables.table import TEXT, FileRow, FileTable, numbered_titles, with_decimal_points

_USUAL_TITLES = (*ID_NAMES, *LABEL_NAMES, "sample", "name", "index")
_FRACTION_WITH_UNIT = re.compile(r"[-+]?\d+[.,]\d+ ?[^\d.]{,3}")
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_NUMBER = r"[-+]?\.?\d[\d.]*+(?:e[-+]?\d+)?"
# [0.1, 0.2], [[0.1 0.2]], tensor([0.1, 0.2]), {0.1,0.2}, or three bare numbers of which one has a point
_VECTOR = re.compile(
    rf"(\w+\()?\[[\[\s]*+(np\.\w+\()?{_NUMBER}|[({{]\s*{_NUMBER}\s*,"
    rf"|(?=\S*\.)({_NUMBER}[,;|\s]++){{2}}{_NUMBER}(?![^,;|\s])"
)
_WRAPPING = re.compile(r",\s*(dtype|device|grad_fn)=.*|[\w.]++\(|[][(){}]", re.DOTALL)
_LONGEST_LABEL = 256


def read_csv(path: Path, notes: Notes, scratch: Scratch) -> Contents:
    name = notes.name
    table = FileTable(name, *read_delimited(path, name, default=" "))  # numpy.savetxt's
    if not (head := table.head):
        raise InputError(f"{name} is empty.")
    declared = _take_declared_rows(table)
    width = max(multimode(len(row.cells) for row in head))
    typical = [row for row in head if len(row.cells) == width][-20:]
    numeric = [
        at for at in range(width) if 2 * sum(_holds_numbers(row.cells[at]) for row in typical) >= len(typical)
    ]
    if not numeric:
        raise InputError(f"{name} has no column of numbers.")
    header = _take_header(table, numeric, notes)
    body = [row for row in head if not header or row.line > header.line]
    titles = _titles(table, header, numeric)
    positions = {title: at for at, title in enumerate(titles)}
    kept = notes.without_ignored(titles)
    cells = {title: [row.cell(positions[title]) for row in body] for title in kept}
    last = {title: typical[-1].cell(positions[title]) for title in kept}
    vectors = [title for title in kept if not _is_number(last[title]) and is_vector(last[title])]
    numbered = {titles[at] for at in numeric} - set(vectors)
    opaque = [key for key in kept if _is_opaque(last[key]) and key not in (*vectors, *notes.kept)]
    opaque = opaque if header else []  # a brace may be a word
    chosen = choose_dimensions(kept, numbered, vectors, opaque, lambda key: _is_whole(cells[key]), notes)
    is_packed = chosen[0] in vectors
    if not (is_packed or notes.options.values):
        _refuse_unclear_columns(cells, chosen, numbered, header is not None, notes)

    taken = {*chosen, *vectors, *opaque}
    columns: dict[str, list[str]] = {title: [] for title in kept if title not in taken}
    dimensions = [positions[title] for title in chosen]

    def cells_of_dimensions() -> Iterator[tuple[int, list[str]]]:
        for row in table.fitting(table.below(header, notes), titles):
            padded = row.cells + [""] * (len(titles) - len(row.cells))
            for title, column in columns.items():
                column.append(padded[positions[title]])
            numbers = [padded[at] for at in dimensions]
            yield row.line, _unpacked(numbers[0]) if is_packed else numbers

    expected = path.stat().st_size // (1 + len(" ".join(typical[-1].cells)))
    if not len(values := scratch.keep(_parsed(cells_of_dimensions(), name), expected)):
        raise InputError(f"{name} has a header, but no rows.")
    if declared not in (None, len(values)):
        raise InputError(f"{name} has {len(values):,} rows, but its first line announces {declared:,}.")
    contents = Contents(values)
    for title, texts in columns.items():
        contents.columns[title] = with_decimal_points(pd.Series(texts, dtype=TEXT), table.separator)
    if is_packed:
        notes.facts["values"] = f"the column {chosen[0]!r}"
    elif header:
        contents.names = tuple(header.cell(at) or titles[at] for at in dimensions)
    return contents


def is_vector(cell: str) -> bool:
    """Whether the text is a list of numbers, and not a sentence that begins like one."""
    return bool(_VECTOR.match(cell)) and all(
        part == "..." or _is_number(part) for part in _unpacked(cell)[:9]
    )


def _unpacked(cell: str) -> list[str]:
    return re.split(r"\s*[,;|]\s*|\s+", _WRAPPING.sub("", cell).strip())


def _is_opaque(cell: str) -> bool:
    """Encoded bytes, rather than words or a path."""
    return cell.startswith(("b'", 'b"', "{")) or (
        len(cell) > _LONGEST_LABEL and " " not in cell and "." not in cell
    )


def _take_declared_rows(table: FileTable) -> int | None:
    """word2vec and fastText begin with the numbers of rows and of dimensions."""
    first, rest = table.head[0].cells, table.head[1:]
    is_shape = table.separator == " " and len(first) == 2 and all(map(str.isdecimal, first))
    if is_shape and rest and len(rest[0].cells) == int(first[1]) + 1 > 2:
        return int(table.head.pop(0).cells[0])
    return None


def _is_whole(cells: Sequence[str]) -> bool:
    return not any(_is_number(cell) and _number(cell) % 1 > 0 for cell in cells)


def _refuse_unclear_columns(
    cells: Mapping[str, Sequence[str]],
    chosen: Sequence[str],
    numeric: Collection[str],
    has_header: bool,
    notes: Notes,
) -> None:
    """Columns whose names do not say whether they are dimensions, and whose cells say both."""
    if not has_header and all(_is_number(cell) for title in chosen for cell in cells[title]):
        values = np.array([list(map(_number, cells[title])) for title in chosen]).T
        if (odd := _odd_column(values)) is not None:
            raise InputError(
                f"{chosen[odd].capitalize()} of {notes.name} could be an id, a label or a dimension. "
                f"Add a header such as id,label,e0,e1, or name {chosen[odd]!r} in the reading option 'id', "
                "'labels' or 'ignore'; 'values=*' keeps every column."
            )
    if not (has_header and numbered_series(chosen)):
        for title in may_be_dimensions([title for title in cells if title not in numeric], notes):
            given = list(filter(None, cells[title]))
            if 2 * sum(bool(_FRACTION_WITH_UNIT.fullmatch(cell)) for cell in given) > len(given):
                raise InputError(
                    f"In {notes.name}, {quoted(title)} holds numbers such as {quoted(given[0])}, but with "
                    "units or gaps. Make them plain, or name it in the reading option 'ignore' or 'labels'."
                )


def _odd_column(values: np.ndarray) -> int | None:
    """One that rises in even steps, or has whole numbers among fractions: at either end, or all different."""
    if min(values.shape) < 2 or not np.isfinite(values).all():
        return None
    is_whole, steps = np.all(values % 1 == 0, axis=0), np.diff(values, axis=0)
    is_even = np.all(np.isclose(steps, steps[:1], atol=0) & (steps != 0), axis=0) & (len(values) > 7)
    is_odd = is_whole & steps.any(axis=0)
    is_odd &= is_odd.sum() <= min(3, np.sum(~is_whole))
    is_odd[1:-1] &= np.diff(np.sort(values[:, 1:-1], axis=0), axis=0).all(axis=0) & (len(values) > 7)
    return next(iter(np.flatnonzero(is_odd | (is_even & (is_even.sum() == 1))).tolist()), None)


def _parsed(rows: Iterable[tuple[int, list[str]]], name: str) -> Iterator[np.ndarray]:
    """Blocks of numbers written with decimal points, or with decimal commas throughout."""
    values, width, commas_are_decimal = array("d"), 0, False
    first_with: dict[str, str] = {}
    for line, cells in rows:
        if len(cells) != (width := width or len(cells)):
            raise InputError(f"{name}, line {line} has {len(cells)} numbers, not {width}.")
        joined = "".join(cells)
        for mark in ".,":
            if mark in joined and mark not in first_with:
                first_with[mark] = f"{quoted(next(cell for cell in cells if mark in cell))} on line {line}"
        if "," in joined and not commas_are_decimal:
            commas_are_decimal = any("," in cell and not _MAY_BE_THOUSANDS.fullmatch(cell) for cell in cells)
        try:
            values.extend(map(float if joined.isascii() and "," not in joined else _number, cells))
        except ValueError:
            wrong = next(cell for cell in cells if not _is_number(cell))
            problem = f"{quoted(wrong)} is not a plain number" if wrong else "a number is missing"
            raise InputError(f"{name}, line {line}: {problem}.") from None
        if len(values) >= BLOCK_VALUES:
            yield np.frombuffer(values).reshape(-1, width)
            values = array("d")
    if "," in first_with and ("." in first_with or not commas_are_decimal):
        raise InputError(
            f"In {name}, a comma may mark decimals or thousands: {' and '.join(first_with.values())}. "
            "Save it with decimal points and no thousands separators."
        )
    if values:
        yield np.frombuffer(values).reshape(-1, width)


def _take_header(table: FileTable, numeric: Sequence[int], notes: Notes) -> FileRow | None:
    """Where there is none, the lines above the first sample are dropped."""

    def is_sample(row: FileRow) -> bool:
        numbers = sum(_holds_numbers(row.cell(at)) for at in numeric)
        return 2 * numbers >= len(numeric) and len(row.cells) > numeric[-1]

    head = table.head
    start = next(at for at, row in enumerate(head) if is_sample(row))
    for at, row in enumerate(head):
        if at < start or str(row.line) == notes.options.header:
            head[at] = _uncommented(row, table.separator)
    if not (header := table.header(notes, lambda: _find_header(table, start, numeric))):
        notes.leave_out([f"line {row.line}" for row in head[:start]], "a title")
        del head[:start]
    return header


def _find_header(table: FileTable, start: int, numeric: Sequence[int]) -> FileRow | None:
    """At or above the first row that holds numbers, which is at `start` in the table's head."""
    above, first = list(map(table.with_row_names, table.head[:start])), table.head[start]
    complete = [row for row in above if all(row.cell(at) for at in numeric if at or len(numeric) == 1)]
    with_ids = [row for row in complete if any(cell and is_id_name(cell.lower()) for cell in row.cells)]
    if complete:
        return with_ids[-1] if with_ids else complete[0]
    if _is_a_header_of_numbers(first, table.head[start + 1 :]):
        return first
    # Two columns under one name may be a single column with decimal commas.
    if unclear := [row for row in above if len(numeric) < 3 or sum(map(_is_number, row.cells)) > 1]:
        raise InputError(
            f"{table.name}, line {unclear[0].line} is neither a whole row nor a name for each column."
        )
    return None


def _uncommented(row: FileRow, separator: str) -> FileRow:
    """numpy.savetxt writes its header as a comment."""
    if row.cells[0].startswith("# ") or (row.cells[0], separator) == ("#", " "):
        first = row.cells[0].removeprefix("#").strip()
        return FileRow.of(row.line, [first] * bool(first) + row.cells[1:])
    return row


def _is_a_header_of_numbers(row: FileRow, below: Sequence[FileRow]) -> bool:
    """Columns may be named by wavelength or time, or 0, 1, 2, ... as pandas names an array's."""
    titled = [at for at, cell in enumerate(row.cells) if cell.lower() in _USUAL_TITLES]
    if any(all(other.cell(at) != row.cell(at) for other in below) for at in titled):  # or it is a class
        return True
    if not row.cells[0] and not any("." in other.cells[0] and _is_number(other.cells[0]) for other in below):
        return True
    columns = [at for at, cell in enumerate(row.cells) if _is_number(cell)]
    numbers = [row.cells[at] for at in columns]
    if not numbers or not any(numbers == [str(start + n) for n in range(len(numbers))] for start in (0, 1)):
        return False
    fractions = sum(not other.cell(columns[-1]).lstrip("-").isdigit() for other in below)
    return len(numbers) > 3 or 2 * fractions > len(below)


def _titles(table: FileTable, header: FileRow | None, numeric: Sequence[int]) -> list[str]:
    if header:
        titles = table.titles(header)
        titles += [""] * (numeric[-1] + 1 - len(titles))
        # Unnamed columns get names without digits, which would make them look like dimensions.
        return [title or (f"unnamed{'_' * at}" if at else "") for at, title in enumerate(titles)]
    return numbered_titles(max(len(table.head[0].cells), numeric[-1] + 1))


def _number(cell: str) -> float:
    return float(cell.replace(",", ".").replace("−", "-"))


def _is_number(cell: str) -> bool:
    try:
        _number(cell)
    except ValueError:
        return False
    return True


def _holds_numbers(cell: str) -> bool:
    return _is_number(cell) or is_vector(cell)
