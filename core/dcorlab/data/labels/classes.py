"""From label text as people type it to classes, and from classes to a split."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from decimal import Decimal

import numpy as np

from dcorlab.base.errors import InputError
from dcorlab.data._notes import Notes
from dcorlab.data._wording import quoted, shortened, some_of
from dcorlab.data.samples import UNLABELLED, LabelColumn, balanced_order
from dcorlab.specs.reading import NONE

HELD_OUT_SHARE = 0.2
SPLIT_SEED = 0
SEEDED_SPLIT = "a seeded, stratified fifth is held out"
TRAINING_WORDS = ("train", "training", "trainval")
HELD_OUT_WORDS = ("val", "valid", "validation", "dev", "eval", "evaluation", "test", "testing", "holdout")
LABEL_NAMES = ("label", "labels", "class", "category", "target")
LONGEST_ID = 300

_SPLIT_NAMES = ("split", "set", "subset", "partition")
NUMBER = re.compile(r"[-+]?(\d{1,30}\.?\d{0,30}|\.\d{1,30})(e[-+]?\d{1,2})?", re.IGNORECASE | re.ASCII)
_MISSING = frozenset({"na", "n/a", "#n/a", "nan", "null", "<na>"})
_FEW_CLASSES = 20
_LONGEST_CLASS = 150
_GROUP_NAME = re.compile(r"(patient|subject|participant|session|user|video|group)[_ .-]?id|fold")
_SPLIT_FLAG = re.compile(r"is[_ ]?(train|val|test)\w*")
_ID_NAME = re.compile(r"(.*[_ .-])?(id|idx|index)")


def merged_column(texts: Sequence[str], merges: list[str]) -> LabelColumn:
    """Classes in sorted order; an empty text is unlabelled.

    Spellings of one word become one class, and are added to `merges`.
    """
    spellings = defaultdict(list)
    for text, _ in sorted(Counter(texts).items(), key=lambda item: (-item[1], item[0].swapcase())):
        if text:
            spellings[word_of(text)].append(text)
    numeric = all(map(NUMBER.fullmatch, spellings))
    groups = [spellings[word] for word in sorted(spellings, key=float if numeric else str)]
    merges += [" = ".join(group) for group in groups if len(group) > 1]
    codes = {"": UNLABELLED} | {text: code for code, group in enumerate(groups) for text in group}
    classes = tuple(shortened(group[0], _LONGEST_CLASS) for group in groups)
    return LabelColumn(classes, np.array([codes[text] for text in texts], dtype=np.int64))


def label_column(name: str, texts: Sequence[str], warnings: list[str]) -> LabelColumn:
    return merged_column(texts, warnings)


def exact_column(texts: Sequence[str]) -> LabelColumn:
    """Every spelling is a class, as ids need."""
    codes = {text: code for code, text in enumerate(sorted(set(texts) - {""}))}
    classes = tuple(shortened(text, _LONGEST_CLASS) for text in codes)
    return LabelColumn(classes, np.array([codes.get(text, UNLABELLED) for text in texts], dtype=np.int64))


def sort_columns(
    columns: Mapping[str, Sequence[str]], notes: Notes
) -> tuple[dict[str, LabelColumn], dict[str, LabelColumn]]:
    """The columns that hold classes, the likeliest default first, and the others, which may be groups."""
    named = notes.named("labels", columns)
    labels, others = {}, {}
    notes.leave_out([name for name, texts in columns.items() if not any(texts)], "empty")
    for name in filter(lambda name: any(columns[name]), columns):
        merges: list[str] = []
        exact, holds_ids = exact_column(columns[name]), _ID_NAME.fullmatch(name)
        too_varied = len(exact.classes) > max(_FEW_CLASSES, 0.9 * np.sum(exact.codes != UNLABELLED))
        if (too_varied or (holds_ids and len(exact.classes) == len(exact.codes))) and name not in named:
            others[name] = exact
            continue
        labels[name] = merged_column(_tidy_numbers(columns[name]), merges)
        if merges and holds_ids:
            labels[name], merges = exact, []
        notes.warnings += merges
        if doubtful := [text for text in labels[name].classes if text.lower() in _MISSING]:
            notes.warnings.append(
                f"In {quoted(name)}, {some_of(doubtful)} counts as a class. "
                "Leave a cell empty to mean unlabelled."
            )
    missed = [name for name in others if name in LABEL_NAMES or not (labels or _ID_NAME.fullmatch(name))]
    if missed := [name for name in missed if name not in notes.kept]:
        notes.warnings.append(
            f"Not used as labels, since nearly all of their values differ: {some_of(missed)}. "
            "The reading option 'labels' makes them labels."
        )

    flags = {name: column.codes for name, column in labels.items() if column.classes == ("0", "1")}
    if len(flags) == len(labels) > 2 and "label" not in columns and np.all(sum(flags.values()) == 1):
        labels["label"] = LabelColumn(tuple(flags), np.argmax(list(flags.values()), axis=0))
        notes.facts["one-hot"] = f"'label' is made of {some_of(list(flags))}"

    def rank(name: str) -> tuple[int, bool, bool]:
        is_poor = len(labels[name].classes) < 2 or name in _SPLIT_NAMES or bool(_GROUP_NAME.fullmatch(name))
        return [*named, name].index(name), is_poor, name not in LABEL_NAMES

    return {name: labels[name] for name in sorted(labels, key=rank)}, others


def disagreements(first: LabelColumn, second: LabelColumn) -> int:
    """Rows labelled differently. With no class in common, as 0 and `cat`, each must have one counterpart."""
    pairs = Counter(zip(first.codes.tolist(), second.codes.tolist(), strict=True))
    pairs = Counter({pair: count for pair, count in pairs.items() if UNLABELLED not in pair})
    names = [[word_of(name) for name in column.classes] for column in (first, second)]
    if not set(names[0]).isdisjoint(names[1]):
        return sum(count for (one, other), count in pairs.items() if names[0][one] != names[1][other])
    rarest_first = pairs.most_common()[::-1]
    return pairs.total() - min(sum({pair[side]: n for pair, n in rarest_first}.values()) for side in (0, 1))


def take_split(
    columns: dict[str, list[str]], notes: Notes, otherwise: np.ndarray | None = None
) -> np.ndarray | None:
    """Remove the column that says `train` or `test` of each row, and return which rows it holds out."""
    known = {"", *TRAINING_WORDS, *HELD_OUT_WORDS}
    usual = [name for name in _SPLIT_NAMES if any(columns.get(name, ()))]
    for name in notes.named("split", columns) if notes.options.split else usual:
        spelled = {text: word_of(text) for text in set(columns[name])}
        words = [spelled[text] for text in columns[name]]
        named = notes.named("held_out", set(words))
        if named or set(words) <= known:
            del columns[name]
            held_out = np.array([word in (named or HELD_OUT_WORDS) for word in words])
            return held_out if otherwise is None else np.where(list(map(bool, words)), held_out, otherwise)
        doubt = (
            f"{quoted(name)} is not used as the split, since it holds {some_of(sorted(set(words) - known))}. "
            "Name the held-out values in the reading option 'held_out'."
        )
        if notes.options.split:
            raise InputError(doubt)
        notes.warnings.append(doubt)
    for name, texts in () if notes.options.split else columns.items():
        values = set(texts) - {""}
        if len(values) > 1 and (_SPLIT_FLAG.fullmatch(name) or all(text.lower() in known for text in values)):
            notes.warnings.append(
                f"{quoted(name)} looks like a split. The reading option 'split' makes it one."
            )
    return None


def choose_split(
    own: np.ndarray | None, source: str, count: int, labels: Mapping[str, LabelColumn], notes: Notes
) -> tuple[np.ndarray, str]:
    """The dataset's `own` split where it is usable, and where the split comes from."""
    if own is not None and notes.options.split != NONE:
        if is_usable_split(own, labels):
            for column in list(labels.values())[:1]:
                if unseen := sorted(set(column.codes[own]) - set(column.codes[~own]) - {UNLABELLED}):
                    names = some_of([column.classes[code] for code in unseen])
                    notes.warnings.append(f"Held out, but never trained on: the classes {names}.")
            return own, source
        notes.warnings.append(
            f"The dataset's own split has no labelled samples on one side, so {SEEDED_SPLIT}."
        )
    return seeded_split(count, labels), SEEDED_SPLIT


