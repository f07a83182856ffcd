"""Strings and categoricals as one-hot columns. Numbers, integers included, stay quantities."""

from typing import Any

import numpy as np

_MOST_ENTRIES = 2**28


def with_classes_encoded(sample: Any) -> np.ndarray:
    """The sample as an array of numbers. Raises ValueError for what is neither numbers nor classes."""
    kinds = sample.dtypes if hasattr(sample, "columns") else [getattr(sample, "dtype", None)]
    categorical = [str(kind) == "category" for kind in kinds]
    array = np.asarray(sample)
    if array.ndim == 0 or not array.size or (array.dtype.kind not in "OSUT" and not any(categorical)):
        return array
    import pandas as pd

    # From the sample again, since numpy turns the numbers of a list into strings if there is one among them.
    columns = np.asarray(sample, dtype=object).reshape(len(array), -1).T
    names = list(getattr(sample, "columns", range(len(columns))))
    encoded = []
    for index, column in enumerate(columns):
        where = f"column {names[index]!r}" if len(columns) > 1 else "it"
        kind = pd.api.types.infer_dtype(column)
        if kind in ("string", "bytes") or categorical[index % len(categorical)]:
            encoded.append(_one_hot(pd.factorize(column)[0], where))
        elif kind.startswith("mixed") and any(isinstance(value, str | bytes) for value in column):
            raise ValueError(f"{where} mixes text with other values")
        else:
            encoded.append(column.astype(np.float64)[:, None])
    return np.hstack(encoded)


def _one_hot(codes: np.ndarray, where: str) -> np.ndarray:
    if missing := int((codes < 0).sum()):
        raise ValueError(f"{where} has no class for {missing} rows")
    classes = int(codes.max()) + 1
    if len(codes) * classes > _MOST_ENTRIES:
        raise ValueError(f"{where} has {classes} classes, too many to encode; ids belong in groups=")
    return (codes[:, None] == np.arange(classes)).astype(np.float64)
