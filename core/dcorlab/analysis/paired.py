"""The start of every analysis: models' features, paired row by row with one set of samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from dcorlab import stats
from dcorlab.analysis.columns import (
    as_array,
    as_flags,
    as_groups,
    as_label,
    as_texts,
    check_rows,
    label_columns,
)
from dcorlab.base.errors import InputError, check_between
from dcorlab.data import splits
from dcorlab.data.samples import MIN_SAMPLES, UNLABELLED, Ids, LabelColumn, Samples
from dcorlab.features.sources import Array, Arrays, ModelFeatures
from dcorlab.models.modules import EMBEDDING
from dcorlab.results import Report

# An [n, ...] array, tensor or data frame; a mapping of layer names to those; or a job's `ModelFeatures`.
Features: TypeAlias = Any


@dataclass(frozen=True, eq=False)
class Paired:
    """Row i of every model's features is sample i of `samples`, which is row `rows[i]` of `population`."""

    models: list[ModelFeatures]
    samples: Samples
    population: Samples
    rows: np.ndarray

    @classmethod
    def of(
        cls,
        features: Sequence[Features],
        names: Sequence[str] | str | None = None,
        *,
        labels: Any = None,
        groups: Any = None,
        ids: Any = None,
        texts: Any = None,
        held_out: Any = None,
        trained_on: Any = None,
        others: Mapping[str, Any] | None = None,
    ) -> Self:
        """From an analysis function's arguments. A job's features bring their samples with them.

        `others` are further columns, which are no labels.
        """
        if all(isinstance(each, ModelFeatures) for each in features):
            samples = features[0].samples
            return cls(list(features), samples, samples, np.arange(len(samples)))

        named = dict(zip(names_of(features, names), features, strict=True))
        columns = {
            "groups": groups_of(features, groups),
            "ids": ids,
            "texts": texts,
            "held_out": held_out,
            "trained_on": trained_on,
        }
        index, (layers, labelled, columns, others) = _by_index(
            _layers_of(named), label_columns(labels), columns, dict(others or {})
        )
        sources = [_as_source(name, given, layers) for name, given in named.items()]
        first, n = sources[0].name, len(sources[0].rows)
        if n < MIN_SAMPLES:
            raise InputError(f"{first} has {n} rows; at least {MIN_SAMPLES} are needed.")
        for source in sources:
            check_rows(source.name, len(source.rows), n, first)
        samples = _samples_of(n, first, index, labelled, columns, others)
        models = [
            ModelFeatures(source, samples, None, _facts_of(source, given))
            for source, given in zip(sources, named.values(), strict=True)
        ]
        return cls(models, samples, samples, np.arange(n))

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def names(self) -> list[str]:
        return [model.name for model in self.models]

    @property
    def group_codes(self) -> np.ndarray:
        """[n]: each row's group, or its own number. They count up as they appear, as in an `Estimate`."""
        return np.arange(len(self)) if self.samples.groups is None else as_groups(self.samples.groups)

    def select(self, rows: np.ndarray, **facts: str) -> Self:
        """Some of the samples. `facts` say why, in "What was read"."""
        if np.array_equal(rows, np.arange(len(self))):
            return self
        samples = self.samples.select(rows).noting(**facts)
        return replace(
            self,
            models=[each.select(rows, samples) for each in self.models],
            samples=samples,
            rows=self.rows[rows],
        )

    def with_samples(self, samples: Samples) -> Self:
        """The same rows, described anew."""
        return replace(self, models=[replace(each, samples=samples) for each in self.models], samples=samples)

    def with_labels_as_quantities(self) -> Self:
        """For floats that are all whole, which is how a caller says that ages are no classes."""
        numbers = {
            name: np.array([*column.classes, "nan"], dtype=float)[column.codes]
            for name, column in self.samples.labels.items()
        }
        samples = replace(self.samples, labels={}, quantities={**self.samples.quantities, **numbers})
        return replace(self.with_samples(samples), population=samples)

    def labelled(self, column: LabelColumn | np.ndarray, fact: str = "samples, left out") -> Self:
        """Without the samples for which `column` is blank. `fact` follows their number."""
        is_known = column.codes != UNLABELLED if isinstance(column, LabelColumn) else ~np.isnan(column)
        return self.select(np.flatnonzero(is_known), unlabelled=f"{(~is_known).sum():,} {fact}")

    def unseen(self) -> Self:
        """Without what a model was trained on. If too little is left, all stays: see `is_unseen`."""
        rows = self.samples.unseen_rows()
        return self.select(
            rows, **{"left out": f"{len(self) - len(rows):,} samples that a model was trained on"}
        )

    def draw(self, count: int | None, seed: int, label: str | None = None) -> Self:
        """At most `count` samples, evenly from the classes of `label`."""
        check_between("seed", seed, 0)
        classes = self.samples.strata(label)
        if count is not None:
            check_between("samples", count, MIN_SAMPLES)
        if count is None or count >= len(self):
            return self
        rows = splits.draw(classes, count, seed)
        kept, total = len(np.unique(classes[rows])), len(np.unique(classes))
        used = f"{count:,} of {len(self):,} samples"
        drawn = self.select(rows, used=used + f", from {kept:,} of the {total:,} classes" * (kept < total))
        # The draw may favour one side of a random split. A model's own split must stand, though.
        if drawn.samples.has_seeded_split and self.samples.seen is None:
            return drawn.with_samples(drawn.samples.split_again())
        return drawn

    def grouping_copies(self, *features: Array, metric: Any = "euclidean") -> Self:
        """If no groups were given, samples that repeat one another in `features` become groups."""
        grouped = with_copies_as_groups(self.samples, *features, metric=metric)
        return self if grouped is self.samples else self.with_samples(grouped)

    def describe(self, report: Report, split: bool = False) -> Report:
        """Add "What was read", with the `split` if the analysis used it, and the reading's warnings."""
        samples = self.samples
        facts = {**self.population.facts, "split": samples.facts["split"], **samples.notes}
        report.describe(samples.heading, {fact: facts[fact] for fact in facts if split or fact != "split"})
        report.warn(*samples.warnings)
        for model in self.models:
            report.describe(model.name, model.facts)
        return report


