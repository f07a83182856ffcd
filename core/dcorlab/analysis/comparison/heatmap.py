"""Every layer against every layer under one measure, with intervals and p-values for the whole map."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dcorlab import stats
from dcorlab.analysis.comparison.layers import Layer, RowGrouping
from dcorlab.base.progress import Progress, reporting_to, steps
from dcorlab.results.measurement import Measurement, measured
from dcorlab.specs.measures import SimilarityMeasure


@dataclass(frozen=True, eq=False)
class MapSettings:
    measure: SimilarityMeasure
    k: int
    permutations: int
    seed: int
    exact: bool
    rows: RowGrouping
    given: Layer | None = None  # makes the values partial


class Lead(NamedTuple):
    """A row's two most similar columns, and their paired difference."""

    best: int
    second: int
    difference: Measurement | float


@dataclass(frozen=True, eq=False)
class SimilarityMap:
    """Tensors of [rows, columns] on the CPU."""

    settings: MapSettings
    block: int | None
    values: Tensor
    shuffled: Tensor  # what unrelated samples score
    low: Tensor | None = None  # None with four samples, and for measures that have no interval
    high: Tensor | None = None
    p_values: Tensor | None = None
    is_permuted: bool = False  # else the p-values are the chi-square test's
    leads: dict[int, Lead] = field(default_factory=dict)
    estimate: stats.Estimate | None = None  # not of a map that was made in parts

    @property
    def label(self) -> str:
        return "partial " * bool(self.settings.given) + self.settings.measure.label

    @property
    def shortcut(self) -> str | None:
        """What stood in for all pairs of rows, if anything."""
        measure, rows = self.settings.measure, self.settings.rows
        return measure.describe_shortcut(
            len(rows.groups) if measure.has_intervals else rows.units, self.block
        )

    def cell(self, row: int, column: int) -> Any:
        """A `Measurement`, or a float if there is no interval."""
        parts = self.values, self.low, self.high
        return measured(*(None if each is None else each[row, column].item() for each in parts))


class Measured(NamedTuple):
    values: Tensor
    shuffled: Tensor
    estimate: stats.Estimate | None = None
    test: stats.IndependenceTest | None = None
    block: int | None = None

    def cells(self, measure: SimilarityMeasure) -> list[Tensor]:
        """The values, the shuffled values and any intervals' ends, within the measure's range."""
        lowest = 0.0 if measure.chance == "k/n" else -1.0
        parts = [self.values, self.shuffled, *(self.estimate.interval() if self.estimate else ())]
        return [each.clamp(lowest, 1).cpu() for each in parts]


def compare_layers(
    xs: Sequence[Layer], ys: Sequence[Layer], settings: MapSettings, progress: Progress
) -> SimilarityMap:
    """Pass one list twice to compare its layers with each other."""
    found = measure_layers(xs, ys, settings, progress)
    heatmap = SimilarityMap(settings, found.block, *found.cells(settings.measure), estimate=found.estimate)  # type: ignore[arg-type, misc]
    if test := found.test or chi_square_test(found, settings):
        heatmap = replace(heatmap, p_values=test.p_value.cpu(), is_permuted=found.test is not None)
    return with_leads(heatmap, xs is ys, partial(paired_difference, found.estimate))


def chi_square_test(found: Measured, settings: MapSettings) -> stats.IndependenceTest | None:
    is_wanted = settings.permutations and not (settings.given or settings.rows.batches)
    return (
        stats.chi_square_test(found.estimate)
        if is_wanted and found.estimate and settings.measure.has_chi_square
        else None
    )


def paired_difference(estimate: stats.Estimate | None, row: int, top: list[int]) -> Measurement:
    assert estimate
    return Measurement.of(estimate[row, top[0]] - estimate[row, top[1]])


