"""Distances between the rows of whole samples, from Gram products in plain torch."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import torch
from torch import Tensor

from dcorlab.stats._groups import Groups, Strip
from dcorlab.stats._metrics import Distances
from dcorlab.stats._tiles import Tiles, float32_products_are_rounded, products_by_pairs, u_centring

# What stands in for the distance: itself, its square (linear CKA), or one minus a Gaussian (RBF CKA).
Kernel: TypeAlias = Literal["dcor", "cka_linear", "cka_rbf"]
Rows: TypeAlias = slice | Tensor

_ANCHORS = 32
CPU_TILE = 512
_MEDIAN_BINS = 4096


class Cloud:
    """One standardized sample, in the type that its Gram products need."""

    def __init__(
        self,
        points: Tensor,
        kernel: Kernel = "dcor",
        codes: Tensor | None = None,
        offsets: Tensor | None = None,
    ) -> None:
        self.kernel, self.delicate = kernel, True
        self.hold(points.double() if float32_products_are_rounded(points.device) else points)
        if offsets is not None:
            self.offsets = offsets
            return
        anchors, apart = anchors_of(len(points), points.device, codes)
        pilot = self.squared_distances(slice(None), anchors)
        # Whether float32 products would lose digits that count, as opposed to being switched off.
        self.delicate = points.dtype == torch.float64 or float32_is_too_coarse(
            pilot, self.norms, anchors, apart
        )
        if self.delicate and self.points.dtype != torch.float64:
            self.hold(points.double())
            pilot = self.squared_distances(slice(None), anchors)
        self.offsets = _offsets_from_pilot(self.apply_kernel(pilot), anchors, apart)

    def hold(self, points: Tensor) -> None:
        self.points = points
        self.norms = points.square().sum(dim=1)

    def squared_distances(self, rows: Rows, columns: Rows, out: Tensor | None = None) -> Tensor:
        squares = torch.add(take(self.norms, rows)[:, None], take(self.norms, columns), out=out)
        return squares.addmm_(take(self.points, rows), take(self.points, columns).T, alpha=-2).clamp_min_(0)

    def apply_kernel(self, squares: Tensor) -> Tensor:
        return apply_kernel(squares, self.kernel)

    def fill(self, tile: Tensor, rows: Rows, columns: Rows) -> None:
        """Write the offset entries to `tile`, which may be of a narrower type."""
        squares = self.squared_distances(rows, columns, tile if tile.dtype == self.points.dtype else None)
        entries = self.apply_kernel(squares).sub_(take(self.offsets, rows)[:, None])
        torch.sub(entries, take(self.offsets, columns), out=tile)

    def slope(self, entries: Tensor) -> Tensor:
        """The gradient of entry (i, j) with respect to x_i, as a multiple of x_i − x_j. In place."""
        if self.kernel == "dcor":
            return entries.reciprocal_().nan_to_num_(posinf=0)
        return entries.neg_().add_(1) if self.kernel == "cka_rbf" else entries.fill_(2)


class DistanceCloud(Cloud):
    """A sample whose distances are given. They are looked up, and its norms are 0: no digits are lost."""

    def hold(self, points: Tensor) -> None:
        self.points = points.as_subclass(Tensor)
        self.norms = self.points.new_zeros(len(points))

    def squared_distances(self, rows: Rows, columns: Rows, out: Tensor | None = None) -> Tensor:
        return torch.square(take(self.points, rows)[:, columns], out=out)


def cloud_of(points: Tensor, kernel: Kernel = "dcor", codes: Tensor | None = None) -> Cloud:
    return (DistanceCloud if isinstance(points, Distances) else Cloud)(points.detach(), kernel, codes)


class CloudTiles(Tiles):
    """Several samples in one channel."""

    def __init__(self, clouds: list[Cloud], groups: Groups, dtype: torch.dtype, size: int | None) -> None:
        if size is None:
            size = CPU_TILE if groups.device.type == "cpu" else accelerator_tile(len(clouds), 2**27)
        super().__init__(groups, dtype, size, len(clouds), 1)
        self.clouds = clouds

    def offsets(self) -> Tensor:
        return torch.stack([cloud.offsets.double() for cloud in self.clouds])[None]

    def shift(self, change: Tensor) -> None:
        for cloud, row in zip(self.clouds, change[0], strict=True):
            cloud.offsets = (cloud.offsets + row).to(cloud.offsets.dtype)

    def stack(self, rows: Rows, columns: Rows) -> Tensor:
        stack = self._blank(_length(rows), _length(columns))
        for cloud, tile in zip(self.clouds, stack[..., 0], strict=True):
            cloud.fill(tile, rows, columns)
        return stack

    def row_products(self, first: Tensor, second: Tensor) -> Tensor:
        if first.stride(2) > first.stride(1):  # transposed, which a batched product reads very slowly
            if self.samples <= 3:
                return products_by_pairs(first, second, 1)
            first, second = (
                (_contiguous(first),) * 2 if first is second else map(_contiguous, (first, second))
            )
        return torch.bmm(first[..., 0].transpose(0, 1), second[..., 0].permute(1, 2, 0))[:, None]

    def partial_products(self, first: Tensor, second: Tensor) -> Tensor:
        # Longer float32 sums would lose digits, and a GPU needs the rows to work on in parallel.
        shape = self.samples, first.shape[1] // math.gcd(first.shape[1], 8 if first.is_cpu else 1), -1, 1
        return self.row_products(first.reshape(shape), second.reshape(shape))

    def mix(self, mixtures: Tensor, stack: Tensor) -> Tensor:
        return torch.tensordot(mixtures[0], stack, dims=1)

    def moving(self, gradients: Sequence[Tensor | None]) -> list[int]:
        return [index for index, gradient in enumerate(gradients) if gradient is not None]

    def pull(self, gradients: Sequence[Tensor | None], by_entry: Tensor, rows: Strip, columns: Strip) -> None:
        """Adds Σ_j weight_ij (x_i − x_j) for each of the tile's rows and columns."""
        moving = [(cloud, g) for cloud, g in zip(self.clouds, gradients, strict=True) if g is not None]
        for (cloud, gradient), tile in zip(moving, by_entry[..., 0], strict=True):
            entries = cloud.apply_kernel(cloud.squared_distances(rows.rows, columns.rows))
            weights = cloud.slope(entries).mul_(tile)
            x, others = take(cloud.points, rows.rows), take(cloud.points, columns.rows)
            gradient[rows.rows] += (weights.sum(dim=1)[:, None] * x).addmm_(weights, others, alpha=-1)
            if rows is not columns:
                gradient[columns.rows] += (weights.sum(dim=0)[:, None] * others).addmm_(
                    weights.T, x, alpha=-1
                )


