"""How alike models are: layer by layer for one or two, and model by model for more."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, SequentialSampler

from dcorlab.analysis.arguments import Arguments, Features, check_fields, final_layer, pick_layers
from dcorlab.analysis.comparison.batches import batches_of, narrowed
from dcorlab.analysis.comparison.heatmap import one_of_each_group
from dcorlab.analysis.comparison.report import by_model, check_samples, comparison_report, describe_pooling
from dcorlab.base.errors import InputError
from dcorlab.base.progress import Progress, progress_bar
from dcorlab.features.extraction import extract_together
from dcorlab.results import Matrix, Report
from dcorlab.specs.compare import CompareSpec
from dcorlab.stats import RepeatedRowsWarning


def compare_features(
    a: Features,
    b: Features = None,
    *more: Features,
    groups: Any = None,
    names: Sequence[str] | str | None = None,
    progress: Progress | None = None,
    **fields: Any,
) -> Report:
    """Compare two models' features layer by layer, or more model by model, with intervals and p-values.

    Args:
        a, b, *more: Each an [n, ...] array, tensor or frame, or a mapping of layer names to those. Row i is
            the same sample everywhere. Without `b`, the layers of `a` are compared with each other. With
            `more`, each model is read at its `embedding` or else its last layer, unless `layers` says others.
        groups: [n] values that are equal for samples that are not independent, such as crops of one photo.
        names: One for each model.
        progress: Called with the share that is done, in place of a progress bar.
        **fields: Those of a `compare` job: `measure` (one or a list), `layers`, `k`, `permutations`,
            `samples`, `seed`.

    Returns:
        The report of a `compare` job: the map is `results["similarity"]`.

    >>> x = torch.randn(200, 8, generator=torch.Generator().manual_seed(0))
    >>> report = compare_features(x, {"early": 2 * x, "late": x.abs()}, names=["a", "b"])
    >>> report.results["similarity"].to_frame().round(1)
               early  late
    embedding    1.0   0.1
    """
    models = [a] if b is None and not more else [a, b, *more]
    spec = check_fields(CompareSpec, fields, len(models))
    if spec.pooling not in ("auto", "flatten") and any(map(_has_positions, models)):
        raise InputError(
            f"Which axes to pool cannot be told from an array. Pool the features first, or pass "
            f"pooling={spec.pooling!r} to extract_features."
        )
    given = Arguments.read(models, names, groups=groups).sample(spec.samples, spec.seed)
    check_samples(spec, len(given), given.groups)
    if spec.pooling == "flatten" and given.groups is not None:
        given = given.select(one_of_each_group(given.groups, spec.seed))

    sides = []
    for (name, layers), wanted in zip(given.models.items(), spec.layers_by_model, strict=True):
        chosen = pick_layers(layers, wanted or ([final_layer(layers)] if spec.is_zoo else list(layers)), name)
        if spec.is_zoo and len(layers) > 1:
            given.facts[name]["layer used"] = ", ".join(chosen)
        if spec.pooling == "flatten":
            batches = batches_of(spec, len(given))
            parts = [{layer: values[rows] for layer, values in chosen.items()} for rows in batches]
            chosen = narrowed(zip(batches, parts, strict=True), spec, len(given))
        sides.append(by_model(name, chosen) if spec.is_zoo else chosen)
    if spec.is_zoo:
        sides = [{name: values for side in sides for name, values in side.items()}]

    pooling = describe_pooling([given.facts[name] for name in given.models])
    with progress_bar("Comparing", progress) as advance:
        report = comparison_report(
            spec, list(given.models), sides[0], sides[-1], given.groups, pooling, advance
        )
    return given.describe(report)


def compare_models(
    first: nn.Module,
    second: nn.Module,
    loader: Iterable[Any],
    second_loader: Iterable[Any] | None = None,
    *,
    layers: tuple[Sequence[str] | None, Sequence[str] | None] = (None, None),
    pooling: Any = "auto",
    measure: str = "dcor",
    k: int = 10,
    permutations: int = 999,
    seed: int = 0,
    groups: Any = None,
    names: Sequence[str] | None = None,
    **reading: Any,
) -> Matrix:
    """Every block of `first` against every block of `second`, with intervals and p-values.

    Both models read each batch in one pass, so rows are paired whatever order `loader` gives. All features
    are held in memory, and compared on the first model's device.

    Args:
        first, second: Any modules.
        loader: Batches, as for `extract_features`.
        second_loader: The same samples in the same order, if `second` needs other preprocessing.
        layers: The names of each model's layers, or None for its blocks.
        pooling: As for `extract_features`.
        measure, k, permutations, seed: As in a `compare` job. For several measures, use `compare_features`.
        groups: [n] values in the loader's order that are equal for samples that are not independent. For a
            loader that shuffles, a function that gives them for a batch.
        names: The two models' names; by default those of their classes.
        **reading: `forward`, `mask`, `axes` and `precision`, as for `extract_features`.

    >>> model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
    >>> compare_models(model, model, [torch.randn(50, 4)]).to_frame().shape
    (2, 2)
    """
    if not isinstance(measure, str):
        raise InputError("compare_models gives one map. For several measures, use compare_features.")
    fields: dict[str, Any] = {"measure": measure, "k": k, "permutations": permutations, "seed": seed}
    check_fields(CompareSpec, fields)
    if callable(groups):
        loader = recorded = _NotingGroups(loader, groups)
    elif groups is not None and _shuffles(loader):
        raise InputError(
            "loader shuffles, so 'groups' would not line up. Pass a function of a batch instead."
        )
    loaders = [loader] if second_loader is None else [loader, second_loader]
    sides = extract_together([first, second], loaders, layers=list(layers), pooling=pooling, **reading)
    device = next(first.parameters(), torch.empty(0)).device
    xs, ys = ({name: values.to(device) for name, values in side.items()} for side in sides)
    report = compare_features(xs, ys, groups=recorded.groups if callable(groups) else groups, **fields)
    for warning in report.warnings:
        if "'groups'" in warning:
            warnings.warn(warning, RepeatedRowsWarning, stacklevel=2)

    matrix = report.results["similarity"]
    assert isinstance(matrix, Matrix)
    matrix.row_title, matrix.column_title = names or (side.name for side in sides)
    matrix.method["models"] = f"{matrix.row_title}, {matrix.column_title}"
    matrix.method["pooling"] = describe_pooling([side.facts for side in sides])
    matrix.distances = None
    return matrix


@dataclass
class _NotingGroups:
    """A loader that notes the groups of each batch of its latest pass."""

    loader: Iterable[Any]
    groups_of: Callable[[Any], Any]
    groups: list[Any] = field(default_factory=list)

    def __iter__(self) -> Iterator[Any]:
        self.groups = []
        for batch in self.loader:
            self.groups.extend(self.groups_of(batch))
            yield batch


def _shuffles(loader: Iterable[Any]) -> bool:
    return isinstance(loader, DataLoader) and not (
        isinstance(loader.dataset, IterableDataset)
        or isinstance(
            getattr(loader.batch_sampler, "sampler", loader.sampler), SequentialSampler | list | range
        )
    )


def _has_positions(features: Features) -> bool:
    layers = features.values() if isinstance(features, Mapping) else [features]
    return any(getattr(values, "ndim", 2) > 2 for values in layers)