def with_leads(
    heatmap: SimilarityMap, within: bool, difference: Callable[[int, list[int]], Measurement]
) -> SimilarityMap:
    candidates = heatmap.values.clone().fill_diagonal_(-torch.inf) if within else heatmap.values
    if candidates.shape[1] - within < 2 or heatmap.settings.given:
        return heatmap
    leads = {}
    for row, top in enumerate(candidates.topk(2).indices.tolist()):
        lead = (candidates[row, top[0]] - candidates[row, top[1]]).item()
        leads[row] = Lead(top[0], top[1], lead if heatmap.low is None else difference(row, top))
    return replace(heatmap, leads=leads)


def measure_layers(
    xs: Sequence[Layer],
    ys: Sequence[Layer],
    settings: MapSettings,
    progress: Progress = lambda done: None,
    values_only: bool = False,
) -> Measured:
    if settings.rows.batches:
        return _mean_over_batches(xs, ys, settings, progress, values_only)
    measure, rows, own_ys = settings.measure, settings.rows, () if xs is ys else ys
    # A partial value needs every layer against every other, and against what is removed.
    left, right = ([*xs, *own_ys, settings.given], ()) if settings.given else (xs, own_ys)
    arrays = [each.read() for each in left], [each.read() for each in right] or None
    options: dict[str, Any] = {"measure": measure.name, "groups": rows.groups}
    options["metric"] = [each.metric for each in (*left, *right)]
    block = None if settings.exact else stats.similarity_block(*arrays, **options)
    options |= {"k": settings.k, "block": block, "seed": settings.seed}

    permutes = settings.permutations and stats.needs_permutations(len(rows.groups), rows.units)
    is_tested = bool(permutes and measure.has_intervals and not (settings.given or values_only))
    estimating, testing = steps(progress, [1, 5 * is_tested])
    estimate, test, shuffled = None, None, None
    with reporting_to(estimating):
        if settings.given or (
            measure.has_intervals and rows.units >= stats.INTERVAL_ROWS and not values_only
        ):
            estimate = stats.estimate_similarity(*arrays, **options)
            if settings.given:
                places: Any = torch.arange(len(left) - 1)
                estimate = estimate.partial(places[: len(xs), None], places[None, -len(ys) :], len(left) - 1)
            values = estimate.value
        elif values_only:
            values = stats.similarity_matrix(*arrays, **options)
        else:
            values, shuffled = stats.similarity_and_shuffled(*arrays, **options)
    if shuffled is None:
        is_zero = measure.chance == "zero" or values_only
        shuffled = torch.zeros_like(values) if is_zero else stats.shuffled_similarity(*arrays, **options)
    if is_tested:
        with reporting_to(testing):
            test = stats.similarity_test(*arrays, permutations=settings.permutations, **options)
    return Measured(values, shuffled.to(values), estimate, test, block)


def _mean_over_batches(
    xs: Sequence[Layer], ys: Sequence[Layer], settings: MapSettings, progress: Progress, values_only: bool
) -> Measured:
    batches, n = settings.rows.batches or (), settings.rows.units
    parts: list[Measured] = []
    tested: Tensor | None = None
    for index, rows in enumerate(batches):
        left, given = [each.select(rows) for each in xs], settings.given and settings.given.select(rows)
        own = replace(
            settings, seed=settings.seed + index, rows=RowGrouping(np.arange(len(rows))), given=given
        )
        part = measure_layers(
            left, left if ys is xs else [each.select(rows) for each in ys], own, values_only=values_only
        )
        if part.test and part.test.permuted is not None:
            # Permuting within every batch gives the null distribution of their mean.
            share = torch.cat([part.test.statistic[None], part.test.permuted]) * len(rows) / n
            tested = share if tested is None else tested + share
        parts.append(Measured(part.values * len(rows) / n, part.shuffled * len(rows) / n, part.estimate))
        progress(len(parts) / len(batches))
    estimates = [part.estimate for part in parts if part.estimate]
    return Measured(
        torch.stack([part.values for part in parts]).sum(dim=0),
        torch.stack([part.shuffled for part in parts]).sum(dim=0),
        stats.mean_of_batches(estimates) if len(estimates) == len(parts) else None,
        None if tested is None else stats.IndependenceTest.from_permutations(tested[0], tested[1:]),
    )
