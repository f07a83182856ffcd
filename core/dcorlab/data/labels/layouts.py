"""Read labels and a split off the folders that pictures or sounds lie in."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from dcorlab.data._notes import Notes
from dcorlab.data.split_words import HELD_OUT_WORDS, SPLIT_WORD, split_word
from dcorlab.specs.reading import NONE

_WRAPPERS = ("images", "audio")
# images_1 and images_2 divide a large set.
PART = re.compile(
    r"(.*[\W_])?(images?|imgs?|photos?|audio|part|batch|shard|chunk|fold)[\W_]*\d+", re.IGNORECASE
)


@dataclass
class FileLayout:
    """What a dataset says of its files. Every list and array has one entry per file."""

    name: str
    columns: dict[str, Sequence[str]] = field(default_factory=dict)  # from tables; "" is unlabelled
    folders: list[str] | None = None  # each file's class folder
    subfolders: list[str] | None = None  # the folder below that, which may be a group
    doubtful: set[str] = field(default_factory=set)  # columns that must not displace the class folders
    default_label: str | None = None  # where the layout itself has one
    annotations: Sequence[str] = ()  # the files that a published layout was read from
    texts: Sequence[str] | None = None
    held_out: np.ndarray | None = None
    split_source: str = ""
    ignored: set[int] = field(default_factory=set)  # files that are no part of the dataset


def folder_layout(ids: Sequence[str], notes: Notes) -> FileLayout:
    """Class folders or a flat folder, with or without split folders above or below them."""
    layout = FileLayout("flat folder")
    homes = [sample.rpartition("/")[0] for sample in ids]
    # What remains of each folder's path as wrappers and splits are taken from it.
    chains = {home: home.split("/") if home else [] for home in dict.fromkeys(homes)}
    _unwrap(chains.values())
    level, splits = _find_splits(chains.values(), notes)
    if splits:
        split_of = {home: chain.pop(level) for home, chain in chains.items() if chain}
        for split in splits if level == 0 else ():
            _unwrap(
                [chains[home] for home in split_of if split_of[home] == split], (split.lower(), *_WRAPPERS)
            )
        if beside := {home: top for home, top in split_of.items() if top not in splits}:
            layout.ignored = {at for at, home in enumerate(homes) if home in beside}
            notes.leave_out(sorted(set(beside.values())), "beside the split folders")
            chains |= {home: [] for home in beside}
        layout.held_out = np.array([splits.get(split_of.get(home, ""), False) for home in homes])
        layout.split_source = f"held out: {', '.join(f'{top}/' for top in splits if splits[top])}"
    if any(chains.values()):
        layout.name = "class folders"
        layout.folders = ["".join(chains[home][:1]).strip() for home in homes]
        if any(len(chain) > 1 for chain in chains.values()):
            below = {home: "".join(chain[1:2]) for home, chain in chains.items()}
            layout.subfolders = [below[home] for home in homes]
    return layout


def has_two_levels(layout: FileLayout) -> bool:
    """Whether the next level of folders could as well be the classes, as in photo/cat and sketch/cat."""
    below = _children(set(zip(layout.folders or (), layout.subfolders or (), strict=False)))
    sizes = Counter(layout.folders or ())
    parents = [name for name, children in below.items() if len(children) > 1]
    is_wrapper = any(split_word(name) or sizes[name] > 0.8 * sizes.total() for name in parents)
    return is_wrapper or len(_shared(below.values())) > 1


def _unwrap(chains: Collection[list[str]], wrappers: Collection[str] = ()) -> None:
    """Pass a folder that stands alone, loose files aside, if it holds several or is one of `wrappers`."""
    while len(tops := {chain[0] for chain in chains if chain}) == 1:
        if tops.pop().lower() not in wrappers and len({tuple(each) for each in chains if each[1:]}) < 2:
            return
        for chain in chains:
            del chain[:1]


def _find_splits(chains: Collection[list[str]], notes: Notes) -> tuple[int, dict[str, bool]]:
    """The level of the split folders, and whether each is held out."""
    for level in (0, 1):
        below = _children(
            [(chain[level], "".join(chain[level + 1 :][:1])) for chain in chains if chain[level:]]
        )
        if level and any(len(chain) == 1 for chain in chains):
            break
        if named := notes.named("held_out", below):
            return level, {name: name in named for name in sorted(below)}
        splits = _split_folders(below)
        if splits and (level == 0 or (len(splits) == len(below) and notes.options.split != NONE)):
            return level, splits
    return 0, {}


def _split_folders(below: Mapping[str, set[str]]) -> dict[str, bool]:
    """Whether each split folder is held out; empty if they are classes, of which `train` may be one."""
    found = {top: match for top in sorted(below) if (match := SPLIT_WORD.search(top.lower()))}
    held_out = {top: match[1] in HELD_OUT_WORDS for top, match in found.items()}
    # seg_train and seg_test, or train and test1, but not bullet_train and test_tube
    rests = {SPLIT_WORD.sub("", top.lower()) for top in found}
    if len(found) == len(below) > 1 and len(rests) == 1:
        return held_out
    are_alike = len({re.sub(r"[\W\d_]", "", rest) for rest in rests}) == 1
    if len(set(held_out.values())) == 2 and (are_alike or len(_shared([below[top] for top in found])) > 1):
        return held_out
    exact = {top: held_out[top] for top, match in found.items() if match[0] == top.lower()}
    return exact if len(set(exact.values())) == 2 else {}


def _children(pairs: Collection[tuple[str, str]]) -> dict[str, set[str]]:
    children: dict[str, set[str]] = defaultdict(set)
    for parent, child in pairs:
        children[parent] |= {child} - {""}
    return children


def _shared(groups: Collection[set[str]]) -> list[str]:
    counts = Counter(name for group in groups for name in group)
    return sorted(name for name, count in counts.items() if count > 1)
