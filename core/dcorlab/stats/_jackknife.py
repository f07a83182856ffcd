"""Exact leave-one-out values of each statistic, from one more sweep."""

import torch
from torch import Tensor

from dcorlab.stats._correlation import Measure, check_measure
from dcorlab.stats._dimensions import (
    column_row_products,
    split_off,
    standardize_columns,
    sweep_columns,
)
from dcorlab.stats._estimate import Estimate, VarianceModel
from dcorlab.stats._mutual_knn import overlaps_leaving_one_out
from dcorlab.stats._samples import UNBIASED_ROWS, Sample, Samples, standardize, standardize_groups
from dcorlab.stats._sweep import centred_tiles, correlations, normalize, row_products
from dcorlab.stats._tiles import Kernel

INTERVAL_ROWS = UNBIASED_ROWS + 1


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
    for column in swept.unreliable:
        alone = _all_pairs(split_off(points, column), "dcor", None)[0, 1]
        value[column], left_out[:, column] = alone.value, alone.left_out
    return _of_correlation(value, left_out, points.dtype)


def _all_pairs(points: list[Tensor], kernel: Kernel, tile: int | None) -> Estimate:
    covariance, tiles = centred_tiles(points, kernel, tile)
    left_out = correlations(_without_each_row(row_products(tiles), covariance != 0))
    return _of_correlation(correlations(covariance), left_out, tiles.dtype)


def _of_correlation(value: Tensor, left_out: Tensor, precision: torch.dtype) -> Estimate:
    n = len(left_out)
    # The exact variance of the unbiased R² over all permutations of one sample's rows.
    at_independence = torch.full_like(value, 2 / (n * (n - 3)))
    return Estimate(value, left_out, VarianceModel(at_independence, value), precision)


def _without_each_row(products: Tensor, defined: Tensor) -> Tensor:
    """(n−1)(n−4) V without row i is Σ_j p_j − 2 p_i (n−2)/(n−3), for the U-centred row products p."""
    n = len(products)
    total = products.sum(dim=0)
    remaining = products.mul_(-2 * (n - 2) / (n - 3)).add_(total)
    # If one row held all the variance, only rounding error is left without it.
    return remaining.mul_(defined & (remaining.abs() > 1e-6 * total.abs()))
