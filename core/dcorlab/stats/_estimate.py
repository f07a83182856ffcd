"""Statistics that carry their own uncertainty, from exact leave-one-out values."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import torch
from scipy.special import stdtrit
from torch import Tensor

from dcorlab.errors import InputError
from dcorlab.stats._correlation import Measure, check_measure, partial_from_correlations
from dcorlab.stats._dimensions import (
    column_row_products,
    dominant_column,
    split_off,
    standardize_columns,
    sweep_columns,
)
from dcorlab.stats._mutual_knn import overlaps_leaving_one_out
from dcorlab.stats._samples import UNBIASED_ROWS, Sample, Samples, standardize, standardize_groups
from dcorlab.stats._sweep import centred_tiles, correlations, normalize, row_products
from dcorlab.stats._tiles import Kernel

INTERVAL_ROWS = UNBIASED_ROWS + 1


class Interval(NamedTuple):
    low: Tensor
    high: Tensor


@dataclass(frozen=True, eq=False)
class Estimate:
    """A statistic of any shape, and what it would be without each of the n rows. All float64.

    Index it like a tensor. Subtract two that were computed on the same rows for their paired difference.
    """

    value: Tensor
    left_out: Tensor = field(repr=False)  # [n, *value.shape]
    _precision: torch.dtype = field(default=torch.float64, repr=False)

    @property
    def n(self) -> int:
        return len(self.left_out)

    @property
    def influence(self) -> Tensor:
        """[n, ...]: how far each row raises the value."""
        return self.value - self.left_out

    @property
    def standard_error(self) -> Tensor:
        return ((self.n - 1) * self.left_out.var(dim=0, correction=0)).sqrt()

    def interval(self, level: float = 0.95) -> Interval:
        if not 0 < level < 1:
            raise InputError(f"level is {level}; it must lie between 0 and 1, such as 0.95.")
        reach = stdtrit(self.n - 1, (1 + level) / 2) * self.standard_error
        return Interval(self.value - reach, self.value + reach)

    def partial(self, x: int, y: int, z: int, semi: bool = False) -> Self:
        """Partial distance correlation of samples x and y given z, from `estimate_similarity(samples)`."""
        value, left_out = (
            partial_from_correlations(r[..., x, y], r[..., x, z], r[..., y, z], semi, self._precision)
            for r in (self.value, self.left_out)
        )
        return replace(self, value=value, left_out=left_out)

    def mean(self) -> Self:
        return replace(self, value=self.value.mean(), left_out=self.left_out.reshape(self.n, -1).mean(dim=1))

    def __getitem__(self, index: Any) -> Self:
        cells = torch.arange(self.value.numel(), device=self.value.device).view(self.value.shape)[index]
        return replace(self, value=self.value[index], left_out=self.left_out.reshape(self.n, -1)[:, cells])

    def __sub__(self, other: Self) -> Self:
        if other.n != self.n:
            raise InputError(
                f"A paired difference needs the same rows, but these have {self.n} and {other.n}."
            )
        left_out = (self.left_out.movedim(0, -1) - other.left_out.movedim(0, -1)).movedim(-1, 0)
        return replace(self, value=self.value - other.value, left_out=left_out)


@torch.no_grad()
def estimate_similarity(
    xs: Samples, ys: Samples | None = None, measure: Measure = "dcor", *, k: int = 10, tile: int | None = None
) -> Estimate:
    """`similarity_matrix` with its uncertainty."""
    check_measure(measure)
    samples, left, right = standardize_groups(xs, ys, INTERVAL_ROWS)
    if measure == "mutual_knn":
        return Estimate(*overlaps_leaving_one_out(samples.points, left, right, k))
    return _all_pairs(samples.points, measure, tile)[left][:, right]


@torch.no_grad()
def estimate_correlation(x: Sample, y: Sample, z: Sample | None = None, semi: bool = False) -> Estimate:
    """The unbiased R² of x and y with its uncertainty; with `z`, their partial distance correlation."""
    named = {"x": x, "y": y} if z is None else {"x": x, "y": y, "z": z}
    pairs = _all_pairs(standardize(named, INTERVAL_ROWS).points, "dcor", None)
    return pairs[0, 1] if z is None else pairs.partial(0, 1, 2, semi)


@torch.no_grad()
def estimate_dimension_dependence(z: Sample, *, tile: int | None = None) -> Estimate:
    """`dimension_dependence` with its uncertainty."""
    (points,) = standardize_columns(z, INTERVAL_ROWS).points
    with torch.autocast(points.device.type, enabled=False):
        swept = sweep_columns(points, tile)
        products = column_row_products(points, swept.offsets, tile)
    value = normalize(*swept.centred)
    left_out = normalize(*_without_each_row(products, swept.centred != 0).unbind(dim=1))
    if (column := dominant_column(points)) is not None:
        alone = _all_pairs(split_off(points, column), "dcor", None)[0, 1]
        value[column], left_out[:, column] = alone.value, alone.left_out
    return Estimate(value, left_out, points.dtype)


def _all_pairs(points: list[Tensor], kernel: Kernel, tile: int | None) -> Estimate:
    covariance, tiles = centred_tiles(points, kernel, tile)
    left_out = correlations(_without_each_row(row_products(tiles), covariance != 0))
    return Estimate(correlations(covariance), left_out, tiles.dtype)


def _without_each_row(products: Tensor, defined: Tensor) -> Tensor:
    """(n−1)(n−4) V without row i is Σ_j p_j − 2 p_i (n−2)/(n−3), for the U-centred row products p."""
    n = len(products)
    total = products.sum(dim=0)
    remaining = products.mul_(-2 * (n - 2) / (n - 3)).add_(total)
    # If one row held all the variance, only rounding error is left without it.
    return remaining.mul_(defined & (remaining.abs() > 1e-6 * total.abs()))