def is_usable_split(held_out: np.ndarray, labels: Mapping[str, LabelColumn]) -> bool:
    """Whether there is something to learn from on one side, and to test on the other."""
    if labels:
        held_out = held_out[next(iter(labels.values())).codes != UNLABELLED]
    return bool(held_out.any() and not held_out.all())


def seeded_split(count: int, labels: Mapping[str, LabelColumn]) -> np.ndarray:
    """Hold out a fifth of each class of the first column: at least one sample, but never its only one."""
    codes = next(iter(labels.values())).codes if labels else np.zeros(count, dtype=np.int64)
    order = balanced_order(codes, SPLIT_SEED)
    by_class = order[np.argsort(codes[order], kind="stable")]
    _, starts, sizes = np.unique(codes[by_class], return_index=True, return_counts=True)
    held_out = np.zeros(count, dtype=bool)
    for start, size in zip(starts.tolist(), sizes.tolist(), strict=True):
        held_out[by_class[start : start + min(size - 1, max(1, round(size * HELD_OUT_SHARE)))]] = True
    if not held_out.any():  # every sample is a class of its own
        held_out[order[: max(1, round(count * HELD_OUT_SHARE))]] = True
    return held_out


def word_of(text: str) -> str:
    visible = "".join(filter(str.isprintable, " ".join(text.replace("−", "-").split())))
    if len(visible) == 1:  # sets of handwritten characters tell "a" from "A"
        return visible
    return unicodedata.normalize("NFKC", visible).casefold().removesuffix(".")


def _tidy_numbers(texts: Sequence[str]) -> Sequence[str]:
    """In a column of numbers, 3.0 is 3 and NaN is unlabelled: pandas writes both once a cell is empty."""
    given = {text for text in set(texts) if text and text.lower() not in _MISSING}
    if not given or not all(map(NUMBER.fullmatch, given)):
        return texts
    tidy = {text: text if text.isdigit() else f"{Decimal(text).normalize():f}" for text in given}
    if len(set(tidy.values())) < len(tidy) and any(re.search(r"\.\d*[1-9]0+$", text) for text in given):
        tidy = {text: text for text in given}  # codes, where 1.10 is not 1.1
    return [tidy.get(text, "") for text in texts]
