"""Each column against all the others, for all d columns in O(n²d).

Without column c, the squared distance between two rows is the full one minus (z_ic − z_jc)².
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from dcorlab.base.errors import InputError
from dcorlab.stats import _gpu
from dcorlab.stats._samples import UNBIASED_ROWS, Sample, Standardized, standardize, to_unit_size
from dcorlab.stats._sweep import correlations, covariances, normalize, safe_sqrt
from dcorlab.stats._tiles import Cloud, blocks, u_centring, upper_triangle


def dimension_dependence(z: Sample, *, tile: int | None = None) -> Tensor:
    """The unbiased R² of each column of `z` against all its other columns, as [d]. Constant columns get 0."""
    sample = standardize_columns(z)
    (points,) = sample.points
    with torch.autocast(points.device.type, enabled=False):
        swept = sweep_columns(points, tile)
        values = normalize(*swept.centred).clone()
        for column in swept.unreliable:
            values[column] = correlations(covariances(split_off(points, column)))[0, 1]
    return sample.result(values)


def standardize_columns(z: Sample, min_rows: int = UNBIASED_ROWS) -> Standardized:
    sample = standardize({"z": z}, min_rows)
    if sample.points[0].shape[1] < 2:
        raise InputError("z has one column; it needs at least two.")
    return sample


def split_off(points: Tensor, column: int) -> list[Tensor]:
    rest = torch.cat([points[:, :column], points[:, column + 1 :]], dim=1)
    return [to_unit_size(part, "z")[0] for part in (points[:, column, None], rest)]


@dataclass(frozen=True)
class ColumnSweep:
    """With a for a column's own distances and b for the rest's."""

    centred: Tensor  # [3, d]: the U-centred Σab, Σaa and Σbb
    offsets: Tensor  # [2, n, d]: what U-centres a and b
    unreliable: list[int]  # columns whose sums cancelled; each needs an ordinary sweep of its own


def sweep_columns(points: Tensor, tile: int | None) -> ColumnSweep:
    n = len(points)
    # The rest's distances are close to the full ones, so one set of offsets serves every column.
    typical = Cloud(points.detach()).offsets.to(points.dtype)
    offsets = torch.stack([torch.zeros_like(typical), typical])[:, :, None]
    if _can_fuse(points):
        by_row = _gpu.kernels().column_sums(points, offsets, tile)
        products, row_sums = by_row[:, :3].sum(dim=0), by_row[:, 3:].transpose(0, 1)
    else:
        products, row_sums = _sums(points, typical, tile or _default_tile(points))

    centring = u_centring(row_sums.mT).mT
    centred = products - 2 * (centring[[0, 0, 1]] * row_sums[[1, 0, 1]]).sum(dim=1)
    # A column's own sums cancel if an outlier holds nearly all of them, and so do the rest's. Subtracting a
    # column from the full distance cancels if it holds most of the variance.
    precision = torch.finfo(points.dtype).eps
    cancelled = (centred[1:] <= precision**0.5 * products[1:]).any(dim=0)
    cancelled |= centred[2] <= (1000 * precision) ** 2 * n * typical.square().sum()
    variances = points.detach().var(dim=0)
    cancelled |= variances > variances.sum() / 2
    unreliable = (cancelled & points.any(dim=0)).nonzero().flatten().tolist()
    return ColumnSweep(centred * ~cancelled, offsets + centring.detach(), unreliable)


def column_row_products(points: Tensor, offsets: Tensor, tile: int | None) -> Tensor:
    """Each row's share of the U-centred Σab, Σaa and Σbb, as float64 [n, 3, d]."""
    n, d = points.shape
    offsets = offsets.to(points.dtype)
    if _can_fuse(points):
        return _gpu.kernels().column_sums(points, offsets, tile)[:, :3]
    products = points.new_zeros(n, 3, d, dtype=torch.float64)
    for rows, columns in upper_triangle(n, tile or _default_tile(points)):
        a, b = _distances(points[rows], points[columns])
        for distances, offset in zip((a, b), offsets, strict=True):
            distances.sub_(offset[rows, None]).sub_(offset[columns])
            if rows == columns:
                distances.diagonal().zero_()
        for index, entries in enumerate((a * b, a.square_(), b.square_())):
            products[rows, index] += entries.sum(dim=1)
            if rows != columns:
                products[columns, index] += entries.sum(dim=0)
    return products


def _sums(points: Tensor, typical: Tensor, tile: int) -> tuple[Tensor, Tensor]:
    """Σab, Σaa and Σbb as [3, d], and the row sums of a and b as [2, n, d]."""
    n, d = points.shape
    products = points.new_zeros(3, d, dtype=torch.float64)
    parts = [points[span] for span in blocks(n, tile)]
    row_sums = [points.new_zeros(2, len(part), d, dtype=torch.float64) for part in parts]
    for rows, columns in upper_triangle(n, tile):
        i, j = rows.start // tile, columns.start // tile
        arguments = (parts[i], parts[j], typical[rows, None] + typical[columns], i == j)
        # Recomputing each tile in the backward pass keeps n²d numbers out of memory.
        of_tile, along_rows, along_columns = (
            checkpoint(_tile_sums, *arguments, use_reentrant=False, preserve_rng_state=False)
            if points.requires_grad
            else _tile_sums(*arguments)
        )
        products = products.add(of_tile, alpha=1 if i == j else 2)
        row_sums[i] = row_sums[i] + along_rows
        if i != j:
            row_sums[j] = row_sums[j] + along_columns
    return products, torch.cat(row_sums, dim=1)


def _tile_sums(rows: Tensor, columns: Tensor, typical: Tensor, diagonal: bool) -> tuple[Tensor, ...]:
    if diagonal:
        typical = typical.clone().fill_diagonal_(0)
    a, b = _distances(rows, columns)
    b = b.sub_(typical[:, :, None])
    products = torch.stack([(first * second).sum(dim=(0, 1)) for first, second in ((a, b), (a, a), (b, b))])
    return products, torch.stack([a.sum(dim=1), b.sum(dim=1)]), torch.stack([a.sum(dim=0), b.sum(dim=0)])


def _distances(rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's own distances and the rest's, both [rows, columns, d]."""
    differences = rows[:, None] - columns
    squares = differences * differences
    full = squares.sum(dim=2, keepdim=True)
    if differences.requires_grad:
        return differences.abs(), safe_sqrt(full - squares)
    # A rounded sum of non-negative terms is at least each of them, so the root is real.
    return differences.abs_(), torch.sub(full, squares, out=squares).sqrt_()


def _can_fuse(points: Tensor) -> bool:
    wanted = _gpu.worth_fusing(points) and points.shape[1] >= 32 and not points.requires_grad
    return wanted and _gpu.agrees(_fused_and_plain, points.device)


def _fused_and_plain(device: torch.device) -> tuple[Tensor, Tensor]:
    (points,) = _gpu.trial_samples(1, device)
    offsets = points.new_ones(2, *points.shape)
    return _gpu.kernels().column_sums(points, offsets)[:, :3], column_row_products(points, offsets, None)


def _default_tile(points: Tensor) -> int:
    entries = 2**18 if points.device.type == "cpu" else 2**25
    return max(8, math.isqrt(entries // points.shape[1]))
