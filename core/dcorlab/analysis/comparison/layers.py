"""One row or column of a map, and the rows of it that are compared."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from dcorlab.analysis.columns import as_groups
from dcorlab.features.sources import Array, loaded

PRECOMPUTED = "precomputed"
_ENTRIES_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class Layer:
    name: str  # along the map's axis
    title: str  # in a sentence
    read: Callable[[], Array]  # [n, d], or [n, n] distances
    metric: str = "euclidean"
    columns: Sequence[str] | None = None

    def holding(self, values: Array) -> Self:
        return replace(self, read=lambda: values)

    def select(self, rows: np.ndarray) -> Self:
        """Some rows, in memory."""
        values = loaded(self.read(), rows)
        return self.holding(values[:, rows] if self.metric == PRECOMPUTED else values)

    def on_disk(self, file: Path) -> Self:
        """The same, read from `file` each time that it is needed."""
        if not isinstance(values := self.read(), Tensor):
            return self
        np.save(file, values.cpu().numpy())
        device = values.device
        return replace(self, read=lambda: torch.from_numpy(np.load(file)).to(device))

    def parts(self) -> Iterator[Tensor]:
        """The rows in order, a few million values at a time."""
        values = self.read()
        step = max(1, _ENTRIES_AT_ONCE // values.shape[1])
        return (loaded(values, slice(start, start + step)) for start in range(0, len(values), step))

    def is_constant(self) -> bool:
        first = loaded(self.read(), slice(1))
        return all((part == first).all() for part in self.parts())

    def distances(self, pairs: np.ndarray) -> Tensor:
        """Between the rows of each of [m, 2] pairs."""
        values, lengths = self.read(), []
        if self.metric == PRECOMPUTED:
            return loaded(values)[pairs[:, 0], pairs[:, 1]]
        for part in np.array_split(pairs, 1 + len(pairs) * values.shape[1] // _ENTRIES_AT_ONCE):
            ends = [loaded(values, rows).cpu().double() for rows in part.T]
            first, second = map(normalize, ends) if self.metric == "cosine" else ends
            lengths.append((first - second).norm(dim=1))
        return torch.cat(lengths)


@dataclass(frozen=True, eq=False)
class RowGrouping:
    """How the rows hang together."""

    groups: np.ndarray  # [n] codes, numbered as they first appear; without groups, each row's own
    batches: Sequence[np.ndarray] | None = None  # disjoint rows, to average a measure over

    @property
    def units(self) -> int:
        """How many independent samples are used."""
        return sum(map(len, self.batches)) if self.batches else int(self.groups.max()) + 1

    def rows_of_units(self, units: np.ndarray) -> np.ndarray:
        """`units` are places in an estimate's `influence`."""
        if self.batches:
            return np.concatenate(self.batches)[units]
        return np.flatnonzero(np.isin(self.groups, units))

    def select(self, rows: np.ndarray) -> "RowGrouping":
        """For layers that hold these ascending rows alone."""
        batches = self.batches and [np.searchsorted(rows, each[np.isin(each, rows)]) for each in self.batches]
        return RowGrouping(as_groups(self.groups[rows]), batches)
