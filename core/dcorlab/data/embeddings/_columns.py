"""Decide which columns of a table of embeddings are its dimensions, its ids and its labels."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from math import inf

import numpy as np

from dcorlab.base.errors import InputError
from dcorlab.data._notes import Notes
from dcorlab.data._wording import quoted, shortened, some_of
from dcorlab.data.labels.classes import LABEL_NAMES, LONGEST_ID
from dcorlab.data.media import has_media_suffix
from dcorlab.specs.reading import NONE

# In order of preference.
ID_NAMES = (
    *("id", "ids", "sample_id", "sample_ids", "image_id", "file", "files", "filename", "filenames"),
    *("file_name", "path", "paths"),
)
VALUE_NAMES = ("embeddings", "embedding", "features", "values", "x")
# The empty name is the index that pandas and R write as a first column.
INDEX_NAMES = ("", "index", "idx")

_LIKELY_ID = re.compile(r"(.*[_ .-]ids?|image|sample|names?|keys?|uu?id|index|idx|)")
_LIKELY_VALUES = re.compile(r"(.*[\W_])?(emb(eddings?)?|feat(ure)?s?|vec(tor)?s?|repr\w*|hidden\w*|values|x)")
_TOTALS = ("total", "totals", "grand total")
_ROWS_TO_JUDGE_BY = 2000


@dataclass
class Contents:
    """What a file holds, before its ids and labels are told apart."""

    values: np.ndarray
    columns: dict[str, list[str]] = field(default_factory=dict)
    names: tuple[str, ...] | None = None  # of the dimensions
    layers: dict[str, np.ndarray] = field(default_factory=dict)  # `values` among them, if there are several


def is_id_name(title: str) -> bool:
    return title.replace(" ", "_") in ID_NAMES or bool(_LIKELY_ID.fullmatch(title))


def may_be_dimensions(titles: Collection[str], notes: Notes) -> list[str]:
    named = notes.kept.union(*(notes.named(option, titles) for option in ("id", "labels", "split")))
    named |= {*LABEL_NAMES, "group", "groups"}
    return [key for key in titles if not (key in named or is_id_name(key) or key.startswith("label_"))]


def choose_dimensions(
    titles: Sequence[str],
    numeric: Collection[str],
    vectors: Collection[str],
    opaque: Collection[str],
    notes: Notes,
) -> list[str]:
    """One of the columns of `vectors`, or else those of plain numbers. No `opaque` one can be read."""
    free = may_be_dimensions(titles, notes)
    if notes.options.values:
        chosen = [
            title for title in notes.named("values", titles) if title in free or title not in notes.kept
        ]
        notes.require("values")
        if "*" in "".join(notes.options.values):
            chosen = [title for title in chosen if title in free]
        if not chosen or set(chosen) & set(opaque) or (len(chosen) > 1 and set(chosen) & set(vectors)):
            raise InputError(
                f"In {notes.name}, 'values' must name one column of vectors, or columns of numbers."
            )
        return chosen

    series = numbered_series([title for title in free if not title.startswith("column ")])
    if 2 * len(series.intersection(numeric)) < len(series):
        series = set()  # numbered text columns
    unused = [title for title in titles if title in series or title in vectors]
    vectors = [title for title in vectors if title in free] or list(vectors)
    likely = [title for title in VALUE_NAMES if title in vectors][:1]
    likely = likely or list(filter(_LIKELY_VALUES.fullmatch, vectors))
    if not (likely or series) and (unread := list(filter(_LIKELY_VALUES.fullmatch, opaque))):
        raise InputError(
            f"In {notes.name}, {quoted(unread[0])} holds no plain lists of numbers. Save it as such, or name "
            "other columns in the reading option 'values'."
        )
    rivals = likely or [*vectors, *sorted(series)[: bool(vectors)]]
    if len(rivals) > 1:
        raise ambiguous(rivals, notes)
    chosen = rivals or [title for title in free if title in series or title in numeric]
    if not chosen:
        raise InputError(f"{notes.name} has no column of numbers besides its ids and labels.")
    if rivals:
        if not likely and (beside := [title for title in free if title in numeric]):
            notes.warnings.append(
                f"{quoted(chosen[0])} is taken as the embeddings, and not {some_of(beside)}."
            )
        unused.remove(chosen[0])
        notes.leave_out(unused, f"{quoted(chosen[0])} is taken as the embeddings", warn=True)
    worded = [title for title in free if title not in numeric and title not in (*vectors, *opaque)]
    if not (likely or series) and (worded := list(filter(_LIKELY_VALUES.fullmatch, worded))):
        notes.warnings.append(
            f"{quoted(worded[0])} holds no plain numbers, so the embeddings are {some_of(chosen)}."
        )
    notes.leave_out(list(opaque), "neither numbers nor labels", warn=not (likely or series))
    return chosen


def ambiguous(candidates: Sequence[str], notes: Notes) -> InputError:
    return InputError(
        f"In {notes.name}, any of {some_of(candidates)} could be the embeddings. "
        "Call one 'embeddings', or name it in the reading option 'values'."
    )


def numbered_series(titles: Sequence[str]) -> set[str]:
    """The most titles that differ only in a number, such as e0, e1, e2, if there are two or more."""
    patterns = {title: re.sub(r"\d+", "#", title) for title in titles if re.search(r"\d", title)}
    pattern, count = next(iter(Counter(patterns.values()).most_common(1)), ("", 0))
    return {title for title in patterns if patterns[title] == pattern} if count > 1 else set()


def from_numeric_columns(
    titles: Sequence[str],
    spelled: dict[str, str],
    values: np.ndarray,
    columns: dict[str, list[str]],
    notes: Notes,
) -> Contents:
    """Beside numbered dimensions, a column of whole numbers is a label. Doubtful columns get a warning."""
    series = numbered_series(titles)
    is_whole = {
        title: bool(np.all(np.isnan(column) | (column == np.rint(column))))
        for title, column in zip(titles, values.T, strict=True)
        if not notes.options.values and (not re.search(r"\d", title) or (series and title not in series))
    }
    labels = [title for title, whole in is_whole.items() if whole and series]
    for title in labels:
        columns[title] = [f"{n:.0f}" if n == n else "" for n in values[:, titles.index(title)].tolist()]
    if labels:
        notes.warnings.append(f"Taken as labels, not as dimensions: {some_of(labels)}.")
    is_mixed = len(set(is_whole.values())) > 1
    if doubtful := [key for key, whole in is_whole.items() if (not whole if series else whole and is_mixed)]:
        notes.warnings.append(
            f"Taken as dimensions: {some_of(doubtful)}. The reading option 'labels' or 'ignore' changes that."
        )
    # Some tools sort e10 before e2.
    order = [at for at, title in enumerate(titles) if title not in labels]
    order.sort(
        key=lambda at: list(map(int, re.findall(r"\d+", titles[at]))) if titles[at] in series else [inf]
    )
    names = tuple(spelled.get(titles[at]) or titles[at] for at in order) if spelled else None
    return Contents(values if order == list(range(len(titles))) else values[:, order], columns, names)


def odd_column(values: np.ndarray) -> int | None:
    """A first or last column that rises in even steps, or that holds whole numbers where the rest do not."""
    if values.ndim != 2 or values.shape[1] < 2 or not np.isfinite(values[:, [0, -1]]).all():
        return None
    values = values[:: max(1, len(values) // _ROWS_TO_JUDGE_BY)].astype(np.float64)
    is_whole = np.all(values == np.rint(values), axis=0)
    is_odd = is_whole & np.any(values != values[:1], axis=0)
    steps = np.diff(values, axis=0)
    is_even = np.all(np.isclose(steps, steps[:1], atol=0) & (steps != 0), axis=0) & (len(values) > 7)
    for at in (0, values.shape[1] - 1):
        if (is_even[at] and is_even.sum() == 1) or (is_odd[at] and is_odd.sum() <= min(3, np.sum(~is_whole))):
            return at
    return None


def take_ids(columns: dict[str, list[str]], notes: Notes) -> tuple[str, tuple[str, ...]] | None:
    """Remove the id column from `columns`, and return its title and the ids."""
    title, name = _id_title(columns, notes), notes.name
    texts = [] if title is None else columns[title] if title in notes.kept else columns.pop(title)
    columns.pop("", None)
    if title is None:
        return None
    ids = [shortened(re.sub(r"^(\d+)\.0$", r"\1", text), LONGEST_ID) for text in texts]
    if "" in ids:
        raise InputError(f"In {name}, row {ids.index('') + 1} has no id. Give it one, or remove the row.")
    if ids and ids[-1].lower().rstrip(":") in _TOTALS:
        raise InputError(f"The last row of {name} is {quoted(ids[-1])}, which is no sample. Remove it.")
    if repeated := [text for text, count in Counter(ids).items() if count > 1]:
        raise InputError(
            f"In {name}, more than one row has the id {some_of(repeated)}. If {quoted(title)} holds groups, "
            "set the reading option 'id' to another column, or to 'none'."
        )
    return title, tuple(ids)


def _id_title(columns: dict[str, list[str]], notes: Notes) -> str | None:
    if notes.options.id:
        return None if notes.options.id == NONE else next(iter(notes.named("id", columns)), None)
    labels = notes.named("labels", columns)
    distinct = [key for key, texts in columns.items() if len(set(texts) - {""}) == len(texts)]
    spelled = {key.replace(" ", "_"): key for key in columns if key not in labels}
    named = [spelled[key] for key in ID_NAMES if key in spelled]
    # One with repeated values is groups if a job says so, and else an error.
    if named := [key for key in named if key in distinct] or [key for key in named if key not in notes.kept]:
        return named[0]
    distinct = [
        key for key in distinct if key not in (*LABEL_NAMES, *labels) and not key.startswith("label_")
    ]
    in_words = [key for key in distinct if key and not re.fullmatch(r"[-+.,\deE]+", columns[key][0])]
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


def counts_rows(ids: Sequence[str]) -> bool:
    return bool(ids) and any(all(text == str(at) for at, text in enumerate(ids, start)) for start in (0, 1))
