"""From what a caller hands over in Python to checked arrays, classes, flags and groups."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from dcorlab.base.errors import InputError
from dcorlab.data.samples import UNLABELLED, Ids, LabelColumn
from dcorlab.features.sources import Rows
from dcorlab.stats import as_matrix


def as_array(values: Any, name: str) -> Any:
    """An [n, ...] tensor or array of numbers. One that is on disk stays there."""
    if isinstance(values, nn.Module):
        raise InputError(f"{name} is a model. Pass its features: dcorlab.extract_features(model, loader).")
    if isinstance(values, str) or hasattr(values, "__fspath__"):
        raise InputError(f"{name} is a name or a path, not features. Give it to dcorlab.run as a model.")
    if isinstance(values, pd.DataFrame):
        if len(words := values.select_dtypes(exclude=["number", "bool"]).columns):
            raise InputError(f"Column {words[0]!r} of {name} does not hold numbers. Drop it, or encode it.")
        narrow = all(dtype in (np.float16, np.float32) for dtype in values.dtypes)
        values = values.to_numpy(np.float32 if narrow else np.float64, na_value=np.nan)
    elif hasattr(values, "toarray"):  # a SciPy sparse matrix
        values = values.toarray()
    holds_numbers = isinstance(dtype := getattr(values, "dtype", None), np.dtype) and dtype.kind in "biuf"
    is_plain = holds_numbers and not isinstance(values, pd.Series | pd.Index | np.ma.MaskedArray | np.matrix)
    if not (is_plain and values.shape and all(values.shape)):
        matrix = as_matrix(values, name).detach()
        values = matrix.reshape(values.shape) if isinstance(values, Tensor) else matrix
    if not len(values):
        raise InputError(f"{name} has no rows.")
    return values


def as_rows(values: Any, name: str) -> Tensor:
    """Finite [n, d] floats in memory, without a gradient."""
    array = as_array(values, name)
    return Rows(name, array, np.arange(len(array))).load()


def label_columns(labels: Any) -> dict[str, Any]:
    """One column, or a mapping or frame of columns, by name."""
    if labels is None:
        return {}
    if isinstance(labels, Mapping | pd.DataFrame):
        return {str(name): values for name, values in labels.items()}
    return {labels.name if isinstance(getattr(labels, "name", None), str) else "label": labels}


def as_label(labels: Any, name: str) -> LabelColumn | np.ndarray:
    """Classes, exactly as they are given, or a quantity if some number is not whole.

    None, NaN and an empty text are unlabelled.
    """
    if isinstance(labels, LabelColumn):
        return labels
    codes, values = pd.factorize(_one_column(labels, name))
    kind = pd.api.types.infer_dtype(values)
    if kind in ("floating", "mixed-integer-float") and (values.astype(float) % 1).any():
        return np.append(values.astype(float), np.nan)[codes]
    is_numeric = kind in ("integer", "floating", "mixed-integer-float")
    texts = [str(int(value) if is_numeric else value) for value in values]
    classes = sorted(set(texts) - {""}, key=int if is_numeric else lambda text: (text.casefold(), text))
    place = {text: code for code, text in enumerate(classes)}
    recoded = np.array([place.get(text, UNLABELLED) for text in [*texts, ""]], dtype=np.int64)
    return LabelColumn(tuple(classes), recoded[codes])


def as_classes(labels: Any, name: str = "labels") -> LabelColumn:
    if not isinstance(column := as_label(labels, name), LabelColumn):
        raise InputError(f"{name} must be classes, as words or whole numbers, but holds fractions.")
    return column


def as_flags(flags: Any, name: str) -> np.ndarray:
    column = _one_column(flags, name)
    if not set(column.tolist()) <= {0, 1}:
        raise InputError(f"{name} must be true or false for each row.")
    return column.astype(bool)


def as_texts(texts: Any, name: str) -> Sequence[str]:
    column = _one_column(texts, name)
    return Ids(column, np.arange(len(column)))


def as_groups(groups: Any, sort: bool = False) -> np.ndarray:
    """[n] codes, numbered as the groups first appear or, with `sort`, in order, as in a file."""
    codes, _ = pd.factorize(_one_column(groups, "groups"), sort=sort)
    if (codes < 0).any():
        raise InputError(f"groups has no value at index {np.argmin(codes)}. Every row needs a group.")
    return codes.astype(np.int64)


def check_rows(name: str, count: int, expected: int, other: str) -> None:
    if count != expected:
        raise InputError(f"{name} has {count:,} rows, but {other} has {expected:,}. Rows must be paired.")


def _one_column(values: Any, name: str) -> np.ndarray:
    if isinstance(values, Tensor):
        values = values.detach().to("cpu", torch.float64 if values.is_floating_point() else None).numpy()
    elif isinstance(values, list | tuple):
        values = [value.tolist() if isinstance(value, Tensor) else value for value in values]
    is_typed = isinstance(values, np.ndarray | range)
    array = np.asarray(values, dtype=None if is_typed else object)  # a NaN among words is not the word "nan"
    if array.ndim == 0 or array.size != len(array):
        raise InputError(f"{name} must hold one value for each row, not the shape {list(array.shape)}.")
    return array.reshape(-1)
