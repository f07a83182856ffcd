"""How alike models are: layer by layer for one or two, and model by model for more."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, SequentialSampler

from dcorlab import stats
from dcorlab.analysis.columns import as_groups
from dcorlab.analysis.comparison.findings import compare_sides
from dcorlab.analysis.comparison.given import paired_with_given, read_given, with_given_known
from dcorlab.analysis.comparison.heatmap import MapSettings
from dcorlab.analysis.comparison.reading import SideReader
from dcorlab.analysis.comparison.report import comparison_report, shortcuts
from dcorlab.analysis.costs import USUAL_WIDTH, copies_cost, reading_cost
from dcorlab.analysis.failures import report_failures
from dcorlab.analysis.paired import Features, Paired
from dcorlab.base.errors import InputError, check_between
from dcorlab.base.progress import Progress, progress_bar, steps
from dcorlab.features.extraction import extract_together
from dcorlab.features.store import FeatureStore
from dcorlab.results import Matrix, Report
from dcorlab.specs.measures import measure_named


def compare_features(
    a: Features,
    b: Features = None,
    *more: Features,
    given: Any = None,
    groups: Any = None,
    names: Sequence[str] | str | None = None,
    layers: Sequence[Sequence[str] | None] | None = None,
    measure: str | Sequence[str] = "dcor",
    metric: str | Sequence[str] = "euclidean",
    k: int = 10,
    pooling: str = "auto",
    flatten_batch: int = 128,
    permutations: int = 999,
    samples: int | None = None,
    exact: bool = False,
    seed: int = 0,
    cache: str | PathLike[str] | None = None,
    progress: Progress | None = None,
) -> Report:
    """Compare two models' features layer by layer, or more model by model, with intervals and p-values.

    Args:
        a: An [n, ...] array, tensor, frame or memory map, or a mapping of layer names to those. Row i is the
            same sample everywhere, but frames with ids pair by their index.
        b: Likewise. Without it, the layers of `a` are compared with each other.
        *more: Further models. Each is then read at its `embedding`, or else its last layer.
        given: Adds the map of partial dCor² with this removed from both sides: [n] classes (words or
            integers), [n] floats, or another model's features.
        groups: [n] values that are equal for samples that are not independent, such as crops of one photo.
            By default, copies and near copies are found and grouped.
        names: One for each model.
        layers: For each model, the names of the layers to use, or None.
        measure: The name of a similarity measure, or a list for a map of each.
        metric: `euclidean`, `cosine`, or `precomputed` for a matrix of distances; one, or one for each model.
        k: Neighbours of each sample, for the measures that use them.
        pooling: `flatten` averages the measure over shuffled batches, as Zhen et al. do with whole feature
            maps. To pool maps or tokens, pass `pooling` to `extract_features`.
        flatten_batch: Samples in each of those batches.
        permutations: How many are behind the p-values; 0 gives none.
        samples: Use at most this many rows. None uses all.
        exact: Use every pair of rows, also past 20,000 rows, where shuffled blocks are the default.
        seed: Decides the draw, the blocks and the permutations.
        cache: A folder that keeps the cells of more than 16 models, so that one more is measured alone.
        progress: Called with the share that is done, in place of a progress bar.

    Returns:
        The report of a `compare` job: the map is `results["similarity"]`.

    Examples:
        >>> x = torch.randn(200, 8, generator=torch.Generator().manual_seed(0))
        >>> report = compare_features(x, {"early": 2 * x, "late": x.abs()}, names=["a", "b"])
        >>> report.results["similarity"].to_frame().round(1)
                   early  late
        embedding    1.0   0.1
    """
    measures = [
        measure_named(name) for name in dict.fromkeys([measure] if isinstance(measure, str) else measure)
    ]
    if not measures:
        raise InputError("Name at least one measure.")
    check_between("k", k, 1)
    check_between("permutations", permutations, 0)
    models = [a] if b is None and not more else [a, b, *more]
    neighbors = k if any(each.uses_k for each in measures) else 0
    metrics = [metric] * len(models) if isinstance(metric, str) else metric
    reader = SideReader(
        layers or [None] * len(models), metrics, pooling, flatten_batch, neighbors, exact, seed
    )
    reader.check(len(models))
    paired = with_given_known(paired_with_given(models, names, groups, given), given).unseen()
    paired, batches = reader.choose_rows(paired, samples)

    with progress_bar("Comparing", progress) as advance, TemporaryDirectory() as folder:
        extracting, comparing = steps(advance, _costs(paired, len(measures) + (given is not None)))
        sides = reader.read(paired, batches, Path(folder), extracting)
        paired = sides.paired
        settings = MapSettings(measures[0], k, permutations, seed, exact, sides.rows)
        partial = None
        if given is not None:
            partial = replace(settings, measure=measure_named("dcor"), given=read_given(paired, given))
        store = FeatureStore(Path(cache).expanduser()) if cache else None
        found = compare_sides(sides, settings, measures, partial, store, comparing)
    report = comparison_report(found)
    report.summary["measure"] = measure if isinstance(measure, str) else list(measure)
    if len(models) > 2:
        report_failures(report, sides.failed)
    return paired.with_samples(paired.samples.noting(**shortcuts(found))).describe(report)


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
    exact: bool = False,
    seed: int = 0,
    groups: Any = None,
    names: Sequence[str] | None = None,
    forward: Callable[[Any, Any], Any] | None = None,
    mask: Callable[[Any], Any] | None = None,
    axes: Any = None,
    precision: Any = "float32",
) -> Matrix:
    """Every block of `first` against every block of `second`, with intervals and p-values.

    Both models read each batch in one pass, so rows are paired whatever order `loader` gives. All features
    are held in memory, and compared on the first model's device. What a report would warn of, such as a
    constant layer, is a `UserWarning`.

    Args:
        first: Any module.
        second: Another, or the same.
        loader: Batches, as for `extract_features`.
        second_loader: The same samples in the same order, if `second` needs other preprocessing.
        layers: The names of each model's layers, or None for its blocks.
        pooling: As for `extract_features`. With `tokens`, each token is a row and its text is its group.
        measure: The name of one similarity measure. For several, use `compare_features`.
        k: Neighbours of each sample, for the measures that use them.
        permutations: How many are behind the p-values; 0 gives none.
        exact: Use every pair of rows, also past 20,000 rows.
        seed: Decides the blocks and the permutations.
        groups: [n] values in the loader's order that are equal for samples that are not independent. For a
            loader that shuffles, a function that gives them for a batch. By default, copies are found.
        names: The two models' names; by default those of their classes.
        forward: `forward(model, batch)` calls a model, for any other kind of batch or call.
        mask: `mask(batch)` gives [n, positions], true at real ones. By default, the `attention_mask`.
        axes: Letters such as `NHWC`, or a mapping of layer to those, where nothing declares them.
        precision: `bfloat16` or `float16` runs the models under autocast.

    Returns:
        The map.

    Examples:
        >>> model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
        >>> compare_models(model, model, [torch.randn(50, 4)]).to_frame().shape
        (2, 2)
    """
    if not isinstance(measure, str):
        raise InputError("compare_models gives one map. For several measures, use compare_features.")
    measure_named(measure)  # before any model runs
    if callable(groups):
        loader = _NotingGroups(loader, groups)
        groups = loader.groups
    elif groups is not None and _shuffles(loader):
        raise InputError(
            "loader shuffles, so 'groups' would not line up. Pass a function of a batch instead."
        )
    loaders = [loader] if second_loader is None else [loader, second_loader]
    xs, ys = extract_together(
        [first, second], loaders, layers, pooling, forward=forward, mask=mask, axes=axes, precision=precision
    )
    device = next(first.parameters(), torch.empty(0)).device
    for side in (xs, ys):
        side.update({name: values.to(device) for name, values in side.items()})
    if groups is not None and xs.groups is not None:  # each token is in the group of its text
        groups = as_groups(groups)[xs.groups]
    report = compare_features(
        xs,
        ys,
        groups=groups,
        names=names or [xs.name, ys.name + " (2)" * (ys.name == xs.name)],
        measure=measure,
        k=k,
        permutations=permutations,
        exact=exact,
        seed=seed,
    )
    for warning in report.warnings:
        warnings.warn(warning, stacklevel=2)
    matrix = report.results["similarity"]
    assert isinstance(matrix, Matrix)
    return matrix.model_copy(update={"distances": None})


def _costs(paired: Paired, maps: int) -> list[float]:
    """Rough seconds of reading and of comparing, for the progress bar."""
    n, layers = len(paired), sum(1 if model.source.is_file else 6 for model in paired.models)
    reading = sum(map(reading_cost, paired.models)) + copies_cost(paired, USUAL_WIDTH)
    return [reading, 2e-8 * maps * layers * n * (stats.block_size(n) or 2 * n)]


class _NotingGroups:
    """A loader that notes the groups of each batch of its latest pass."""

    def __init__(self, loader: Iterable[Any], groups_of: Callable[[Any], Any]) -> None:
        self._loader, self._groups_of, self.groups = loader, groups_of, list[Any]()

    def __iter__(self) -> Iterator[Any]:
        self.groups.clear()
        for batch in self._loader:
            self.groups.extend(self._groups_of(batch))
            yield batch


def _shuffles(loader: Iterable[Any]) -> bool:
    return isinstance(loader, DataLoader) and not (
        isinstance(loader.dataset, IterableDataset)
        or isinstance(
            getattr(loader.batch_sampler, "sampler", loader.sampler), SequentialSampler | list | range
        )
    )
