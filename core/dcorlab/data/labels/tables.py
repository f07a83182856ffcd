"""Labels and captions from the tables that lie among pictures or sounds."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from dcorlab.base.errors import InputError
from dcorlab.data._notes import Notes, plain
from dcorlab.data._wording import counted, quoted, some_of
from dcorlab.data.files import as_text, folder_of
from dcorlab.data.labels._rows import Matched, match_rows
from dcorlab.data.labels.classes import take_split
from dcorlab.data.labels.layouts import Layout
from dcorlab.data.labels.names import ImageFinder
from dcorlab.data.tables import LOOSE_SUFFIXES, read_tables

_MOST_TABLES = 20
_CAPTION_NAMES = ("text", "caption")
_A_MODELS_OUTPUT = re.compile(r"submission|predict|preds|(result|output)[^/]*$", re.IGNORECASE)


def add_label_tables(
    layout: Layout, folder: Path, paths: Sequence[str], noun: str, files: Sequence[str], notes: Notes
) -> set[str]:
    """Add to `layout` the columns of the tables that name its `paths`. Returns the files accounted for."""
    doubtful = set() if notes.options.table else set(filter(_is_doubtful, files))
    stems = {PurePosixPath(path).stem for path in paths} if doubtful else set()
    files = [file for file in files if file not in doubtful or PurePosixPath(file).stem not in stems]
    files.sort(key=lambda file: (file in doubtful, file.count("/")))
    if len(files) > _MOST_TABLES and not files[_MOST_TABLES].lower().endswith(LOOSE_SUFFIXES):
        notes.warnings.append(f"Only the {_MOST_TABLES} topmost of {len(files):,} tables were read.")
    if not (files := files[:_MOST_TABLES]):
        return set()

    finder = ImageFinder(paths)
    captions = [plain(notes.options.text)] if notes.options.text else _CAPTION_NAMES
    used: list[Matched] = []
    for file in files:
        name, tables, is_loose = as_text(file), [], file.lower().endswith(LOOSE_SUFFIXES)
        # Kaggle's sample submission has the form of a label table, but made-up labels.
        if file in doubtful and "submission" in PurePosixPath(file).name.lower():
            notes.leave_out([name], "a submission's labels are made up", warn=not (used or layout.folders))
            continue
        try:
            tables = read_tables(folder / file, name, notes, captions)
            for table in tables:
                if not (matched := match_rows(table, finder, len(paths), captions, notes)):
                    notes.leave_out([table.name], f"names no {noun}")
                    if not (is_loose and (used or layout.folders) and finder.holds_images(folder_of(name))):
                        notes.warnings.append(
                            f"{table.name} is not used: none of its columns names the {noun}s."
                        )
                    continue
                _join(layout, matched, paths, captions, notes)
                used.append(matched)
                if file in doubtful:
                    layout.doubtful |= {key for key in matched.columns if layout.origins[key] == table.name}
                if file in doubtful and _A_MODELS_OUTPUT.search(file):
                    notes.warnings.append(f"{name} is read as labels, though it may be a model's output.")
        except InputError as error:
            is_needed = file not in doubtful and (tables or layout.folders is None)
            if notes.options.table or is_needed:
                raise
            notes.leave_out([name], "could not be read")
            notes.warnings.append(f"{error} It is not used.")
    if used:
        _report(layout, used, paths, noun, notes)
        _take_text_and_split(layout, used, noun, captions, notes)
    return set(files)


def _is_doubtful(file: str) -> bool:
    """Such a table neither displaces the class folders nor makes the dataset unreadable."""
    return file.lower().endswith(LOOSE_SUFFIXES) or bool(_A_MODELS_OUTPUT.search(file))


def _join(
    layout: Layout, table: Matched, paths: Sequence[str], captions: Sequence[str], notes: Notes
) -> None:
    """Add all of the table's columns, or none."""
    columns = {title: list(layout.columns.get(title) or [""] * len(paths)) for title in table.columns}
    further = 0
    for title, column in columns.items():
        for line, image, text in zip(table.lines, table.images, table.columns[title], strict=True):
            if text and column[image] and column[image].casefold() != text.casefold():
                if title not in captions:
                    raise InputError(
                        f"{table.name}, line {line} gives {quoted(paths[image])} the {title} {quoted(text)}, "
                        f"but another row gives it {quoted(column[image])}. Keep one row per file, or use "
                        "the reading option 'table' or 'ignore'."
                    )
                further += 1
            column[image] = column[image] or text
    if further:
        notes.warnings.append(f"Each file keeps its first caption; {table.name} has {further:,} more.")
    layout.columns |= columns
    layout.origins = dict.fromkeys(columns, table.name) | layout.origins


def _report(layout: Layout, tables: Sequence[Matched], paths: Sequence[str], noun: str, notes: Notes) -> None:
    layout.name = "class folders and a label table" if layout.folders else "label table"
    notes.facts["tables"] = ", ".join(
        f"{each.name} ({counted(len(each.lines), 'row')}, paired by {quoted(each.key)})" for each in tables
    )
    for table in tables:
        if not (table.columns or layout.folders):
            notes.warnings.append(f"{table.name} lists {noun}s, but has no column of labels.")
        if table.unmatched:
            rows = counted(len(table.unmatched), "row")
            notes.warnings.append(f"No {noun} matches {rows} of {table.name}: {some_of(table.unmatched)}.")
    listed = {image for table in tables for image in table.images} | layout.ignored
    if missing := [path for position, path in enumerate(paths) if position not in listed]:
        notes.warnings.append(f"No table has a row for {counted(len(missing), noun)}: {some_of(missing)}.")


def _take_text_and_split(
    layout: Layout, tables: Sequence[Matched], noun: str, captions: Sequence[str], notes: Notes
) -> None:
    notes.named("text", layout.columns)
    if title := next((title for title in captions if any(layout.columns.get(title, ()))), None):
        layout.texts, notes.facts["text column"] = layout.columns.pop(title), title
    held_out = take_split(layout.columns, notes, otherwise=layout.held_out)
    if held_out is not None and held_out.any():
        if layout.held_out is not None and (moved := int((held_out != layout.held_out).sum())):
            names = some_of([table.name for table in tables])
            notes.warnings.append(f"The split in {names} overrules the folders for {counted(moved, noun)}.")
        layout.held_out, layout.split_source = held_out, "as the tables say"
