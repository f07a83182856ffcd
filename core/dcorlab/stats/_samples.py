"""From whatever the caller holds to a checked `[n, d]` tensor."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from dcorlab.base.errors import InputError
from dcorlab.stats._classes import with_classes_encoded

# A tensor, array (also on disk), data frame or list, shaped [n] or [n, ...].
Sample: TypeAlias = Any
SampleList: TypeAlias = Iterable[Sample] | Mapping[Any, Sample]
# One string or number for each row, in a list, array, series or tensor; or None.
Labels: TypeAlias = Any

UNBIASED_ROWS = 4
INTERVAL_ROWS = UNBIASED_ROWS + 1


def as_matrix(sample: Sample, name: str) -> Tensor:
    """A sample as an [n, d] tensor, with strings and categoricals one-hot encoded.

    Args:
        sample: [n] or [n, ...].
        name: What an error calls it.

    Examples:
        >>> as_matrix(["a", "b"], "labels").tolist()
        [[1.0, 0.0], [0.0, 1.0]]
    """
    tensor = sample if isinstance(sample, Tensor) else _as_tensor(sample, name)
    if forward_ad.unpack_dual(tensor).tangent is not None:
        raise RuntimeError(f"{name} carries a forward-mode derivative; dcorlab's statistics have none.")
    if tensor.is_complex():
        raise InputError(f"{name} is complex; pass its real and imaginary parts as columns.")
    if tensor.ndim == 0:
        raise InputError(f"{name} is a single number; it needs one row per observation.")
    width = math.prod(tensor.shape[1:])
    if width == 0:
        raise InputError(f"{name} has no columns.")
    return tensor.to_dense().reshape(len(tensor), width)


def to_unit_size(matrix: Tensor, name: str) -> tuple[Tensor, float]:
    """Centre on `middle_row` and scale by a power of two, so that Gram products keep their digits.

    Both steps are exact for a constant column. Neither needs a gradient: distances ignore the shift,
    and are proportional to the scale.
    """
    centred = matrix - middle_row(matrix)
    lowest, highest = torch.aminmax(centred.detach())
    extent = torch.maximum(-lowest, highest).item()
    if not math.isfinite(extent):
        raise not_finite(name)
    scale = max(math.ldexp(0.5, math.frexp(extent)[1]), torch.finfo(matrix.dtype).tiny)
    return centred.div_(scale), scale


def middle_row(matrix: Tensor) -> Tensor:
    """The median of three rows, which one outlier cannot drag."""
    n = len(matrix)
    a, b, c = (matrix[row].detach() for row in (n // 6, n // 2, 5 * n // 6))
    return torch.maximum(torch.minimum(a, b), torch.minimum(torch.maximum(a, b), c))


def not_finite(name: str) -> InputError:
    return InputError(f"{name} holds NaN or infinite values.")


def _as_tensor(sample: Sample, name: str) -> Tensor:
    try:
        if isinstance(sample, list | tuple) and sample and all(isinstance(row, Tensor) for row in sample):
            return torch.stack(list(sample))
        if isinstance(sample, np.ma.MaskedArray) and np.ma.is_masked(sample):
            raise ValueError("some are masked")
        array = with_classes_encoded(sample)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"it holds {array.dtype.name}")
        narrow = array.dtype.kind == "f" and array.dtype.itemsize <= 4
        return torch.from_numpy(np.require(array, np.float32 if narrow else np.float64, ["C", "W"]))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{name} must be real numbers or classes, in rows of equal length: {error}"
        ) from error
