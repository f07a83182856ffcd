"""What the models are measured against: classes as vectors, quantities, or a vector for each sample."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dcorlab.analysis.columns import as_groups
from dcorlab.analysis.paired import Features, Paired, names_of
from dcorlab.base.errors import InputError, did_you_mean
from dcorlab.data.labels.columns import may_be_measurements
from dcorlab.data.samples import UNLABELLED, LabelColumn, Samples
from dcorlab.features.sources import Rows, loaded
from dcorlab.models.class_names import distinct_words, encode_text
from dcorlab.models.modules import EMBEDDING
from dcorlab.models.names import SHORT_NAMES, ModelName, is_hub_id

ONEHOT, MINILM = "onehot", "minilm"
TEXT_ENCODERS = {name: SHORT_NAMES[name] for name in (MINILM, "bert")}

_MAX_ONEHOT_CLASSES = 30_000
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class TargetSource:
    """Gives a vector for each class of the label, or has one for each sample of the population."""

    name: str
    of_classes: Callable[[LabelColumn], Tensor] | None = None
    of_samples: Rows | None = None


@dataclass(frozen=True)
class Target:
    """Of the samples that are used."""

    name: str
    vectors: Rows
    classes: np.ndarray | None  # [n] codes, if the vectors stand for classes

    @property
    def noun(self) -> str:
        return "targets" if self.classes is None else "labels"


def check_name(name: str) -> None:
    if name != ONEHOT and name not in TEXT_ENCODERS and not is_hub_id(ModelName.parse(name).base):
        raise InputError(f"Unknown targets {name!r}.{did_you_mean(name, [ONEHOT, *TEXT_ENCODERS])}")


def encoding_of(name: str, column: LabelColumn) -> str:
    """One-hot takes the default encoder's place where the names are numbers: their order means nothing."""
    has_words = any(character.isalpha() for word in column.classes for character in word)
    return ONEHOT if name == MINILM and not has_words else name


def class_vectors(
    name: str, column: LabelColumn, encode: Callable[[Sequence[str], str], Tensor] = encode_text
) -> Tensor:
    """[classes, d]: one-hot, or the class names through a text encoder."""
    if encoding_of(name, column) != ONEHOT:
        return encode(distinct_words(column.classes), TEXT_ENCODERS.get(name, name))
    if len(column.classes) > _MAX_ONEHOT_CLASSES:
        raise InputError(f"'onehot' takes at most {_MAX_ONEHOT_CLASSES:,} classes.")
    return torch.eye(len(column.classes))


def pair_with_targets(
    models: Sequence[Features], names: Sequence[str] | None, targets: Any, others: Any, **columns: Any
) -> tuple[Paired, list[TargetSource]]:
    """The models and `Paired.of`'s columns, with the sources of the targets and then of the `others`."""
    is_quantity = False
    if (kind := _column_kind(targets)) and columns["labels"] is None:
        is_quantity, columns["labels"], targets = kind == "floats", targets, ONEHOT
    elif kind in ("integers", "classes"):
        raise InputError("'targets' are classes already, so leave out 'labels'.")
    others = others if isinstance(others, Mapping) else {getattr(each, "name", each): each for each in others}
    given = {"targets": targets, **others}
    classes = {key: each for key, each in given.items() if _column_kind(each) in ("integers", "classes")}
    arrays = {
        key: each
        for key, each in given.items()
        if not (isinstance(each, str | TargetSource) or key in classes)
    }
    if arrays:  # they join the models for a moment, to be paired as those are
        names = [*names_of(models, names), *arrays]
    paired = Paired.of([*models, *arrays.values()], names, others=classes, **columns)
    vectors = {each.name: each.read_lazily([EMBEDDING])[EMBEDDING] for each in paired.models[len(models) :]}
    paired = replace(paired, models=paired.models[: len(models)])
    if is_quantity:
        paired = paired.with_labels_as_quantities()
    elif kind == "integers" and may_be_measurements(
        "target", column := paired.samples.column(), np.array(column.classes, dtype=float)
    ):
        raise InputError(
            f"'targets' holds {len(column.classes):,} different whole numbers, which may be a quantity or "
            "classes. Give a quantity as floats, and classes as text or as a categorical."
        )

    def source(key: str, each: Any) -> TargetSource:
        name = "as given" if key == "targets" else key
        if key in vectors:
            return TargetSource(name, of_samples=Rows(key, vectors[key], np.arange(len(paired))))
        if key in classes:
            own = paired.samples.other_columns[key]
            table = torch.nn.functional.pad(class_vectors(ONEHOT, own), (0, 0, 0, 1))  # 0 where unlabelled
            return TargetSource(name, of_samples=Rows(key, table, own.codes % len(table)))
        if isinstance(each, str):
            check_name(each)
            return TargetSource(each, partial(class_vectors, each))
        return each

    return paired, [source(key, each) for key, each in given.items()]


