"""Which of a dataset's folders and columns are its labels, and which comes first."""

from collections.abc import Sequence

from dcorlab.data._notes import Notes
from dcorlab.data._wording import counted, quoted, some_of
from dcorlab.data.labels.classes import LABEL_NAMES, disagreements, exact_column, merged_column, sort_columns
from dcorlab.data.labels.layouts import PART, Layout, doubt_about_classes
from dcorlab.data.samples import LabelColumn

_Columns = dict[str, LabelColumn]


def choose_labels(
    layout: Layout, ids: Sequence[str], kept: Sequence[int], noun: str, notes: Notes
) -> tuple[_Columns, _Columns]:
    """The label columns of the files `kept`, the default first, and the other columns."""
    columns = {title: [texts[at] for at in kept] for title, texts in layout.columns.items()}
    labels, others = sort_columns(columns, notes)
    if layout.subfolders:
        others.setdefault("subfolder", exact_column([layout.subfolders[at] for at in kept]))
    if layout.folders is None:
        return labels, others

    name = "folder" if "class" in columns else "class"
    folders = _folder_column(name, layout, ids, kept, notes)
    if labels and (len(folders.classes) < 2 or all(map(PART.fullmatch, folders.classes))):
        others.setdefault("folder", folders)
        layout.name = "label table"
    else:
        first = [title for title in labels if title in LABEL_NAMES and title not in layout.doubtful]
        tabled, labels = labels, {title: labels[title] for title in first} | {name: folders} | labels
        if not notes.options.labels:
            notes.warnings += _doubts(layout, tabled, folders, bool(first), noun, notes)
        if not first and (loose := [ids[at] for at in kept if not layout.folders[at]]):
            notes.warnings.append(
                f"No class folder holds {counted(len(loose), noun)}, which stay unlabelled: {some_of(loose)}."
            )
    named = {title: (others | labels)[title] for title in notes.named("labels", others | labels)}
    return named | labels, {title: column for title, column in others.items() if title not in named}


def _folder_column(
    name: str, layout: Layout, ids: Sequence[str], kept: Sequence[int], notes: Notes
) -> LabelColumn:
    """`train/Cat` and `test/cat` are one class. Side by side, `Cardigan` and `cardigan` are two."""
    assert layout.folders
    texts = [layout.folders[at] for at in kept]
    merges: list[str] = []
    column = merged_column(texts, merges)
    if merges:
        parents = (f"/{ids[at]}".partition(f"/{layout.folders[at]}/")[0] for at in kept)
        places = set(zip(parents, column.codes.tolist(), texts, strict=True))
        if len({place[:2] for place in places}) < len(places):
            notes.warnings.append("Class folders that differ only in spelling count as separate classes.")
            return exact_column(texts)
    notes.warnings += merges
    return column


def _doubts(
    layout: Layout, tabled: _Columns, folders: LabelColumn, is_displaced: bool, noun: str, notes: Notes
) -> list[str]:
    doubts = [] if is_displaced else [doubt_about_classes(layout)]
    for title, column in tabled.items():
        if title in LABEL_NAMES and not notes.options.table and (count := disagreements(folders, column)):
            default = "The folders are" if title in layout.doubtful else "The table is"
            doubts.append(
                f"{quoted(title)} in {layout.origins[title]} and the class folders disagree about "
                f"{counted(count, noun)}. {default} the default; the reading option 'labels' chooses."
            )
    return list(filter(None, doubts))
