"""Frames and series are paired by their index, as pandas pairs them."""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from dcorlab.base.errors import InputError

if TYPE_CHECKING:
    from pandas import Index

_BY_POSITION = "To pair rows by position, pass .to_numpy()."


def pair_by_index(inputs: Mapping[str, Any]) -> tuple[dict[str, Any], "Index | None"]:
    """The inputs, with every frame and series in the order of the first one that has ids; and those ids.

    An index that only counts the rows, from 0 or 1, holds no ids. Whatever is in order already, or has no
    ids, comes back as it is.

    Args:
        inputs: Anything, by the name that an error should call it.

    Raises:
        ValueError: If the ids differ, or if it is unclear which order an input without ids is in.

    Examples:
        >>> import pandas as pd
        >>> a = pd.Series([1, 2], index=["p", "q"])
        >>> paired, ids = pair_by_index({"a": a, "b": a[::-1]})
        >>> paired["b"].tolist(), ids.tolist()
        ([1, 2], ['p', 'q'])
    """
    pandas = sys.modules.get("pandas")  # it is slow to import, and without it there are no frames
    kinds = (pandas.DataFrame, pandas.Series) if pandas else ()
    indexes = {name: given.index for name, given in inputs.items() if isinstance(given, kinds)}
    ids = {name: index for name, index in indexes.items() if not _counts_rows(index)}
    if not ids:
        return dict(inputs), None
    first, wanted = next(iter(ids.items()))
    for name, index in indexes.items():
        if name not in ids and len(index) == len(wanted) and index.isin(wanted).all():
            raise InputError(
                f"The index of {name} counts its rows, and that of {first} holds the same numbers in another "
                f"order, so it is unclear which rows pair. To pair them by index, call .sort_index() on "
                f"{first}. {_BY_POSITION}"
            )
    reordered = {
        name: _reordered(inputs[name], _positions(wanted, index, first, name))
        for name, index in ids.items()
        if not index.equals(wanted)
    }
    without_ids = [
        name for name, given in inputs.items() if name not in ids and not isinstance(given, range | None)
    ]
    if reordered and without_ids:
        raise InputError(
            f"{first} and {next(iter(reordered))} hold the same ids in different orders, and "
            f"{without_ids[0]} has none, so it is unclear which order it follows. Give it an index, or put "
            "the frames in one order."
        )
    return {**inputs, **reordered}, wanted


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
