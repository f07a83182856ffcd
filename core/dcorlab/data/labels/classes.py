"""From label text as people type it to classes."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from dcorlab.data._wording import shortened
from dcorlab.data.columns import UNLABELLED, LabelColumn
from dcorlab.data.tables.table import TEXT

LABEL_NAMES = ("label", "labels", "class", "category", "target")
LONGEST_ID = 300

NUMBER = re.compile(r"[-+]?(\d{1,30}\.?\d{0,30}|\.\d{1,30})(e[-+]?\d{1,2})?", re.IGNORECASE | re.ASCII)
_LONGEST_CLASS = 150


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
    return LabelColumn(classes, np.fromiter(map(codes.__getitem__, texts), np.int64))


def exact_column(texts: Sequence[str]) -> LabelColumn:
    """Every spelling is a class, as ids need."""
    codes, spellings = pd.Series(texts, dtype=TEXT).factorize(sort=True)
    classes = tuple(shortened(text, _LONGEST_CLASS) for text in spellings.tolist() if text)
    return LabelColumn(classes, codes - (len(classes) < len(spellings)))  # the empty text sorts first


def short_ids(texts: pd.Series) -> pd.Series:
    is_short = texts.str.len().le(LONGEST_ID).all()
    return texts if is_short else texts.map(lambda text: shortened(text, LONGEST_ID))


def disagreements(first: LabelColumn, second: LabelColumn) -> int:
    """Rows labelled differently. With no class in common, as 0 and `cat`, each must have one counterpart."""
    pairs = Counter(zip(first.codes.tolist(), second.codes.tolist(), strict=True))
    pairs = Counter({pair: count for pair, count in pairs.items() if UNLABELLED not in pair})
    names = [[word_of(name) for name in column.classes] for column in (first, second)]
    if not set(names[0]).isdisjoint(names[1]):
        return sum(count for (one, other), count in pairs.items() if names[0][one] != names[1][other])
    rarest_first = pairs.most_common()[::-1]
    return pairs.total() - min(sum({pair[side]: n for pair, n in rarest_first}.values()) for side in (0, 1))


def word_of(text: str) -> str:
    """What the spellings of one word have in common."""
    visible = "".join(filter(str.isprintable, " ".join(text.replace("−", "-").split())))
    if len(visible) == 1:  # sets of handwritten characters tell "a" from "A"
        return visible
    return unicodedata.normalize("NFKC", visible).casefold().removesuffix(".")
