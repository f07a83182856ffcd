"""What a partial map removes: classes, a quantity, the texts' length or another model."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import torch

from dcorlab.analysis.comparison.layers import Layer
from dcorlab.analysis.paired import Features, Paired, names_of
from dcorlab.base.errors import InputError
from dcorlab.data.samples import LabelColumn, Samples
from dcorlab.features.sources import Array, ModelFeatures, Rows
from dcorlab.models.modules import EMBEDDING

LENGTH = "length"
_FEW_CLASSES, _MOST_CLASSES = 20, 5000


def is_column(samples: Samples, name: str) -> bool:
    """Whether a job's `given` names something of the samples, and not a model."""
    return name == LENGTH or _has_column(samples, name)


def paired_with_given(
    models: Sequence[Features], names: Sequence[str] | str | None, groups: Any, given: Any
) -> Paired:
    """Given features become the last model. One given column becomes the samples' label."""
    if isinstance(given, str) and not isinstance(models[0], ModelFeatures):
        raise InputError(f"'given' must hold a value or features for each row, not the name {given!r}.")
    if given is None or isinstance(given, str):
        return Paired.of(models, names, groups=groups)
    if _is_features(given):
        return Paired.of([*models, given], [*names_of(models, names), "the given features"], groups=groups)

    name = given.name if isinstance(getattr(given, "name", None), str) else "given"
    paired = Paired.of(models, names, labels={name: given}, groups=groups)
    samples, kind = paired.samples, str(getattr(given, "dtype", None) or pd.Series(given).dtype).lower()
    if name not in samples.labels:
        return paired
    if "float" in kind:
        return paired.with_labels_as_quantities()
    column = samples.labels[name]
    if "int" in kind and (count := len(column.classes)) > _FEW_CLASSES and int(column.classes[-1]) > count:
        raise InputError(
            f"'given' holds {count:,} different whole numbers, which may be classes or a quantity. "
            "Pass them as strings for classes, or as floats for a quantity."
        )
    return paired


def with_given_known(paired: Paired, given: Any) -> Paired:
    """Without the samples for which the given column is blank."""
    if given is None or _is_features(given):
        return paired
    return paired.labelled(_column(paired.samples, given)[1])


def read_given(paired: Paired, given: Any) -> Layer:
    values: Array
    if _is_features(given):
        title, values = paired.names[-1], paired.models[-1].read_lazily([EMBEDDING])[EMBEDDING]
    else:
        title, column = _column(paired.samples, given)
        if isinstance(column, LabelColumn):
            present, codes = np.unique(column.codes, return_inverse=True)
            if len(present) > _MOST_CLASSES:
                raise InputError(f"'given' has {len(present):,} classes; at most {_MOST_CLASSES:,} can be.")
            values = Rows(title, np.eye(len(present), dtype=np.float32), codes)
        else:
            values = torch.from_numpy(column - column.mean()).float()[:, None]
    layer = Layer(title, title, lambda: values)
    if layer.is_constant():
        raise InputError(f"'given' ({title}) is the same for every sample, so there is nothing to remove.")
    return layer


def _is_features(given: Any) -> bool:
    return isinstance(given, Mapping | ModelFeatures | pd.DataFrame) or prod(np.shape(given)[1:]) > 1


def _has_column(samples: Samples, name: str) -> bool:
    known = {*samples.labels, *samples.quantities, *samples.other_columns, *samples.other_quantities}
    return any(each in known or each in samples.unsettled for each in (name, name.lower()))


def _column(samples: Samples, given: Any) -> tuple[str, LabelColumn | np.ndarray]:
    """What a sentence calls it, and its values."""
    name = given if isinstance(given, str) else samples.column_name()
    if not _has_column(samples, name):
        if samples.texts is None:
            raise InputError(f"'given: length' is the length of texts, and {samples.name} has none.")
        return "the texts' length", np.array([len(samples.text(row)) for row in range(len(samples))], float)
    if refusal := samples.unsettled.get(name.lower()):
        raise InputError(refusal)
    column = samples.any_column(name)
    unnamed = "the given classes" if isinstance(column, LabelColumn) else "the given quantity"
    return unnamed if name == "given" else repr(name), column
