"""Each column against all the others, for all d columns in O(n²d).

Without column c, the squared distance between two rows is the full one minus (z_ic − z_jc)².
"""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from dcorlab.base.errors import InputError
from dcorlab.base.progress import progress_bar, reporting_to, steps, without_bars
from dcorlab.stats import _gpu
from dcorlab.stats._blocks import block_mean, over_blocks, shuffled_blocks
from dcorlab.stats._column_shares import LoneColumnTiles
from dcorlab.stats._columns import ColumnTiles
from dcorlab.stats._covariance import centre, sweep, without_each_group
from dcorlab.stats._groups import Groups
from dcorlab.stats._inputs import SampleSet, read_inputs
from dcorlab.stats._leave_one_out import Estimator, LeftOut, leaving_groups_out
from dcorlab.stats._metrics import Metrics
from dcorlab.stats._samples import UNBIASED_ROWS, Labels, Sample, to_unit_size
from dcorlab.stats._sweep import covariances, normalize


def dimension_dependence(
    z: Sample,
    *,
    groups: Labels = None,
    metric: Metrics = "euclidean",
    block: int | None = None,
    seed: int = 0,
    tile: int | None = None,
) -> Tensor:
    """dCor² of each column against all the other columns, as a differentiable [d]. Constant columns get 0.

    `z` is [n, d], with at least two columns. With `metric="cosine"` its rows are first scaled to length 1.
    The other arguments are those of `distance_correlation_sq`.

    Examples:
        >>> dimension_dependence([[1, 2], [2, 4], [4, 8], [8, 16], [9, 18]]).round(decimals=6).tolist()
        [1.0, 1.0]
    """
    inputs = read_columns(z, groups, metric)
    blocks = shuffled_blocks(inputs.groups, block, seed)
    found, _ = over_blocks(inputs, blocks, partial(_covariances, tile=tile))
    return inputs.result(_correlate(block_mean(found, blocks)))


def read_columns(z: Sample, groups: Labels, metric: Metrics, min_rows: int = UNBIASED_ROWS) -> SampleSet:
    inputs = read_inputs({"z": z}, groups, metric, min_rows)
    inputs.refuse_precomputed("The dependence between dimensions")
    if inputs.samples[0].width < 2:
        raise InputError("z has one column; it needs at least two.")
    return inputs


def column_estimator(tile: int | None) -> Estimator:
    return Estimator(
        covariances=partial(_covariances, tile=tile),
        leaving_out=partial(_leaving_groups_out, tile=tile),
        correlate=_correlate,
        select=lambda values: values[..., 0, 1],
        is_small=False,
    )


def _correlate(v: Tensor) -> Tensor:
    return normalize(v[..., 0, 1], v[..., 0, 0], v[..., 1, 1])


def _covariances(points: list[Tensor], groups: Groups, tile: int | None) -> Tensor:
    swept = _sweep_columns(points[0], groups, tile)
    covariance = swept.covariance.clone()
    with without_bars():
        for column in swept.unreliable:
            sides, scales = _split_off(points[0], column)
            covariance[column] = covariances(sides, groups) * scales
    return covariance


def _leaving_groups_out(points: list[Tensor], groups: Groups, tile: int | None) -> LeftOut:
    with torch.autocast(groups.device.type, enabled=False), progress_bar("Dimensions") as advance:
        first, second = steps(advance, [1, 0 if groups.codes is None else 1.5])
        with reporting_to(first):
            tiles, covariance, row_sums, unreliable = _sweep_columns(
                points[0], groups, tile, with_shares=True
            )
        centre(tiles, row_sums)
        with reporting_to(second):
            remaining, at_independence = without_each_group(tiles)
        remaining.mul_(covariance != 0)
        for column in unreliable:
            sides, scales = _split_off(points[0], column)
            alone = leaving_groups_out(sides, groups)
            covariance[column], remaining[:, column] = alone.covariance * scales, alone.remaining * scales
    return LeftOut(covariance, remaining, at_independence)


def _split_off(points: Tensor, column: int) -> tuple[list[Tensor], Tensor]:
    """A column and the rest, each at unit size, and the [2, 2] that undoes this in their covariances."""
    rest = torch.cat([points[:, :column], points[:, column + 1 :]], dim=1)
    sides, sizes = zip(*(to_unit_size(part, "z") for part in (points[:, column, None], rest)), strict=True)
    scales = points.new_tensor(sizes, dtype=torch.float64)
    return list(sides), scales.outer(scales)


class _ColumnSweep(NamedTuple):
    tiles: ColumnTiles
    covariance: Tensor  # [d, 2, 2], of a column's own distances and the rest's
    row_sums: Tensor
    unreliable: list[int]  # columns whose sums cancelled; each needs an ordinary sweep of its own


def _sweep_columns(
    points: Tensor, groups: Groups, tile: int | None, with_shares: bool = False
) -> _ColumnSweep:
    with torch.autocast(points.device.type, enabled=False):
        fuse = _gpu.worth_fusing(points, groups) and _gpu.agrees("column_trial", points.device)
        plain = LoneColumnTiles if with_shares and groups.codes is None else ColumnTiles
        tiles = (_gpu.fused().FusedColumnTiles if fuse else plain)(points, groups, tile)
        covariance, products, row_sums = sweep(tiles, [points])
    # A column's own sums cancel if an outlier holds nearly all of them, and so do the rest's. Subtracting a
    # column from the full distance cancels if it holds most of the variance.
    precision = torch.finfo(points.dtype).eps
    cancelled = (covariance <= precision**0.5 * products).diagonal(dim1=1, dim2=2).any(dim=1)
    cancelled |= covariance[:, 1, 1] <= (1000 * precision) ** 2 * tiles.offsets()[0, 1].square().mean()
    variances = points.detach().var(dim=0)
    cancelled |= variances > variances.sum() / 2
    unreliable = (cancelled & points.any(dim=0)).nonzero().flatten().tolist()
    return _ColumnSweep(tiles, covariance * ~cancelled[:, None, None], row_sums, unreliable)
