"""How a sample's distances come about: from its rows, from their directions, or as given."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias, get_args

import torch
from torch import Tensor

from dcorlab.base.errors import InputError, did_you_mean
from dcorlab.specs.measures import Metric
from dcorlab.stats._samples import Sample, as_matrix, not_finite

Metrics: TypeAlias = Metric | Sequence[Metric]

_CORNER = 64
_ROUNDING = 2e-3  # of the largest entry: the diagonal of float32 distances from a Gram product


class Distances(Tensor):
    """Marks an [n, n] tensor that stands in for a sample's points."""


def one_for_each(metric: Metrics, count: int) -> list[Metric]:
    metrics: list[Any] = list(metric) if isinstance(metric, list | tuple) else [metric] * count
    if len(metrics) != count:
        raise InputError(
            f"metric has {len(metrics)} entries; give one, or one for each of the {count} inputs."
        )
    for name in metrics:
        if name not in get_args(Metric):
            raise InputError(f"Unknown metric {name!r}.{did_you_mean(str(name), get_args(Metric))}")
    return metrics


def directions(matrix: Tensor) -> Tensor:
    """Rows of length 1, whose distances are √(2 − 2 cos). A row of zeros stays."""
    extents = matrix.detach().abs().amax(dim=1, keepdim=True)  # so that no square overflows
    return torch.nn.functional.normalize(matrix / extents.masked_fill_(extents == 0, 1))


def refuse_distance_matrix(sample: Sample, name: str) -> None:
    """Raise a ValueError if what is to be read as features is a matrix of distances or of similarities.

    Args:
        sample: A tensor, frame or array, also on disk. Only its first rows are read.
        name: What the error calls it.

    Examples:
        >>> refuse_distance_matrix(torch.randn(8, 8), "x")
    """
    shape = tuple(getattr(sample, "shape", ()))
    if len(shape) != 2 or shape[0] != shape[1] or shape[0] < 5:
        return
    corner = as_matrix(sample[:_CORNER], name)[:, :_CORNER].detach().double()
    if corner.shape[0] != corner.shape[1] or not corner.any() or not _is_symmetric(corner):
        return
    if _could_be_distances(corner):
        raise InputError(
            f"{name} is square and symmetric with a zero diagonal: it holds distances, not features. "
            'Pass metric="precomputed".'
        )
    if len(corner.unique()) > len(corner) + 2:  # unlike the identity, which is one-hot features
        raise InputError(
            f"{name} is square and symmetric: it holds similarities, not features. Pass the features, or "
            'distances such as 1 − correlation with metric="precomputed".'
        )


def as_distances(matrix: Tensor, name: str) -> tuple[Tensor, float]:
    """Checked and brought to unit size, and what it was divided by."""
    if matrix.requires_grad and torch.is_grad_enabled():
        raise InputError(f"Precomputed distances get no gradient. Pass the features, or {name}.detach().")
    if not math.isfinite(extent := matrix.abs().max().item()):
        raise not_finite(name)
    if not _is_symmetric(matrix) or not _could_be_distances(matrix):
        raise InputError(
            f"{name} is no distance matrix: that is symmetric and not negative, with a zero diagonal."
        )
    scale = extent or 1.0
    return (matrix / scale).clamp_(min=0).fill_diagonal_(0).as_subclass(Distances), scale


def _is_symmetric(matrix: Tensor) -> bool:
    return bool((matrix - matrix.T).abs_().max() <= _ROUNDING * matrix.abs().max())


def _could_be_distances(matrix: Tensor) -> bool:
    return bool(torch.maximum(matrix.diagonal().max(), -matrix.min()) <= _ROUNDING * matrix.max())
