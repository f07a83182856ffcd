"""Distance matrices that are made a tile at a time, and the sums that the statistics need of them.

Every statistic here is unchanged when f_i + f_j is subtracted from entry (i, j), whatever f is. With these
offsets near each row's share of the typical distance the entries are small, so their sums do not cancel.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import product

import torch
from torch import Tensor

from dcorlab.base.errors import InputError
from dcorlab.base.progress import Progress, progress_bar, silent
from dcorlab.stats._groups import GROUP, ROW, Groups, Strip
from dcorlab.stats._pieces import Coefficients, Piece, pieces, weighted


class Tiles(ABC):
    """Some samples' offset distances, in one or more channels. Products are taken within a channel."""

    def __init__(self, groups: Groups, dtype: torch.dtype, size: int, samples: int, channels: int) -> None:
        if size < 1:
            raise InputError(f"tile is {size}; it must be at least 1.")
        self.groups, self.dtype, self.size = groups, dtype, size
        self.samples, self.channels = samples, channels
        self.n, self.device = groups.n, groups.device
        self._buffer: Tensor | None = None

    @abstractmethod
    def offsets(self) -> Tensor:
        """[channels or 1, samples, n] float64."""

    @abstractmethod
    def shift(self, change: Tensor) -> None:
        """Add `change` [channels, samples, n] to the offsets."""

    @abstractmethod
    def stack(self, rows: slice | Tensor, columns: slice | Tensor) -> Tensor:
        """[samples, rows, columns, channels], valid until the next call."""

    @abstractmethod
    def row_products(self, first: Tensor, second: Tensor) -> Tensor:
        """Σ_j a_ij b_ij of two stacks, as [rows, channels, samples, samples]."""

    @abstractmethod
    def partial_products(self, first: Tensor, second: Tensor) -> Tensor:
        """`row_products`, but summed over as many rows at a time as is quickest."""

    @abstractmethod
    def mix(self, mixtures: Tensor, stack: Tensor) -> Tensor:
        """A stack of combinations [channels, combinations, samples] of a stack's samples."""

    @abstractmethod
    def pull(self, gradients: Sequence[Tensor | None], by_entry: Tensor, rows: Strip, columns: Strip) -> None:
        """Carry the gradient at one tile's entries, for the `moving` samples, on to the inputs."""

    def moving(self, gradients: Sequence[Tensor | None]) -> list[int]:
        """The samples whose distances depend on an input that needs a gradient."""
        return list(range(self.samples))

    def sums(self, table: Coefficients) -> tuple[Tensor, Tensor]:
        """Products [channels, samples, samples], weighted by `table`, and row sums [channels, samples, n]."""
        products = self._zeros(self.channels, self.samples, self.samples)
        row_sums = self._zeros(self.samples, self.n, self.channels)
        for piece in self._pieces("Distances"):
            entries, rows, columns, mirrored = piece
            coefficient = piece.coefficient(table) * (1 + mirrored)
            if rows.weights is None:
                parts = self.partial_products(weighted(entries, columns, 2), entries)
            else:
                parts = self._weighted_row_products(piece)
            products.add_(parts.sum(dim=0, dtype=torch.float64), alpha=coefficient)
            if isinstance(rows, Strip) and GROUP in columns.levels:
                row_sums[:, rows.rows] += entries.sum(dim=2)
            if isinstance(columns, Strip) and GROUP in rows.levels and mirrored:
                row_sums[:, columns.rows] += entries.sum(dim=1)
        return products, row_sums.permute(2, 0, 1)

    def shares(self, table: Coefficients) -> tuple[Tensor, Tensor]:
        """Each group's rows of the products, weighted by `table`, and the plain total at each pair of levels.

        They are [groups, channels, samples, samples] and [2, 2, channels, samples, samples]. The totals are
        left at zero where every row is its own group.
        """
        shape = self.channels, self.samples, self.samples
        shares, totals = self._zeros(self.groups.count, *shape), self._zeros(2, 2, *shape)
        for entries, rows, columns, mirrored in self._pieces("Intervals"):
            lower = [Piece(entries.transpose(1, 2), columns, rows, True)] if mirrored else []
            for piece in (Piece(entries, rows, columns, mirrored), *lower):
                products = self._weighted_row_products(piece).double()
                shares.index_add_(0, piece.rows.groups, products * piece.coefficient(table))
                if self.groups.codes is not None:
                    total = products.sum(dim=0) * (rows.scale * columns.scale)
                    for levels in product(piece.rows.levels, piece.columns.levels):
                        totals[levels] += total
        return shares, totals

    def _pieces(self, description: str) -> Iterator[Piece]:
        spans = self.groups.spans(self.size)
        with bar_if(len(spans) > 1, description) as advance:
            yield from pieces(self.stack, spans, advance)
        self._buffer = None

    def _weighted_row_products(self, piece: Piece) -> Tensor:
        products = self.row_products(weighted(piece.entries, piece.columns, 2), piece.entries)
        return weighted(products, piece.rows, 0)

    def _blank(self, height: int, width: int) -> Tensor:
        shape = self.samples, height, width, self.channels
        if self._buffer is None or len(self._buffer) < math.prod(shape):
            self._buffer = torch.empty(math.prod(shape), dtype=self.dtype, device=self.device)
        return self._buffer[: math.prod(shape)].view(shape)

    def _zeros(self, *shape: int) -> Tensor:
        return torch.zeros(shape, dtype=torch.float64, device=self.device)


def products_by_pairs(first: Tensor, second: Tensor, dims: int | tuple[int, int]) -> Tensor:
    """Symmetric products [rows or 1, channels, samples, samples] of a few samples, summed over `dims`."""
    left, right, count = first.unbind(), second.unbind(), len(first)
    found = {(s, t): (left[s] * right[t]).sum(dims) for s in range(count) for t in range(s + 1)}
    products = torch.stack([found[max(pair), min(pair)] for pair in product(range(count), repeat=2)])
    return products.view(count, count, -1, first.shape[3]).permute(2, 3, 0, 1)


def lone_shares(row_products: Tensor, table: Coefficients) -> tuple[Tensor, Tensor]:
    """`Tiles.shares` from each row's products, where every row is its own group. Overwrites them."""
    return row_products.mul_(lone_coefficient(table)), row_products.new_zeros(2, 2, *row_products.shape[1:])


def lone_coefficient(table: Coefficients) -> float:
    return sum(table[ROW]) + sum(table[GROUP])


def bar_if(long: bool, description: str) -> AbstractContextManager[Progress]:
    """Setting a bar up would be felt in a training step."""
    return progress_bar(description) if long else nullcontext(silent)


def u_centring(row_sums: Tensor) -> Tensor:
    """The offsets [..., n] that bring every row's off-diagonal sum to zero."""
    n = row_sums.shape[-1]
    return (row_sums - row_sums.sum(dim=-1, keepdim=True) / (2 * (n - 1))) / (n - 2)


def float32_products_are_rounded(device: torch.device) -> bool:
    """Whether the program has traded float32 matmuls for TF32 or bfloat16, as training scripts often do.

    Args:
        device: Where the products would be taken.

    Examples:
        >>> float32_products_are_rounded(torch.device("cpu"))
        False
    """
    backend = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    return backend.matmul.fp32_precision in ("tf32", "bf16")
