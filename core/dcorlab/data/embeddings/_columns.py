"""Decide which columns of a table of embeddings are its dimensions, its ids and its labels."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf

import numpy as np

from dcorlab.base.errors import InputError
from dcorlab.data._wording import quoted, some_of
from dcorlab.data.labels.classes import LABEL_NAMES

# In order of preference.
ID_NAMES = (
    *("id", "ids", "sample_id", "sample_ids", "image_id", "file", "files", "filename", "filenames"),
    *("file_name", "path", "paths"),
)
# The empty name is the index that pandas and R write as a first column.
_LIKELY_ID = re.compile(r"(.*[_ .-]ids?|image|sample|names?|keys?|uu?id|index|idx|)")
_TOTALS = ("total", "totals", "grand total")


@dataclass
class Contents:
    """What a file holds, before its ids and labels are told apart."""

    values: np.ndarray
    columns: dict[str, list[str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    names: tuple[str, ...] | None = None


def is_id_name(title: str) -> bool:
    return title.replace(" ", "_") in ID_NAMES or bool(_LIKELY_ID.fullmatch(title))


def is_never_a_dimension(title: str) -> bool:
    return is_id_name(title) or title in LABEL_NAMES or title.startswith("label_")


def numbered_series(titles: Sequence[str]) -> set[str]:
    """The most titles that differ only in a number, such as e0, e1, e2, if there are two or more."""
    patterns = {title: re.sub(r"\d+", "#", title) for title in titles if re.search(r"\d", title)}
    pattern, count = next(iter(Counter(patterns.values()).most_common(1)), ("", 0))
    return {title for title in patterns if patterns[title] == pattern} if count > 1 else set()


def from_numeric_columns(
    titles: Sequence[str], values: np.ndarray, columns: dict[str, list[str]]
) -> Contents:
    """Beside numbered dimensions, a column of whole numbers is a label. Doubtful columns get a warning."""
    series = numbered_series(titles)
    is_whole = {
        title: bool(np.all(np.isnan(column) | (column == np.rint(column))))
        for title, column in zip(titles, values.T, strict=True)
        if not re.search(r"\d", title) or (series and title not in series)
    }
    contents = Contents(values, columns)
    labels = [title for title, whole in is_whole.items() if whole and series]
    for title in labels:
        columns[title] = [text_of(number) for number in values[:, titles.index(title)].tolist()]
    if labels:
        contents.warnings.append(f"Taken as labels, not as dimensions: {some_of(labels)}.")
    # Some tools sort e10 before e2.
    order = [at for at, title in enumerate(titles) if title not in labels]
    order.sort(
        key=lambda at: list(map(int, re.findall(r"\d+", titles[at]))) if titles[at] in series else [inf]
    )
    if order != list(range(len(titles))):
        contents.values = values[:, order]
    contents.names = tuple(titles[at] for at in order)
    is_mixed = len(set(is_whole.values())) > 1
    if doubtful := [
        title for title, whole in is_whole.items() if (not whole if series else whole and is_mixed)
    ]:
        contents.warnings.append(
            f"Taken as dimensions: {some_of(doubtful)}. A name that starts with 'label_' makes a label."
        )
    return contents


def take_ids(columns: dict[str, list[str]], name: str) -> tuple[str, ...] | None:
    """Remove the id column from `columns`, and return it."""
    named = {title.replace(" ", "_"): title for title in columns}
    title = next((named[key] for key in ID_NAMES if key in named), None)
    if title is None:
        distinct = [key for key, texts in columns.items() if len(set(texts)) == len(texts) and all(texts)]
        distinct = [key for key in distinct if key not in LABEL_NAMES and not key.startswith("label_")]
        in_words = [key for key in distinct if key and not re.fullmatch(r"[-+.,\deE]+", columns[key][0])]
        likely = [key for key in distinct if key and is_id_name(key)] or in_words
        if len(likely) > 1:
            raise InputError(f"In {name}, any of {some_of(likely)} could identify the rows. Call one 'id'.")
        title = likely[0] if likely else "" if "" in distinct else None
    ids = None if title is None else [re.sub(r"^(\d+)\.0$", r"\1", text) for text in columns.pop(title)]
    columns.pop("", None)
    if ids is None:
        return None
    if "" in ids:
        raise InputError(f"In {name}, row {ids.index('') + 1} has no id. Give it one, or remove the row.")
    if ids and ids[-1].lower().rstrip(":") in _TOTALS:
        raise InputError(f"The last row of {name} is {quoted(ids[-1])}, which is no sample. Remove it.")
    if repeated := [text for text, count in Counter(ids).items() if count > 1]:
        raise InputError(f"In {name}, more than one row has the id {some_of(repeated)}.")
    return tuple(ids)


def text_of(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode("utf-8").strip()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None or value != value else str(value).strip()
