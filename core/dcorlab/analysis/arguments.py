"""From what a caller hands to an analysis function to checked features, classes, groups and settings."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd
import torch
from pydantic import ValidationError
from torch import Tensor, nn

from dcorlab.base.errors import InputError, did_you_mean
from dcorlab.data.labels.classes import label_column
from dcorlab.data.samples import MIN_SAMPLES, LabelColumn, balanced_order
from dcorlab.results import Report
from dcorlab.specs.base import Spec
from dcorlab.specs.sweep import SpecError, field_error
from dcorlab.stats import repeated_rows
from dcorlab.stats._samples import as_matrix

# An [n, ...] array, tensor or data frame, or a mapping of layer names to those.
Features: TypeAlias = Any
Layers: TypeAlias = Mapping[str, Tensor]
SpecT = TypeVar("SpecT", bound=Spec)

EMBEDDING = "embedding"
_ONLY_FOR_JOBS = ("kind", "dataset", "models")


@dataclass(frozen=True, eq=False)
class Arguments:
    """A call's inputs. Row i of every layer, label column and `groups` is the caller's row `rows[i]`."""

    models: dict[str, dict[str, Tensor]]  # by name, each layer as [n, d]
    labels: dict[str, LabelColumn]
    groups: np.ndarray | None  # [n] codes, numbered as they first appear
    rows: np.ndarray
    facts: dict[str, dict[str, str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def read(
        cls,
        features: Sequence[Features],
        names: Sequence[str] | None = None,
        *,
        labels: Any = None,
        groups: Any = None,
    ) -> Self:
        """`labels` is one column, or a mapping or frame of columns. Integers are classes."""
        named = dict(
            zip(
                model_names(_own_names(features) if names is None else names, len(features)),
                features,
                strict=True,
            )
        )
        models = {name: as_layers(given, name) for name, given in named.items()}
        first, n = next((name, row_count(layers)) for name, layers in models.items())
        for name, layers in models.items():
            check_rows(name, row_count(layers), n, first)
        if n < MIN_SAMPLES:
            raise InputError(f"{first} has {n} rows; at least {MIN_SAMPLES} are needed.")

        facts = {
            name: {"features": describe_layers(layers), **_own_facts(named[name])}
            for name, layers in models.items()
        }
        warnings = _index_warnings({**named, "labels": labels, "groups": groups})
        warnings += [
            text
            for given in features
            if isinstance(given, Mapping)
            for text in getattr(given, "warnings", ())
        ]
        columns = {}
        for name, values in _label_columns(labels).items():
            columns[name] = as_classes(values, name, warnings)
            check_rows(name, len(columns[name].codes), n, first)
            facts.setdefault("labels", {})[name] = describe_classes(columns[name])
        return cls(models, columns, as_groups(groups, n), np.arange(n), facts, warnings)

    def __len__(self) -> int:
        return len(self.rows)

    def column(self, name: str | None = None) -> LabelColumn:
        """The label column `name`, or the first one."""
        if name is not None and name not in self.labels:
            raise InputError(f"There is no label column {name!r}.{did_you_mean(name, self.labels)}")
        return self.labels[name or next(iter(self.labels))]

    def embeddings(self, layer: str | None = None) -> dict[str, Tensor]:
        """Each model's `layer`; by default its `embedding`, or else its last layer."""
        chosen = {}
        for name, layers in self.models.items():
            used = final_layer(layers) if layer in (None, EMBEDDING) else str(layer)
            chosen[name] = pick_layers(layers, [used], name)[used]
            if len(layers) > 1:
                self.facts[name]["layer used"] = used
        return chosen

    def sample(self, count: int | None, seed: int, label: str | None = None) -> Self:
        """At most `count` rows, evenly from the classes of `label`: the rows that a job draws."""
        if count is None or count >= len(self):
            return self
        codes = self.column(label).codes if self.labels else np.zeros(len(self), dtype=np.int64)
        return self.select(np.sort(balanced_order(codes, seed)[:count]))

    def select(self, rows: np.ndarray) -> Self:
        return replace(
            self,
            models={
                name: {layer: values[rows] for layer, values in layers.items()}
                for name, layers in self.models.items()
            },
            labels={name: replace(column, codes=column.codes[rows]) for name, column in self.labels.items()},
            groups=None if self.groups is None else as_groups(self.groups[rows], len(rows)),
            rows=self.rows[rows],
        )

    def finish(self, report: Report) -> Report:
        """Add what was read and the warnings, among them the one on repeated samples."""
        note_groups(report, self.groups, [layers[final_layer(layers)] for layers in self.models.values()])
        return self.describe(report)

    def describe(self, report: Report) -> Report:
        for name, facts in self.facts.items():
            report.describe(name, facts)
        report.warn(*self.warnings)
        return report


