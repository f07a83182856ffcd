"""Each statistic with its exact value without each row or group, from one more sweep."""

import torch
from torch import Tensor

from dcorlab.base.errors import InputError
from dcorlab.stats._clouds import Kernel, is_kernel
from dcorlab.stats._correlation import Measure, check_measure
from dcorlab.stats._covariance import Form, centre, without_each_group
from dcorlab.stats._dimensions import split_off, standardize_columns, sweep_columns
from dcorlab.stats._estimate import Estimate, VarianceModel
from dcorlab.stats._groups import Groups
from dcorlab.stats._mutual_knn import overlaps_leaving_one_out
from dcorlab.stats._repeats import warn_of_repeats
from dcorlab.stats._samples import UNBIASED_ROWS, Labels, Sample, Samples, standardize, standardize_lists
from dcorlab.stats._sweep import centred_tiles, correlations, normalize

INTERVAL_ROWS = UNBIASED_ROWS + 1


@torch.no_grad()
def estimate_similarity(
    xs: Samples,
    ys: Samples | None = None,
    measure: Measure = "dcor",
    *,
    k: int = 10,
    groups: Labels = None,
    tile: int | None = None,
) -> Estimate:
    """`similarity_matrix`, whose arguments it takes, as an `Estimate` of shape [len(xs), len(ys)].

    >>> x = torch.linspace(-1, 1, 50)
    >>> low, high = estimate_similarity([x], [x.square(), x.sin()]).interval()
    >>> bool(high[0, 0] < low[0, 1])
    True
    """
    check_measure(measure)
    if not is_kernel(measure) and measure != "mutual_knn":
        raise InputError(
            f"{measure} has no interval. Read it beside shuffled_similarity, or use similarity_test."
        )
    samples, left, right = standardize_lists(xs, ys, INTERVAL_ROWS, groups)
    warn_of_repeats(samples.points, groups)
    if is_kernel(measure):
        return _all_pairs(samples.points, samples.groups, measure, tile)[left][:, right]
    return Estimate(*overlaps_leaving_one_out(samples.points, samples.groups, left, right, k))


@torch.no_grad()
def estimate_correlation(
    x: Sample, y: Sample, z: Sample | None = None, semi: bool = False, *, groups: Labels = None
) -> Estimate:
    """The unbiased R² of x and y as a scalar `Estimate`; with `z`, their partial distance correlation.

    A partial interval above zero is no evidence of conditional dependence: test that with
    `independence_test(x, y, given=z)`.

    Args:
        x, y, z: [n] or [n, ...], with paired rows.
        semi: Remove z from x only.
        groups: [n] labels. The interval then leaves out a group at a time.

    >>> x = torch.linspace(-1, 1, 100)
    >>> bool(estimate_correlation(x, x.square()).interval().low > 0)
    True
    """
    samples = standardize({"x": x, "y": y} if z is None else {"x": x, "y": y, "z": z}, INTERVAL_ROWS, groups)
    warn_of_repeats(samples.points, groups)
    pairs = _all_pairs(samples.points, samples.groups, "dcor", None)
    return pairs[0, 1] if z is None else pairs.partial(0, 1, 2, semi)


@torch.no_grad()
def estimate_dimension_dependence(z: Sample, *, groups: Labels = None, tile: int | None = None) -> Estimate:
    """`dimension_dependence`, whose arguments it takes, as an `Estimate` of shape [d].

    >>> estimate_dimension_dependence(torch.randn(50, 3)).left_out.shape
    torch.Size([50, 3])
    """
    sample = standardize_columns(z, groups, INTERVAL_ROWS)
    warn_of_repeats(sample.points, groups)
    (points,) = sample.points
    tiles, covariance, row_sums, unreliable = sweep_columns(points, sample.groups, tile)
    centre(tiles, row_sums)
    with torch.autocast(points.device.type, enabled=False):
        remaining, at_independence = without_each_group(tiles)
    value, left_out = (
        normalize(v[..., 0, 1], v[..., 0, 0], v[..., 1, 1])
        for v in (covariance, remaining.mul_(covariance != 0))
    )
    for column in unreliable:
        alone = _all_pairs(split_off(points, column), sample.groups, "dcor", None)[0, 1]
        value[column], left_out[:, column] = alone.value, alone.left_out
    return Estimate(value, left_out, VarianceModel(at_independence[:, 0, 1], value), points.dtype)


@torch.no_grad()
def correlation_shares(xs: Samples, y: Sample, *, groups: Labels = None) -> Tensor:
    """Each row's part of the unbiased R² of each of `xs` with y, as float64 [n, len(xs)].

    A column sums to that R². The rows of a group share its part equally.

    >>> x = torch.linspace(-1, 1, 50)
    >>> round(correlation_shares([x], 2 * x).sum().item(), 4)
    1.0
    """
    samples, left, (right,) = standardize_lists(xs, [y], groups=groups)
    grouping = samples.groups
    covariance, tiles = centred_tiles(samples.points, grouping, "dcor")
    with torch.autocast(grouping.device.type, enabled=False):
        shares, _ = tiles.shares(Form.unbiased(grouping.count).table)
    of_groups = normalize(shares[:, 0, left, right], covariance.diagonal()[left], covariance[right, right])
    return of_groups[grouping.of_rows] * grouping.weights[:, None]


def _all_pairs(points: list[Tensor], groups: Groups, kernel: Kernel, tile: int | None) -> Estimate:
    covariance, tiles = centred_tiles(points, groups, kernel, tile)
    with torch.autocast(groups.device.type, enabled=False):
        remaining, at_independence = without_each_group(tiles)
    value, left_out = correlations(covariance), correlations(remaining[:, 0].mul_(covariance != 0))
    return Estimate(value, left_out, VarianceModel(at_independence[0], value), points[0].dtype)
