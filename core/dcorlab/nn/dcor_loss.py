"""Squared distance correlation as a training loss (Székely, Rizzo and Bakirov 2007; Zhen et al. 2022)."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from dcorlab.base.errors import InputError
from dcorlab.stats import Labels, Sample, as_matrix
from dcorlab.stats.batch import batch_correlation, batch_covariances, group_codes

# Dynamo would trace the backward pass as if no second derivative could follow, and then give a wrong one.
torch.compiler.allow_in_graph(batch_covariances)

_LEAST_RIDGE, _NARROW_RIDGE = 1e-6, 1.0


class DCorLoss(nn.Module):
    """The squared distance correlation (dCor²) of two batches, as a loss.

    It compiles into one graph and never waits for the device. A batch with too few rows gives zero with a
    graph, and a non-finite input a non-finite loss. It is computed in float32, also under autocast, or in
    float64 if an input is. A second derivative is exact, or raises where a compiler does not support it.
    Memory grows with n²: beyond some 10,000 rows, use `distance_correlation_sq`.

    Args:
        unbiased: Use the signed, unbiased dCor², which needs 4 rows. The classical one lies in [0, 1] and
            needs 2, but is far above 0 for independent batches of many dimensions.
        whiten: Whiten the first input over the batch, so that a network cannot lower the loss by merely
            shrinking a direction. That is complete with at least twice as many rows as features, and
            partial with fewer. Use it with `unbiased`.

    Examples:
        >>> encoder, x = nn.Linear(8, 4), torch.randn(64, 8)
        >>> DCorLoss()(encoder(x), x[:, 0]).backward()
    """

    def __init__(self, unbiased: bool = False, *, whiten: bool = False) -> None:
        super().__init__()
        self.unbiased = unbiased
        self.whiten = whiten

    def forward(self, x: Sample, y: Sample, given: Sample | None = None, groups: Labels = None) -> Tensor:
        """The scalar loss.

        Args:
            x: [n] or [n, ...]. Floats are quantities. Integers are classes, as in `cross_entropy`.
            y: The same, with rows that pair with those of `x`.
            given: The same, to remove from both. The loss is then `partial_distance_correlation`, which has
                only the unbiased form.
            groups: [n] labels, the same for views of one source. To compile, pass a tensor.
        """
        samples = _as_batches({"x": x, "y": y} | ({} if given is None else {"given": given}))
        first = samples[0]
        if self.whiten and not first.is_floating_point():
            raise InputError("x holds classes (integers), and cannot be whitened. Pass the features first.")
        if self.whiten and first.shape[0] > 1:
            samples[0] = _whitened(first)
        codes = None if groups is None else group_codes(groups, first.shape[0], first.device)
        return batch_correlation(samples, self.unbiased or given is not None, codes)

    def extra_repr(self) -> str:
        return f"unbiased={self.unbiased}, whiten={self.whiten}"


def _whitened(x: Tensor) -> Tensor:
    """Columns of unit variance and no correlation, by a Cholesky factor."""
    n, d = x.shape
    shifted = (x - x[:1].detach()).double()  # exact for a constant column, and out of autocast's reach
    variance, mean = torch.var_mean(shifted, dim=0, correction=0)
    scores = (shifted - mean) * (variance + 1e-12 * variance.mean() + 1e-100).rsqrt()
    # Whitened fully, as few rows as columns would be equidistant, and show no dependence on anything.
    ridge = _LEAST_RIDGE + _NARROW_RIDGE * max(2 * d - n, 0) / n
    correlation = scores.T @ scores / n + ridge * torch.eye(d, dtype=scores.dtype, device=x.device)
    factor = torch.linalg.cholesky_ex(correlation).L
    return torch.linalg.solve_triangular(factor, scores.T, upper=False).T.to(x.dtype)


def _as_batches(named: dict[str, Sample]) -> list[Tensor]:
    samples = [_as_batch(sample, name) for name, sample in named.items()]
    for name, sample in zip(named, samples, strict=True):
        if sample.shape[0] != samples[0].shape[0]:
            raise InputError(
                f"x has {len(samples[0])} rows but {name} has {len(sample)}; rows must be paired."
            )
    held = [sample for sample in named.values() if isinstance(sample, Tensor)] or samples
    device = ([sample.device for sample in held if not sample.is_cpu] or [held[0].device])[0]
    dtype = torch.float64 if any(sample.dtype == torch.float64 for sample in held) else torch.float32
    return [sample.to(device, dtype if sample.is_floating_point() else sample.dtype) for sample in samples]


def _as_batch(sample: Sample, name: str) -> Tensor:
    if not isinstance(sample, Tensor) and (array := np.asarray(sample)).dtype.kind in "iu":
        sample = torch.tensor(array.copy())
    if not isinstance(sample, Tensor) or sample.is_complex() or not sample.ndim or 0 in sample.shape[1:]:
        return as_matrix(sample, name)
    if sample.dtype == torch.uint8 and sample.ndim > 2:
        raise InputError(
            f"{name} holds integers, which are read as classes, but is shaped like pictures. "
            f"Pass {name}.float() for quantities, or {name}.long() for maps of classes."
        )
    return sample.reshape(sample.shape[0], math.prod(sample.shape[1:]))
