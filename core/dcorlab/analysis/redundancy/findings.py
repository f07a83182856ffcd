"""All the numbers on one embedding's redundancy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from dcorlab.analysis.predictability import MIN_ROWS, Predictability, held_out_errors, predicting_cost
from dcorlab.analysis.redundancy.linear import LinearFigures, linear_figures, moments_of, pearson_interval
from dcorlab.analysis.redundancy.pairs import Pair, copied_pairs, strongest_pairs
from dcorlab.base.progress import Progress, reporting_to, steps
from dcorlab.data import splits
from dcorlab.features.sources import Array, loaded
from dcorlab.results import Measurement
from dcorlab.stats import EXACT_ROWS, Interval, block_size, estimate_dimension_dependence
from dcorlab.stats.moments import Scales, pearson

MAX_VALUES = 2**25  # rows times dimensions that are worked on at once

_ROWS_OF_EQUAL_COST = 4000  # blocks may cost as much as these exact rows: every dimension has its own sweep


@dataclass(frozen=True)
class Embedding:
    name: str
    values: Array
    dimensions: Sequence[str] | Sequence[int]  # their names
    groups: np.ndarray | None

    @property
    def codes(self) -> np.ndarray:
        """[n]: each row's group, or its own number."""
        return np.arange(len(self.values)) if self.groups is None else self.groups

    @property
    def units(self) -> int:
        return int(self.codes.max()) + 1


@dataclass(frozen=True)
class PearsonMap:
    dimensions: list[int]
    correlations: Tensor
    interval: Interval


@dataclass(frozen=True)
class LiveDimensions:
    """How the live dimensions depend on one another. Dimensions go by their place in the embedding."""

    each: dict[int, Measurement]  # dCor² with all the others
    mean: Measurement
    linear: LinearFigures
    errors: Predictability | None  # None if there are too few samples
    copies: list[Pair]  # each original with its copy
    pairs: list[Pair]  # the strongest that are no copies
    heatmap: PearsonMap
    sampled: int  # the rows behind `errors`, `pairs` and `heatmap`


@dataclass(frozen=True)
class Redundancy:
    embedding: Embedding
    scales: Scales
    block: int | None  # rows in each shuffled block; None if every pair was used
    dependence: LiveDimensions | None = None  # None if fewer than two dimensions vary

    @property
    def dead(self) -> list[int]:
        return (~self.scales.is_live).nonzero().flatten().tolist()

    @property
    def is_rank_capped(self) -> bool:
        """Whether there are too few samples to span the dimensions that vary."""
        return self.embedding.units <= len(self.embedding.dimensions) - len(self.dead)


def examine(
    embedding: Embedding, exact: bool, hidden: int, shown: int, seed: int, progress: Progress
) -> Redundancy:
    z, (n, d) = embedding.values, embedding.values.shape
    sampled, block = _extent(n, d, exact)
    # Nobody knows when the predictors will stop, so they go early: the time left is then true sooner.
    on_moments, on_errors, on_pairs, on_linear, on_sweep = steps(
        progress, step_costs(n, d, exact, hidden, embedding.groups is not None)
    )
    moments = moments_of(z, np.arange(n), on_moments)
    scales = Scales(moments.scales.means.cpu(), moments.scales.deviations.cpu())
    live = scales.is_live.nonzero().flatten()
    if len(live) < 2:
        return Redundancy(embedding, scales, None)

    rows = splits.draw(np.zeros(n, dtype=np.int64), sampled, seed)
    sample, codes = loaded(z, rows), np.unique(embedding.codes[rows], return_inverse=True)[1]
    groups = None if embedding.groups is None else codes
    errors = None
    if codes.max() + 1 >= MIN_ROWS:
        errors = held_out_errors(sample[:, live].double(), hidden, seed, on_errors, groups)

    correlations = moments.pearson().cpu().mul_(scales.is_live).mul_(scales.is_live[:, None])
    copies = copied_pairs(correlations)
    distinct = sorted(set(live.tolist()) - {pair.second for pair in copies})
    pair_block = None if groups is None else block  # without groups, two columns are quick at any n
    pairs = strongest_pairs(sample, distinct, correlations, codes, pair_block, seed, on_pairs)
    widest = scales.deviations.topk(min(shown, d)).indices.sort().values
    columns = sample[:, widest].double() * scales.is_live[widest].to(sample.device)
    heatmap = PearsonMap(widest.tolist(), pearson(columns), pearson_interval(columns, groups))
    linear = linear_figures(z, live, moments.select(live), embedding.codes, seed, on_linear)
    del moments, correlations

    with reporting_to(on_sweep):
        estimate = estimate_dimension_dependence(z if block else sample, groups=embedding.codes, block=block)
    each = estimate[live]
    ends = zip(each.value.tolist(), *(end.tolist() for end in each.interval()), strict=True)
    by_place = {place: Measurement(*cell) for place, cell in zip(live.tolist(), ends, strict=True)}
    dependence = LiveDimensions(
        by_place, Measurement.of(each.mean()), linear, errors, copies, pairs, heatmap, sampled
    )
    return Redundancy(embedding, scales, block, dependence)


def _extent(n: int, d: int, exact: bool) -> tuple[int, int | None]:
    """How many rows are held in memory, and the block if that is not all."""
    sampled = n if exact else min(n, EXACT_ROWS, MAX_VALUES // d)
    return sampled, None if sampled == n else block_size(n, exact_rows=_ROWS_OF_EQUAL_COST)


def step_costs(n: int, d: int, exact: bool, hidden: int, is_grouped: bool = False) -> list[float]:
    """Rough seconds on a laptop for each step of `examine`."""
    sampled, block = _extent(n, d, exact)
    moments, eigenvalues = n * d * (d / 3e10 + 1e-8), min(n, d) ** 3 / 1e10
    pairs = 0.1 + sampled * d * 1e-7 + max(256 * d, min(sampled * d, 2**21)) * d / 6e9
    pairs += 30 * sampled * ((block or sampled) * 1e-8 if is_grouped else 4e-6)
    sweep = n * (block or n) * d * (8e-9 if is_grouped else 2.2e-9)
    return [moments, predicting_cost(sampled, d, hidden), pairs, 3 * moments + 12 * eigenvalues, sweep]
