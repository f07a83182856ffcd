"""From whatever the caller holds to checked `[n, d]` tensors of one type on one device."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from dcorlab.base.errors import InputError
from dcorlab.stats._classes import with_classes_encoded
from dcorlab.stats._groups import Groups

# A tensor, array, data frame or list, shaped [n] or [n, ...].
Sample: TypeAlias = Any
Samples: TypeAlias = Iterable[Sample] | Mapping[Any, Sample]
# One string or number for each row, in a list, array, series or tensor; or None.
Labels: TypeAlias = Any

UNBIASED_ROWS = 4


@dataclass(frozen=True)
class Standardized:
    """Samples moved to the origin and to unit size, where Gram products keep their digits."""

    points: list[Tensor]
    scales: list[float]  # what each was divided by
    device: torch.device  # the caller's
    groups: Groups

    @property
    def dtype(self) -> torch.dtype:
        return self.points[0].dtype

    def result(self, value: Tensor) -> Tensor:
        return value.to(self.dtype).to(self.device)


def standardize(
    named: Mapping[str, Sample], min_rows: int = UNBIASED_ROWS, groups: Labels = None
) -> Standardized:
    """Check the samples against each other. Errors name the key of the one at fault."""
    matrices = {name: as_matrix(sample, name) for name, sample in named.items()}
    first, n = next((name, len(matrix)) for name, matrix in matrices.items())
    for name, matrix in matrices.items():
        if len(matrix) != n:
            raise InputError(f"{first} has {n} rows but {name} has {len(matrix)}; rows must be paired.")
    if n < min_rows:
        raise InputError(f"{first} has {n} rows; this statistic needs at least {min_rows}.")

    devices = [matrix.device for matrix in matrices.values()]
    device = next((device for device in devices if device.type != "cpu"), devices[0])
    workplace = torch.device("cpu") if device.type == "mps" else device  # Apple GPUs have no float64
    grouping = Groups.read(groups, n, workplace)
    if grouping.count < min_rows:
        raise InputError(f"groups has {grouping.count} groups; this statistic needs at least {min_rows}.")
    narrow = all(m.is_floating_point() and m.dtype != torch.float64 for m in matrices.values())
    dtype = torch.float32 if narrow else torch.float64
    scaled = [to_unit_size(matrix.to(workplace).to(dtype), name) for name, matrix in matrices.items()]
    return Standardized([points for points, _ in scaled], [scale for _, scale in scaled], device, grouping)


def standardize_lists(
    xs: Samples, ys: Samples | None, min_rows: int = UNBIASED_ROWS, groups: Labels = None
) -> tuple[Standardized, list[int], list[int]]:
    """The distinct samples of both lists, and where among them each of `xs` and of `ys` is."""
    left = _name_each(xs, "xs")
    right = left if ys is None or ys is xs else _name_each(ys, "ys")
    distinct: dict[int, tuple[str, Sample]] = {}
    for name, sample in (*left.items(), *right.items()):
        distinct.setdefault(id(sample), (name, sample))
    position = {identity: index for index, identity in enumerate(distinct)}
    return (
        standardize(dict(distinct.values()), min_rows, groups),
        [position[id(sample)] for sample in left.values()],
        [position[id(sample)] for sample in right.values()],
    )


def as_matrix(sample: Sample, name: str) -> Tensor:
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
    """Centre on the median of three rows, which one outlier cannot drag, and scale by a power of two.

    Both steps are exact for a constant column. Neither needs a gradient: distances ignore the shift,
    and are proportional to the scale.
    """
    n = len(matrix)
    a, b, c = (matrix[row].detach() for row in (n // 6, n // 2, 5 * n // 6))
    centred = matrix - torch.maximum(torch.minimum(a, b), torch.minimum(torch.maximum(a, b), c))
    lowest, highest = torch.aminmax(centred.detach())
    extent = torch.maximum(-lowest, highest).item()
    if not math.isfinite(extent):
        raise InputError(f"{name} holds NaN or infinite values.")
    scale = max(math.ldexp(0.5, math.frexp(extent)[1]), torch.finfo(matrix.dtype).tiny)
    return centred.div_(scale), scale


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


def _name_each(samples: Samples, name: str) -> dict[str, Sample]:
    if getattr(samples, "ndim", 3) < 3:
        raise InputError(f"{name} must be a list of samples. For a single one, write [{name}].")
    members = samples.items() if isinstance(samples, Mapping) else enumerate(samples)
    named = {f"{name}[{key!r}]": sample for key, sample in members}
    if not named:
        raise InputError(f"{name} is empty.")
    return named
