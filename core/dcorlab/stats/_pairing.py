"""Frames and series are paired by their index, as pandas pairs them."""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from dcorlab.base.errors import InputError

if TYPE_CHECKING:
    from pandas import Index

_BY_POSITION = "To pair rows by position, pass .to_numpy()."


def pair_by_index(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """The inputs, with every frame and series in the order of the first one that has ids.

    An index that only counts the rows, from 0 or 1, holds no ids. Such frames, and all that is neither
    frame nor series, come back as they are, and so do frames that are in order already.

    Args:
        inputs: Anything, by the name that an error should call it.

    Raises:
        ValueError: If the ids differ, or if an index that counts the rows meets a reordering of itself.

    >>> import pandas as pd
    >>> a = pd.Series([1, 2], index=["p", "q"])
    >>> pair_by_index({"a": a, "b": a[::-1]})["b"].tolist()
    [1, 2]
    """
    pandas = sys.modules.get("pandas")  # it is slow to import, and without it there are no frames
    kinds = (pandas.DataFrame, pandas.Series) if pandas else ()
    indexes = {name: given.index for name, given in inputs.items() if isinstance(given, kinds)}
    ids = {name: index for name, index in indexes.items() if not _counts_rows(index)}
    paired = dict(inputs)
    if not ids:
        return paired
    first, wanted = next(iter(ids.items()))
    for name, index in indexes.items():
        if name in ids and not index.equals(wanted):
            paired[name] = _reordered(inputs[name], _positions(wanted, index, first, name))
        elif name not in ids and len(index) == len(wanted) and index.isin(wanted).all():
            raise InputError(
                f"The index of {name} counts its rows, and that of {first} holds the same numbers in another "
                f"order, so it is unclear which rows pair. To pair them by index, call .sort_index() on "
                f"{first}. {_BY_POSITION}"
            )
    return paired


def _counts_rows(index: "Index") -> bool:
    if not len(index):
        return True
    return index.dtype.kind in "iu" and index[0] in (0, 1) and bool((np.diff(index) == 1).all())


def _positions(wanted: "Index", index: "Index", first: str, name: str) -> np.ndarray:
    sides = (first, wanted.to_flat_index()), (name, index.to_flat_index())
    for owner, ids in sides:
        if not ids.is_unique:
            raise InputError(
                f"{first} and {name} have different indexes, and that of {owner} repeats "
                f"{_some(ids[ids.duplicated()].unique())}, so their rows cannot be paired. {_BY_POSITION}"
            )
    missing = [
        f"{other} lacks {_some(lacking)}"
        for (_, ids), (other, others) in (sides, sides[::-1])
        if len(lacking := ids[~ids.isin(others)])
    ]
    if missing:
        raise InputError(
            f"The indexes of {first} and {name} hold different ids: {'; '.join(missing)}. {_BY_POSITION}"
        )
    return sides[1][1].get_indexer(sides[0][1])


def _reordered(frame: Any, positions: np.ndarray) -> Any:
    between_rows = frame.ndim == 2 and frame.columns.equals(frame.index)  # a table of distances
    return frame.iloc[positions, positions] if between_rows else frame.iloc[positions]


def _some(ids: "Index") -> str:
    return ", ".join(map(repr, ids[:3].tolist())) + (f" and {len(ids) - 3:,} more" if len(ids) > 3 else "")
