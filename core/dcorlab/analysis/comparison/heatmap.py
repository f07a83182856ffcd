"""Every layer against every layer under one measure, with intervals and p-values for the whole map."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dcorlab import stats
from dcorlab.analysis.arguments import Layers, row_count
from dcorlab.stats import _alignment
from dcorlab.stats._independence import _CHI_SQUARE_GROUPS, PERMUTED_ROWS, chi_square_p_values
from dcorlab.stats._jackknife import INTERVAL_ROWS
from dcorlab.stats._samples import standardize_lists


@dataclass(frozen=True, eq=False)
class Settings:
    measure: Any = "dcor"
    k: int = 10
    permutations: int = 999
    seed: int = 0
    groups: np.ndarray | None = None
    batches: Sequence[Tensor] | None = None  # the rows of disjoint batches, to average the measure over

    @property
    def has_intervals(self) -> bool:
        return self.measure not in _alignment.MEASURES

    def units(self, n: int) -> int:
        """How many of `n` samples are independent."""
        return n if self.groups is None else int(self.groups.max()) + 1


class Lead(NamedTuple):
    """A row's two most similar columns, and their paired difference with its interval."""

    best: int
    second: int
    difference: list[float | None]


@dataclass(frozen=True, eq=False)
class Heatmap:
    """Tensors of [rows, columns] on the CPU."""

    values: Tensor
    shuffled: Tensor  # what unrelated samples score
    low: Tensor | None = None  # None with four samples, and for measures that have no interval
    high: Tensor | None = None
    p_values: Tensor | None = None
    test: str = ""
    leads: dict[int, Lead] = field(default_factory=dict)


class Measured(NamedTuple):
    values: Tensor
    shuffled: Tensor
    estimate: stats.Estimate | None = None
    test: stats.IndependenceTest | None = None


def compare_layers(xs: Layers, ys: Layers, settings: Settings) -> Heatmap:
    """Pass one mapping twice to compare its layers with each other."""
    values, shuffled, estimate, test = measure(xs, ys, settings)
    heatmap = Heatmap(values.cpu(), shuffled.cpu())
    if estimate:
        low, high = estimate.interval()
        heatmap = replace(heatmap, low=low.cpu(), high=high.cpu())
    if test:
        how = f"{settings.permutations} permutations shared by all cells (max-T)"
        heatmap = replace(heatmap, p_values=test.p_value.cpu(), test=how)
    return completed(heatmap, settings, row_count(xs), xs is ys, partial(lead_interval, estimate))


def lead_interval(estimate: stats.Estimate | None, row: int, top: list[int]) -> list[float]:
    """Of the paired difference between two cells of a row."""
    assert estimate
    return [end.item() for end in (estimate[row, top[0]] - estimate[row, top[1]]).interval()]


def completed(
    heatmap: Heatmap,
    settings: Settings,
    n: int,
    within: bool,
    interval_of: Callable[[int, list[int]], list[float]],
) -> Heatmap:
    """With each row's lead and, if rows were not permuted, the chi-square test where the measure has one."""
    has_chi_square = settings.has_intervals and settings.measure != "mutual_knn" and not settings.batches
    if settings.permutations and heatmap.p_values is None and has_chi_square:
        p_values = chi_square_p_values(heatmap.values, settings.units(n))
        heatmap = replace(heatmap, p_values=p_values, test="chi-square, Bonferroni over all cells")
    candidates = heatmap.values.clone().fill_diagonal_(-torch.inf) if within else heatmap.values
    if candidates.shape[1] - within < 2:
        return heatmap
    leads = {}
    for row, top in enumerate(candidates.topk(2).indices.tolist()):
        lead = (candidates[row, top[0]] - candidates[row, top[1]]).item()
        ends = (None, None) if heatmap.low is None else interval_of(row, top)
        leads[row] = Lead(top[0], top[1], [lead, *ends])
    return replace(heatmap, leads=leads)


def measure(xs: Layers, ys: Layers, settings: Settings) -> Measured:
    if settings.batches:
        return _mean_over_batches(xs, ys, settings, settings.batches)
    n, groups = row_count(xs), settings.groups
    if not settings.has_intervals:
        if groups is not None:
            xs, ys = _rows(xs, ys, one_of_each_group(groups, settings.seed))
        samples, left, right = standardize_lists(xs, ys)
        return Measured(
            *_alignment.alignment_and_shuffled(samples.points, left, right, settings.measure, settings.seed)
        )

    # Rows as their own groups spare each call its search for repeats: the report has that warning.
    options: dict[str, Any] = {"k": settings.k, "groups": np.arange(n) if groups is None else groups}
    estimate, test = None, None
    if settings.units(n) >= INTERVAL_ROWS:
        estimate = stats.estimate_similarity(xs, ys, settings.measure, **options)
    values = estimate.value if estimate else stats.similarity_matrix(xs, ys, settings.measure, **options)
    if settings.permutations and (n <= PERMUTED_ROWS or settings.units(n) < _CHI_SQUARE_GROUPS):
        test = stats.similarity_test(
            xs, ys, settings.measure, permutations=settings.permutations, seed=settings.seed, **options
        )
    chance = settings.k / (settings.units(n) - 1) if settings.measure == "mutual_knn" else 0.0
    return Measured(values, torch.full_like(values, chance), estimate, test)


def one_of_each_group(groups: np.ndarray, seed: int) -> np.ndarray:
    """A seeded row of each group, in order."""
    order = np.random.default_rng([seed, 1]).permutation(len(groups))  # not the draw that made the split
    return np.sort(order[np.unique(groups[order], return_index=True)[1]])


def _mean_over_batches(xs: Layers, ys: Layers, settings: Settings, batches: Sequence[Tensor]) -> Measured:
    n = row_count(xs)
    parts: list[Measured] = []
    tested: Tensor | None = None
    for index, rows in enumerate(batches):
        part = measure(
            *_rows(xs, ys, rows), replace(settings, seed=settings.seed + index, groups=None, batches=None)
        )
        if part.test and part.test.permuted is not None:
            # Permuting within every batch gives the null distribution of their mean.
            share = torch.cat([part.test.statistic[None], part.test.permuted]) * len(rows) / n
            tested = share if tested is None else tested + share
        parts.append(Measured(part.values * len(rows) / n, part.shuffled * len(rows) / n, part.estimate))
    estimates = [part.estimate for part in parts if part.estimate]
    return Measured(
        torch.stack([part.values for part in parts]).sum(dim=0),
        torch.stack([part.shuffled for part in parts]).sum(dim=0),
        stats.mean_of_batches(estimates) if len(estimates) == len(parts) else None,
        None if tested is None else stats.IndependenceTest.from_permutations(tested[0], tested[1:]),
    )


def _rows(xs: Layers, ys: Layers, rows: Tensor | np.ndarray) -> tuple[Layers, Layers]:
    left = {name: values[rows] for name, values in xs.items()}
    return left, left if ys is xs else {name: values[rows] for name, values in ys.items()}
