"""A map's values under many permutations, which move whole groups.

Shuffling the rows of x in a ways and those of y in b ways gives a·b permutations for the price of a + b, and
one matrix product. Under independence each side's shuffles are exchangeable, so the unshuffled pair's rank
is uniform and the test stays exact. Any two of the permutations are independent.
"""

import math
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from dcorlab.base.progress import Progress, progress_bar
from dcorlab.stats._blocks import bandwidths, in_units
from dcorlab.stats._cells import Cells
from dcorlab.stats._clouds import Cloud, Kernel, Rows, take
from dcorlab.stats._covariance import TermWeights
from dcorlab.stats._groups import Groups
from dcorlab.stats._lines import are_long_lines
from dcorlab.stats._pieces import Stack, pieces, weighted
from dcorlab.stats._sweep import centred_tiles, correlations, covariances, normalize

_WHOLE_MATRIX_ENTRIES = 2**27
_SORTED_FROM_ROWS = 5000  # single columns: one sort for each permutation is then quicker
_SHARED_FROM_ENTRIES = 2**24  # less work than this is not worth sharing


def permuted_correlations(cells: Cells, kernel: Kernel) -> Tensor:
    """[1 + permutations, left, right]: the rows as they are, then each permutation."""
    inputs, left, right = cells.inputs, cells.left, cells.right
    groups, generator = inputs.groups, torch.Generator().manual_seed(cells.seed)
    points = in_units(*inputs.points(), bandwidths(inputs, kernel))
    with torch.autocast(groups.device.type, enabled=False), progress_bar("Permutations") as advance:
        if groups.n <= _SORTED_FROM_ROWS or not are_long_lines(points, groups, kernel):
            return _from_shared_shuffles(
                points, groups, left, right, kernel, cells.permutations, generator, advance
            )
        values = []
        for order in groups.shuffles(cells.permutations, generator):
            both = [*(points[index] for index in left), *(points[index][order] for index in right)]
            values.append(correlations(covariances(both, groups))[: len(left), len(left) :])
            advance(len(values) / (cells.permutations + 1))
        return torch.stack(values)


def _from_shared_shuffles(
    points: list[Tensor],
    groups: Groups,
    left: list[int],
    right: list[int],
    kernel: Kernel,
    permutations: int,
    generator: torch.Generator,
    advance: Progress,
) -> Tensor:
    n = groups.n
    covariance, tiles = centred_tiles(points, groups, kernel)
    dtype = points[0].dtype
    xs, ys = ([tiles.clouds[index] for index in side] for side in (left, right))
    whole = n * n * (len(xs) + len(ys)) <= _WHOLE_MATRIX_ENTRIES
    sources = [
        partial(_looked_up, _whole_matrices(side, dtype)) if whole else partial(_made, side, dtype)
        for side in (xs, ys)
    ]
    across = 1
    if permutations * n * n * len(ys) >= _SHARED_FROM_ENTRIES:
        across = min(permutations, max(1, round(math.sqrt((permutations + 1) * len(ys) / len(xs)))))
    down = math.ceil((permutations + 1) / across)
    y_orders, x_orders = (
        torch.stack(list(groups.shuffles(count - 1, generator)), 1).to(groups.device)
        for count in (down, across)
    )

    entries = 2**21 if whole else 2**24
    size = math.isqrt(
        (entries if groups.device.type == "cpu" else 2**27) // (across * len(xs) + down * len(ys))
    )
    products = _products(
        partial(sources[0], x_orders), partial(sources[1], y_orders), groups, max(8, size), advance
    )
    values = products.view(across, len(xs), down, len(ys)).transpose(1, 2).flatten(0, 1)
    if across > 1:  # a random choice of the grid's cells, in random order, is exchangeable too
        chosen = 1 + torch.randperm(len(values) - 1, generator=generator)[:permutations]
        values = torch.cat([values[:1], values[chosen.to(values.device)]])
    variances = covariance.diagonal()
    return normalize(values, variances[left, None], variances[right])


def _products(of_xs: Stack, of_ys: Stack, groups: Groups, size: int, advance: Progress) -> Tensor:
    """The covariance of every centred matrix of one stack with every one of the other."""
    spans, table = groups.spans(size), TermWeights.unbiased(groups.count).table
    total = groups.weights.new_zeros(())
    for x, y in zip(pieces(of_xs, spans, advance), pieces(of_ys, spans), strict=True):
        sides = weighted(weighted(x.entries, x.rows, 1), x.columns, 2), y.entries
        first, second = (side.permute(0, 3, 1, 2).flatten(2).flatten(0, 1) for side in sides)
        total = torch.add(total, (first @ second.T).double(), alpha=x.coefficient(table) * (1 + x.mirrored))
    return total


def _whole_matrices(clouds: list[Cloud], dtype: torch.dtype) -> Tensor:
    """[n·n, samples], so that one look-up fetches an entry of every sample."""
    n = len(clouds[0].points)
    matrices = clouds[0].points.new_empty(len(clouds), n, n, dtype=dtype)
    for cloud, matrix in zip(clouds, matrices, strict=True):
        cloud.fill(matrix, slice(None), slice(None))
    return matrices.flatten(1).T.contiguous()


def _looked_up(matrices: Tensor, orders: Tensor, rows: Rows, columns: Rows) -> Tensor:
    """[1, rows, columns, orders·samples] for `orders` [n, orders]."""
    places = take(orders, rows).int()[:, None] * len(orders) + take(orders, columns).int()
    if matrices.shape[1] == 1:
        found = matrices.flatten().index_select(0, places.flatten())
    else:  # bags of one, since this look-up prefetches and index_select does not
        found = functional.embedding_bag(places.view(-1, 1), matrices, mode="sum")
    return found.view(1, *places.shape[:2], -1)


def _made(clouds: list[Cloud], dtype: torch.dtype, orders: Tensor, rows: Rows, columns: Rows) -> Tensor:
    """[orders·samples, rows, columns, 1], from the points: memory stays linear in n."""
    first, second = take(orders, rows).T, take(orders, columns).T
    stack = orders.new_empty(len(first), len(clouds), first.shape[1], second.shape[1], dtype=dtype)
    for tiles, moved_rows, moved_columns in zip(stack, first, second, strict=True):
        for cloud, tile in zip(clouds, tiles, strict=True):
            cloud.fill(tile, moved_rows, moved_columns)
    return stack.flatten(0, 1)[..., None]
