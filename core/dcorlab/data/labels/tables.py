"""Labels and captions from the tables that lie among pictures or sounds."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from dcorlab.base.errors import InputError
from dcorlab.data._notes import Notes, plain
from dcorlab.data._wording import counted, quoted, some_of
from dcorlab.data.files import as_text
from dcorlab.data.labels._rows import Matched, match_rows
from dcorlab.data.labels.layouts import FileLayout
from dcorlab.data.labels.names import ImageFinder
from dcorlab.data.labels.own_split import take_split
from dcorlab.data.tables import A_MODELS_OUTPUT, LOOSE_SUFFIXES, read_tables

_MOST_TABLES = 2000
_MOST_UNUSED = 20  # tables that name no sample, before the rest count as other files
_CAPTION_NAMES = ("text", "caption")


def add_label_tables(
    layout: FileLayout, folder: Path, paths: Sequence[str], noun: str, files: Sequence[str], notes: Notes
) -> set[str]:
    """Add to `layout` the columns of the tables that name its `paths`. Returns the files accounted for."""
    doubtful = set() if notes.options.table else set(filter(_is_doubtful, files))
    stems = {PurePosixPath(path).stem for path in paths} if doubtful else set()
    files = [file for file in files if file not in doubtful or PurePosixPath(file).stem not in stems]
    files.sort(key=lambda file: (file in doubtful, file.count("/")))
    if not files:
        return set()

    finder, captions = ImageFinder(paths), caption_titles(notes)
    used: list[Matched] = []
    tried: set[str] = set()
    for file in files:
        if len(tried) >= _MOST_UNUSED + (0 if file in doubtful else len(used)):
            break
        if len(used) >= _MOST_TABLES:
            raise InputError(f"{notes.name} has over {_MOST_TABLES:,} tables of labels. Join them into one.")
        tried.add(file)
        name, is_opened = as_text(file), False
        # Kaggle's sample submission has the form of a label table, but made-up labels.
        if file in doubtful and "submission" in PurePosixPath(file).name.lower():
            notes.leave_out([name], "a submission's labels are made up")
            continue
        try:
            for table in read_tables(folder / file, name, notes, captions):
                is_opened = True
                if matched := match_rows(table, finder, len(paths), captions, notes):
                    new = set(matched.columns) - set(layout.columns)
                    _join(layout, matched, paths, captions, notes)
                    layout.doubtful |= new if file in doubtful else set()
                    used.append(matched)
                else:
                    notes.leave_out([table.name], f"names no {noun}")
        except InputError as error:
            if notes.options.table or (file not in doubtful and (is_opened or layout.folders is None)):
                raise
            notes.leave_out([name], "could not be read")
            notes.warnings.append(f"{error} It is not used.")
    if used:
        _report(layout, used, paths, noun, notes)
    return tried


def caption_titles(notes: Notes) -> Sequence[str]:
    return [plain(notes.options.text)] if notes.options.text else _CAPTION_NAMES


def take_text_and_split(layout: FileLayout, notes: Notes) -> None:
    """Move the captions and the split out of the layout's columns."""
    notes.named("text", layout.columns)
    if title := next((title for title in caption_titles(notes) if any(layout.columns.get(title, ()))), None):
        layout.texts, notes.facts["text column"] = layout.columns.pop(title), title
    held_out = take_split(layout.columns, notes, otherwise=layout.held_out)
    if held_out is not None and held_out.any():
        if layout.held_out is not None and (moved := int((held_out != layout.held_out).sum())):
            notes.note(
                "split not used", f"that of the folders, where the tables differ for {moved:,} samples"
            )
        layout.held_out, layout.split_source = held_out, "as the tables say"


def _is_doubtful(file: str) -> bool:
    """Such a table neither displaces the class folders nor makes the dataset unreadable."""
    return file.lower().endswith(LOOSE_SUFFIXES) or bool(A_MODELS_OUTPUT.search(file))


def _join(
    layout: FileLayout, table: Matched, paths: Sequence[str], captions: Sequence[str], notes: Notes
) -> None:
    """Add all of the table's columns, or none."""
    columns = {title: list(layout.columns.get(title) or [""] * len(paths)) for title in table.columns}
    further = 0
    for title, column in columns.items():
        for (line, text), image in zip(table.columns[title].items(), table.images, strict=True):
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
        notes.note("captions", f"each file keeps its first, and {table.name} has {further:,} more")
    layout.columns |= columns


def _report(
    layout: FileLayout, tables: Sequence[Matched], paths: Sequence[str], noun: str, notes: Notes
) -> None:
    layout.name = "class folders and a label table" if layout.folders else "label table"
    notes.facts["tables"] = ", ".join(
        f"{each.name} ({counted(len(each.images), 'row')}, paired by {quoted(each.key)})" for each in tables
    )
    for table in tables:
        if table.images != sorted(table.images):
            notes.facts["order"] = f"by name, and not as in {table.name}"
        if table.unmatched:
            rows = counted(len(table.unmatched), "row")
            notes.warnings.append(f"No {noun} matches {rows} of {table.name}: {some_of(table.unmatched)}.")
    listed = {image for table in tables for image in table.images} | layout.ignored
    if missing := [path for position, path in enumerate(paths) if position not in listed]:
        notes.warnings.append(f"No table has a row for {counted(len(missing), noun)}: {some_of(missing)}.")
