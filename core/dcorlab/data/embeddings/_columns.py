"""Decide from their names which columns of a table of embeddings are its dimensions."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from math import inf

from dcorlab.base.errors import InputError
from dcorlab.data._notes import Notes
from dcorlab.data._wording import quoted, some_of
from dcorlab.data.disk_arrays import AnyArray
from dcorlab.data.embeddings._ids import is_id_name
from dcorlab.data.labels.classes import LABEL_NAMES

VALUE_NAMES = ("embeddings", "embedding", "features", "values", "x")

_LIKELY_VALUES = re.compile(r"(.*[\W_])?(emb(eddings?)?|feat(ure)?s?|vec(tor)?s?|repr\w*|hidden\w*|values|x)")
_DIMENSION = re.compile(r"(|[defhvxz]|emb(edding)?|dim(ension)?|feat(ure)?|pc|unit|neuron)[\W_]?\d+")
_LONG_SERIES = 16
_MOST_LABELS = 64  # among thousands of genes, ZNF1, ZNF2, ... are not the only dimensions


@dataclass
class Contents:
    """What a file holds, before its ids and labels are told apart."""

    values: AnyArray
    columns: dict[str, Sequence[str]] = field(default_factory=dict)
    names: tuple[str, ...] | None = None  # of the dimensions
    layers: dict[str, AnyArray] = field(default_factory=dict)  # `values` among them, if there are several


def may_be_dimensions(titles: Collection[str], notes: Notes) -> list[str]:
    named = notes.kept.union(
        notes.label_titles(titles), notes.named("id", titles), notes.named("split", titles)
    )
    named |= {*LABEL_NAMES, "group", "groups"}
    return [key for key in titles if not (key in named or is_id_name(key) or key.startswith("label_"))]


def choose_dimensions(
    titles: Sequence[str],
    numeric: Collection[str],
    vectors: Collection[str],
    opaque: Collection[str],
    is_whole: Callable[[str], bool],
    notes: Notes,
) -> list[str]:
    """One of the columns of `vectors`, or else some `numeric` ones, in order. No `opaque` one can be read."""
    if notes.options.numbers == "transposed":
        raise InputError(f"'numbers=transposed' is for arrays. Save {notes.name} with a row for each sample.")
    free = may_be_dimensions(titles, notes)
    if notes.options.values:
        return _named_dimensions(titles, free, vectors, opaque, notes)
    series = numbered_series([title for title in free if not title.startswith("column ")])
    if 2 * len(series.intersection(numeric)) < len(series):
        series = set()  # numbered text columns
    candidates = [title for title in vectors if title in free] or list(vectors)
    likely = [title for title in VALUE_NAMES if title in candidates][:1]
    likely = likely or list(filter(_LIKELY_VALUES.fullmatch, candidates))
    if not (likely or series):
        unread = [key for key in free if _LIKELY_VALUES.fullmatch(key) and key not in (*numeric, *vectors)]
        if unread := unread or ([] if vectors else [key for key in opaque if key in free]):
            raise InputError(
                f"In {notes.name}, {quoted(unread[0])} holds no plain lists of numbers. Save it as such, or "
                "name the columns that do hold the embeddings in the reading option 'values'."
            )
    notes.leave_out(list(opaque), "neither numbers nor labels")
    rivals = likely or [*candidates, *sorted(series)[: bool(vectors)]]
    if len(rivals) > 1:
        raise ambiguous(rivals, notes)
    if rivals:
        unused = [title for title in titles if (title in series or title in vectors) and title != rivals[0]]
        notes.leave_out(unused, f"{quoted(rivals[0])} holds the embeddings")
        return rivals

    others = {title for title in free if title in numeric and title not in series}
    # e0, e1, ... are all the dimensions there are. s1 and s2 beside bmi are measurements among others.
    is_whole_set = len(series) >= _LONG_SERIES or all(map(_DIMENSION.fullmatch, series))
    if series and len(others) <= _MOST_LABELS and (is_whole_set or all(map(is_whole, others))):
        others = set()
    if not (series or others):
        raise InputError(f"{notes.name} has no column of numbers besides its ids and labels.")
    return _in_order([title for title in free if title in series or title in others])


def ambiguous(candidates: Sequence[str], notes: Notes) -> InputError:
    return InputError(
        f"In {notes.name}, any of {some_of(candidates)} could be the embeddings. "
        "Call one 'embeddings', or name it in the reading option 'values'."
    )


def numbered_series(titles: Sequence[str]) -> set[str]:
    """The titles that differ from others only in a number, such as e0, e1, e2."""
    patterns = {title: re.sub(r"\d+(\.\d+)?", "#", title) for title in titles if re.search(r"\d", title)}
    # There may be several, as img_0, img_1, ... beside txt_0, txt_1, ...
    sizes = Counter(patterns.values())
    least = max(2, min(_LONG_SERIES, max(sizes.values(), default=0) * 0.75))
    return {title for title, pattern in patterns.items() if sizes[pattern] >= least}


def _named_dimensions(
    titles: Sequence[str],
    free: Sequence[str],
    vectors: Collection[str],
    opaque: Collection[str],
    notes: Notes,
) -> list[str]:
    has_wildcard, allowed = "*" in "".join(notes.options.values), set(free)
    named = notes.named("values", titles)
    chosen = [title for title in named if title in allowed or not (has_wildcard or title in notes.kept)]
    notes.require("values")
    if not chosen or set(chosen) & set(opaque) or (len(chosen) > 1 and set(chosen) & set(vectors)):
        raise InputError(f"In {notes.name}, 'values' must name one column of vectors, or columns of numbers.")
    return _in_order(chosen)


def _in_order(titles: Sequence[str]) -> list[str]:
    """Some tools sort e10 before e2."""
    series = numbered_series(titles)
    if len({re.sub(r"[\d.]+", "", title) for title in series}) != 1:
        return list(titles)
    numbers = {title: list(map(float, re.findall(r"\d+(?:\.\d+)?", title))) for title in series}
    return sorted(titles, key=lambda title: numbers.get(title, [inf]))
