"""Embeddings in delimited text: a column per dimension, or one column of `[0.1, 0.2, ...]`."""

import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile, islice
from pathlib import Path

import numpy as np

from dcorlab.base.errors import InputError
from dcorlab.data._notes import Notes
from dcorlab.data._wording import quoted, some_of
from dcorlab.data.delimited import Row, column_names, find_separator, read_rows
from dcorlab.data.embeddings._columns import (
    ID_NAMES,
    Contents,
    choose_dimensions,
    from_numeric_columns,
    is_id_name,
    odd_column,
)
from dcorlab.data.labels.classes import LABEL_NAMES
from dcorlab.data.limits import Limits

_ROWS_TO_JUDGE_BY = 60
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_NUMBER = r"[-+]?\.?\d[\d.]*+(?:e[-+]?\d+)?"
# [0.1, 0.2], [[0.1 0.2]], tensor([0.1, 0.2]), {0.1,0.2}, or three bare numbers of which one has a point
_VECTOR = re.compile(
    rf"(\w+\()?\[[\[\s]*+(np\.\w+\()?{_NUMBER}|[({{]\s*{_NUMBER}\s*,"
    rf"|(?=\S*\.)({_NUMBER}[,;|\s]++){{2}}{_NUMBER}(?![^,;|\s])"
)
_WRAPPING = re.compile(r",\s*(dtype|device|grad_fn)=.*|[\w.]++\(|[][(){}]", re.DOTALL)
_LONGEST_LABEL = 256


def read_csv(path: Path, name: str, notes: Notes) -> Contents:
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
    if header and (header.cells[0].startswith("# ") or (header.cells[0], separator) == ("#", " ")):
        first = header.cells[0].removeprefix("#").strip()  # numpy.savetxt writes its header as a comment
        header = Row.of(header.line, [first] * bool(first) + header.cells[1:])
    titles = _titles(name, header, [row for row in sample if row.line >= start], numeric)
    positions = {title: at for at, title in enumerate(titles)}
    kept = notes.without_ignored(titles)
    last = {title: typical[-1].cell(positions[title]) for title in kept}
    vectors = [title for title in kept if not _is_number(last[title]) and is_vector(last[title])]
    numbered = {titles[at] for at in numeric} - set(vectors)
    opaque = [key for key in kept if _is_opaque(last[key]) and key not in (*vectors, *notes.kept)]
    chosen = choose_dimensions(kept, numbered, vectors, opaque, notes)
    dimensions, is_packed = [positions[title] for title in chosen], chosen[0] in vectors

    taken = {*chosen, *vectors, *opaque}
    columns: dict[str, list[str]] = {title: [] for title in kept if title not in taken}

    def cells_of_dimensions() -> Iterator[tuple[int, list[str]]]:
        for row in dropwhile(lambda row: row.line < start, read_rows(path, name, separator)):
            if len(row.cells) > len(titles):
                raise InputError(f"{name}, line {row.line} has {len(row.cells)} cells, not {len(titles)}.")
            if header and row.cells == header.cells:
                raise InputError(f"{name}, line {row.line} repeats the header. Remove it.")
            for title, column in columns.items():
                column.append(row.cell(positions[title]))
            cells = [row.cell(at) for at in dimensions]
            yield row.line, _unpacked(cells[0]) if is_packed else cells

    values = _parsed(cells_of_dimensions(), name, notes.limits)
    above = [f"line {row.line}" for row in sample if row.line < (header.line if header else start)]
    notes.leave_out(above, "taken as a title", warn=not header)
    if is_packed:
        notes.facts["values"] = f"the column {chosen[0]!r}"
        return Contents(values, columns)
    if not (header or notes.options.values) and (odd := odd_column(values)) is not None:
        raise InputError(
            f"Column {dimensions[odd] + 1} of {name} could be an id, a label or a dimension. "
            f"Add a header such as id,label,e0,e1, or name {chosen[odd]!r} in the reading option 'id', "
            "'labels' or 'ignore'; 'values=*' keeps every column."
        )
    named = {*notes.kept, *notes.named("labels", columns), *numbered, *LABEL_NAMES}
    if gapped := [key for key in columns if key not in named and _has_fractions(columns[key])]:
        notes.warnings.append(
            f"Not taken as dimensions, since most cells are no plain numbers: {some_of(gapped)}."
        )
    spelled = dict(zip(titles, header.cells, strict=False)) if header else {}
    return from_numeric_columns(chosen, spelled, values, columns, notes)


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


def _has_fractions(cells: Sequence[str]) -> bool:
    return any(re.fullmatch(r"[-+]?\d+[.,]\d+ ?[^\d.]{,3}", cell) for cell in cells[:_ROWS_TO_JUDGE_BY])


def _parsed(rows: Iterable[tuple[int, list[str]]], name: str, limits: Limits) -> np.ndarray:
    """Numbers written with decimal points, or with decimal commas throughout."""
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
        limits.check("embedding_values", len(values), name)
    if not values:
        raise InputError(f"{name} has a header, but no rows.")
    if "," in first_with and ("." in first_with or not commas_are_decimal):
        raise InputError(
            f"In {name}, a comma may mark decimals or thousands: {' and '.join(first_with.values())}. "
            "Save it with decimal points and no thousands separators."
        )
    return np.frombuffer(values).reshape(-1, width)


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
    width = max(len(row.cells) for row in sample if len(row.cells) <= len(sample[0].cells))
    return [f"column {at + 1}" for at in range(max(width, numeric[-1] + 1))]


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
