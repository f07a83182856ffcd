"""Every pair of samples' distance covariance in one pass, with no n×n matrix."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dcorlab.stats import _gpu
from dcorlab.stats._clouds import CloudTiles, DistanceCloud, Kernel, cloud_of
from dcorlab.stats._covariance import Swept, centre, sweep
from dcorlab.stats._groups import Groups
from dcorlab.stats._lines import LineTiles, are_long_lines
from dcorlab.stats._one_tile import one_tile_shares

# Below this, a sample's share that z leaves is rounding error.
_NOTHING_LEFT = {torch.float32: 2e-6, torch.float64: 1e-13}


def covariances(
    points: Sequence[Tensor],
    groups: Groups,
    *,
    unbiased: bool = True,
    kernel: Kernel = "dcor",
    tile: int | None = None,
) -> Tensor:
    """V for every pair of standardized samples, as a differentiable float64 [samples, samples]."""
    with torch.autocast(groups.device.type, enabled=False):
        if unbiased and tile is None and (shares := one_tile_shares(points, groups, kernel)) is not None:
            return shares.sum(dim=0) / (groups.n * (groups.n - 3))
        tiles = _fastest_tiles(points, groups, kernel, tile)
        return _beyond_rounding(sweep(tiles, points, unbiased), tiles)


@torch.no_grad()
def centred_tiles(
    points: Sequence[Tensor], groups: Groups, kernel: Kernel, tile: int | None = None
) -> tuple[Tensor, CloudTiles]:
    """The unbiased covariances, and tiles of the centred matrices that they are inner products of."""
    with torch.autocast(groups.device.type, enabled=False):
        tiles = _fastest_tiles(points, groups, kernel, tile)
        swept = sweep(tiles)
    covariance = _beyond_rounding(swept, tiles)
    centre(tiles, swept.row_sums)
    return covariance, tiles


def normalize(covariance: Tensor, x_variance: Tensor, y_variance: Tensor) -> Tensor:
    """V(x, y) / √(V(x, x) V(y, y)), or 0 where either has no variance."""
    defined = (x_variance > 0) & (y_variance > 0)
    spread = torch.where(defined, x_variance * y_variance, 1).sqrt()
    return torch.where(defined, covariance / spread, 0)


def correlations(covariance: Tensor) -> Tensor:
    variances = covariance.diagonal(dim1=-2, dim2=-1)
    symmetric = (covariance + covariance.mT) / 2  # a sum's rounding depends on where in memory it stands
    return normalize(symmetric, variances[..., :, None], variances[..., None, :])


def partial_from_correlations(
    xy: Tensor, xz: Tensor, yz: Tensor, semi: bool, precision: torch.dtype
) -> Tensor:
    """Partial distance correlation from three unbiased dCor², whose distances were made in `precision`."""
    left_of_x = 1 - xz.square()
    left_of_y = torch.ones_like(yz) if semi else 1 - yz.square()
    defined = torch.minimum(left_of_x, left_of_y) > _NOTHING_LEFT[precision]
    return torch.where(defined, (xy - xz * yz) / torch.where(defined, left_of_x * left_of_y, 1).sqrt(), 0)


def safe_sqrt(squares: Tensor) -> Tensor:
    """The square root, with gradient 0 instead of NaN at and below zero."""
    flat = squares <= 0
    return squares.masked_fill(flat, 1).sqrt().masked_fill(flat, 0)


def _beyond_rounding(swept: Swept, tiles: CloudTiles) -> Tensor:
    """Equidistant rows have no distance variance, but leave rounding error in its place."""
    covariance, offsets = swept.covariance[0], tiles.offsets()[0]
    precisions = offsets.new_tensor([torch.finfo(cloud.points.dtype).eps for cloud in tiles.clouds])
    from_distances = (8 * precisions) ** 2 * offsets.square().mean(dim=1)
    from_sums = 64 * torch.finfo(tiles.dtype).eps * swept.products[0].diagonal()
    varies = covariance.diagonal() > from_distances + from_sums
    return covariance * (varies[:, None] & varies)


def _fastest_tiles(points: Sequence[Tensor], groups: Groups, kernel: Kernel, tile: int | None) -> CloudTiles:
    if are_long_lines(points, groups, kernel):
        return LineTiles(points, groups, tile)
    clouds = [cloud_of(sample, kernel, groups.codes) for sample in points]
    wanted = all(_gpu.worth_fusing(sample, groups) for sample in points) and not any(
        cloud.delicate or isinstance(cloud, DistanceCloud) for cloud in clouds
    )
    if wanted and _gpu.agrees("cloud_trial", groups.device, 2 if len(points) == 2 else 3, kernel):
        return _gpu.fused().FusedTiles(clouds, groups, tile)
    return CloudTiles(clouds, groups, points[0].dtype, tile)
