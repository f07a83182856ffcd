"""Which of a table's columns hold classes, quantities or neither, and which is the default label."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd

from dcorlab.base.errors import InputError
from dcorlab.data._notes import Notes
from dcorlab.data._wording import quoted, some_of
from dcorlab.data.columns import UNLABELLED, Columns, LabelColumn
from dcorlab.data.labels.classes import LABEL_NAMES, NUMBER, exact_column, merged_column
from dcorlab.data.labels.own_split import SPLIT_NAMES
from dcorlab.data.tables.table import TEXT, with_decimal_points

_FEW_CLASSES = 20
_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "<na>"})
_FRACTION = re.compile(r"[-+−]?\d+([.,\s]\d{3})*[.,]\d+")
_THOUSANDS = re.compile(r"[-+]?\d{1,3}(,\d{3})*")
_GROUP_NAME = re.compile(r"(patient|subject|participant|session|user|video|group)[_ .-]?id|groups?|fold")
_ID_NAME = re.compile(r"(.*[_ .-])?(id|idx|index)")
_CLASS_NAME = re.compile(r".*(class|categor|cluster|identity).*")
_CODE_NAME = re.compile(r".*(label|target).*|y")


def sort_columns(
    cells: Mapping[str, Sequence[str]], notes: Notes, held_out: np.ndarray | None = None
) -> Columns:
    """`held_out` is the file's own split, if it has one."""
    labels, quantities, unsettled, others = {}, {}, {}, {}
    as_classes, as_quantities = notes.named("labels", cells), notes.named("quantities", cells)
    for title, texts in cells.items():
        exact = exact_column(texts)
        numbers = _numbers(exact.classes)
        if title in as_quantities:
            quantities[title] = _quantity(title, exact, numbers, notes)
        elif declared := notes.declared_classes.get(title):
            labels[title] = _recoded(exact, declared)
        elif numbers is not None and _are_measurements(exact, numbers):
            quantities[title] = _quantity(title, exact, numbers, notes)
            if _repeats(exact):
                others[title] = exact
        elif title in as_classes:
            labels[title] = _classes(title, exact, numbers is not None, held_out, notes)
        elif question := _question(title, exact, numbers):
            others[title] = exact
            unsettled[title] = f"In {notes.name}, {quoted(title)} holds {question}."
        elif _identifies(title, exact):
            others[title] = exact
        else:
            labels[title] = _classes(title, exact, numbers is not None, held_out, notes)
    notes.leave_out([title for title, column in labels.items() if not column.classes], "empty")
    labels = {title: column for title, column in labels.items() if column.classes}
    flags = {title: column.codes for title, column in labels.items() if column.classes == ("0", "1")}
    if len(flags) == len(labels) > 2 and "label" not in cells and np.all(sum(flags.values()) == 1):
        labels["label"] = LabelColumn(tuple(flags), np.argmax(list(flags.values()), axis=0))
        notes.facts["one-hot"] = f"'label' is made of {some_of(list(flags))}"
    columns = Columns(notes.name, labels, quantities, unsettled, others)
    return replace(columns, default_label=_default(columns, notes))


def _default(columns: Columns, notes: Notes) -> str | None:
    titles = columns.titles
    constant = [title for title, column in columns.labels.items() if len(column.classes) < 2]
    varied = [title for title in titles if title not in constant]
    declared = [title for title in varied if title in notes.declared_classes]
    if stated := notes.label_titles(titles) or [title for title in LABEL_NAMES if title in varied]:
        return stated[0]
    if not columns.other_columns.keys().isdisjoint(LABEL_NAMES):
        return None  # the column that is called the label cannot be it
    likely = [
        title for title in varied if title not in (*SPLIT_NAMES, "table") and not _GROUP_NAME.fullmatch(title)
    ]
    candidates = declared or likely or titles
    return candidates[0] if len(candidates) == 1 else None


def _numbers(classes: Sequence[str]) -> np.ndarray | None:
    """Each class as a number, with NaN for a missing one; None unless they are numbers."""
    if not all(NUMBER.fullmatch(text) or text.lower() in _MISSING for text in classes):
        return None
    numbers = np.fromiter((np.nan if text.lower() in _MISSING else float(text) for text in classes), float)
    return None if np.isnan(numbers).all() else numbers


def _quantity(title: str, exact: LabelColumn, numbers: np.ndarray | None, notes: Notes) -> np.ndarray:
    if numbers is None and not all(map(_THOUSANDS.fullmatch, exact.classes)):
        numbers = _numbers(with_decimal_points(pd.Series(exact.classes, dtype=TEXT)).tolist())
    if numbers is None:
        raise InputError(
            f"In {notes.name}, {quoted(title)} holds {_not_plain(exact)}. Make them plain numbers."
        )
    return np.append(numbers, np.nan)[exact.codes]


