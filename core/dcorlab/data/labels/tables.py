"""Labels from CSV, TSV and JSON Lines tables that lie among the images."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dcorlab.base.errors import InputError
from dcorlab.data._wording import counted, quoted, some_of
from dcorlab.data.files import as_text
from dcorlab.data.images.decoding import has_image_suffix
from dcorlab.data.labels.classes import take_split
from dcorlab.data.labels.layouts import Layout, split_word
from dcorlab.data.labels.names import AMBIGUOUS, NOT_FOUND, ImageFinder
from dcorlab.data.limits import Limits
from dcorlab.data.tables import (
    Row,
    clean_text,
    column_names,
    find_separator,
    open_text,
    read_rows,
    with_decimal_points,
)

_JSON_LINES = (".jsonl", ".ndjson")
_SUFFIXES = (".csv", ".tsv", *_JSON_LINES)
_ONE_PER_LINE = " JSON Lines has one object on each line, and nothing else."
_MOST_TABLES = 20
_MOST_COLUMNS = 2000
_ROWS_TO_JUDGE_BY = 2000
_IMAGE_COLUMN = re.compile(
    r"\D{,40}(file|image|img|path|name|photo|picture|sample|id\b)\D{,40}", re.IGNORECASE
)


@dataclass
class _Table:
    name: str
    lines: list[int]
    images: list[int]  # each row's image
    columns: dict[str, list[str]]
    unmatched: list[str]


def add_label_tables(
    layout: Layout, folder: Path, paths: Sequence[str], others: Sequence[str], limits: Limits
) -> None:
    """Add to `layout` the columns of every table among `others` that names images."""
    # Kaggle's sample submission has the form of a label table, but made-up labels.
    files = [file for file in others if file.lower().endswith(_SUFFIXES) and "submission" not in file.lower()]
    files.sort(key=lambda file: file.count("/"))
    if not files:
        return
    if len(files) > _MOST_TABLES:
        layout.warnings.append(f"Only the {_MOST_TABLES} topmost of {len(files):,} tables were read.")
    finder = ImageFinder(paths)
    tables = []
    for file in files[:_MOST_TABLES]:
        name = as_text(file)
        try:
            rows, has_decimal_commas = _read(folder / file, name, limits)
        except InputError as error:
            if layout.folders is None:
                raise
            layout.warnings.append(f"{error} The labels come from the class folders.")
            continue
        if table := _match(name, rows, has_decimal_commas, finder, len(paths)):
            tables.append(table)
        else:
            layout.warnings.append(f"{name} is not used: none of its columns names the images.")
    if tables:
        _join(layout, tables, paths)


def _read(path: Path, name: str, limits: Limits) -> tuple[list[Row], bool]:
    limits.check("table_bytes", path.stat().st_size if path.exists() else 0, name)
    if name.lower().endswith(_JSON_LINES):
        rows, separator = _read_json_lines(path, name), ","
    else:
        separator = find_separator(path, name)
        rows = list(read_rows(path, name, separator))
    if not rows:
        raise InputError(f"{name} is empty.")
    if max(len(row.cells) for row in rows) > _MOST_COLUMNS:
        raise InputError(f"{name} has more than {_MOST_COLUMNS:,} columns, too many for a label table.")
    return rows, separator != ","


def _read_json_lines(path: Path, name: str) -> list[Row]:
    columns: dict[str, int] = {}
    rows = []
    with open_text(path, name) as lines:
        for number, line in enumerate(lines, start=1):
            if not line.strip() or line.startswith("```"):
                continue
            try:
                record = json.loads(line, parse_float=str, parse_int=str, parse_constant=lambda _: None)
            except (json.JSONDecodeError, RecursionError) as error:
                cause = getattr(error, "msg", "too deeply nested")
                raise InputError(
                    f"{name}, line {number} is not a whole JSON object ({cause}).{_ONE_PER_LINE}"
                ) from error
            if not isinstance(record, dict):
                raise InputError(f"{name}, line {number} is not a JSON object.{_ONE_PER_LINE}")
            cells = {
                columns.setdefault(as_text(key).strip().lower(), len(columns)): _json_text(value)
                for key, value in record.items()
            }
            if len(columns) > _MOST_COLUMNS:
                raise InputError(f"{name} has more than {_MOST_COLUMNS:,} keys, too many for a label table.")
            rows.append(Row(number, [cells.get(column, "") for column in range(len(columns))]))
    return [Row(0, list(columns)), *rows] if rows else []


def _json_text(value: object) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if value is None or value == []:
        return ""
    return as_text(value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _match(
    name: str, rows: list[Row], has_decimal_commas: bool, finder: ImageFinder, image_count: int
) -> _Table | None:
    """The rows that name images, or None if this is some other table."""
    beside = name[: name.rfind("/") + 1]
    split = split_word(name[len(beside) :])
    # train.csv speaks of train/1.jpg, though test/1.jpg exists too.
    near = next(filter(finder.holds_images, [f"{beside}{split}/", beside, ""]))
    key = _image_column(name, rows, finder, near, image_count)
    if key is None:
        return None
    found = [finder.find(row.cell(key), near) if row.cell(key) else NOT_FOUND for row in rows]
    first = next(index for index, image in enumerate(found) if image != NOT_FOUND)
    header = _find_header(name, rows[:first], key, min(2, max(len(row.cells) for row in rows)))
    body = [
        (row, image) for row, image in zip(rows, found, strict=True) if not header or row.line > header.line
    ]
    matched = [(row, image) for row, image in body if image != NOT_FOUND]

    width = max(len(row.cells) for row, _ in matched)
    names = column_names(header.cells, name) if header else _made_up_names(width, key)
    for row, image in matched:
        if image == AMBIGUOUS:
            raise InputError(
                f"{name}, line {row.line}: several images are called {quoted(row.cell(key))}. "
                "Write each one's folder and extension too."
            )
        if len(row.cells) > len(names):
            raise InputError(
                f"{name}, line {row.line} has {len(row.cells)} cells, but the header names {len(names)}. "
                "Name every column, and put quotation marks around a value that holds the separator."
            )

    columns = {}
    for column, title in enumerate(names):
        texts = [clean_text(row.cell(column)) for row, _ in matched]
        is_row_number = not title and all(map(str.isdigit, texts)) and len(set(texts)) == len(texts)
        if column != key and not is_row_number:
            columns[title or f"column {column + 1}"] = (
                with_decimal_points(texts) if has_decimal_commas else texts
            )
    if split:
        columns.setdefault("split", [split] * len(matched))
    unmatched = [row.cell(key) or f"line {row.line}" for row, image in body if image == NOT_FOUND]
    return _Table(name, [row.line for row, _ in matched], [image for _, image in matched], columns, unmatched)


def _image_column(name: str, rows: list[Row], finder: ImageFinder, near: str, image_count: int) -> int | None:
    """Where images are numbered, row numbers and labels look like names too, so the evidence is ranked."""
    sample = rows[:: max(1, len(rows) // _ROWS_TO_JUDGE_BY)]
    found, rank = {}, {}
    for column in range(max(len(row.cells) for row in sample)):
        cells = {row.cell(column) for row in sample} - {""}
        hits = [cell for cell in cells if finder.find(cell, near) != NOT_FOUND]
        has_extensions = any(map(has_image_suffix, hits))
        is_named = any(_IMAGE_COLUMN.fullmatch(row.cell(column)) for row in rows[:10])
        covers = 2 * len(hits) >= min(len(sample) - 1, image_count * len(sample) / len(rows))
        if all(map(str.isdigit, hits)) and not is_named and rows[0].cell(column).isidentifier():
            continue  # epochs, ages and the like
        if hits and (has_extensions or covers or (is_named and 2 * len(hits) >= len(cells))):
            found[column] = [finder.find(row.cell(column), near) for row in sample]
            rank[column] = (has_extensions, is_named, len(hits))
    best = [column for column in rank if rank[column] == max(rank.values())]
    # A path beside a bare file name says the same, and more exactly.
    best.sort(key=lambda column: found[column].count(AMBIGUOUS))
    for rival in best[1:]:
        if any(
            min(pair) >= 0 and pair[0] != pair[1] for pair in zip(found[best[0]], found[rival], strict=True)
        ):
            raise InputError(
                f"Columns {best[0] + 1} and {rival + 1} of {name} name different images. Keep one."
            )
    return best[0] if best else None


def _find_header(name: str, above: list[Row], key: int, fewest_cells: int) -> Row | None:
    """Among the rows above the first image's: titles, the header, units, and images that are missing."""
    candidates = [
        row
        for row in above
        if len(row.cells) >= fewest_cells
        and not has_image_suffix(row.cell(key))
        and not row.cell(key).isdigit()
    ]
    if named := [row for row in candidates if _IMAGE_COLUMN.fullmatch(row.cell(key))]:
        return named[-1]
    if len(candidates) > 1:
        raise InputError(
            f"In {name}, line {candidates[0].line} or line {candidates[1].line} could be the header. "
            "Call the column of image names 'file'."
        )
    return candidates[0] if candidates else None