def check_fields(spec: type[SpecT], fields: Mapping[str, Any], models: int = 1, **defaults: Any) -> SpecT:
    """A function's keywords, held to its kind's limits. `samples` is every row unless it is given."""
    for name in _ONLY_FOR_JOBS:
        if name in fields:
            raise InputError(f"{name!r} belongs in a job's spec. Pass that to dcorlab.run.")
    try:
        return spec.model_validate({"models": ["features"] * models, "samples": None, **defaults, **fields})
    except ValidationError as error:
        raise SpecError([field_error(problem) for problem in error.errors()]) from None


def keywords_of(spec: Spec) -> dict[str, Any]:
    """A job's spec as keywords for its function. The job has drawn its samples and read its groups."""
    return spec.model_dump(exclude={*_ONLY_FOR_JOBS, "samples", "groups"})


def model_names(names: Sequence[str] | str | None, count: int) -> list[str]:
    if names is None:
        return ["model"] if count == 1 else [f"model {number + 1}" for number in range(count)]
    given = [names] if isinstance(names, str) else [str(name) for name in names]
    if len(given) != count or len(set(given)) != count:
        raise InputError(f"'names' needs {count} different names, one for each model, not {given}.")
    return given


def as_layers(features: Features, name: str) -> dict[str, Tensor]:
    """Finite [n, d] floats by layer, on the caller's device. A lone array is the layer `embedding`."""
    if not isinstance(features, Mapping):
        return {EMBEDDING: as_rows(features, name)}
    layers = {str(layer): as_rows(values, f"{layer} of {name}") for layer, values in features.items()}
    if not layers:
        raise InputError(f"{name} has no layers.")
    for layer, values in layers.items():
        check_rows(f"{layer} of {name}", len(values), row_count(layers), next(iter(layers)))
    return layers


def as_rows(values: Any, name: str) -> Tensor:
    """One sample of features as finite [n, d] floats, without a gradient."""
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
    rows = as_matrix(values, name).detach()
    rows = rows.to(torch.float32 if rows.is_floating_point() and rows.itemsize <= 4 else torch.float64)
    if not len(rows):
        raise InputError(f"{name} has no rows.")
    if not torch.stack(torch.aminmax(rows)).isfinite().all():
        bad = (~rows.isfinite().all(dim=1)).nonzero().flatten()
        raise InputError(
            f"{name} has NaN or infinity in {len(bad):,} of its rows, first at index {bad[0].item()}."
        )
    return rows


def pick_layers(layers: Layers, wanted: Sequence[str], name: str) -> dict[str, Tensor]:
    for layer in wanted:
        if layer not in layers:
            raise InputError(f"{name} has no layer {layer!r}.{did_you_mean(layer, layers)}")
    return {layer: layers[layer] for layer in wanted}


def final_layer(layers: Collection[str]) -> str:
    return EMBEDDING if EMBEDDING in layers else list(layers)[-1]


def row_count(layers: Layers) -> int:
    return len(next(iter(layers.values())))


def check_rows(name: str, count: int, expected: int, other: str) -> None:
    if count != expected:
        raise InputError(f"{name} has {count:,} rows, but {other} has {expected:,}. Rows must be paired.")


def as_classes(labels: Any, name: str = "labels", warnings: list[str] | None = None) -> LabelColumn:
    """Words, categories or whole numbers as classes, in a file's order. None and NaN are unlabelled."""
    if isinstance(labels, LabelColumn):
        return labels
    codes, values = pd.factorize(_one_column(labels, name))
    if odd := [value for value in values if isinstance(value, float | np.floating) and value % 1]:
        raise InputError(f"{name} must be classes, as words or whole numbers, but holds {odd[0]:g}.")
    texts = [str(int(value) if isinstance(value, float | np.floating) else value) for value in values] + [""]
    return label_column(name, [texts[code] for code in codes], [] if warnings is None else warnings)


