"""Find the column that identifies the rows of a file of embeddings."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from dcorlab.base.errors import InputError
from dcorlab.data._notes import Notes
from dcorlab.data._wording import quoted, shortened, some_of
from dcorlab.data.labels.classes import LABEL_NAMES, LONGEST_ID, NUMBER
from dcorlab.data.media import has_media_suffix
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


def take_ids(columns: dict[str, Sequence[str]], notes: Notes) -> tuple[str, tuple[str, ...]] | None:
    """Remove the id column from `columns`, and return its title and the ids."""
    title, name = _id_title(columns, notes), notes.name
    texts = [] if title is None else columns[title] if title in notes.kept else columns.pop(title)
    columns.pop("", None)
    if title is None:
        return None
    whole = (text[:-2] if text.endswith(".0") and text[:-2].isdigit() else text for text in texts)
    ids = tuple(shortened(text, LONGEST_ID) for text in whole)
    if "" in ids:
        raise InputError(f"In {name}, row {ids.index('') + 1} has no id. Give it one, or remove the row.")
    is_word_list = title == "column 1"  # in which "total" is a word like any other
    if ids and ids[-1].lower().rstrip(":") in _TOTALS and not is_word_list:
        raise InputError(f"The last row of {name} is {quoted(ids[-1])}, which is no sample. Remove it.")
    if len(set(ids)) < len(ids):
        repeated = [text for text, count in Counter(ids).items() if count > 1]
        raise InputError(
            f"In {name}, more than one row has the id {some_of(repeated)}. If {quoted(title)} holds groups, "
            "set the reading option 'id' to another column, or to 'none'."
        )
    return title, ids


def _id_title(columns: Mapping[str, Sequence[str]], notes: Notes) -> str | None:
    if notes.options.id == NONE:
        return None
    if notes.options.id:
        titles = {title or "index": title for title in columns}
        return next((titles[title] for title in notes.named("id", titles)), None)
    labels = notes.label_titles(columns)
    distinct = [key for key, texts in columns.items() if len(set(texts) - {""}) == len(texts)]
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
    named = [key for key in indexes if key and (len(in_words) > 1 or not counts_rows(columns[key]))]
    if len(likely := likely or named[:1] or in_words) > 1:
        raise InputError(
            f"In {notes.name}, any of {some_of(likely)} could identify the rows. "
            "Call one 'id', or name it in the reading option 'id'."
        )
    return next(iter(likely + indexes), None)
