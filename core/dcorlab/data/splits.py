"""Which rows are drawn, and which are held out. Classes and groups are arrays of integer codes."""

import numpy as np

HELD_OUT_SHARE = 0.2
SPLIT_SEED = 0
SEEDED_SPLIT = "a random 20% of each class, the same in every run"
SEEDED_GROUP_SPLIT = "a random 20% of the groups, the same in every run"

_FEWEST_CLASSMATES = 4
_CLASSMATES = 5  # so that one can be held out and four remain
_FEW_CLASSES = 20


def balanced_order(codes: np.ndarray, seed: int) -> np.ndarray:
    """A seeded order whose every prefix is as class-balanced as the classes' sizes allow."""
    random = np.random.default_rng(seed)
    shuffled = random.permutation(len(codes))
    by_class = shuffled[np.argsort(codes[shuffled], kind="stable")]
    return by_class[np.lexsort((random.random(len(codes)), _rank_in_class(codes[by_class])))]


def draw(codes: np.ndarray, count: int, seed: int) -> np.ndarray:
    """`count` rows in ascending order, evenly from the classes.

    If that would leave a class with next to no members, fewer classes are drawn, each with several.
    """
    order = balanced_order(codes, seed)
    classes, members = np.unique(codes[order], return_inverse=True)
    if len(classes) > _FEW_CLASSES and 2 * _CLASSMATES <= count < _FEWEST_CLASSMATES * len(classes):
        by_class = np.argsort(members, kind="stable")
        turn = np.random.default_rng(seed).permutation(len(classes))[members[by_class]]
        order = order[by_class[np.lexsort((turn, _rank_in_class(members[by_class]) // _CLASSMATES))]]
    return np.sort(order[:count])


def seeded_split(codes: np.ndarray) -> np.ndarray:
    """Hold out 20% of each class: at least one sample, but never its only one."""
    order = balanced_order(codes, SPLIT_SEED)
    by_class = order[np.argsort(codes[order], kind="stable")]
    sizes = np.unique(codes, return_counts=True)[1]
    quota = np.minimum(sizes - 1, np.maximum(1, np.round(sizes * HELD_OUT_SHARE)))
    held_out = np.zeros(len(codes), dtype=bool)
    held_out[by_class] = _rank_in_class(codes[by_class]) < np.repeat(quota, sizes)
    if not held_out.any():  # every sample is a class of its own
        held_out[order[: max(1, round(len(codes) * HELD_OUT_SHARE))]] = True
    return held_out


def seeded_group_split(codes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """As `seeded_split`, with each group on one side. A group counts for the class of its first row."""
    _, firsts, members = np.unique(groups, return_index=True, return_inverse=True)
    held_out = seeded_split(codes[firsts])
    if not is_usable_split(held_out, codes[firsts]):
        held_out = seeded_split(np.zeros_like(firsts))
    return held_out[members]


def random_parts(units: np.ndarray, count: int, seed: int) -> np.ndarray:
    """[n]: which of at most `count` equal parts each row falls in. Rows of one unit stay together."""
    return (np.random.default_rng(seed).permutation(units.max() + 1) % count)[units]


def is_usable_split(held_out: np.ndarray, codes: np.ndarray) -> bool:
    """Whether there is something labelled to learn from on one side, and to test on the other."""
    labelled = held_out[codes >= 0]
    return bool(labelled.any() and not labelled.all())


def _rank_in_class(sorted_codes: np.ndarray) -> np.ndarray:
    return np.arange(len(sorted_codes)) - np.searchsorted(sorted_codes, sorted_codes)
