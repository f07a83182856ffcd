"""The words by which folders, files and cells name a split."""

import re

TRAINING_WORDS = ("train", "training", "trainval")
HELD_OUT_WORDS = ("val", "valid", "validation", "dev", "eval", "evaluation", "test", "testing", "holdout")
SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(TRAINING_WORDS + HELD_OUT_WORDS)})(?:set|data)?(?![a-z])")


def split_word(name: str) -> str:
    """`train` for train_labels.csv; empty if `name` speaks of no split, or of several."""
    words = SPLIT_WORD.findall(name.lower())
    return words[0] if len(words) == 1 and words != ["trainval"] else ""
