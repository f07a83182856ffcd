"""Rows that fit in one tile, as a shuffled block of a large sample does. A sweep's set-up costs more."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dcorlab.stats._clouds import CPU_TILE, Kernel, anchors_of, apply_kernel, float32_is_too_coarse
from dcorlab.stats._groups import Groups
from dcorlab.stats._metrics import Distances
from dcorlab.stats._tiles import float32_products_are_rounded, u_centring

_CANCELLED = 1e-6


def one_tile_shares(points: Sequence[Tensor], groups: Groups, kernel: Kernel) -> Tensor | None:
    """Float64 [n, samples, samples]: Σ_j Ã_ij B̃_ij of the U-centred matrices; None if it takes a sweep."""
    n, device = groups.n, groups.device
    is_special = any(isinstance(sample, Distances) or sample.requires_grad for sample in points)
    if n > CPU_TILE or groups.codes is not None or is_special or float32_products_are_rounded(device):
        return None
    stack, (anchors, apart) = points[0].new_empty(len(points), n, n), anchors_of(n, device)
    for sample, squares in zip(points, stack, strict=True):
        norms = torch.mm(sample, sample.T, out=squares).diagonal().clone()
        torch.add(norms, squares, alpha=-2, out=squares).add_(norms[:, None]).clamp_min_(0)
        if sample.dtype == torch.float32 and float32_is_too_coarse(squares[anchors].T, norms, anchors, apart):
            return None
    offsets = u_centring(apply_kernel(stack, kernel).sum(dim=2))
    stack.sub_(offsets[:, None]).sub_(offsets[:, :, None]).diagonal(dim1=1, dim2=2).zero_()
    shares = torch.bmm(stack.transpose(0, 1), stack.permute(1, 2, 0)).double()
    is_sound = (shares.sum(dim=0).diagonal() >= _CANCELLED * n * offsets.square().sum(dim=1)).all()
    return shares if is_sound else None
