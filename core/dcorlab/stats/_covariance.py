"""Distance covariance from a sweep's sums, averaged over every way to draw one row from each group.

With a and b for two samples' distances between drawn rows, V is a weighted sum of a_fg b_fg over pairs of
groups, a_fg b_fh over triples and a_fg b_hk over quadruples. The mean of each over all draws needs only
products of entries, of their means over groups, and of row sums. Lone rows give the usual estimators.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn, Self

import torch
from torch import Tensor

from dcorlab.stats._groups import GROUP, ROW, Groups
from dcorlab.stats._pieces import Coefficients, smoothed_tiles, weighted, zero_within_groups
from dcorlab.stats._tiles import Tiles, u_centring


class TermWeights(NamedTuple):
    """The weight of each kind of term, for m groups: a number, or a tensor that holds one."""

    pairs: float
    triples: float
    quadruples: float

    @classmethod
    def unbiased(cls, m: Any) -> Self:
        pairs = 1 / (m * (m - 1))
        return cls(pairs, -2 * pairs / (m - 2), pairs / ((m - 2) * (m - 3)))

    @classmethod
    def classical(cls, m: Any) -> Self:
        return cls((m * m - 2 * m + 2) / m**4, (4 - 2 * m) / m**4, 1 / m**4)

    @property
    def table(self) -> Coefficients:
        return (self.pairs, -self.triples / 2), (-self.triples / 2, 2 * self.quadruples)


class Swept(NamedTuple):
    """All float64, with channels first."""

    covariance: Tensor  # [channels, samples, samples]
    products: Tensor  # its first term, against which its rounding error is judged
    row_sums: Tensor  # [channels, samples, n]


def sweep(tiles: Tiles, inputs: Sequence[Tensor] = (), unbiased: bool = True) -> Swept:
    """Walk the upper triangle once. The result is differentiable in `inputs`, which the tiles are made of."""
    groups = tiles.groups
    form = TermWeights.unbiased(groups.count) if unbiased else TermWeights.classical(groups.count)
    products, row_sums = _Sums.apply(tiles, form.table, *inputs)
    by_row, by_group, overall = _inner_products(row_sums, row_sums, groups)
    covariance = products + form.triples * by_row + form.quadruples * (overall - 4 * by_group)
    if not unbiased:
        covariance = covariance + _from_the_diagonal(tiles.offsets(), row_sums, groups)
    return Swept((covariance + covariance.mT) / 2, products.detach(), row_sums.detach())


def centre(tiles: Tiles, row_sums: Tensor) -> None:
    """Shift the offsets so that every row sums to zero."""
    groups = tiles.groups
    of_groups = groups.means(row_sums)
    change = u_centring(of_groups)
    if groups.codes is not None:
        change = change[..., groups.codes] + (row_sums - of_groups[..., groups.codes]) / (groups.count - 1)
    tiles.shift(change)


def without_each_group(tiles: Tiles) -> tuple[Tensor, Tensor]:
    """From centred tiles: the covariances [groups, channels, samples, samples] with each group left out.

    Also the variance [channels, samples, samples] that the correlations would have under independence.
    """
    m = tiles.groups.count
    form = TermWeights.unbiased(m - 1)
    # Removing a group takes its products away, and leaves the other rows' sums at minus its means.
    shares, totals = tiles.shares(((2 * form.pairs, -form.triples), (-2 * form.triples, 8 * form.quadruples)))
    if tiles.groups.codes is None:
        total = shares.sum(dim=0) * (m - 3) / (2 * (m - 2))
    else:
        total = torch.einsum("ab,abkst->kst", totals.new_tensor(form.table), totals)
    remaining = shares.neg_().add_(total)
    # If one group held all the variance, only rounding error is left without it.
    remaining.mul_(remaining.abs() > 1e-6 * total.abs())
    return remaining, 2 / (m * (m - 3)) * _variance_kept(totals, tiles.groups)


def _variance_kept(totals: Tensor, groups: Groups) -> Tensor:
    """The share of a single draw's variance under independence that is left in the mean over all draws.

    Two draws share both rows of a pair, one or neither. How far their distances then go together is read
    off the sums of squares at each level, taking the rows of a group as exchangeable.
    """
    if groups.codes is None:
        return torch.ones_like(totals[ROW, ROW])
    same = groups.sizes.double().reciprocal().mean()
    squares = totals.diagonal(dim1=-2, dim2=-1)
    squares = squares / squares[ROW, ROW].clamp(min=1e-300)
    one = ((squares[ROW, GROUP] - same) / (1 - same)).clamp(0, 1)
    neither = ((squares[GROUP, GROUP] - same**2 - 2 * same * (1 - same) * one) / (1 - same) ** 2).clamp(0, 1)
    one, neither = (part[..., :, None] * part[..., None, :] for part in (one, neither))
    return same**2 + 2 * same * (1 - same) * one + (1 - same) ** 2 * neither


def _inner_products(first: Tensor, second: Tensor, groups: Groups) -> tuple[Tensor, Tensor, Tensor]:
    """Of values [..., samples, n]: over weighted rows, over group means, and of the totals."""
    means, other_means = groups.means(first), groups.means(second)
    by_group = means @ other_means.mT
    by_row = by_group if groups.codes is None else (first * groups.weights) @ second.mT
    return by_row, by_group, means.sum(dim=-1)[..., :, None] * other_means.sum(dim=-1)[..., None, :]


def _from_the_diagonal(offsets: Tensor, row_sums: Tensor, groups: Groups) -> Tensor:
    """The classical form includes the diagonal, where the offset distance is −2 f_i."""
    m = groups.count
    by_row, by_group, overall = _inner_products(offsets, row_sums, groups)
    with_the_rest = 4 * by_row / m - 2 * (overall + 2 * (by_row - by_group)) / m**2
    by_row, by_group, overall = _inner_products(offsets, offsets, groups)
    with_itself = 4 * (1 - 2 / m) * by_row + 4 * (overall + by_row - by_group) / m**2
    return (with_the_rest + with_the_rest.mT + with_itself) / m**2


class _Sums(torch.autograd.Function):
    """The backward pass is a second sweep, so gradients need no n×n matrix either."""

    @staticmethod
    def forward(ctx: Any, tiles: Tiles, table: Coefficients, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        ctx.tiles, ctx.table = tiles, table
        ctx.save_for_backward(*inputs)
        with torch.autocast(tiles.device.type, enabled=False):
            return tiles.sums(table)

    @staticmethod
    def backward(ctx: Any, of_products: Tensor, of_row_sums: Tensor) -> tuple[Tensor | None, ...]:
        inputs, needed = ctx.saved_tensors, ctx.needs_input_grad[2:]
        gradients = [torch.zeros_like(x) if need else None for x, need in zip(inputs, needed, strict=True)]
        with torch.no_grad(), torch.autocast(ctx.tiles.device.type, enabled=False):
            _sweep_back(ctx.tiles, ctx.table, gradients, of_products, of_row_sums)
        sources = (of_products, of_row_sums, *inputs)
        return None, None, *(None if g is None else FirstOrderOnly.apply(g, *sources) for g in gradients)


def _sweep_back(
    tiles: Tiles,
    table: Coefficients,
    gradients: list[Tensor | None],
    of_products: Tensor,
    of_row_sums: Tensor,
) -> None:
    moving = tiles.moving(gradients)
    # The products are symmetric in their two samples, and a distance stands at both (i, j) and (j, i).
    mixtures = (2 * (of_products + of_products.mT))[:, moving].to(tiles.dtype)
    of_rows = (of_row_sums[:, moving] / tiles.groups.weights).permute(1, 2, 0).to(tiles.dtype).contiguous()
    spans = tiles.groups.spans(tiles.size)
    for tile, rows, columns in smoothed_tiles(
        lambda *at: tiles.mix(mixtures, tiles.stack(*at)), spans, table
    ):
        tile.add_(of_rows[:, rows.rows, None]).add_(of_rows[:, None, columns.rows])
        tile = weighted(weighted(zero_within_groups(tile, rows, columns), rows, 1), columns, 2)
        scale = rows.scale * columns.scale
        tiles.pull(gradients, tile if scale == 1 else tile.mul_(scale), rows, columns)


class FirstOrderOnly(torch.autograd.Function):
    """Ties a gradient to what it was computed from, so that differentiating it raises and is never zero."""

    @staticmethod
    def forward(ctx: Any, gradient: Tensor, *sources: Tensor) -> Tensor:
        return gradient.view_as(gradient)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> NoReturn:
        raise RuntimeError("dcorlab's statistics have first derivatives only: a gradient has no gradient.")
