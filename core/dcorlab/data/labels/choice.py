"""Which of a dataset's folders and columns are its labels, and which comes first."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dcorlab.data._notes import Notes
from dcorlab.data._wording import some_of
from dcorlab.data.columns import Columns, LabelColumn
from dcorlab.data.labels.classes import LABEL_NAMES, disagreements, exact_column, merged_column
from dcorlab.data.labels.columns import sort_columns
from dcorlab.data.labels.layouts import PART, FileLayout, has_two_levels


def choose_labels(
    layout: FileLayout, ids: Sequence[str], kept: Sequence[int], held_out: np.ndarray | None, notes: Notes
) -> Columns:
    """The columns of the files `kept`. `held_out` is their own split, if they have one."""
    cells = {title: [texts[at] for at in kept] for title, texts in layout.columns.items()}
    columns = sort_columns(cells, notes, held_out)
    labels, others, default = dict(columns.labels), dict(columns.other_columns), columns.default_label
    if layout.subfolders:
        others.setdefault("subfolder", exact_column([layout.subfolders[at] for at in kept]))
    if layout.folders:
        folders = _folder_column(layout.folders, ids, kept, notes)
        if columns.titles and (len(folders.classes) < 2 or all(map(PART.fullmatch, folders.classes))):
            others.setdefault("folder", folders)
            layout.name = "label table"
        else:
            labels = {(name := "folder" if "class" in cells else "class"): folders} | labels
            if default in LABEL_NAMES and default not in layout.doubtful:
                default = _unless_contradicted(default, labels, folders, notes)
            elif has_two_levels(layout):
                labels["subfolder"], default = others.pop("subfolder"), None
                notes.note("no default label", "either level of folders could hold the classes")
            else:
                default = name
    for title in notes.named("labels", others.keys() - {*columns.titles, *labels}):
        labels[title] = others.pop(title)
    columns = replace(columns, labels=labels, other_columns=others)
    return columns.with_default(
        next(iter(notes.label_titles(columns.titles)), layout.default_label or default)
    )


def _unless_contradicted(
    title: str, labels: dict[str, LabelColumn], folders: LabelColumn, notes: Notes
) -> str | None:
    """A table's label displaces the class folders if they agree, or if an option names the table."""
    if title in labels and not notes.options.table and (count := disagreements(folders, labels[title])):
        notes.note("no default label", f"{title!r} and the class folders differ for {count:,} samples")
        return None
    return title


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
