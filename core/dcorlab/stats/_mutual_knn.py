"""Mutual k-nearest-neighbour overlap (Huh et al. 2024), with Euclidean neighbours."""

from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor

from dcorlab.base.errors import InputError
from dcorlab.stats._tiles import Cloud, blocks

_ENTRIES_AT_ONCE = 2**24


def nearest(points: Sequence[Tensor], k: int, spare: int = 0) -> list[Tensor | None]:
    """Each row's k + `spare` nearest other rows, nearest first; None for a constant sample."""
    n = len(points[0])
    if not 1 <= k <= n - 2:
        raise InputError(f"k is {k}, but with {n} rows it must be between 1 and {n - 2}.")
    with torch.autocast(points[0].device.type, enabled=False):
        return [_nearest(Cloud(sample.detach()), k + spare) if sample.any() else None for sample in points]


def overlaps(points: Sequence[Tensor], left: list[int], right: list[int], k: int) -> Tensor:
    """The mean share of a row's k neighbours that two samples agree on, as float64 [left, right]."""
    neighbors = nearest(points, k)
    values = points[0].new_zeros(len(left), len(right), dtype=torch.float64)
    for (row, x), (column, y) in product(enumerate(left), enumerate(right)):
        if (of_x := neighbors[x]) is not None and (of_y := neighbors[y]) is not None:
            values[row, column] = _among(of_x, of_y).double().mean()
    return values


def overlaps_leaving_one_out(
    points: Sequence[Tensor], left: list[int], right: list[int], k: int
) -> tuple[Tensor, Tensor]:
    """The overlaps [left, right], and the same without each row in turn [n, left, right]."""
    neighbors = nearest(points, k, spare=1)
    values = points[0].new_zeros(len(left), len(right), dtype=torch.float64)
    left_out = values.new_zeros(len(points[0]), *values.shape)
    for (row, x), (column, y) in product(enumerate(left), enumerate(right)):
        if (of_x := neighbors[x]) is not None and (of_y := neighbors[y]) is not None:
            values[row, column], left_out[:, row, column] = _leave_one_out(of_x, of_y)
    return values, left_out


def _leave_one_out(of_x: Tensor, of_y: Tensor) -> tuple[Tensor, Tensor]:
    """Where a removed row was a neighbour, the spare (k+1)th takes its place."""
    n, k = len(of_x), of_x.shape[1] - 1
    x_near, x_spare, y_near, y_spare = of_x[:, :k], of_x[:, k:], of_y[:, :k], of_y[:, k:]
    x_shared, y_shared = _among(x_near, y_near).double(), _among(y_near, x_near).double()
    x_gain, y_gain = _among(x_spare, y_near).double(), _among(y_spare, x_near).double()
    change = -x_shared.sum(dim=1)
    change.index_add_(
        0, x_near.flatten(), (x_gain + x_shared * (y_gain - 1 + (x_spare == y_spare))).flatten()
    )
    change.index_add_(0, y_near.flatten(), (y_gain * (1 - y_shared)).flatten())
    total = x_shared.sum()
    return total / (n * k), (total + change) / ((n - 1) * k)


def _among(candidates: Tensor, neighbors: Tensor) -> Tensor:
    """Whether each candidate is in its row of `neighbors`."""
    ordered = neighbors.sort(dim=1).values
    place = torch.searchsorted(ordered, candidates.contiguous()).clamp_max(ordered.shape[1] - 1)
    return ordered.gather(1, place) == candidates


def _nearest(cloud: Cloud, k: int) -> Tensor:
    n = len(cloud.points)
    found = []
    for rows in blocks(n, max(1, _ENTRIES_AT_ONCE // n)):
        squares = cloud.squared_distances(rows, slice(None))
        squares.diagonal(rows.start).fill_(torch.inf)
        found.append(squares.topk(k, largest=False).indices)
    return torch.cat(found)
