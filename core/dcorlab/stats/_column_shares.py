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
            row_sums = self._sum_rows(lambda stack: [stack], 2, first).permute(2, 0, 1)
            uncentred, change = self._offsets, u_centring(row_sums)
            self.shift(change)
            products = self._sum_rows(_products, 3, second)
        self._offsets, self._buffer = uncentred, None
        self._row_products = products[[1, 0, 0, 2]].unflatten(0, (2, 2)).permute(2, 3, 0, 1)
        # Centred rows sum to zero, so undoing the centring adds only the offsets' own products.
        totals = change.sum(dim=2, keepdim=True)
        of_offsets = 2 * (self.n - 2) * change @ change.mT + 2 * totals * totals.mT
        return (self._row_products.sum(dim=0) + of_offsets) * lone_coefficient(table), row_sums

    def shares(self, table: Coefficients) -> tuple[Tensor, Tensor]:
        """Of centred tiles only, and once after `sums`."""
        return lone_shares(self._row_products, table)

    def _sum_rows(self, terms: Callable[[Tensor], list[Tensor]], count: int, advance: Progress) -> Tensor:
        """[count, n, channels]: the row sums of the `terms` of the tiles, without the diagonal."""
        sums = self._zeros(count, self.n, self.channels)
        spans = [slice(start, start + self.size) for start in range(0, self.n, self.size)]
        tiles = len(spans) * (len(spans) + 1) // 2
        for done, (rows, columns) in enumerate(combinations_with_replacement(spans, 2), start=1):
            stack = self.stack(rows, columns)
            if rows is columns:
                stack.diagonal(dim1=1, dim2=2).zero_()
            parts = terms(stack)
            sums[:, rows].add_(torch.cat([part.sum(dim=2) for part in parts]))
            if rows is not columns:
                sums[:, columns].add_(torch.cat([part.sum(dim=1) for part in parts]))
            advance(done / tiles)
        return sums


def _products(stack: Tensor) -> list[Tensor]:
    """ab, then aa and bb in the stack's own place."""
    return [stack[:1] * stack[1:], stack.mul_(stack)]
