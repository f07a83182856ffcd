"""Find the column that identifies the rows of a file of embeddings."""

import re
from collections.abc import Sequence

import pandas as pd

from dcorlab.base.errors import InputError
from dcorlab.data._notes import Notes
from dcorlab.data._wording import quoted, some_of
from dcorlab.data.labels.classes import LABEL_NAMES, NUMBER, short_ids
from dcorlab.data.media import has_media_suffix
from dcorlab.data.tables.table import are_distinct
from dcorlab.specs.reading import NONE

# In order of preference.
ID_NAMES = (
    *("id", "ids", "sample_id", "sample_ids", "image_id", "file", "files", "filename", "filenames"),
    *("file_name", "path", "paths"),
)
# The empty name is the index that pandas and R write as a first column.
INDEX_NAMES = ("", "index", "idx")

_LIKELY_ID = re.compile(r"(.*[_ .-]ids?|image|sample|names?|keys?|uu?id|index|idx|)")
_TOTALS = ("total", "totals", "grand total")


def is_id_name(title: str) -> bool:
    return title.replace(" ", "_") in ID_NAMES or bool(_LIKELY_ID.fullmatch(title))


def counts_rows(ids: Sequence[str]) -> bool:
    return bool(ids) and any(all(text == str(at) for at, text in enumerate(ids, start)) for start in (0, 1))


def take_ids(columns: dict[str, pd.Series], notes: Notes) -> tuple[str, tuple[str, ...]] | None:
    """Remove the id column from `columns`, and return its title and the ids."""
    title, name = _id_title(columns, notes), notes.name
    texts: pd.Series = columns.get(title or "")
    for taken in {"", title or ""} - notes.kept:
        columns.pop(taken, None)
    if title is None:
        return None
    texts = short_ids(texts.str.replace(r"^(\d+)\.0$", r"\1", regex=True))
    ids = tuple(texts.tolist())
    if "" in ids:
        raise InputError(f"In {name}, row {ids.index('') + 1} has no id. Give it one, or remove the row.")
    is_word_list = title == "column 1"  # in which "total" is a word like any other
    if ids and ids[-1].lower().rstrip(":") in _TOTALS and not is_word_list:
        raise InputError(f"The last row of {name} is {quoted(ids[-1])}, which is no sample. Remove it.")
    if repeated := texts[texts.duplicated()].unique().tolist():
        raise InputError(
            f"In {name}, more than one row has the id {some_of(repeated)}. If {quoted(title)} holds groups, "
            "set the reading option 'id' to another column, or to 'none'."
        )
    return title, ids


def _id_title(columns: dict[str, pd.Series], notes: Notes) -> str | None:
    if notes.options.id == NONE:
        return None
    if notes.options.id:
        titles = {title or "index": title for title in columns}
        return next((titles[title] for title in notes.named("id", titles)), None)
    labels = notes.label_titles(columns)
    distinct = [key for key, texts in columns.items() if are_distinct(texts)]
    spelled = {key.replace(" ", "_"): key for key in columns if key not in labels}
    named = [spelled[key] for key in ID_NAMES if key in spelled]
    # One with repeated values is groups if a job says so, and else an error.
    if named := [key for key in named if key in distinct] or [key for key in named if key not in notes.kept]:
        return named[0]
    distinct = [
        key for key in distinct if key not in (*LABEL_NAMES, *labels) and not key.startswith("label_")
    ]
    in_words = [key for key in distinct if key and not all(map(NUMBER.fullmatch, columns[key]))]
    in_words = [key for key in in_words if has_media_suffix(columns[key][0])] or in_words
    likely = [key for key in distinct if key not in INDEX_NAMES and is_id_name(key)]
    indexes = [key for key in INDEX_NAMES[::-1] if key in distinct]
    # An index that only counts the rows says less than a lone column of words.
    named = [key for key in indexes if key and (len(in_words) > 1 or not counts_rows(list(columns[key])))]
    if len(likely := likely or named[:1] or in_words) > 1:
        raise InputError(
            f"In {notes.name}, any of {some_of(likely)} could identify the rows. "
            "Call one 'id', or name it in the reading option 'id'."
        )
    return next(iter(likely + indexes), None)
