"""Tiles of the samples' n×n distance matrices, made on demand in plain torch.

Every statistic here is unchanged when f_i + f_j is subtracted from entry (i, j), whatever f is. With f
near each row's share of the typical distance the entries are small, so their sums do not cancel.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

import torch
from torch import Tensor

from dcorlab.base.errors import InputError

# What stands in for the distance: itself, its square (linear CKA), or one minus a Gaussian (RBF CKA).
Kernel: TypeAlias = Literal["dcor", "cka_linear", "cka_rbf"]

_ANCHORS = 32
_CPU_TILE = 512


class Cloud:
    """One standardized sample, in the type that its Gram products need."""

    def __init__(self, points: Tensor, kernel: Kernel = "dcor") -> None:
        self.kernel = kernel
        self.hold(points.double() if _float32_products_are_rounded(points.device) else points)
        n = len(points)
        anchors = torch.arange(min(n, _ANCHORS), device=points.device) * n // min(n, _ANCHORS)
        pilot = self.squared_distances(slice(None), anchors)
        if self.points.dtype != torch.float64 and self._float32_is_too_coarse(pilot, anchors):
            self.hold(points.double())
            pilot = self.squared_distances(slice(None), anchors)
        self.offsets = _offsets_from_pilot(self.apply_kernel(pilot), anchors)

    def hold(self, points: Tensor) -> None:
        self.points = points
        self.norms = points.square().sum(dim=1)

    def squared_distances(self, rows: slice, columns: slice | Tensor, out: Tensor | None = None) -> Tensor:
        squares = torch.add(self.norms[rows, None], self.norms[columns], out=out)
        return squares.addmm_(self.points[rows], self.points[columns].T, alpha=-2).clamp_min_(0)

    def apply_kernel(self, squares: Tensor) -> Tensor:
        """In place."""
        if self.kernel == "dcor":
            return squares.sqrt_()
        return squares.mul_(-0.5).expm1_().neg_() if self.kernel == "cka_rbf" else squares

    def fill(self, tile: Tensor, rows: slice, columns: slice) -> None:
        """Write the offset entries to `tile`, which may be of a narrower type."""
        squares = self.squared_distances(rows, columns, tile if tile.dtype == self.points.dtype else None)
        torch.sub(self.apply_kernel(squares).sub_(self.offsets[rows, None]), self.offsets[columns], out=tile)

    def slope(self, entries: Tensor) -> Tensor:
        """The gradient of entry (i, j) with respect to x_i, as a multiple of x_i − x_j."""
        if self.kernel == "dcor":
            return torch.where(entries > 0, entries.reciprocal(), 0)
        return 1 - entries if self.kernel == "cka_rbf" else torch.full_like(entries, 2)

    def _float32_is_too_coarse(self, pilot: Tensor, anchors: Tensor) -> bool:
        """Whether many pairs are far closer to each other than to the origin, or a few rows dwarf the rest.

        That is so for repeated rows, tight clusters, one or two dimensions, and outliers.
        """
        close = pilot < 1e-3 * (self.norms[:, None] + self.norms[anchors])
        close[anchors, torch.arange(len(anchors), device=anchors.device)] = False
        crowded = close.sum() > 1e-3 * close.numel()
        return bool(crowded | (self.norms.max() > 1e4 * self.norms.median()))


class Tiles:
    """The offset distance tiles of several samples, stacked. The diagonal is zero."""

    def __init__(self, clouds: Sequence[Cloud], dtype: torch.dtype, size: int | None = None) -> None:
        self.clouds = clouds
        self.dtype = dtype
        self.n = len(clouds[0].points)
        self.device = clouds[0].points.device
        self.size = min(self.n, size or self._default_size())
        self._buffer = torch.empty(len(clouds) * self.size**2, dtype=dtype, device=self.device)

    def _default_size(self) -> int:
        return _CPU_TILE if self.device.type == "cpu" else accelerator_tile(len(self.clouds), 2**27)

    def __iter__(self) -> Iterator[tuple[slice, slice]]:
        return upper_triangle(self.n, self.size)

    def offsets(self) -> Tensor:
        """[samples, n] float64."""
        return torch.stack([cloud.offsets.double() for cloud in self.clouds])

    def shift(self, change: Tensor) -> None:
        """Add `change` [samples, n] to the offsets."""
        for cloud, row in zip(self.clouds, change, strict=True):
            cloud.offsets = (cloud.offsets + row).to(cloud.offsets.dtype)

    def stack(self, rows: slice, columns: slice) -> Tensor:
        """[samples, rows, columns], valid until the next call."""
        stack = self._blank(rows, columns)
        for cloud, tile in zip(self.clouds, stack, strict=True):
            cloud.fill(tile, rows, columns)
        if rows == columns:
            stack.diagonal(dim1=1, dim2=2).zero_()
        return stack

    def sums(self, rows: slice, columns: slice) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's products [rows, samples, samples], the row sums and the column sums."""
        stack = self.stack(rows, columns)
        return _row_products(stack), stack.sum(dim=2), stack.sum(dim=1)

    def products(self, rows: slice, columns: slice) -> tuple[Tensor, Tensor | None]:
        """Each row's products and, off the diagonal, each column's."""
        stack = self.stack(rows, columns)
        if rows == columns:
            return _row_products(stack), None
        # One sample at a time, because torch has a blocked transpose for matrices only.
        mirrored = stack.new_empty(stack.mT.shape)
        for tile, target in zip(stack, mirrored, strict=True):
            target.copy_(tile.T)
        return _row_products(stack), _row_products(mirrored)

    def _blank(self, rows: slice, columns: slice) -> Tensor:
        shape = (len(self.clouds), rows.stop - rows.start, columns.stop - columns.start)
        return self._buffer[: math.prod(shape)].view(shape)


def blocks(n: int, size: int) -> list[slice]:
    if size < 1:
        raise InputError(f"tile is {size}; it must be at least 1.")
    return [slice(start, min(start + size, n)) for start in range(0, n, size)]


def upper_triangle(n: int, size: int) -> Iterator[tuple[slice, slice]]:
    spans = blocks(n, size)
    return ((rows, columns) for index, rows in enumerate(spans) for columns in spans[index:])


def accelerator_tile(samples: int, entries: int) -> int:
    """The largest tile, in steps of 256, whose stack holds at most `entries`."""
    return min(8192, max(256, math.isqrt(entries // samples) // 256 * 256))


def u_centring(row_sums: Tensor) -> Tensor:
    """The offsets [..., n] that bring every row's off-diagonal sum to zero."""
    n = row_sums.shape[-1]
    return (row_sums - row_sums.sum(dim=-1, keepdim=True) / (2 * (n - 1))) / (n - 2)


def _row_products(stack: Tensor) -> Tensor:
    by_row = stack.transpose(0, 1)
    return torch.bmm(by_row, by_row.mT)


def _offsets_from_pilot(pilot: Tensor, anchors: Tensor) -> Tensor:
    """Estimate the U-centring offsets from every row's distances to a few anchor rows."""
    if len(anchors) < 3:
        return pilot.new_zeros(len(pilot))
    of_anchors = u_centring(pilot[anchors].fill_diagonal_(0).sum(dim=1))
    return (pilot.mean(dim=1) - of_anchors.mean()).index_copy_(0, anchors, of_anchors)


def _float32_products_are_rounded(device: torch.device) -> bool:
    """Whether the program has traded float32 matmuls for TF32 or bfloat16, as training scripts often do."""
    backend = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    return backend.matmul.fp32_precision in ("tf32", "bf16")
