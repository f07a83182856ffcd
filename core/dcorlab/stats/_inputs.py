"""A statistic's samples: paired and checked against each other, but read only as rows are asked for."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from dcorlab.base.errors import InputError
from dcorlab.specs.measures import Metric
from dcorlab.stats._groups import Groups, slices
from dcorlab.stats._metrics import Metrics, as_distances, directions, one_for_each, refuse_distance_matrix
from dcorlab.stats._pairing import pair_by_index
from dcorlab.stats._samples import UNBIASED_ROWS, Labels, Sample, as_matrix, middle_row, to_unit_size

_PILOT_ROWS = 2048


@dataclass(frozen=True, eq=False)
class LazySample:
    """One sample. `rows` are on the CPU, and count among the `chosen` ones."""

    name: str
    array: Any  # a tensor, or numbers that can be indexed by rows
    metric: Metric
    dtype: torch.dtype
    device: torch.device
    chosen: Tensor | None = None

    def __len__(self) -> int:
        return len(self.array if self.chosen is None else self.chosen)

    @property
    def width(self) -> int:
        return math.prod(self.array.shape[1:])

    def read(self, rows: slice | Tensor = slice(None)) -> Tensor:
        """[rows, width], which may share memory with the caller's array."""
        rows = rows if self.chosen is None else self.chosen[rows]
        if isinstance(rows, slice):
            found = self.array[rows]
        elif isinstance(self.array, Tensor):
            found = self.array.index_select(0, rows.to(self.array.device))
        else:
            found = self.array[rows.numpy()]
        matrix = as_matrix(found, self.name).to(self.device).to(self.dtype)
        return directions(matrix) if self.metric == "cosine" else matrix

    def points(self, rows: Tensor | None = None) -> tuple[Tensor, float]:
        """Some rows, or all, at unit size; and what they were divided by."""
        matrix = self.read(slice(None) if rows is None else rows)
        if self.metric != "precomputed":
            return to_unit_size(matrix, self.name)
        columns = rows if self.chosen is None else self.chosen if rows is None else self.chosen[rows]
        return as_distances(matrix if columns is None else matrix[:, columns], self.name)

    def pilot(self) -> Tensor:
        """Rows from all over the sample, which tell its place and size."""
        count = min(len(self), _PILOT_ROWS)
        return self.read(torch.arange(count) * len(self) // count).detach()

    def parts(self, size: int) -> Iterator[tuple[slice, Tensor]]:
        """All rows, `size` at a time, with one origin and scale that bring most to unit size."""
        pilot = self.pilot()
        origin, (_, scale) = middle_row(pilot), to_unit_size(pilot, self.name)
        for rows in slices(len(self), size):
            yield rows, (self.read(rows).detach() - origin).div_(scale)


@dataclass(frozen=True, eq=False)
class SampleSet:
    samples: list[LazySample]
    groups: Groups
    device: torch.device  # the caller's
    has_groups: bool  # whether the caller said which rows are independent
    copies: int = 0  # rows that were grouped because they are copies

    @property
    def dtype(self) -> torch.dtype:
        return self.samples[0].dtype

    @property
    def costs(self) -> list[float]:
        """Of a pass over each sample's distances, in proportion."""
        return [sample.width + 64 for sample in self.samples]

    def points(self, rows: Tensor | None = None) -> tuple[list[Tensor], list[float]]:
        found = [sample.points(rows) for sample in self.samples]
        return [points for points, _ in found], [scale for _, scale in found]

    def independent_rows(self, most: int | None = None) -> Self:
        """One row of each group, of at most `most` groups; the same in every run."""
        if self.groups.codes is None and self.groups.n <= (most or self.groups.n):
            return self
        rows = self.groups.independent_rows(most)
        samples = [replace(s, chosen=rows if s.chosen is None else s.chosen[rows]) for s in self.samples]
        return replace(self, samples=samples, groups=self.groups.of(rows))

    def result(self, value: Tensor) -> Tensor:
        return value.to(self.dtype).to(self.device)

    def refuse_precomputed(self, user: str) -> None:
        if any(sample.metric == "precomputed" for sample in self.samples):
            raise InputError(f"{user} needs the features themselves, not precomputed distances.")


def read_inputs(
    named: Mapping[str, Sample],
    groups: Labels = None,
    metric: Metrics = "euclidean",
    min_rows: int = UNBIASED_ROWS,
) -> SampleSet:
    """Errors name the key of the sample at fault."""
    paired, _ = pair_by_index({**named, "groups": groups})
    labels, metrics = paired.pop("groups"), one_for_each(metric, len(named))
    arrays = {name: _by_rows(sample, name) for name, sample in paired.items()}
    first, n = next((name, len(array)) for name, array in arrays.items())
    for (name, array), own in zip(arrays.items(), metrics, strict=True):
        if own != "precomputed":
            refuse_distance_matrix(array, name)
        elif tuple(array.shape) != (len(array),) * 2:
            raise InputError(
                f"{name} is of shape {list(array.shape)}, but precomputed distances are [n, n]. "
                "Give one metric for each input, or use scipy's squareform on a condensed matrix."
            )
        if len(array) != n:
            raise InputError(f"{first} has {n} rows but {name} has {len(array)}; rows must be paired.")
    if n < min_rows:
        raise InputError(f"{first} has {n} rows; this statistic needs at least {min_rows}.")

    held = [array.device for array in arrays.values() if isinstance(array, Tensor)]
    device = next((device for device in held if device.type != "cpu"), torch.device("cpu"))
    workplace = torch.device("cpu") if device.type == "mps" else device  # Apple GPUs have no float64
    grouping = Groups.read(labels, n, workplace)
    if grouping.count < min_rows:
        raise InputError(f"groups has {grouping.count} groups; this statistic needs at least {min_rows}.")
    dtype = torch.float32 if all(map(_is_narrow, arrays.values())) else torch.float64
    samples = [
        LazySample(name, array, own, dtype, workplace)
        for (name, array), own in zip(arrays.items(), metrics, strict=True)
    ]
    return SampleSet(samples, grouping, device, labels is not None)


def _by_rows(sample: Sample, name: str) -> Any:
    """An array of numbers as it is, since it may be on disk; anything else as a tensor."""
    dtype, shape = getattr(sample, "dtype", None), getattr(sample, "shape", ())
    is_array = isinstance(dtype, np.dtype) and dtype.kind in "biuf" and len(shape) and math.prod(shape)
    # A series is indexed by its labels, and a sparse matrix has no length.
    if is_array and not hasattr(sample, "iloc") and not hasattr(sample, "toarray"):
        return sample
    return as_matrix(sample, name)


def _is_narrow(array: Any) -> bool:
    is_float = array.is_floating_point() if isinstance(array, Tensor) else array.dtype.kind == "f"
    return bool(is_float and array.dtype.itemsize <= 4)