def as_flags(flags: Any, name: str, n: int) -> np.ndarray:
    """[n] booleans."""
    column = _one_column(flags, name)
    check_rows(name, len(column), n, "the sample")
    if not set(column) <= {0, 1}:
        raise InputError(f"{name} must be true or false for each row.")
    return column.astype(bool)


def as_texts(texts: Any, name: str, n: int) -> list[str]:
    column = _one_column(texts, name)
    check_rows(name, len(column), n, "the sample")
    return [str(text) for text in column]


def as_groups(groups: Any, n: int, sort: bool = False) -> np.ndarray | None:
    """[n] codes, numbered as the groups first appear or, with `sort`, in the order of their names."""
    if groups is None:
        return None
    codes, _ = pd.factorize(_one_column(groups, "groups"), sort=sort)
    check_rows("groups", len(codes), n, "the sample")
    if (codes < 0).any():
        raise InputError(f"groups has no value at index {np.argmin(codes)}. Every row needs a group.")
    return codes.astype(np.int64)


def note_groups(report: Report, groups: np.ndarray | None, features: Sequence[Tensor]) -> None:
    """Say how the samples were grouped or, if they were not, whether they should be."""
    if groups is None:
        report.warn(*repeats_warning(features))
    else:
        report.describe("groups", {"groups": describe_groups(groups)})


def repeats_warning(features: Sequence[Tensor]) -> list[str]:
    """The warning for samples that are repeated, or nearly so, and were given no `groups`; or none."""
    if not (repeated := repeated_rows(*features)):
        return []
    return [
        f"{repeated:,} of the {len(features[0]):,} samples repeat another, or nearly. Repeats make unrelated "
        "models look dependent and held-out scores too good. Say in 'groups' which samples belong together."
    ]


def describe_layers(layers: Layers) -> str:
    widths = sorted({values.shape[1] for values in layers.values()})
    columns = f"{widths[0]:,} to {widths[-1]:,}" if len(widths) > 1 else f"{widths[0]:,}"
    return (
        f"{row_count(layers):,} rows, "
        + (f"{len(layers)} layers of " * (len(layers) > 1))
        + f"{columns} columns"
    )


def describe_classes(column: LabelColumn) -> str:
    numbers = column.classes and all(name.lstrip("-").isdigit() for name in column.classes)
    return f"{len(column.classes):,} classes" + (
        "; whole numbers are classes, not quantities" if numbers else ""
    )


def describe_groups(groups: np.ndarray) -> str:
    sizes = np.bincount(groups)
    spread = f"{sizes.min():,} to {sizes.max():,}" if sizes.min() < sizes.max() else f"{sizes[0]:,}"
    return f"{len(sizes):,} groups of {spread} samples"


def _own_names(features: Sequence[Features]) -> list[str] | None:
    """Those that `extract_features` recorded, if they tell the models apart."""
    names = [getattr(given, "name", "") if isinstance(given, Mapping) else "" for given in features]
    return names if all(names) and len(set(names)) == len(names) else None


def _own_facts(features: Features) -> Mapping[str, str]:
    return getattr(features, "facts", {}) if isinstance(features, Mapping) else {}


def _label_columns(labels: Any) -> dict[str, Any]:
    if labels is None:
        return {}
    if isinstance(labels, Mapping | pd.DataFrame):
        return {str(name): values for name, values in labels.items()}
    return {labels.name if isinstance(getattr(labels, "name", None), str) else "label": labels}


def _one_column(values: Any, name: str) -> np.ndarray:
    if isinstance(values, Tensor):
        values = (values.detach().double() if values.is_floating_point() else values).cpu().numpy()
    elif isinstance(values, list | tuple):
        values = [value.tolist() if isinstance(value, Tensor) else value for value in values]
    array = np.asarray(values, dtype=object)  # so that a NaN among words is not the word "nan"
    if array.ndim == 0 or array.size != len(array):
        raise InputError(f"{name} must hold one value for each row, not the shape {list(array.shape)}.")
    return array.reshape(-1)


def _index_warnings(given: Mapping[str, Any]) -> list[str]:
    """Frames that name the same samples in different orders were probably meant to be matched."""
    indexes = {name: v.index for name, v in given.items() if isinstance(v, pd.DataFrame | pd.Series)}
    first = next(iter(indexes), "")
    return [
        f"{name} has the index of {first} in another order, and rows are paired by position. "
        "To pair them by index, reorder one with .loc."
        for name, index in indexes.items()
        if not index.equals(indexes[first]) and set(index) == set(indexes[first])
    ]