def apply_kernel(squares: Tensor, kernel: Kernel) -> Tensor:
    """In place."""
    if kernel == "dcor":
        return squares.sqrt_()
    return squares.mul_(-0.5).expm1_().neg_() if kernel == "cka_rbf" else squares


def anchors_of(n: int, device: torch.device, codes: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """A few rows, each of another group, and whether each of the n rows is of another group than they."""
    members = rows = torch.arange(n, device=device)
    if codes is not None:
        distinct, rows = codes.unique(return_inverse=True)
        members = torch.zeros_like(distinct).scatter_reduce_(0, rows, members, "amax")
    count = min(len(members), _ANCHORS)
    anchors = members[torch.arange(count, device=device) * len(members) // count]
    return anchors, rows[:, None] != rows[anchors]


def float32_is_too_coarse(pilot: Tensor, norms: Tensor, anchors: Tensor, apart: Tensor) -> bool:
    """Whether many pairs are far closer to each other than to the origin, or a few rows dwarf the rest.

    That is so for repeated rows, tight clusters, one or two dimensions, and outliers.
    """
    close = (pilot < 1e-3 * (norms[:, None] + norms[anchors])) & apart
    return bool((close.sum() > 1e-3 * close.numel()) | (norms.max() > 1e4 * norms.median()))


def take(values: Tensor, rows: Rows) -> Tensor:
    return values[rows] if isinstance(rows, slice) else values.index_select(0, rows)


def accelerator_tile(samples: int, entries: int) -> int:
    """The largest tile, in steps of 256, whose stack holds at most `entries`."""
    return min(8192, max(256, math.isqrt(entries // samples) // 256 * 256))


def median_distance(points: Tensor, groups: Groups) -> Tensor:
    """Over pairs of unequal rows from different groups, weighted as in the statistics. Differentiable."""
    cloud, codes, weights = cloud_of(points), groups.of_rows, groups.weights
    squares = cloud.squared_distances(slice(None), slice(None))
    rounding = 64 * torch.finfo(squares.dtype).eps * (cloud.norms[:, None] + cloud.norms)
    first, second = ((squares > rounding) & (codes[:, None] != codes)).triu_(1).nonzero(as_tuple=True)
    if not len(first):
        return cloud.norms.new_ones(()).to(points.dtype)
    middle = _middle_two(squares[first, second], weights[first] * weights[second])
    if isinstance(points, Distances):
        return points.as_subclass(Tensor)[first[middle], second[middle]].mean()
    return (points[first[middle]] - points[second[middle]]).norm(dim=1).mean()


def _middle_two(values: Tensor, weights: Tensor) -> Tensor:
    """Where the lower and upper weighted medians are. A histogram narrows down what must be sorted."""
    bins = (values * ((_MEDIAN_BINS - 1) / values.max())).long()
    below = bins.bincount(weights).cumsum(dim=0)
    halves = below[-1] / 2 * below.new_tensor([1 - 1e-10, 1 + 1e-10])
    lowest, highest = torch.searchsorted(below, halves)
    near = ((bins >= lowest) & (bins <= highest)).nonzero().flatten()
    near = near[values[near].argsort()]
    reached = weights[near].cumsum(dim=0)
    return near[torch.searchsorted(reached + below[highest] - reached[-1], halves).clamp(max=len(near) - 1)]


def _contiguous(stack: Tensor) -> Tensor:
    """One sample at a time, because torch has a blocked transpose for matrices only."""
    copy = stack.new_empty(stack.shape)
    for tile, target in zip(stack[..., 0], copy[..., 0], strict=True):
        target.copy_(tile)
    return copy


def _length(rows: Rows) -> int:
    return rows.stop - rows.start if isinstance(rows, slice) else len(rows)


def _offsets_from_pilot(pilot: Tensor, anchors: Tensor, apart: Tensor) -> Tensor:
    """Estimate the U-centring offsets from every row's distances to the anchors of other groups."""
    if len(anchors) < 3:
        return pilot.new_zeros(len(pilot))
    of_anchors = u_centring(pilot[anchors].fill_diagonal_(0).sum(dim=1))
    return ((pilot - of_anchors) * apart).sum(dim=1) / apart.sum(dim=1)
