"""All the numbers of a comparison."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dcorlab import stats
from dcorlab.analysis.comparison.families import Families
from dcorlab.analysis.comparison.heatmap import MapSettings, SimilarityMap, compare_layers
from dcorlab.analysis.comparison.layers import PRECOMPUTED, Layer, RowGrouping
from dcorlab.analysis.comparison.reading import Sides
from dcorlab.analysis.comparison.sensitivity import Sensitivity, check_cell
from dcorlab.analysis.comparison.zoo import AT_ONCE, compare_in_parts
from dcorlab.analysis.shares import grouped_mean
from dcorlab.base.progress import Progress, steps
from dcorlab.features.store import FeatureStore
from dcorlab.results import Measurement, PairDistances
from dcorlab.specs.measures import SimilarityMeasure

_PAIRS = 1000


class BlockChange(NamedTuple):
    """A layer against the one before it, which is its input."""

    layer: str
    before: str
    similarity: Measurement | float
    cosine: Measurement | None  # None where the two are not in one space


@dataclass(frozen=True, eq=False)
class Comparison:
    sides: Sides
    maps: list[SimilarityMap]  # one for each measure
    partial: SimilarityMap | None
    constant: list[Layer]
    distances: PairDistances
    families: Families | None = None  # of a zoo
    changes: Sequence[BlockChange] = ()  # of one model
    sensitivity: Sensitivity | None = None  # of the first map's highest cell

    @property
    def within(self) -> bool:
        """Whether the rows and the columns are the same."""
        return self.sides.xs is self.sides.ys

    @property
    def unit(self) -> str:
        return "model" if self.sides.is_zoo else "layer"

    @cached_property
    def cells(self) -> Tensor:
        """[cells, 2]: those that compare two different things."""
        compared = torch.ones(len(self.sides.xs), len(self.sides.ys), dtype=torch.bool)
        return (compared.fill_diagonal_(False) if self.within else compared).nonzero()

    @property
    def is_one_pair(self) -> bool:
        return len(self.cells) == 1 + self.within

    def of_cells(self, values: Tensor) -> Tensor:
        return values[self.cells.unbind(dim=1)].double()

    def highest(self, heatmap: SimilarityMap) -> tuple[int, int]:
        # Rounding error must not decide between a cell and its mirror image.
        row, column = self.cells[self.of_cells(heatmap.values).round(decimals=9).argmax()].tolist()
        return row, column

    def pair(self, row: int, column: int) -> str:
        x, y = self.sides.xs[row], self.sides.ys[column]
        return f"{x.name} and {y.name}" if self.within else f"{x.title} and {y.title}"


def compare_sides(
    sides: Sides,
    settings: MapSettings,
    measures: Sequence[SimilarityMeasure],
    partial: MapSettings | None,
    store: FeatureStore | None,
    progress: Progress,
) -> Comparison:
    xs, ys, rows = sides.xs, sides.ys, sides.rows
    layers = xs if xs is ys else xs + ys
    wanted = [replace(settings, measure=each) for each in measures] + ([partial] if partial else [])
    # Checking one cell costs what a map of two layers does, or less where it takes a sample.
    is_whole = settings.exact or len(rows.groups) <= stats.EXACT_ROWS
    *mapping, checking = steps(progress, [len(layers)] * len(wanted) + [2 if is_whole else 0.15])
    maps = [
        compare_in_parts(xs, each, store, step)
        if len(sides.models) > AT_ONCE
        else compare_layers(xs, ys, each, step)
        for each, step in zip(wanted, mapping, strict=True)
    ]

    pairs = _sample_of_pairs(rows, settings.seed)
    lengths = {each: [float(f"{length:.5g}") for length in each.distances(pairs).tolist()] for each in layers}
    found = Comparison(
        sides,
        maps[: len(measures)],
        maps[-1] if partial else None,
        [each for each in layers if _is_constant(each, rows)],
        PairDistances(
            rows={each.name: lengths[each] for each in xs}, columns={each.name: lengths[each] for each in ys}
        ),
        Families.of(maps[0].values) if sides.is_zoo else None,
        _changes(xs, maps[0]) if xs is ys and not sides.is_zoo else (),
    )
    if not len(found.cells):
        return found
    row, column = found.highest(maps[0])
    return replace(found, sensitivity=check_cell(xs[row], ys[column], maps[0], (row, column), checking))


def _is_constant(layer: Layer, rows: RowGrouping) -> bool:
    return all(each.is_constant() for each in (map(layer.select, rows.batches) if rows.batches else [layer]))


def _changes(layers: Sequence[Layer], heatmap: SimilarityMap) -> list[BlockChange]:
    rows = heatmap.settings.rows
    return [
        BlockChange(
            layer.name, before.name, heatmap.cell(place, place + 1), _mean_cosine(before, layer, rows)
        )
        for place, (before, layer) in enumerate(pairwise(layers))
    ]


def _mean_cosine(x: Layer, y: Layer, rows: RowGrouping) -> Measurement | None:
    if rows.batches or x.metric == PRECOMPUTED or x.read().shape != y.read().shape:
        return None
    parts = [torch.cosine_similarity(*pair).double().cpu() for pair in zip(x.parts(), y.parts(), strict=True)]
    found = Measurement.of(grouped_mean(torch.cat(parts), rows.groups))
    return Measurement(*(min(max(each, -1.0), 1.0) for each in (found.value, found.low, found.high)))


def _sample_of_pairs(rows: RowGrouping, seed: int) -> np.ndarray:
    """[pairs, 2] distinct pairs of rows, each from one batch."""
    batches = rows.batches or [np.arange(len(rows.groups))]
    pairs, total = [], sum(map(len, batches))
    for index, batch in enumerate(batches):
        n, available = len(batch), len(batch) * (len(batch) - 1) // 2
        count = min(-(-_PAIRS * n // total), available)
        # Pair number p joins sample p mod n to the one 1 + p // n places on, around a circle.
        numbers = np.array(random.Random(seed + index).sample(range(available), count))
        pairs.append(batch[np.stack([numbers, numbers + 1 + numbers // n], axis=1) % n])
    return np.concatenate(pairs)
