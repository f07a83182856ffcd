"""Measures that fit one sample to the other, or rank its distances. All but RSA are far from 0 on noise.

Orthogonal Procrustes, SVCCA (Raghu et al. 2017), PWCCA (Morcos et al. 2018), and representational
similarity analysis (Kriegeskorte et al. 2008). They are computed in float64, and have no gradient.
"""

from functools import partial
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.linalg import svd, svdvals

from dcorlab.base.errors import InputError
from dcorlab.stats._cells import Cells, cell_by_cell
from dcorlab.stats._metrics import Distances

_SVCCA_VARIANCE = 0.99
_ROUNDING = {torch.float32: 1e-6, torch.float64: 1e-11}  # of the largest singular value


class _Axes(NamedTuple):
    """A centred sample is `basis * lengths @ loadings`."""

    basis: Tensor
    lengths: Tensor
    loadings: Tensor

    def reordered(self, order: Tensor) -> Self:
        return self._replace(basis=self.basis[order])


class _Ranks(NamedTuple):
    """The centred ranks of all pairs' distances, of norm 1: their products are Spearman's ρ."""

    of_pairs: Tensor

    def reordered(self, order: Tensor) -> Self:
        upper = _upper_triangle(len(order), self.of_pairs.device)
        square = self.of_pairs.new_zeros(upper.shape).masked_scatter_(upper, self.of_pairs)
        return self._replace(of_pairs=(square + square.T)[order][:, order][upper])


def procrustes(cells: Cells) -> Tensor:
    """‖XᵀY‖_* / (‖X‖ ‖Y‖): the cosine of X and Y after the best rotation."""

    def cosine(x: _Axes, y: _Axes) -> Tensor:
        product = x.lengths[:, None] * (x.basis.T @ y.basis) * y.lengths
        return svdvals(product).sum() / (x.lengths.norm() * y.lengths.norm())

    return cell_by_cell(cells, _principal_axes, cosine)


def svcca(cells: Cells) -> Tensor:
    leading_axes = partial(_principal_axes, variance=_SVCCA_VARIANCE)
    return cell_by_cell(cells, leading_axes, lambda x, y: svdvals(x.basis.T @ y.basis).mean())


def pwcca(cells: Cells) -> Tensor:
    """The weights come from the left sample."""

    def weighted_mean(x: _Axes, y: _Axes) -> Tensor:
        variates, correlations, _ = svd(x.basis.T @ y.basis, full_matrices=False)
        weights = (variates.T * x.lengths @ x.loadings).abs().sum(dim=1)  # how much of x each one carries
        return weights @ correlations / weights.sum()

    return cell_by_cell(cells, _principal_axes, weighted_mean)


def rsa(cells: Cells) -> Tensor:
    n, most = cells.inputs.groups.count, cells.measure.sample_rows
    if cells.block is None and n > most:  # it sorts all n (n − 1) / 2 distances
        raise InputError(
            f"rsa takes at most {most:,} samples exactly, and there are {n:,}. Draw fewer, or pass block=."
        )
    return cell_by_cell(cells, _ranks, lambda x, y: x.of_pairs.double() @ y.of_pairs.double())


def _principal_axes(points: Tensor, scale: float, variance: float | None = None) -> _Axes:
    exact = points.double()
    basis, lengths, loadings = svd(exact - exact.mean(dim=0), full_matrices=False)
    kept = int((lengths > _ROUNDING[points.dtype] * lengths[0]).sum())
    if variance:
        explained = lengths.square().cumsum(dim=0) / lengths.square().sum()
        kept = min(kept, int((explained < variance).sum()) + 1)
    return _Axes(basis[:, :kept], lengths[:kept], loadings[:kept])


def _ranks(points: Tensor, scale: float) -> _Ranks:
    from scipy.stats import rankdata  # slow to import

    if isinstance(points, Distances):
        distances = points.as_subclass(Tensor)[_upper_triangle(len(points), points.device)]
    else:
        distances = torch.pdist(points.double())
    ranks = torch.from_numpy(rankdata(distances.cpu().numpy())).double()
    ranks -= ranks.mean()
    return _Ranks(ranks.div_(ranks.norm().clamp(min=1e-300)).to(points.device, points.dtype))


def _upper_triangle(n: int, device: torch.device) -> Tensor:
    return torch.ones(n, n, dtype=torch.bool, device=device).triu_(1)
