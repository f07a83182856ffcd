"""Measures that fit one sample to the other, or rank its distances. All but RSA are far from 0 on noise.

Orthogonal Procrustes, SVCCA (Raghu et al. 2017), PWCCA (Morcos et al. 2018), and representational
similarity analysis (Kriegeskorte et al. 2008). They are computed in float64, and have no gradient.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias, get_args

import torch
from torch import Tensor
from torch.linalg import svd, svdvals

from dcorlab.base.errors import InputError

AlignmentMeasure: TypeAlias = Literal["procrustes", "svcca", "pwcca", "rsa"]
MEASURES: tuple[str, ...] = get_args(AlignmentMeasure)

RSA_ROWS = 10_000  # it sorts all n(n−1)/2 distances
_SVCCA_VARIANCE = 0.99
_ROUNDING = {torch.float32: 1e-6, torch.float64: 1e-11}  # of the largest singular value
_MOST_SHUFFLES = 20


class _Axes(NamedTuple):
    """A centred sample is `basis * lengths @ loadings`."""

    basis: Tensor
    lengths: Tensor
    loadings: Tensor


def alignment_values(points: Sequence[Tensor], left: list[int], right: list[int], measure: str) -> Tensor:
    """Float64 [left, right]; a constant sample's cells are 0. PWCCA takes its weights from the left one."""
    return _cells(points, left, right, measure, None)[0]


def alignment_and_shuffled(
    points: Sequence[Tensor], left: list[int], right: list[int], measure: str, seed: int = 0
) -> tuple[Tensor, Tensor]:
    """The values, and their means over seeded shuffles of the right samples' rows."""
    generator = torch.Generator().manual_seed(seed)
    orders = [torch.randperm(len(points[0]), generator=generator) for _ in range(_MOST_SHUFFLES)]
    values, shuffled = _cells(points, left, right, measure, orders)
    return values, shuffled


def check_rsa_rows(n: int) -> None:
    if n > RSA_ROWS:
        raise InputError(f"rsa takes at most {RSA_ROWS:,} samples, and there are {n:,}. Draw fewer.")


@torch.no_grad()
def _cells(
    points: Sequence[Tensor], left: list[int], right: list[int], measure: str, orders: list[Tensor] | None
) -> Tensor:
    """[2, left, right]: the values and, if there are `orders`, the means under them."""
    cells = points[0].new_zeros(2, len(left), len(right), dtype=torch.float64)
    varying = {index for index in (*left, *right) if (points[index] != points[index][0]).any()}
    rows = [(row, index) for row, index in enumerate(left) if index in varying]
    columns = [(column, index) for column, index in enumerate(right) if index in varying]
    if measure == "rsa":
        check_rsa_rows(len(points[0]))
        ranks = {index: _unit_ranks(points[index]) for index in varying}
        for column, index in columns:
            moved = _shuffled_pairs(ranks[index], orders) if orders else torch.zeros_like(ranks[index])
            sides = torch.stack([ranks[index], moved]).double()
            for row, other in rows:
                cells[:, row, column] = sides @ ranks[other].double()
        return cells.clamp(-1, 1)

    axes = {index: _principal_axes(points[index], measure) for index in varying}
    for row, first in rows:
        for column, second in columns:
            x, y = axes[first], axes[second]
            cells[0, row, column] = _fit(x, y, measure)
            if orders:
                # A mean over many directions hardly varies from one shuffle to the next, and costs the most.
                count = max(1, 200 // min(len(x.lengths), len(y.lengths)))
                fits = [_fit(x, y._replace(basis=y.basis[order]), measure) for order in orders[:count]]
                cells[1, row, column] = torch.stack(fits).mean()
    return cells.clamp(max=1)


def _principal_axes(points: Tensor, measure: str) -> _Axes:
    exact = points.double()
    basis, lengths, loadings = svd(exact - exact.mean(dim=0), full_matrices=False)
    kept = int((lengths > _ROUNDING[points.dtype] * lengths[0]).sum())
    if measure == "svcca":
        explained = lengths.square().cumsum(dim=0) / lengths.square().sum()
        kept = min(kept, int((explained < _SVCCA_VARIANCE).sum()) + 1)
    return _Axes(basis[:, :kept], lengths[:kept], loadings[:kept])


def _fit(x: _Axes, y: _Axes, measure: str) -> Tensor:
    cosines = x.basis.T @ y.basis
    if measure == "procrustes":  # ‖XᵀY‖_* / (‖X‖ ‖Y‖): the cosine of X and Y after the best rotation
        return svdvals(x.lengths[:, None] * cosines * y.lengths).sum() / (x.lengths.norm() * y.lengths.norm())
    if measure == "svcca":
        return svdvals(cosines).mean()
    variates, correlations, _ = svd(cosines, full_matrices=False)
    weights = (variates.T * x.lengths @ x.loadings).abs().sum(dim=1)  # how much of x's columns each carries
    return weights @ correlations / weights.sum()


def _unit_ranks(points: Tensor) -> Tensor:
    """The centred ranks of all pairs' Euclidean distances, of norm 1: their products are Spearman's ρ."""
    from scipy.stats import rankdata  # slow to import

    ranks = torch.from_numpy(rankdata(torch.pdist(points.double()).cpu().numpy()))
    ranks -= ranks.mean()
    return ranks.div_(ranks.norm().clamp(min=1e-300)).to(points)


def _shuffled_pairs(ranks: Tensor, orders: list[Tensor]) -> Tensor:
    """The mean of `ranks` over orders of the rows. Products with it are means of shuffled correlations."""
    n = len(orders[0])
    upper = torch.ones(n, n, dtype=torch.bool, device=ranks.device).triu_(1)
    square = ranks.new_zeros(n, n).masked_scatter_(upper, ranks)
    square = square + square.T
    used = orders[: max(1, 4000 // n)]
    return torch.stack([square[order][:, order][upper] for order in used]).mean(dim=0)
