"""Which images are explained, and against which references."""

from collections.abc import Sequence

import numpy as np

from dcorlab.analysis.paired import Paired
from dcorlab.base.errors import InputError, did_you_mean
from dcorlab.data.samples import UNLABELLED, Samples
from dcorlab.data.splits import balanced_order
from dcorlab.models.class_names import distinct_words

_CLASSMATES = 4  # two for each reference, so that one is left beside the explained image


def choose_images(
    everyone: Paired, count: int | None, explain: int, classes: Sequence[str], ids: Sequence[str], seed: int
) -> tuple[Paired, Paired]:
    """About `count` references, and the images to explain. Only `ids` can name one that was trained on."""
    if ids and classes:
        raise InputError("Give 'ids' or 'classes', not both.")
    codes = everyone.samples.column().codes
    usable = everyone.labelled(everyone.samples.column(), "images, left out").unseen()
    references = usable.draw(count, seed)

    if ids:
        rows = _rows_of_ids(everyone.samples, ids)
    else:
        wanted = _codes_of_classes(everyone.samples, classes) or codes[references.rows]
        candidates = usable.rows[np.isin(codes[usable.rows], wanted)]
        if not len(candidates):
            raise InputError(f"{everyone.samples.name} has no images of the class {classes[0]!r}.")
        # Another seed than the references', or these would be the first of them.
        rows = candidates[balanced_order(codes[candidates], seed + 1)[:explain]]
        rows = rows[np.argsort(codes[rows], kind="stable")]
    return _with_classmates(references, usable, codes[rows]), everyone.select(rows)


def _with_classmates(references: Paired, usable: Paired, explained: np.ndarray) -> Paired:
    """A map shows what an image shares with its class, so the references need some of that class."""
    codes, is_drawn = usable.samples.column().codes, np.isin(usable.rows, references.rows)
    for code in np.unique(explained):
        missing = max(0, _CLASSMATES - int(is_drawn[codes == code].sum()))
        is_drawn[np.flatnonzero((codes == code) & ~is_drawn)[:missing]] = True
    if not (added := int(is_drawn.sum()) - len(references)):
        return references
    used = f"{len(references):,} of {len(usable):,} samples, and {added:,} more of the classes explained"
    return usable.select(np.flatnonzero(is_drawn), used=used)


def _rows_of_ids(images: Samples, ids: Sequence[str]) -> np.ndarray:
    row_of = {sample: row for row, sample in enumerate(images.ids)}
    for sample in ids:
        if sample not in row_of:
            raise InputError(f"{images.name} has no image {sample!r}.{did_you_mean(sample, row_of)}")
        if images.column().codes[row_of[sample]] == UNLABELLED:
            raise InputError(f"{sample!r} has no label, and its map is of the dependence on its label.")
    return np.array([row_of[sample] for sample in dict.fromkeys(ids)])


def _codes_of_classes(images: Samples, classes: Sequence[str]) -> list[int]:
    known = images.column().classes
    code_of = {name: code for names in (distinct_words(known), known) for code, name in enumerate(names)}
    for name in classes:
        if name not in code_of:
            raise InputError(f"{images.name} has no class {name!r}.{did_you_mean(name, code_of)}")
    return [code_of[name] for name in classes]
