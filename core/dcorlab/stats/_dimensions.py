"""Each column against all the others, for all d columns in O(n²d).

Without column c, the squared distance between two rows is the full one minus (z_ic − z_jc)².
"""

from typing import NamedTuple

import torch
from torch import Tensor

from dcorlab.base.errors import InputError
from dcorlab.stats import _gpu
from dcorlab.stats._columns import ColumnTiles
from dcorlab.stats._covariance import sweep
from dcorlab.stats._groups import Groups
from dcorlab.stats._samples import UNBIASED_ROWS, Labels, Sample, Standardized, standardize, to_unit_size
from dcorlab.stats._sweep import correlations, covariances


def dimension_dependence(z: Sample, *, groups: Labels = None, tile: int | None = None) -> Tensor:
    """The unbiased R² of each column against all the other columns. Constant columns get 0.

    Args:
        z: [n, d], with at least two columns.
        groups: [n] labels; rows with one label are not taken as independent.
        tile: The side of the blocks that distances are made in. It changes memory, not the result.

    Returns:
        [d], differentiable.

    >>> dimension_dependence([[1, 2], [2, 4], [4, 8], [8, 16], [9, 18]]).round(decimals=6).tolist()
    [1.0, 1.0]
    """
    sample = standardize_columns(z, groups)
    (points,) = sample.points
    swept = sweep_columns(points, sample.groups, tile)
    values = correlations(swept.covariance)[:, 0, 1].clone()
    for column in swept.unreliable:
        values[column] = correlations(covariances(split_off(points, column), sample.groups))[0, 1]
    return sample.result(values)


def standardize_columns(z: Sample, groups: Labels, min_rows: int = UNBIASED_ROWS) -> Standardized:
    sample = standardize({"z": z}, min_rows, groups)
    if sample.points[0].shape[1] < 2:
        raise InputError("z has one column; it needs at least two.")
    return sample


def split_off(points: Tensor, column: int) -> list[Tensor]:
    rest = torch.cat([points[:, :column], points[:, column + 1 :]], dim=1)
    return [to_unit_size(part, "z")[0] for part in (points[:, column, None], rest)]


class ColumnSweep(NamedTuple):
    tiles: ColumnTiles
    covariance: Tensor  # [d, 2, 2], of a column's own distances and the rest's
    row_sums: Tensor
    unreliable: list[int]  # columns whose sums cancelled; each needs an ordinary sweep of its own


def sweep_columns(points: Tensor, groups: Groups, tile: int | None) -> ColumnSweep:
    with torch.autocast(points.device.type, enabled=False):
        fuse = _gpu.worth_fusing(points, groups) and _gpu.agrees("column_trial", points.device)
        tiles = (_gpu.fused().FusedColumnTiles if fuse else ColumnTiles)(points, groups, tile)
        covariance, products, row_sums = sweep(tiles, [points])
    # A column's own sums cancel if an outlier holds nearly all of them, and so do the rest's. Subtracting a
    # column from the full distance cancels if it holds most of the variance.
    precision = torch.finfo(points.dtype).eps
    cancelled = (covariance <= precision**0.5 * products).diagonal(dim1=1, dim2=2).any(dim=1)
    cancelled |= covariance[:, 1, 1] <= (1000 * precision) ** 2 * tiles.offsets()[0, 1].square().mean()
    variances = points.detach().var(dim=0)
    cancelled |= variances > variances.sum() / 2
    unreliable = (cancelled & points.any(dim=0)).nonzero().flatten().tolist()
    return ColumnSweep(tiles, covariance * ~cancelled[:, None, None], row_sums, unreliable)
