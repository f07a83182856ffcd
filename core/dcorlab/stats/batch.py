"""Distance covariances of one training batch, from whole matrices: few operations, and none that waits.

Nothing here branches on a tensor's values. Each covariance is that of samples brought to unit size, and
without its constant factor, so only correlations can be made of them.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dcorlab.stats._covariance import TermWeights
from dcorlab.stats._groups import Groups
from dcorlab.stats._samples import UNBIASED_ROWS, Labels
from dcorlab.stats._sweep import normalize, partial_from_correlations, safe_sqrt
from dcorlab.stats._tiles import u_centring

_NARROW = 3  # with so few columns, rows come too close for a Gram product


def batch_correlation(samples: Sequence[Tensor], unbiased: bool, groups: Tensor | None) -> Tensor:
    """The dCor² of two samples, or their partial dCor² given a third. Too few rows or groups give zero."""
    fewest = UNBIASED_ROWS if unbiased else 2
    if samples[0].shape[0] < fewest:
        return torch.stack([(sample * 0.0).sum() for sample in samples]).sum()
    covariance = batch_covariances(samples, unbiased, groups)
    # Unbound, not indexed: Inductor loses the gradient of an entry taken beside a diagonal.
    entries = [row.unbind() for row in covariance.unbind()]

    def r(s: int, t: int) -> Tensor:
        return normalize(entries[s][t], entries[s][s], entries[t][t])

    value = r(0, 1)
    if len(samples) == 3:
        value = partial_from_correlations(value, r(0, 2), r(1, 2), False, value.dtype)
    if groups is not None:
        value = value * (_group_weights(groups, value.dtype).sum() > fewest - 0.5)
    # A correlation that is not defined is 0, but NaN must show.
    return value + covariance.detach().sum() * 0


def group_codes(groups: Labels, n: int, device: torch.device) -> Tensor:
    """A tensor is taken as it is, since counting its groups would wait for the device."""
    if isinstance(groups, Tensor) and groups.shape == (n,):
        return groups.to(device)
    return Groups.read(groups, n, device).of_rows


def batch_covariances(samples: Sequence[Tensor], unbiased: bool, groups: Tensor | None) -> Tensor:
    """[samples, samples], from [n, d] tensors of one floating type or of classes. It has all derivatives."""
    with _own_precision(samples[0]):
        if groups is None:
            return _Covariances.apply(unbiased, *samples)
        return _grouped(samples, unbiased, groups)


def _group_weights(groups: Tensor, dtype: torch.dtype) -> Tensor:
    """[n]: one over the size of each row's group. They add up to the number of groups."""
    return (groups[:, None] == groups).sum(dim=1).to(dtype).reciprocal()


class _Covariances(torch.autograd.Function):
    """Keeps one n×n matrix for each sample, and needs one matrix product for each gradient."""

    @staticmethod
    def forward(ctx: Any, unbiased: bool, *samples: Tensor) -> Tensor:
        points, scales = zip(*[_at_unit_size(sample) for sample in samples], strict=True)
        centred = [_squared_distances(sample, _float_type(samples)).sqrt_() for sample in points]
        offsets = _centre(centred, unbiased)
        ctx.unbiased = unbiased
        ctx.save_for_backward(offsets, *samples, *points, *scales, *centred)
        return _products(centred, offsets)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        offsets, *saved = ctx.saved_tensors
        count = len(offsets)
        samples, points, scales, centred = [saved[part * count : (part + 1) * count] for part in range(4)]
        gradients: list[Tensor | None] = [None]
        with _own_precision(offsets):
            if torch.is_grad_enabled():  # a second derivative may follow, so autograd must see it all
                points = [_at_unit_size(sample)[0] for sample in samples]
                centred = [safe_sqrt(_squared_distances(sample, offsets.dtype)) for sample in points]
                offsets = _centre(centred, ctx.unbiased)
            # ∂V(a, b)/∂a_ij is the centred b_ij, and x_i is in both (i, j) and (j, i).
            mixtures = 2 * (upstream + upstream.T)
            for s, x in enumerate(points):
                if not ctx.needs_input_grad[1 + s]:
                    gradients.append(None)
                    continue
                mixture = mixtures[s] / scales[s]
                weights = centred[0] * mixture[0]
                for t in range(1, count):
                    weights.addcmul_(centred[t], mixture[t])
                weights.div_(_divisors(centred[s], offsets[s]))
                gradient = torch.addmm(weights.sum(dim=1, keepdim=True) * x, weights, x, alpha=-1)
                if torch.compiler.is_compiling():
                    # A compiled gradient refuses to be differentiated only if it reads its input.
                    gradient = gradient + samples[s] * (mixture[0] * 0)
                gradients.append(gradient)
        return tuple(gradients)


def _float_type(samples: Sequence[Tensor]) -> torch.dtype:
    return torch.float64 if any(sample.dtype == torch.float64 for sample in samples) else torch.float32


