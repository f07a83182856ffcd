"""One model's features as an analysis takes them: given as arrays, or read when they are asked for."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
import torch
from torch import Tensor

from dcorlab.base.errors import InputError
from dcorlab.base.progress import Progress
from dcorlab.data.limits import current_limits
from dcorlab.data.samples import Samples
from dcorlab.features.representers import Representer
from dcorlab.features.sets import FeatureSet, ReadingNotes
from dcorlab.models.modules import EMBEDDING, Reading
from dcorlab.models.taps import check_layers


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows of an array, which may be on disk. Indexing reads them, as finite [rows, d] floats."""

    name: str
    array: Any
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), int(np.prod(self.array.shape[1:]))

    @property
    def dtype(self) -> np.dtype:
        is_narrow = "float" in str(self.array.dtype) and self.array.dtype.itemsize <= 4
        return np.dtype(np.float32 if is_narrow else np.float64)

    def __getitem__(self, index: slice | np.ndarray | Tensor) -> np.ndarray:
        return self.select(index.cpu().numpy() if isinstance(index, Tensor) else index).load().cpu().numpy()

    def select(self, rows: np.ndarray | slice) -> Self:
        return replace(self, rows=self.rows[rows])

    @property
    def is_ready(self) -> bool:
        """Whether `load` needs no copy."""
        in_memory = isinstance(self.array, Tensor) or (
            type(self.array) is np.ndarray and self.array.flags.carray
        )
        return (
            in_memory and str(self.array.dtype).endswith(self.dtype.name) and isinstance(self._index, slice)
        )

    def load(self) -> Tensor:
        if not self.is_ready:
            current_limits().check("embedding_values", len(self) * self.shape[1], f"Loading {self.name}")
        return self._checked(self.array[self._index], self.rows)

    @cached_property
    def _index(self) -> np.ndarray | slice:
        is_range = len(self) and (np.diff(self.rows) == 1).all()
        return slice(int(self.rows[0]), int(self.rows[-1]) + 1) if is_range else self.rows

    def _checked(self, values: np.ndarray | Tensor, rows: np.ndarray) -> Tensor:
        if not isinstance(values, Tensor):
            values = torch.from_numpy(np.require(values, self.dtype, ["C", "W", "E"]))
        values = values.reshape(len(rows), self.shape[1]).to(getattr(torch, self.dtype.name))
        if len(rows) and not torch.stack(torch.aminmax(values)).isfinite().all():
            bad = rows[~values.isfinite().all(dim=1).cpu().numpy()]
            raise InputError(
                f"{self.name} has NaN or infinity in {len(bad):,} of its rows, first at index {bad.min()}."
            )
        return values


Array: TypeAlias = Tensor | Rows  # [n, d]


def loaded(values: Array, rows: np.ndarray | slice = slice(None)) -> Tensor:
    """Some rows of features, or all, in memory."""
    return values[rows] if isinstance(values, Tensor) else values.select(rows).load()


@dataclass(eq=False)
class Arrays(Representer):
    """Features that exist already, in a file or in the caller's memory. `embedding` is the final layer."""

    name: str
    arrays: Mapping[str, Any]  # by layer
    rows: np.ndarray  # each sample's row in the arrays
    layers: list[str]
    digest: str = ""
    columns: Sequence[str] | None = None
    pooling: str = "as given"
    is_file = True

    @property
    def blocks(self) -> list[str]:
        return self.layers

    @property
    def fingerprint(self) -> str:
        return self.digest

    def check_layers(self, layers: Sequence[str]) -> None:
        check_layers(layers, [*self.layers, EMBEDDING], self.name)

    def views(self, readings: Sequence[Reading]) -> dict[Reading, Rows]:
        self.check_layers([layer for layer, _ in readings])
        views = {}
        for layer, pooling in readings:
            array = self.arrays[layer if layer in self.arrays else self.layers[-1]]
            if len(array.shape) > 2 and pooling not in ("auto", "flatten"):
                raise InputError(
                    f"Which axes of {self.name} to pool cannot be told from an array. Pool them first, "
                    f"or pass pooling={pooling!r} to extract_features."
                )
            name = self.name if len(self.layers) == 1 else f"{layer} of {self.name}"
            views[layer, pooling] = Rows(name, array, self.rows)
        return views

    def read(
        self, samples: Samples, readings: Sequence[Reading], progress: Progress | None = None
    ) -> FeatureSet:
        return self._set_of(self.views(readings), slice(None))

    def stream(
        self, samples: Samples, readings: Sequence[Reading], batches: Sequence[Tensor]
    ) -> Iterator[FeatureSet]:
        views = self.views(readings)
        return (self._set_of(views, batch.numpy()) for batch in batches)

    def select(self, rows: np.ndarray) -> "Arrays":
        return replace(self, rows=self.rows[rows])

    def _set_of(self, views: Mapping[Reading, Rows], rows: np.ndarray | slice) -> FeatureSet:
        notes = ReadingNotes(self.pooling)
        return FeatureSet(self.name, {key: (loaded(view, rows), notes) for key, view in views.items()})