def model_names(names: Sequence[str] | str | None, count: int, own: Sequence[str] = ()) -> list[str]:
    """By default the models' `own`, if those tell them apart."""
    if names is None and len(set(own) - {""}) == count:
        return list(own)
    if names is None:
        return ["model"] if count == 1 else [f"model {number + 1}" for number in range(count)]
    given = [names] if isinstance(names, str) else [str(name) for name in names]
    if len(given) != count or len(set(given)) != count:
        raise InputError(f"'names' needs {count} different names, one for each model, not {given}.")
    return given


def names_of(features: Sequence[Features], names: Sequence[str] | str | None) -> list[str]:
    """By default those that a job or `extract_features` gave them."""
    own = [each.name if isinstance(each, ModelFeatures) else _noted(each, "name", "") for each in features]
    return model_names(names or None, len(own), own)


def groups_of(features: Sequence[Features], groups: Any) -> Any:
    """By default the texts that the rows are from, if `extract_features` made each token a row."""
    candidates = groups, *(_noted(each, "groups", None) for each in features)
    return next((each for each in candidates if each is not None), None)


def _layers_of(named: Mapping[str, Features]) -> dict[Any, Any]:
    """By (model, layer). A lone array is the layer `embedding`."""
    return {
        (name, str(layer)): values
        for name, given in named.items()
        for layer, values in (given.items() if isinstance(given, Mapping) else [(EMBEDDING, given)])
    }


def _by_index(*parts: dict[Any, Any]) -> tuple[pd.Index | None, list[dict[Any, Any]]]:
    """The ids that frames and series bring, if any, and the parts with those in the order of the first."""
    # Trailing spaces keep a label apart from a model of the same name.
    titles = [{key: _title(key) + " " * place for key in part} for place, part in enumerate(parts)]
    flat = {title[key]: part[key] for part, title in zip(parts, titles, strict=True) for key in part}
    ordered, index = stats.pair_by_index(flat)
    return index, [{key: ordered[name] for key, name in title.items()} for title in titles]


