"""Read labels and a split off the folders that images lie in."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from os.path import commonprefix

import numpy as np

from dcorlab.data._wording import counted, some_of
from dcorlab.data.labels.classes import HELD_OUT_WORDS, TRAINING_WORDS

_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(TRAINING_WORDS + HELD_OUT_WORDS)})(?![a-z])")


@dataclass
class Layout:
    """What a dataset says of its images. Every list and array has one entry per image."""

    name: str
    columns: dict[str, list[str]] = field(default_factory=dict)  # from tables; "" is unlabelled
    folders: list[str] | None = None  # each image's class folder
    held_out: np.ndarray | None = None
    split_source: str = ""
    ignored: set[int] = field(default_factory=set)  # images that are no part of the dataset
    warnings: list[str] = field(default_factory=list)


def wrapping_folder(paths: Sequence[str]) -> str:
    """The folders that all `paths` lie in, with a closing slash."""
    shared = commonprefix([min(paths), max(paths)])  # noqa: RUF071 (cut back to a whole folder below)
    return shared[: shared.rfind("/") + 1]


def folder_layout(ids: Sequence[str]) -> Layout:
    """Class folders or a flat folder, with or without split folders above them."""
    layout = Layout("flat folder")
    tops = sorted({sample.partition("/")[0] for sample in ids if "/" in sample})
    splits = _split_folders(tops)
    classes = []
    for position, sample in enumerate(ids):
        folders = sample.split("/")[:-1]
        if splits and folders:
            split = folders.pop(0)
            if split not in splits:
                layout.ignored.add(position)
            if folders and folders[0].lower() in (split.lower(), "images"):
                folders.pop(0)
        classes.append(folders[0].strip() if folders else "")

    if splits:
        layout.held_out = np.array([splits.get(sample.partition("/")[0], False) for sample in ids])
        layout.split_source = f"held out: {', '.join(f'{top}/' for top in splits if splits[top])}"
    if layout.ignored:
        others = some_of([top for top in tops if top not in splits])
        layout.warnings.append(
            f"Left out {counted(len(layout.ignored), 'image')} beside the split folders, in {others}."
        )
    if any(classes):
        layout.name, layout.folders = "class folders", classes
    return layout


def split_word(name: str) -> str:
    """`train` for train_labels.csv; empty if `name` speaks of no split, or of several."""
    words = _SPLIT_WORD.findall(name.lower())
    return words[0] if len(words) == 1 else ""


def _split_folders(tops: Sequence[str]) -> dict[str, bool]:
    """Whether each split folder is held out; empty if they are classes, of which `train` may be one."""
    found = {top: match for top in tops if (match := _SPLIT_WORD.search(top.lower()))}
    held_out = {top: match[0] in HELD_OUT_WORDS for top, match in found.items()}
    # seg_train and seg_test, but not bullet_train and test_tube
    named_alike = len({_SPLIT_WORD.sub("", top.lower()) for top in found}) == 1
    if len(found) == len(tops) > 1 and named_alike:
        return held_out
    exact = {top: held_out[top] for top, match in found.items() if match[0] == top.lower()}
    return exact if set(exact.values()) == {True, False} else {}