@dataclass(frozen=True, eq=False)
class ModelFeatures:
    """A model's features of `samples`. Nothing is read, and no network loaded, until it is asked for."""

    source: Representer
    samples: Samples
    device: torch.device | None = None  # None leaves given features where they are
    facts: dict[str, str] = field(default_factory=dict)  # how they were read; selections share them
    on_read: Callable[["ModelFeatures", Mapping[str, Tensor]], None] | None = None  # gets the layers to keep

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def blocks(self) -> list[str]:
        """The layers that are read if none is named."""
        return self.source.blocks

    def select(self, rows: np.ndarray, samples: Samples) -> Self:
        """On `samples`, which are the `rows` of its own."""
        return replace(self, source=self.source.select(rows), samples=samples)

    def embedding(self, pooling: Any = "auto", progress: Progress | None = None) -> Tensor:
        """[n, d]: the model's embedding, or else its last layer."""
        return self.read([EMBEDDING], pooling, progress)[EMBEDDING]

    def read(
        self, layers: Sequence[str], pooling: Any = "auto", progress: Progress | None = None
    ) -> dict[str, Tensor]:
        """Each layer as [n, d] in memory. In a job they also become downloads."""
        found = self._read([(layer, pooling) for layer in layers], progress)
        by_layer = {layer: values for (layer, _), values in found.items()}
        self._note(found, by_layer)
        return {layer: values.to(self.device) for layer, values in by_layer.items()}

    def read_poolings(
        self, readings: Sequence[Reading], progress: Progress | None = None
    ) -> dict[Reading, Tensor]:
        """Each (layer, pooling) from one pass. They become no downloads."""
        self._note(found := self._read(readings, progress), {})
        return {reading: values.to(self.device) for reading, values in found.items()}

    def read_lazily(
        self, layers: Sequence[str], pooling: Any = "auto", progress: Progress | None = None
    ) -> Mapping[str, Array]:
        """As `read`, but given features that would have to be copied stay where they are."""
        if not isinstance(self.source, Arrays):
            return self.read(layers, pooling, progress)
        views = self.source.views([(layer, pooling) for layer in layers])
        self._note_layers(layers)
        self.facts["pooling"] = self.source.pooling
        if progress:
            progress(1.0)
        return {layer: view.load() if view.is_ready else view for (layer, _), view in views.items()}

    def stream(
        self, layers: Sequence[str], pooling: Any, batches: Sequence[Tensor]
    ) -> Iterator[dict[str, Tensor]]:
        """The layers of each batch of rows in turn, for features that are too wide to keep."""
        try:
            for found in self.source.stream(self.samples, [(layer, pooling) for layer in layers], batches):
                self._note(found, {})
                by_layer = {reading[0]: found.pop(reading).to(self.device) for reading in list(found)}
                yield by_layer
                by_layer.clear()
        finally:
            self.source.release()

    def _read(self, readings: Sequence[Reading], progress: Progress | None) -> FeatureSet:
        layers = [layer for layer, _ in readings]
        self.source.check_layers(layers)
        self._note_layers(layers)
        return self.source.read(self.samples, readings, progress)

    def _note_layers(self, layers: Sequence[str]) -> None:
        if isinstance(self.source, Arrays) and EMBEDDING in layers and EMBEDDING not in self.blocks:
            self.facts[EMBEDDING] = self.blocks[-1]

    def _note(self, found: FeatureSet, kept: Mapping[str, Tensor]) -> None:
        self.facts.update(found.facts)
        if self.on_read:
            self.on_read(self, kept)