def _at_unit_size(sample: Tensor) -> tuple[Tensor, Tensor]:
    if not sample.is_floating_point():
        return sample, sample.new_ones(())
    shifted = sample - sample[:1].detach()  # exact for a constant column, as the mean is not
    centred = shifted.sub_(shifted.detach().mean(dim=0))
    extent = centred.detach().abs().amax()
    scale = extent.masked_fill_(extent < torch.finfo(sample.dtype).tiny, 1)
    return centred.div_(scale), scale


def _squared_distances(points: Tensor, dtype: torch.dtype) -> Tensor:
    if not points.is_floating_point():  # the columns that differ: in proportion to one-hot rows' distances
        if points.shape[1] == 1:
            return (points != points.T).to(dtype)
        return torch.cdist(points.double(), points.double(), p=0).to(dtype)
    if points.shape[1] <= _NARROW:
        first, *others = [column[:, None] - column for column in points.unbind(dim=1)]
        squares = first * first
        for difference in others:
            squares.addcmul_(difference, difference)
        return squares
    # A little less than the norms, so that equal rows come out at zero despite rounding.
    norms = points.square().sum(dim=1) * (1 - 4 * torch.finfo(points.dtype).eps)
    squares = (norms[:, None] + norms).addmm_(points, points.T, alpha=-2).clamp_min_(0)
    squares.diagonal().zero_()
    return squares


def _centre(matrices: list[Tensor], unbiased: bool) -> Tensor:
    """U-centre or double-centre in place, and return the offsets [samples, n]."""
    sums = torch.stack([matrix.sum(dim=1) for matrix in matrices])
    offsets = u_centring(sums) if unbiased else (sums - sums.mean(dim=1, keepdim=True) / 2) / sums.shape[1]
    for matrix, offset in zip(matrices, offsets.unbind(), strict=True):
        matrix.sub_(offset[:, None]).sub_(offset)
        if unbiased:
            matrix.diagonal().zero_()
    return offsets


def _products(centred: list[Tensor], offsets: Tensor) -> Tensor:
    count = len(centred)
    found = {(s, t): (centred[s] * centred[t]).sum() for s in range(count) for t in range(s + 1)}
    products = torch.stack([found[max(s, t), min(s, t)] for s in range(count) for t in range(count)])
    return _beyond_rounding(products.view(count, count), offsets.shape[1] * offsets.square().sum(dim=1))


def _divisors(centred: Tensor, offsets: Tensor) -> Tensor:
    """The distances again, with infinity in place of zero: equal rows do not pull on each other."""
    distances = (centred + offsets[:, None]).add_(offsets)
    distances.diagonal().zero_()
    return torch.threshold_(distances, 16 * torch.finfo(distances.dtype).eps, torch.inf)


def _grouped(samples: Sequence[Tensor], unbiased: bool, groups: Tensor) -> Tensor:
    same = groups[:, None] == groups
    first, weights = same.int().argmax(dim=1), _group_weights(groups, _float_type(samples))
    m = weights.sum().round().clamp(min=4 if unbiased else 2)
    pair_weights = (weights[:, None] * weights).masked_fill(same, 0)
    squares = [_squared_distances(_at_unit_size(sample)[0], weights.dtype) for sample in samples]
    distances = safe_sqrt(torch.stack(squares))
    typical = (distances * pair_weights).sum(dim=(1, 2)) / (m * (m - 1))
    entries = (distances - typical[:, None, None]).masked_fill(same, 0)

    def group_means(values: Tensor) -> Tensor:
        """Over the second axis. Each group's stands in the place of its first row, and zero elsewhere."""
        return torch.zeros_like(values).index_add(1, first, values * weights[:, None])

    def inner(values: Tensor, weight: Tensor | float) -> Tensor:
        return torch.einsum("sij,tij->sti", values * weight, values).sum(dim=2)

    to_groups = group_means(entries)
    between = group_means(to_groups.mT)
    triples = inner(to_groups.sum(dim=1, keepdim=True), weights) - inner(to_groups, weights)
    quadruples = 2 * inner(between, 1) - 4 * inner(between.sum(dim=1, keepdim=True), 1)
    form = TermWeights.unbiased(m) if unbiased else TermWeights.classical(m)
    covariance = (
        form.pairs * inner(entries, pair_weights) + form.triples * triples + form.quadruples * quadruples
    )
    if not unbiased:  # the diagonal lies `typical` below the rest
        covariance = covariance + typical[:, None] * typical * (m - 1) / m**2
    return _beyond_rounding(covariance, typical.square())


def _beyond_rounding(covariance: Tensor, squared_sizes: Tensor) -> Tensor:
    """Equidistant rows have no distance variance, but leave rounding error in its place. NaN stays."""
    varies = covariance.diagonal() > (32 * torch.finfo(covariance.dtype).eps) ** 2 * squared_sizes
    return covariance * (varies[:, None] & varies)


def _own_precision(tensor: Tensor) -> torch.autocast:
    return torch.autocast("cpu" if tensor.is_meta else tensor.device.type, enabled=False)
