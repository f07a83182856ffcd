"""A dataset's own split: the column that gives it, and whether it can be used."""

from collections.abc import MutableMapping, Sequence
from dataclasses import replace

import numpy as np

from dcorlab.base.errors import InputError
from dcorlab.data._notes import Notes
from dcorlab.data._wording import quoted, some_of
from dcorlab.data.columns import UNLABELLED
from dcorlab.data.labels.classes import exact_column, word_of
from dcorlab.data.samples import Samples
from dcorlab.data.split_words import HELD_OUT_WORDS, TRAINING_WORDS
from dcorlab.data.splits import is_usable_split
from dcorlab.specs.reading import NONE

SPLIT_NAMES = ("split", "set", "subset", "partition")

_KNOWN = {"", *TRAINING_WORDS, *HELD_OUT_WORDS}


def take_split(
    columns: MutableMapping[str, Sequence[str]], notes: Notes, otherwise: np.ndarray | None = None
) -> np.ndarray | None:
    """Remove the column that says `train` or `test` of each row, and return which rows it holds out."""
    usual = [title for title in SPLIT_NAMES if any(columns.get(title, ()))]
    usual += [title for title, texts in columns.items() if _holds_both_sides(texts)]
    for title in notes.named("split", columns) if notes.options.split else dict.fromkeys(usual):
        column = exact_column(columns[title])
        words = [*map(word_of, column.classes), ""]  # UNLABELLED is -1
        if (named := notes.named("held_out", set(words))) or set(words) <= _KNOWN:
            del columns[title]
            held_out = np.isin(words, named or HELD_OUT_WORDS)[column.codes]
            return held_out if otherwise is None else np.where(column.codes >= 0, held_out, otherwise)
        unknown = some_of(sorted(set(words) - _KNOWN))
        reason = f"{quoted(title)} holds {unknown}; the reading option 'held_out' names those to hold out"
        if notes.options.split:
            raise InputError(f"In {notes.name}, {reason}.")
        notes.note("split not used", reason)
    return None


def with_own_split(samples: Samples, held_out: np.ndarray | None, source: str, notes: Notes) -> Samples:
    """With the split `held_out` where it is usable, and else with a random one."""
    if held_out is None or notes.options.split == NONE:
        return samples.split_again()
    if not suits_the_labels(held_out, samples):
        notes.note("split not used", "the dataset's own has no labelled samples on one side")
        return samples.split_again()
    codes = samples.strata()
    unseen = np.setdiff1d(codes[held_out], np.append(codes[~held_out], UNLABELLED))
    if len(unseen):
        names = some_of([samples.column().classes[code] for code in unseen])
        notes.warnings.append(f"Held out, but never trained on: the classes {names}.")
    return replace(samples, held_out=held_out, split_source=source)


def suits_the_labels(held_out: np.ndarray, samples: Samples) -> bool:
    """Whether both sides have labelled samples: for the default label or, with none, for every one."""
    codes = {title: column.codes for title, column in samples.labels.items()}
    codes |= {title: np.where(np.isnan(each), UNLABELLED, 0) for title, each in samples.quantities.items()}
    wanted = [codes[samples.default_label]] if samples.default_label in codes else codes.values()
    return all(is_usable_split(held_out, each) for each in (samples.strata(), *wanted))


def _holds_both_sides(texts: Sequence[str]) -> bool:
    is_known = all(text.lower() in _KNOWN for text in texts)
    return is_known and len({text.lower() in HELD_OUT_WORDS for text in set(texts) if text}) == 2
