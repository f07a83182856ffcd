"""Which of a dataset's folders and columns are its labels, and which comes first."""

from collections.abc import Sequence

import numpy as np

from dcorlab.data._notes import Notes
from dcorlab.data._wording import some_of
from dcorlab.data.labels.classes import LABEL_NAMES, disagreements, exact_column, merged_column
from dcorlab.data.labels.columns import Columns, sort_columns
from dcorlab.data.labels.layouts import PART, FileLayout, has_two_levels
from dcorlab.data.samples import LabelColumn


def choose_labels(
    layout: FileLayout, ids: Sequence[str], kept: Sequence[int], held_out: np.ndarray | None, notes: Notes
) -> Columns:
    """The columns of the files `kept`. `held_out` is their own split, if they have one."""
    cells = {title: [texts[at] for at in kept] for title, texts in layout.columns.items()}
    columns = sort_columns(cells, notes, held_out)
    if layout.subfolders:
        columns.other_columns.setdefault("subfolder", exact_column([layout.subfolders[at] for at in kept]))
    if layout.folders:
        folders = _folder_column(layout.folders, ids, kept, notes)
        if columns.titles and (len(folders.classes) < 2 or all(map(PART.fullmatch, folders.classes))):
            columns.other_columns.setdefault("folder", folders)
            layout.name = "label table"
        else:
            _add_class_folders(columns, "folder" if "class" in cells else "class", folders, layout, notes)
    for title in notes.named("labels", columns.other_columns.keys() - set(columns.titles)):
        columns.labels[title] = columns.other_columns.pop(title)
    stated = notes.label_titles(columns.titles)
    columns.default_label = next(iter(stated), layout.default_label or columns.default_label)
    return columns


def _add_class_folders(
    columns: Columns, name: str, folders: LabelColumn, layout: FileLayout, notes: Notes
) -> None:
    """They are the default label, unless a table has one. Where two could be, there is none."""
    tabled = columns.default_label
    columns.labels = {name: folders} | columns.labels
    if tabled in LABEL_NAMES and tabled not in layout.doubtful:
        rival = None if notes.options.table else columns.labels.get(tabled)
        if rival and (count := disagreements(folders, rival)):
            columns.default_label = None
            notes.note("no default label", f"{tabled!r} and the class folders differ for {count:,} samples")
    elif has_two_levels(layout):
        columns.labels["subfolder"] = columns.other_columns.pop("subfolder")
        columns.default_label = None
        notes.note("no default label", "either level of folders could hold the classes")
    else:
        columns.default_label = name


def _folder_column(
    folders: Sequence[str], ids: Sequence[str], kept: Sequence[int], notes: Notes
) -> LabelColumn:
    """`train/Cat` and `test/cat` are one class. Side by side, `Cardigan` and `cardigan` are two."""
    texts, merges = [folders[at] for at in kept], list[str]()
    column = merged_column(texts, merges)
    if merges:
        parents = (f"/{ids[at]}".partition(f"/{folders[at]}/")[0] for at in kept)
        places = set(zip(parents, column.codes.tolist(), texts, strict=True))
        if len({place[:2] for place in places}) < len(places):
            return exact_column(texts)
        notes.note("spellings of one class", f"the folders {some_of(merges)}")
    return column
