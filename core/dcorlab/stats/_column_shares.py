"""`ColumnTiles` where every row is its own group: values and intervals from one set of products."""

from collections.abc import Callable
from itertools import combinations_with_replacement

import torch
from torch import Tensor

from dcorlab.base.progress import Progress, steps
from dcorlab.stats._columns import ColumnTiles
from dcorlab.stats._pieces import Coefficients
from dcorlab.stats._tiles import bar_if, lone_coefficient, lone_shares, u_centring


class LoneColumnTiles(ColumnTiles):
    """A first pass finds the offsets that centre the tiles. A second takes each row's centred products."""

    _row_products: Tensor  # [n, channels, 2, 2]

    def sums(self, table: Coefficients) -> tuple[Tensor, Tensor]:
        with bar_if(self.n > self.size, "Distances") as advance:
            first, second = steps(advance, [1, 2])
            lines = self.points.double().sort(dim=0)
            (of_rest,) = self._sum_rows(lambda stack: stack[1:], 1, first)
            row_sums = torch.stack([_distances(*lines, torch.ones_like(of_rest)), of_rest]).permute(2, 0, 1)
            uncentred, change = self._offsets, u_centring(row_sums)
            self.shift(change)
            ab, bb = self._sum_rows(_products, 2, second)
        aa = self._own_squares(lines, row_sums[:, 0].T)
        self._offsets, self._buffer = uncentred, None
        self._row_products = torch.stack([aa, ab, ab, bb]).unflatten(0, (2, 2)).permute(2, 3, 0, 1)
        # Centred rows sum to zero, so undoing the centring adds only the offsets' own products.
        totals = change.sum(dim=2, keepdim=True)
        of_offsets = 2 * (self.n - 2) * change @ change.mT + 2 * totals * totals.mT
        return (self._row_products.sum(dim=0) + of_offsets) * lone_coefficient(table), row_sums

    def shares(self, table: Coefficients) -> tuple[Tensor, Tensor]:
        """Of centred tiles only, and once after `sums`."""
        return lone_shares(self._row_products, table)

    def _own_squares(self, lines: tuple[Tensor, Tensor], row_sums: Tensor) -> Tensor:
        """[n, channels]: Σ_j (|z_i − z_j| − f_i − f_j)² over j ≠ i, multiplied out. It needs no tiles."""
        f, points = self._offsets[0].double(), self.points.double()
        squares = (points - points.mean(dim=0)).square_()
        of_offsets = (self.n - 4) * f**2 + 2 * f * f.sum(dim=0) + f.square().sum(dim=0)
        return self.n * squares + squares.sum(dim=0) - 2 * (f * row_sums + _distances(*lines, f)) + of_offsets

    def _sum_rows(self, terms: Callable[[Tensor], Tensor], count: int, advance: Progress) -> Tensor:
        """[count, n, channels]: the row sums of the `terms` of the tiles, without the diagonal."""
        sums = self._zeros(count, self.n, self.channels)
        spans = [slice(start, start + self.size) for start in range(0, self.n, self.size)]
        tiles = len(spans) * (len(spans) + 1) // 2
        for done, (rows, columns) in enumerate(combinations_with_replacement(spans, 2), start=1):
            stack = self.stack(rows, columns)
            if rows is columns:
                stack.diagonal(dim1=1, dim2=2).zero_()
            parts = terms(stack)
            sums[:, rows].add_(parts.sum(dim=2))
            if rows is not columns:
                sums[:, columns].add_(parts.sum(dim=1))
            advance(done / tiles)
        return sums


def _products(stack: Tensor) -> Tensor:
    """ab and bb, in the stack's own place."""
    stack[0].mul_(stack[1])
    stack[1].mul_(stack[1])
    return stack


def _distances(values: Tensor, order: Tensor, weights: Tensor) -> Tensor:
    """Σ_j w_j |z_i − z_j| in each column, from its sorted `values` and their `order`."""
    weights = weights.gather(0, order)
    below, moments = weights.cumsum(dim=0), (weights * values).cumsum(dim=0)
    sums = values * (2 * below - below[-1]) - (2 * moments - moments[-1])
    return torch.empty_like(sums).scatter_(0, order, sums)
