"""The tiled sweep: every pair of samples' distance covariance in one pass, with no n×n matrix."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from dcorlab.stats import _gpu
from dcorlab.stats._tiles import Cloud, Kernel, Tiles, u_centring

_BANDWIDTH_ROWS = 2048


def covariances(
    points: Sequence[Tensor], *, unbiased: bool = True, kernel: Kernel = "dcor", tile: int | None = None
) -> Tensor:
    """V for every pair of standardized samples, as a differentiable float64 [samples, samples]."""
    with torch.autocast(points[0].device.type, enabled=False):
        points = _at_unit_bandwidth(points, kernel)
        if torch.is_grad_enabled() and any(sample.requires_grad for sample in points):
            return _Covariances.apply(unbiased, kernel, tile, *points)
        return sweep(_fastest_tiles(points, kernel, tile), unbiased)


@torch.no_grad()
def centred_tiles(points: Sequence[Tensor], kernel: Kernel, tile: int | None = None) -> tuple[Tensor, Tiles]:
    """The unbiased covariances, and tiles of the U-centred matrices that they are inner products of."""
    with torch.autocast(points[0].device.type, enabled=False):
        tiles = _fastest_tiles(_at_unit_bandwidth(points, kernel), kernel, tile)
        return sweep(tiles, unbiased=True), tiles


def sweep(tiles: Tiles, unbiased: bool) -> Tensor:
    """Walk the upper triangle once. Afterwards the tiles are centred: U-centred, or double-centred."""
    n, count = tiles.n, len(tiles.clouds)
    products = torch.zeros(count, count, dtype=torch.float64, device=tiles.device)
    row_sums = torch.zeros(count, n, dtype=torch.float64, device=tiles.device)
    for rows, columns in tiles:
        row_products, along_rows, along_columns = tiles.sums(rows, columns)
        products.add_(row_products.sum(dim=0, dtype=torch.float64), alpha=1 if rows == columns else 2)
        row_sums[:, rows] += along_rows
        if rows != columns:
            row_sums[:, columns] += along_columns

    offsets = tiles.offsets()
    if unbiased:
        centring = u_centring(row_sums)
    else:  # the classical form includes the diagonal, where the offset distance is −2 f_i
        products += 4 * offsets @ offsets.T
        row_sums -= 2 * offsets
        centring = (row_sums - row_sums.mean(dim=1, keepdim=True) / 2) / n
    tiles.shift(centring)
    centred = products - 2 * centring @ row_sums.T
    centred = (centred + centred.T) / 2

    # Equidistant rows have no distance variance, but leave rounding error in its place.
    precisions = offsets.new_tensor([torch.finfo(cloud.points.dtype).eps for cloud in tiles.clouds])
    from_distances = (8 * precisions) ** 2 * n * offsets.square().sum(dim=1)
    from_sums = 64 * torch.finfo(tiles.dtype).eps * products.diagonal()
    varies = centred.diagonal() > from_distances + from_sums
    return centred * (varies[:, None] & varies) / _pair_count(n, unbiased)


def row_products(tiles: Tiles) -> Tensor:
    """Σ_j a_ij b_ij for every row i and pair of samples, as float64 [n, samples, samples]."""
    count = len(tiles.clouds)
    products = torch.zeros(tiles.n, count, count, dtype=torch.float64, device=tiles.device)
    with torch.autocast(tiles.device.type, enabled=False):
        for rows, columns in tiles:
            of_rows, of_columns = tiles.products(rows, columns)
            products[rows] += of_rows
            if of_columns is not None:
                products[columns] += of_columns
    return products


def normalize(covariance: Tensor, x_variance: Tensor, y_variance: Tensor) -> Tensor:
    """V(x, y) / √(V(x, x) V(y, y)), or 0 where either has no variance."""
    defined = (x_variance > 0) & (y_variance > 0)
    spread = torch.where(defined, x_variance * y_variance, 1).sqrt()
    return torch.where(defined, covariance / spread, 0)


def correlations(covariance: Tensor) -> Tensor:
    variances = covariance.diagonal(dim1=-2, dim2=-1)
    return normalize(covariance, variances[..., :, None], variances[..., None, :])


def safe_sqrt(squares: Tensor) -> Tensor:
    """The square root, with gradient 0 instead of NaN at and below zero."""
    positive = squares > 0
    return torch.where(positive, torch.where(positive, squares, 1).sqrt(), 0)


class _Covariances(torch.autograd.Function):
    """The backward pass is a second sweep, so gradients need no n×n matrix either."""

    @staticmethod
    def forward(ctx: Any, unbiased: bool, kernel: Kernel, tile: int | None, *points: Tensor) -> Tensor:
        tiles = Tiles([Cloud(sample.detach(), kernel) for sample in points], points[0].dtype, tile)
        ctx.clouds, ctx.dtype, ctx.size = tiles.clouds, tiles.dtype, tiles.size
        ctx.pairs = _pair_count(tiles.n, unbiased)
        return sweep(tiles, unbiased)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        # ∂V(a, b)/∂a_ij is the centred b_ij over the number of pairs, and x_i is in both (i, j) and (j, i).
        tiles = Tiles(ctx.clouds, ctx.dtype, ctx.size)
        mixtures = (2 * (upstream + upstream.T) / ctx.pairs).to(tiles.dtype)
        gradients = [
            torch.zeros_like(cloud.points) if needed else None
            for cloud, needed in zip(tiles.clouds, ctx.needs_input_grad[3:], strict=True)
        ]
        with torch.autocast(tiles.device.type, enabled=False):
            for rows, columns in tiles:
                centred = tiles.stack(rows, columns)
                for cloud, mixture, gradient in zip(tiles.clouds, mixtures, gradients, strict=True):
                    if gradient is not None:
                        _pull(gradient, cloud, torch.tensordot(mixture, centred, dims=1), rows, columns)
        return None, None, None, *(None if g is None else g.to(tiles.dtype) for g in gradients)


def _pull(gradient: Tensor, cloud: Cloud, by_entry: Tensor, rows: slice, columns: slice) -> None:
    """Add one tile's share of the gradient: Σ_j weight_ij (x_i − x_j) for each of its rows and columns."""
    weights = by_entry * cloud.slope(cloud.apply_kernel(cloud.squared_distances(rows, columns)))
    x = cloud.points
    gradient[rows] += weights.sum(dim=1)[:, None] * x[rows] - weights @ x[columns]
    if rows != columns:
        gradient[columns] += weights.sum(dim=0)[:, None] * x[columns] - weights.T @ x[rows]


