"""Signs that a matrix is something other than a row of numbers for each sample."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from dcorlab.data._notes import Notes
from dcorlab.data._wording import counted, quoted
from dcorlab.data.embeddings._columns import odd_column
from dcorlab.data.media import has_media_suffix

_A_DIMENSION = re.compile(r"(e|emb(edding)?|dim(ension)?|feat(ure)?|pc|unit|neuron)[\W_]?\d+", re.IGNORECASE)
_A_SAMPLE = re.compile(r"(sample|img|image|subject|patient)[\W_]?\d+", re.IGNORECASE)
_USUAL_WIDTHS = (384, 512, 768, 1024, 1280, 1536, 2048, 4096)
_ENOUGH = 64  # rows or columns to judge the other axis by


def doubts_about(
    values: np.ndarray, names: Sequence[str] | None, ids: Sequence[str] | None, notes: Notes
) -> Iterator[str]:
    """`values` is [n, d]. The option `values` settles the doubts about columns."""
    for after, row in enumerate(["last row", "last row but one"]):
        if _ends_in_a_summary(values[: max(2, len(values) - after)]):
            yield f"The {row} is the sum or the mean of the others, but counts as a sample."
    if not values[-1].any() and np.mean(values[0] != 0) > 0.25 and values.shape[1] > 3:
        zeros = counted(int(np.argmax(values[::-1].any(axis=1))), "row")
        yield f"It ends in {zeros} of zeros. Remove any that are padding or were never filled."
    if values.shape[1] > 3 and odd_column(values[:_ENOUGH].T) == 0:
        yield "The first row counts as a sample, but its numbers look like a header. If they are, remove it."
    if notes.options.values:
        return
    if _seems_transposed(values, names, ids):
        yield (
            f"Its {len(values):,} rows are taken as the samples, though they look like dimensions. "
            "Save it transposed, or confirm it with the reading option 'values'."
        )
    if names == ("value",) and not ids:
        yield "Its only dimension is 'value'. If a sample has several rows, pivot them into one."
    if (odd := odd_column(values)) is not None:
        column = quoted(names[odd]) if names else f"column {odd + 1}"
        if not any(column in warning.replace(column.lower(), column) for warning in notes.warnings):
            yield f"The numbers in {column} count as a dimension, but may be ids or labels."


def _ends_in_a_summary(values: np.ndarray) -> bool:
    rest, last = values[:-1, :_ENOUGH].astype(np.float64), values[-1, :_ENOUGH]
    spread = rest.std(axis=0)
    is_near = [np.all(np.abs(last - each) <= 0.02 * spread) for each in (rest.sum(axis=0), rest.mean(axis=0))]
    return len(rest) > 3 and int(np.count_nonzero(spread)) > 2 and any(is_near)


def _seems_transposed(values: np.ndarray, names: Sequence[str] | None, ids: Sequence[str] | None) -> bool:
    if names and all(has_media_suffix(name) or _A_SAMPLE.fullmatch(name) for name in names):
        return True
    if names and all(map(_A_DIMENSION.fullmatch, names)):
        return False
    if ids and not ids[0].isdigit():
        return all(map(_A_DIMENSION.fullmatch, ids))
    rows, width = values.shape
    if (
        width <= rows or width % 64 == 0 or width in (784, 1000)
    ):  # the last: MNIST's pixels, ImageNet's logits
        return False
    # A network's dimensions differ in their means far more than its samples do.
    by_row, by_column = (values.mean(axis=axis, dtype=np.float64).var() for axis in (1, 0))
    return rows in _USUAL_WIDTHS or (rows > 7 and by_row > 5 * by_column)