def _made_up_names(width: int, key: int) -> list[str]:
    return ["label" if width == 2 and column != key else "" for column in range(width)]


def _join(layout: Layout, tables: Sequence[_Table], paths: Sequence[str]) -> None:
    for table in tables:
        for title, texts in table.columns.items():
            column = layout.columns.setdefault(title, [""] * len(paths))
            for line, image, text in zip(table.lines, table.images, texts, strict=True):
                if text and column[image] and column[image].casefold() != text.casefold():
                    raise InputError(
                        f"{table.name}, line {line} gives {quoted(paths[image])} the {title} {quoted(text)}, "
                        f"but another row gives it {quoted(column[image])}. Keep one row per image."
                    )
                column[image] = column[image] or text
        if table.unmatched:
            layout.warnings.append(
                f"No image matches {counted(len(table.unmatched), 'row')} of {table.name}: "
                f"{some_of(table.unmatched)}."
            )
    listed = {image for table in tables for image in table.images} | layout.ignored
    if missing := [path for position, path in enumerate(paths) if position not in listed]:
        layout.warnings.append(
            f"No table has a row for {counted(len(missing), 'image')}: {some_of(missing)}."
        )

    held_out = take_split(layout.columns, otherwise=layout.held_out)
    if held_out is not None and held_out.any():
        layout.held_out, layout.split_source = held_out, "as the tables say"
    if layout.columns and layout.folders and _are_numbered_parts(layout.folders):
        layout.folders = None
    layout.name = "class folders and a label table" if layout.folders else "label table"


def _are_numbered_parts(folders: Sequence[str]) -> bool:
    """images_1 and images_2 divide a large set; they are not classes."""
    return len({re.sub(r"\d+", "", folder) for folder in set(folders)}) == 1
