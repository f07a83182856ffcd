"""Find the rows of a table that name a dataset's pictures or sounds."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import takewhile

import pandas as pd

from dcorlab.base.errors import InputError
from dcorlab.data._notes import Notes
from dcorlab.data._wording import quoted
from dcorlab.data.files import folder_of
from dcorlab.data.labels.names import AMBIGUOUS, NOT_FOUND, ImageFinder
from dcorlab.data.media import has_media_suffix
from dcorlab.data.split_words import split_word
from dcorlab.data.tables.table import FileRow, FileTable, numbered_titles

_ROWS_TO_JUDGE_BY = 2000
_IMAGE_COLUMN = re.compile(
    r"\D{,40}(file|image|img|path|name|photo|picture|sample|audio|id\b)\D{,40}", re.IGNORECASE
)


@dataclass
class Matched:
    name: str
    images: list[int]  # each row's picture or sound
    columns: pd.DataFrame  # indexed by line
    unmatched: list[str]
    key: str  # the column that names them


def match_rows(
    table: FileTable, finder: ImageFinder, image_count: int, captions: Sequence[str], notes: Notes
) -> Matched | None:
    """The rows that name images, or None if this is some other table."""
    name, rows = table.name, list(table.rows)
    beside = folder_of(name)
    split = split_word(name[len(beside) :])
    # train.csv speaks of train/1.jpg, though test/1.jpg exists too.
    near = next(filter(finder.holds_images, [f"{beside}{split}/", beside, ""]))
    if notes.options.id:
        key = _named_column(rows, notes)
    else:
        key = _image_column(name, rows, finder, near, image_count)
    if key is None:
        return None
    cells = {row.line: row.cell(key) for row in rows if row.line and row.cell(key)}
    found = {line: image for line, cell in cells.items() if (image := finder.find(cell, near)) != NOT_FOUND}
    header = table.header(notes, lambda: _find_header(table, rows, found, key)) if found else None
    body = [row for row in rows if not header or row.line > header.line]
    if not (matched := [row for row in body if row.line in found]):
        return None
    if unclear := next((row for row in matched if found[row.line] == AMBIGUOUS), None):
        raise InputError(
            f"{name}, line {unclear.line}: several images are called {quoted(unclear.cell(key))}. "
            "Write each one's folder and extension too."
        )
    widths = {len(row.cells) for row in matched}
    has_phrases = not header and any(sum(map(str.isalpha, row.cells)) > 1 for row in matched)
    if table.separator == " " and (len(widths - {1}) > 1 or has_phrases):
        raise InputError(f"Spaces cut the lines of {name} into up to {max(widths)} cells. Use commas.")

    made_up = ["label" if max(widths) == 2 and at != key else "" for at in range(max(widths))]
    titles = table.titles(header) if header else made_up
    key_title = "".join(titles[key : key + 1]) or f"column {key + 1}"
    titles[key : key + 1] = [key_title]
    columns = table.frame(matched, titles, captions).drop(columns=["", key_title], errors="ignore")
    columns = columns[notes.without_ignored(list(columns))]
    if split and "split" not in columns:
        columns = columns.assign(split=split)
    unmatched = [row.cell(key) or f"line {row.line}" for row in body if row.line not in found]
    return Matched(name, [found[row.line] for row in matched], columns, unmatched, key_title)


def _named_column(rows: Sequence[FileRow], notes: Notes) -> int | None:
    numbered = numbered_titles(max(len(row.cells) for row in rows))
    for titles in (*(row.cells for row in rows[:10]), numbered):
        if named := notes.named("id", titles):
            return titles.index(named[0])
    return None


def _image_column(
    name: str, rows: list[FileRow], finder: ImageFinder, near: str, image_count: int
) -> int | None:
    """Where images are numbered, row numbers and labels look like names too, so the evidence is ranked."""
    sample = rows[:: max(1, len(rows) // _ROWS_TO_JUDGE_BY)]
    found, rank = {}, {}
    for column in range(max(len(row.cells) for row in sample)):
        cells = {row.cell(column) for row in sample} - {""}
        hits = [cell for cell in cells if finder.find(cell, near) != NOT_FOUND]
        has_extensions = any(map(has_media_suffix, hits))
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
                f"Columns {best[0] + 1} and {rival + 1} of {name} name different images. "
                "Name one in the reading option 'id'."
            )
    return best[0] if best else None


def _find_header(
    table: FileTable, rows: Sequence[FileRow], naming: Collection[int], key: int
) -> FileRow | None:
    """Above the lines `naming` an image are titles, the header, units, and images that are missing."""
    fewest_cells = 2 if any(row.cells[1:] for row in rows) else 1
    # A first line that counts the rows, as CelebA's does, is the number of the last picture too.
    is_count = fewest_cells > len(rows[0].cells) and len(naming) > 1 and rows[0].cells[0].isdigit()
    above = map(table.with_row_names, takewhile(lambda row: row.line not in naming, rows[is_count:]))
    candidates = [
        row
        for row in above
        if len(row.cells) >= fewest_cells and not (has_media_suffix(row.cell(key)) or row.cell(key).isdigit())
    ]
    if named := [row for row in candidates if _IMAGE_COLUMN.fullmatch(row.cell(key))]:
        return named[-1]
    if len(candidates) > 1:
        raise InputError(
            f"In {table.name}, line {candidates[0].line} or line {candidates[1].line} could be the header. "
            "Call the column of image names 'file', or give the line in the reading option 'header'."
        )
    return candidates[0] if candidates else None
