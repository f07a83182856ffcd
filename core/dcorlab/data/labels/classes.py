"""From label text as people type it to classes, and from classes to a split."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from decimal import Decimal

import numpy as np

from dcorlab.data._wording import quoted, some_of
from dcorlab.data.samples import UNLABELLED, LabelColumn, balanced_order

HELD_OUT_SHARE = 0.2
SEEDED_SPLIT = "a seeded, stratified fifth is held out"
TRAINING_WORDS = ("train", "training")
HELD_OUT_WORDS = ("val", "valid", "validation", "dev", "eval", "test", "testing")
LABEL_NAMES = ("label", "labels", "class", "category", "target")

_SPLIT_NAMES = ("split", "set", "subset", "partition")
_NUMBER = re.compile(r"[-+]?(\d{1,30}\.?\d{0,30}|\.\d{1,30})(e[-+]?\d{1,2})?", re.IGNORECASE | re.ASCII)
_MISSING = frozenset({"na", "n/a", "#n/a", "nan", "null", "<na>"})
_FEW_CLASSES = 20


def label_column(name: str, texts: Sequence[str], warnings: list[str]) -> LabelColumn:
    """Classes in sorted order; an empty text is unlabelled. Spellings of one word become one class."""
    spellings = defaultdict(list)
    for text, _ in sorted(Counter(texts).items(), key=lambda item: (-item[1], item[0].swapcase())):
        if text:
            spellings[_word(text)].append(text)
    numeric = all(map(_NUMBER.fullmatch, spellings))
    groups = [spellings[word] for word in sorted(spellings, key=float if numeric else str)]
    if merged := [" = ".join(group) for group in groups if len(group) > 1]:
        warnings.append(f"In {quoted(name)}, these spellings count as one class: {some_of(merged)}.")
    codes = {"": UNLABELLED} | {text: code for code, group in enumerate(groups) for text in group}
    return LabelColumn(
        tuple(group[0] for group in groups), np.array([codes[text] for text in texts], dtype=np.int64)
    )


def table_labels(columns: Mapping[str, Sequence[str]], warnings: list[str]) -> dict[str, LabelColumn]:
    """The columns of a table that hold classes. One with a name like `label` comes first."""
    labels, too_varied = {}, []
    for name in sorted(columns, key=lambda name: name not in LABEL_NAMES):
        merges: list[str] = []
        column = label_column(name, _tidy_numbers(columns[name]), merges)
        if len(column.classes) > max(_FEW_CLASSES, 0.9 * np.sum(column.codes != UNLABELLED)):
            too_varied.append(name)
        elif column.classes:
            labels[name] = column
            warnings += merges
            if doubtful := [text for text in column.classes if text.lower() in _MISSING]:
                warnings.append(
                    f"In {quoted(name)}, {some_of(doubtful)} counts as a class. "
                    "Leave a cell empty to mean unlabelled."
                )
    if too_varied:
        warnings.append(
            f"Not used as labels, since nearly all of their values differ: {some_of(too_varied)}."
        )
    # A column that says the same of every sample makes a poor default.
    return dict(sorted(labels.items(), key=lambda item: len(item[1].classes) < 2))


def other_columns(
    columns: Mapping[str, Sequence[str]], labels: Mapping[str, LabelColumn]
) -> dict[str, LabelColumn]:
    """The columns that are not `labels`, exactly as they are spelled."""
    others = {}
    for name, texts in columns.items():
        if name not in labels and any(texts):
            values = sorted(set(texts) - {""})
            codes = {text: code for code, text in enumerate(values)} | {"": UNLABELLED}
            others[name] = LabelColumn(tuple(values), np.array([codes[text] for text in texts], np.int64))
    return others


def take_split(columns: dict[str, list[str]], otherwise: np.ndarray | None = None) -> np.ndarray | None:
    """Remove the column that says `train` or `test` of each row, and return which rows it holds out."""
    for name in _SPLIT_NAMES:
        words = [text.lower() for text in columns.get(name, ())]
        if any(words) and set(words) <= {"", *TRAINING_WORDS, *HELD_OUT_WORDS}:
            del columns[name]
            held_out = np.isin(words, HELD_OUT_WORDS)
            return held_out if otherwise is None else np.where(np.isin(words, ""), otherwise, held_out)
    return None


def is_usable_split(held_out: np.ndarray, labels: Mapping[str, LabelColumn]) -> bool:
    """Whether there is something to learn from on one side, and to test on the other."""
    if labels:
        held_out = held_out[next(iter(labels.values())).codes != UNLABELLED]
    return bool(held_out.any() and not held_out.all())


def seeded_split(count: int, labels: Mapping[str, LabelColumn]) -> np.ndarray:
    """Hold out a fifth of each class of the first column: at least one sample, but never its only one."""
    codes = next(iter(labels.values())).codes if labels else np.zeros(count, dtype=np.int64)
    order = balanced_order(codes, seed=0)
    by_class = order[np.argsort(codes[order], kind="stable")]
    _, starts, sizes = np.unique(codes[by_class], return_index=True, return_counts=True)
    held_out = np.zeros(count, dtype=bool)
    for start, size in zip(starts.tolist(), sizes.tolist(), strict=True):
        held_out[by_class[start : start + min(size - 1, max(1, round(size * HELD_OUT_SHARE)))]] = True
    if not held_out.any():  # every sample is a class of its own
        held_out[order[: max(1, round(count * HELD_OUT_SHARE))]] = True
    return held_out


def _word(text: str) -> str:
    visible = "".join(filter(str.isprintable, " ".join(text.replace("−", "-").split())))
    if len(visible) == 1:  # sets of handwritten characters tell "a" from "A"
        return visible
    return unicodedata.normalize("NFKC", visible).casefold().removesuffix(".")


def _tidy_numbers(texts: Sequence[str]) -> Sequence[str]:
    """In a column of numbers, 3.0 is 3 and NaN is unlabelled: pandas writes both once a cell is empty."""
    given = {text for text in set(texts) if text and text.lower() not in _MISSING}
    if not given or not all(map(_NUMBER.fullmatch, given)):
        return texts
    tidy = {text: text if text.isdigit() else f"{Decimal(text).normalize():f}" for text in given}
    if len(set(tidy.values())) < len(tidy) and any(re.search(r"\.\d*[1-9]0+$", text) for text in given):
        tidy = {text: text for text in given}  # codes, where 1.10 is not 1.1
    return [tidy.get(text, "") for text in texts]