def _not_plain(exact: LabelColumn) -> str:
    return some_of(
        [text for text in exact.classes if not (NUMBER.fullmatch(text) or text.lower() in _MISSING)]
    )


def _question(title: str, exact: LabelColumn, numbers: np.ndarray | None) -> str:
    """What to ask of a column that may hold classes or measurements; empty if it is clear."""
    options = f"Add the reading option 'quantities={title}' for measurements, or 'labels={title}' for classes"
    if numbers is not None:
        is_unclear = may_be_measurements(title, exact, numbers)
        return f"{len(numbers):,} different whole numbers. {options}" if is_unclear else ""
    is_few = len(exact.classes) <= _FEW_CLASSES and _repeats(exact)
    if not is_few and 2 * sum(bool(_FRACTION.fullmatch(text)) for text in exact.classes) > len(exact.classes):
        return f"numbers, of which some are not plain: {_not_plain(exact)}. {options}"
    return ""


def _repeats(column: LabelColumn) -> bool:
    return 2 * len(column.classes) <= int(np.count_nonzero(column.codes != UNLABELLED))


def _are_measurements(exact: LabelColumn, numbers: np.ndarray) -> bool:
    """Fractions, but for a few levels that repeat, such as doses, and for codes such as 1.1 and 1.10."""
    is_few = len(numbers) <= _FEW_CLASSES
    return bool(np.any(numbers % 1 > 0)) and not (is_few and (_repeats(exact) or _are_codes(exact.classes)))


def _are_codes(texts: Collection[str]) -> bool:
    given = [text for text in texts if text.lower() not in _MISSING]
    return len(set(map(float, given))) < len(given) and any(re.search(r"\.\d*[1-9]0+$", t) for t in given)


def may_be_measurements(title: str, exact: LabelColumn, numbers: np.ndarray) -> bool:
    """Many whole numbers, unless the column's name makes them ids, classes, or classes counted from 0."""
    if len(numbers) <= _FEW_CLASSES or any(
        name.fullmatch(title) for name in (_ID_NAME, _GROUP_NAME, _CLASS_NAME)
    ):
        return False
    is_counted = -1 <= np.nanmin(numbers) <= 1 + np.nanmax(numbers) / 50
    return not (_CODE_NAME.fullmatch(title) and is_counted and not _identifies(title, exact))


def _identifies(title: str, exact: LabelColumn) -> bool:
    """Whether nearly every sample has a value of its own."""
    too_varied = len(exact.classes) > max(_FEW_CLASSES, 0.9 * np.sum(exact.codes != UNLABELLED))
    return bool(too_varied or (_ID_NAME.fullmatch(title) and len(exact.classes) == len(exact.codes)))


def _classes(
    title: str, exact: LabelColumn, is_numeric: bool, held_out: np.ndarray | None, notes: Notes
) -> LabelColumn:
    missing = {text for text in exact.classes if text.lower() in _MISSING}
    if all(re.fullmatch("[A-Z]{2}", text) for text in exact.classes):
        missing = set()  # NA is North America, or Namibia
    tidy = {text: "" if text in missing else text for text in exact.classes}
    if is_numeric and not _are_codes(exact.classes):  # pandas writes 3.0 once a cell is empty
        tidy = {
            key: text if text.isdigit() or not text else f"{Decimal(text).normalize():f}"
            for key, text in tidy.items()
        }
    spellings = [*tidy.values(), ""]
    texts, merges = [spellings[code] for code in exact.codes.tolist()], list[str]()
    column = merged_column(texts, merges)
    if merges and _ID_NAME.fullmatch(title):
        return exact_column(texts)
    if merges:
        notes.note("spellings of one class", f"{some_of(merges)} in {quoted(title)}")
    if held_out is None:  # a test split on its own
        held_out = np.full(len(texts), len(column.classes) == 1)
    return column.without_placeholder(held_out)


def _recoded(exact: LabelColumn, classes: Sequence[str]) -> LabelColumn:
    """Numbers that stand for the `classes` which the file lists. Any other, such as -1, is unlabelled."""
    known = {str(code): code for code in range(len(classes))}
    codes = np.array([known.get(text, UNLABELLED) for text in (*exact.classes, "")])[exact.codes]
    return LabelColumn(tuple(classes) if codes.max() >= 0 else (), codes)
