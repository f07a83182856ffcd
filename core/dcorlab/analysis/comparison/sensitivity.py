"""Whether one cell rests on a few rows, or on the columns' scales."""

from dataclasses import dataclass, replace
from math import ceil
from typing import NamedTuple

import numpy as np

from dcorlab import stats
from dcorlab.analysis.comparison.heatmap import MapSettings, SimilarityMap, measure_layers
from dcorlab.analysis.comparison.layers import PRECOMPUTED, Layer
from dcorlab.base.progress import Progress, steps
from dcorlab.features.sources import loaded

_SHARE_LEFT_OUT = 0.01
_SAMPLED_ROWS = 5000  # where the map itself is made in blocks
_NAMED_ROWS = 5
_LOST_IN_ROUNDING = 0.9999  # a value at which one row's influence is rounding error


class WidestColumn(NamedTuple):
    layer: str
    name: str
    share: float  # of the layer's variance


@dataclass(frozen=True)
class Sensitivity:
    without_rows: float | None  # None if too few samples are left
    left_out: int  # rows
    standardized: float | None  # None for distances and flattened maps, whose columns are not at hand
    widest: list[WidestColumn]
    sampled: int | None  # how many rows both figures are from, if not all
    rests_on_rows: bool
    rests_on_scales: bool
    influential: list[int]  # if it rests on rows, the few that stand out


def check_cell(
    x: Layer, y: Layer, heatmap: SimilarityMap, cell: tuple[int, int], progress: Progress
) -> Sensitivity | None:
    """`x` and `y` are the layers of that cell."""
    settings, estimate = heatmap.settings, heatmap.estimate and heatmap.estimate[cell]
    whole, measure = (x, y, settings, estimate), settings.measure
    rng, n = np.random.default_rng(settings.seed), len(settings.rows.groups)
    if is_sampled := not (settings.exact or settings.rows.batches) and n > stats.EXACT_ROWS:
        if measure.shortcut == "queries":  # neighbours among fewer rows agree more, so a sample would mislead
            return None
        size = _SAMPLED_ROWS if measure.shortcut == "blocks" else measure.sample_rows
        units = rng.permutation(settings.rows.units)[: max(100, size * settings.rows.units // n)]
        rows = np.sort(rng.permutation(settings.rows.rows_of_units(units))[:size])
        x, y, settings = _select(x, y, settings, rows)
        estimate, n = None, len(settings.rows.groups)
    ranking, dropping, scaling = steps(progress, [2 * (measure.has_intervals and not estimate), 1, 1])

    without, influence, dropped = None, np.zeros(1), np.arange(0)
    if settings.rows.units >= max(stats.INTERVAL_ROWS, measure.uses_k * (settings.k + 3)):
        influence = _influence(x, y, settings, estimate, ranking)
        dropped = settings.rows.rows_of_units(
            np.argsort(-influence)[: ceil(_SHARE_LEFT_OUT * len(influence))]
        )
        without = _value(*_select(x, y, settings, np.setdiff1d(np.arange(n), dropped)), dropping)

    standardized = None
    scalable = [] if settings.rows.batches else [each for each in (x, y) if each.metric != PRECOMPUTED]
    if scalable:
        left, right = (
            each.holding(stats.standardized(loaded(each.read()))) if each in scalable else each
            for each in (x, y)
        )
        standardized = _value(left, right, settings, scaling)

    value, chance = heatmap.values[cell].item(), heatmap.shuffled[cell].item()
    rests_on_rows = without is not None and without < value and _differ(value, without, chance, settings)
    named = []
    if rests_on_rows:
        if is_sampled:  # the rows that matter may be too rare for the sample
            influence = _influence(*whole, lambda done: None)
        top = np.argsort(-influence)[:_NAMED_ROWS]
        top = top[influence[top] >= influence.max() / 10]
        named = [int(heatmap.settings.rows.rows_of_units(unit)[0]) for unit in top[:, None]]
    return Sensitivity(
        without,
        len(dropped),
        standardized,
        [_widest_column(each) for each in scalable],
        n if is_sampled else None,
        rests_on_rows,
        standardized is not None and _differ(value, standardized, chance, settings),
        named[: len(dropped)],
    )


def _differ(first: float, second: float, chance: float, settings: MapSettings) -> bool:
    """Whether two values lead to different conclusions: by more than noise, one is half or far less."""
    low, high = sorted((max(first - chance, 0), max(second - chance, 0)))
    return high - low > max(0.05, settings.rows.units**-0.5) and (high - low > 0.25 or low < high / 2)


def _influence(
    x: Layer, y: Layer, settings: MapSettings, estimate: stats.Estimate | None, progress: Progress
) -> np.ndarray:
    """How far each unit raises the value, on any scale."""
    rows = settings.rows
    if settings.measure.has_intervals:
        if estimate is None or estimate.n != rows.units:
            estimate = measure_layers([x], [y], replace(settings, permutations=0), progress).estimate
        if estimate and estimate.value < _LOST_IN_ROUNDING:
            return estimate.influence.flatten().cpu().numpy()
    # With no leave-one-out values to go by, the rows that lie farthest out on both sides count most.
    lengths = _lengths(x) * _lengths(y)
    return lengths[np.concatenate(rows.batches)] if rows.batches else np.bincount(rows.groups, lengths)


def _lengths(layer: Layer) -> np.ndarray:
    centre = next(layer.parts()).median(dim=0).values
    return np.concatenate([(part - centre).norm(dim=1).double().cpu().numpy() for part in layer.parts()])


def _select(x: Layer, y: Layer, settings: MapSettings, rows: np.ndarray) -> tuple[Layer, Layer, MapSettings]:
    kept = settings.rows.select(rows)
    if kept.batches:
        fewest = max(stats.INTERVAL_ROWS - 1, settings.measure.uses_k * (settings.k + 2))
        kept = replace(kept, batches=[batch for batch in kept.batches if len(batch) >= fewest])
    return x.select(rows), y.select(rows), replace(settings, rows=kept)


def _value(x: Layer, y: Layer, settings: MapSettings, progress: Progress) -> float:
    return measure_layers([x], [y], settings, progress, values_only=True).values.clamp(-1, 1).item()


def _widest_column(layer: Layer) -> WidestColumn:
    variances = loaded(layer.read()).var(dim=0).double()
    place = int(variances.argmax())
    name = layer.columns[place] if layer.columns else str(place)
    return WidestColumn(layer.title, name, (variances[place] / variances.sum().clamp(min=1e-300)).item())