def choose_samples(
    paired: Paired, source: TargetSource, label: str | None, count: int | None, seed: int
) -> Paired:
    """At most `count` of the samples that have a target, and that no model was trained on."""
    paired = paired.unseen()
    if not (unseen := paired.samples.is_unseen).all():
        raise InputError(
            f"A model was trained on {(~unseen).sum():,} of the {len(paired):,} samples, so the figures "
            "would show what it memorized. Measure on at least 20 samples that it has not seen."
        )
    if source.of_samples is None:
        paired = paired.labelled(target := paired.samples.target(label), "samples, which are left out")
        if isinstance(target, LabelColumn) and len(np.setdiff1d(target.codes, [UNLABELLED])) < 2:
            raise InputError("The samples hold fewer than two classes, so their labels tell nothing.")
    return paired.draw(count, seed, label)


def label_classes(samples: Samples, label: str | None) -> LabelColumn | None:
    """The classes of `label`, or of the default label, if there are any."""
    has_label = label is not None or (samples.labels and samples.has_default_label)
    return target if has_label and isinstance(target := samples.target(label), LabelColumn) else None


def read_target(source: TargetSource, paired: Paired, label: str | None) -> Target:
    column, n = label_classes(paired.samples, label), len(paired)
    if source.of_samples is not None:
        vectors = source.of_samples.select(paired.rows)
        codes = _equal_rows(vectors)
        return Target(source.name, vectors, codes if _stand_for_classes(vectors, codes, column) else None)
    if column is None and source.name in (ONEHOT, MINILM):  # the defaults, which leave a quantity as it is
        name = paired.samples.column_name(label)
        vectors = Rows(name, paired.samples.quantities[name], np.arange(n))
        _equal_rows(vectors)
        return Target(name, vectors, None)

    column = paired.samples.column(label)
    if (column.codes == UNLABELLED).any():
        raise InputError(f"The targets {source.name!r} stand for classes, and some samples have no label.")
    present, codes = np.unique(column.codes, return_inverse=True)
    if (name := encoding_of(source.name, column)) != ONEHOT:
        assert source.of_classes
        table = source.of_classes(column)[present]
    elif len(present) < n:
        table = class_vectors(ONEHOT, LabelColumn(tuple(column.classes[code] for code in present), codes))
    else:
        raise InputError("Every sample is a class of its own. If the label is a quantity, give it as floats.")
    return Target(
        name, Rows(name, table, codes), _equal_rows(Rows(name, table, np.arange(len(table))))[codes]
    )


def _equal_rows(vectors: Rows) -> np.ndarray:
    """[n] codes, the same for rows that are. Refuses targets that never vary."""
    mixture = torch.rand(vectors.shape[1], generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    parts = (loaded(vectors, slice(at, at + _ROWS_AT_ONCE)) for at in range(0, len(vectors), _ROWS_AT_ONCE))
    codes = as_groups(torch.cat([(part.cpu() * mixture).sum(dim=1) for part in parts]))
    if not codes.any():
        raise InputError("The targets are the same for every sample, so they tell nothing.")
    return codes


def _stand_for_classes(vectors: Rows, codes: np.ndarray, column: LabelColumn | None) -> bool:
    """Whether each class has one vector, or the vectors are one-hot, or few."""
    distinct = int(codes.max()) + 1
    if column and len(np.unique(column.codes * distinct + codes)) == len(np.unique(column.codes)):
        return True
    first = loaded(vectors, slice(_ROWS_AT_ONCE))
    is_one_hot = bool(((first.count_nonzero(dim=1) == 1) & (first.sum(dim=1) == 1)).all())
    return vectors.shape[1] > 1 and (is_one_hot or 3 * distinct <= len(codes))


def _column_kind(values: Any) -> str | None:
    """Whether one column holds "floats", "integers" or other "classes". None for all that is no column."""
    if isinstance(values, pd.DataFrame):
        return _column_kind(values.iloc[:, 0]) if values.shape[1] == 1 else None
    if isinstance(values, list | tuple) and values and isinstance(values[0], Tensor):
        return _column_kind(values[0][None])
    shape = values.shape if hasattr(values, "shape") else np.asarray(values, dtype=object).shape
    if not shape or np.prod(shape[1:]) != 1:
        return None
    if isinstance(values, Tensor):
        return "floats" if values.is_floating_point() else "integers"
    flat = values if isinstance(values, pd.Series | pd.Categorical) else np.asarray(values).ravel()
    kinds = {"floating": "floats", "mixed-integer-float": "floats", "integer": "integers"}
    return kinds.get(pd.api.types.infer_dtype(flat), "classes")