def _pair_count(n: int, unbiased: bool) -> int:
    return n * (n - 3) if unbiased else n * n


def _fastest_tiles(points: Sequence[Tensor], kernel: Kernel, tile: int | None) -> Tiles:
    clouds = [Cloud(sample.detach(), kernel) for sample in points]
    if _gpu.worth_fusing(points[0]) and _gpu.agrees(_fused_and_plain, points[0].device, len(points), kernel):
        return _gpu.kernels().FusedTiles(clouds, tile)
    return Tiles(clouds, points[0].dtype, tile)


def _fused_and_plain(device: torch.device, count: int, kernel: Kernel) -> tuple[Tensor, Tensor]:
    samples = _gpu.trial_samples(count, device)
    fused = _gpu.kernels().FusedTiles([Cloud(sample, kernel) for sample in samples], 128)
    plain = Tiles([Cloud(sample, kernel) for sample in samples], torch.float32, 128)
    found, expected = (
        torch.cat([sweep(tiles, True)[None], row_products(tiles) / tiles.n]) for tiles in (fused, plain)
    )
    return found, expected


def _at_unit_bandwidth(points: Sequence[Tensor], kernel: Kernel) -> Sequence[Tensor]:
    return [sample / _median_distance(sample) for sample in points] if kernel == "cka_rbf" else points


def _median_distance(points: Tensor) -> Tensor:
    """Over pairs of unequal rows; of a fixed random subset, if there are many. Differentiable."""
    chosen = torch.randperm(len(points), generator=torch.Generator().manual_seed(0))[:_BANDWIDTH_ROWS]
    subset = points[chosen.to(points.device)]
    cloud = Cloud(subset.detach())
    squares = cloud.squared_distances(slice(None), slice(None))
    rounding = 64 * torch.finfo(squares.dtype).eps * (cloud.norms[:, None] + cloud.norms)
    first, second = (squares > rounding).triu_(1).nonzero(as_tuple=True)
    if not len(first):
        return points.new_ones(())
    apart = squares[first, second]
    middle = torch.stack([apart.kthvalue((len(apart) + side) // 2).indices for side in (1, 2)])
    return (subset[first[middle]] - subset[second[middle]]).norm(dim=1).mean()
