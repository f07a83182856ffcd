"""Tiles with a channel for each column: its own distances, and those of the sample without it."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from dcorlab.stats._clouds import Cloud, Rows, take
from dcorlab.stats._groups import Groups, Strip
from dcorlab.stats._tiles import Tiles, products_by_pairs


class ColumnTiles(Tiles):
    def __init__(self, points: Tensor, groups: Groups, size: int | None) -> None:
        if size is None:
            size = max(8, math.isqrt((2**19 if points.is_cpu else 2**25) // points.shape[1]))
        super().__init__(groups, points.dtype, size, 2, points.shape[1])
        self.points = points.detach()
        # The rest's distances are close to the full ones, so one set of offsets serves every column.
        typical = Cloud(self.points).offsets.to(points.dtype)
        self._offsets = torch.stack([torch.zeros_like(typical), typical])[:, :, None]

    def offsets(self) -> Tensor:
        return self._offsets.permute(2, 0, 1).double()

    def shift(self, change: Tensor) -> None:
        self._offsets = (self._offsets + change.permute(1, 2, 0)).to(self.dtype).contiguous()

    def stack(self, rows: Rows, columns: Rows) -> Tensor:
        stack = self._differences_and_rest(rows, columns)
        stack[0].abs_()
        if self._offsets.shape[2] == 1:
            stack[1].sub_(self._offsets[1, rows, None] + self._offsets[1, columns])
            return stack
        return stack.sub_(self._offsets[:, rows, None]).sub_(self._offsets[:, None, columns])

    def row_products(self, first: Tensor, second: Tensor) -> Tensor:
        return products_by_pairs(first, second, 1)

    def partial_products(self, first: Tensor, second: Tensor) -> Tensor:
        return products_by_pairs(first, second, (0, 1))

    def mix(self, mixtures: Tensor, stack: Tensor) -> Tensor:
        weights = mixtures.permute(2, 1, 0).contiguous()[:, :, None, None]
        return (weights[0] * stack[0]).addcmul_(weights[1], stack[1])

    def pull(self, gradients: Sequence[Tensor | None], by_entry: Tensor, rows: Strip, columns: Strip) -> None:
        (gradient,) = gradients
        assert gradient is not None
        differences, rest = self._differences_and_rest(rows.rows, columns.rows)
        slopes = rest.reciprocal_().nan_to_num_(posinf=0).mul_(by_entry[1])
        # A column is part of every rest but its own.
        pulls = (slopes.sum(dim=2, keepdim=True) - slopes).mul_(differences)
        pulls.addcmul_(differences.sign_(), by_entry[0])
        gradient[rows.rows] += pulls.sum(dim=1)
        if rows is not columns:
            gradient[columns.rows] -= pulls.sum(dim=0)

    def _differences_and_rest(self, rows: Rows, columns: Rows) -> Tensor:
        first, second = take(self.points, rows), take(self.points, columns)
        differences, rest = stack = self._blank(len(first), len(second))
        torch.sub(first[:, None], second, out=differences)
        squares = torch.mul(differences, differences, out=rest)
        # A rounded sum of non-negative terms is at least each of them, so the root is real.
        torch.sub(squares.sum(dim=2, keepdim=True), squares, out=rest).sqrt_()
        return stack