def _title(key: Any) -> str:
    return key if isinstance(key, str) else key[0] if key[1] == EMBEDDING else f"{key[1]} of {key[0]}"


def _as_source(name: str, given: Features, layers: Mapping[Any, Any]) -> Arrays:
    own = {key[1]: values for key, values in layers.items() if key[0] == name}
    if not own:
        raise InputError(f"{name} has no layers.")
    arrays = {layer: as_array(values, _title((name, layer))) for layer, values in own.items()}
    first, n = next((layer, len(array)) for layer, array in arrays.items())
    for layer, array in arrays.items():
        check_rows(f"{layer} of {name}", len(array), n, first)
    final = own.get(EMBEDDING, list(own.values())[-1])
    columns = [str(column) for column in final.columns] if isinstance(final, pd.DataFrame) else None
    pooling = _noted(given, "facts", {}).get("pooling", "as given")
    return Arrays(name, arrays, np.arange(n), list(arrays), "", columns, pooling)


def _samples_of(
    n: int,
    first: str,
    index: pd.Index | None,
    labels: Mapping[str, Any],
    columns: Mapping[str, Any],
    others: Mapping[str, Any],
) -> Samples:
    def read(name: str, reader: Any, values: Any) -> Any:
        if values is None:
            return None
        column = reader(values, name)
        check_rows(name, len(column.codes if isinstance(column, LabelColumn) else column), n, first)
        return column

    targets = {name: read(name, as_label, values) for name, values in labels.items()}
    classes = {name: column for name, column in targets.items() if isinstance(column, LabelColumn)}
    further = {name: read(name, as_label, values) for name, values in others.items()}
    ids = read("ids", as_texts, index if columns["ids"] is None else columns["ids"])
    seen = read("trained_on", as_flags, columns["trained_on"])
    samples = replace(
        Samples.of_rows(
            "the input", ids or Ids.counting(n), classes, read("held_out", as_flags, columns["held_out"])
        ),
        quantities={name: column for name, column in targets.items() if name not in classes},
        other_columns={name: column for name, column in further.items() if isinstance(column, LabelColumn)},
        other_quantities={name: column for name, column in further.items() if isinstance(column, np.ndarray)},
        texts=read("texts", as_texts, columns["texts"]),
        seen=seen if seen is not None and seen.any() else None,
        notes={} if index is None else {"paired": "by index"},
    )
    groups = read("groups", lambda values, name: as_groups(values, sort=True), columns["groups"])
    return samples if groups is None else samples.with_groups(groups, "as given")


def _facts_of(source: Arrays, given: Features) -> dict[str, str]:
    widths = sorted({int(np.prod(array.shape[1:])) for array in source.arrays.values()})
    columns = f"{widths[0]:,} to {widths[-1]:,}" if len(widths) > 1 else f"{widths[0]:,}"
    layers = f"{len(source.layers)} layers of " * (len(source.layers) > 1)
    return {"features": f"{len(source.rows):,} rows, {layers}{columns} columns", **_noted(given, "facts", {})}


def _noted(features: Features, what: str, default: Any) -> Any:
    """What `extract_features` recorded beside the layers."""
    return getattr(features, what, default) if isinstance(features, Mapping) else default


def with_copies_as_groups(samples: Samples, *features: Array, metric: Any = "euclidean") -> Samples:
    if samples.groups is not None:
        return samples
    columns = [column.codes for column in samples.labels.values()]
    classes = np.column_stack(columns) if columns else None
    if (groups := stats.find_copies(*features, classes=classes, metric=metric)) is None:
        return samples
    origin = f"since {len(samples) - groups.max() - 1:,} samples are copies or near copies of another"
    return samples.with_groups(groups, origin)
