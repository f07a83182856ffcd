"""Whatever gives samples their features: above all a network, which is loaded only when it must run."""

import gc
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NoReturn

import numpy as np
import torch
from torch import Tensor

from dcorlab.base.errors import InputError
from dcorlab.base.progress import Progress
from dcorlab.data.samples import Modality, Samples
from dcorlab.features.datasets import dataset_features, store_source, stream_features
from dcorlab.features.sets import FeatureSet
from dcorlab.features.store import FeatureStore
from dcorlab.models.backbones import load_backbone
from dcorlab.models.checkpoints import digest_of
from dcorlab.models.downloads import cached_commit
from dcorlab.models.modules import EMBEDDING, Backbone, Reading
from dcorlab.models.names import ModelName, check_model_name
from dcorlab.models.taps import check_layers
from dcorlab.specs.analysis import Precision


class Representer(ABC):
    name: str  # unique within a job
    is_file = False
    columns: Sequence[str] | None = None  # a file's own names for its columns
    trained_on: frozenset[str] = frozenset()  # ids of the samples that a model trained here has seen

    @property
    def backbone(self) -> Backbone | None:
        """The network, which then stays in memory until `release`."""
        return None

    @property
    def commits(self) -> dict[str, str]:
        """What was read of each repository on the hub."""
        return {}

    @property
    @abstractmethod
    def blocks(self) -> list[str]:
        """The layers that are read if none is named."""

    @property
    @abstractmethod
    def fingerprint(self) -> str: ...

    @abstractmethod
    def check_layers(self, layers: Sequence[str]) -> None: ...

    @abstractmethod
    def read(
        self, samples: Samples, readings: Sequence[Reading], progress: Progress | None = None
    ) -> FeatureSet:
        """[n, d] features on the CPU for each layer and pooling."""

    @abstractmethod
    def stream(
        self, samples: Samples, readings: Sequence[Reading], batches: Sequence[Tensor]
    ) -> Iterator[FeatureSet]:
        """The features of each batch of rows in turn."""

    def select(self, rows: np.ndarray) -> "Representer":
        return self

    def stored_files(self, samples: Samples, readings: Sequence[Reading]) -> list[Path]:
        """The store's files that answer that `read` with no network in memory."""
        return []

    def release(self) -> None:  # noqa: B027
        """Free the network."""


@dataclass(eq=False)
class Unusable(Representer):
    """One of many models that could not be opened. It says why when it is asked, so the others can finish."""

    name: str
    reason: str

    def _refuse(self, *arguments: object, **options: object) -> NoReturn:
        raise InputError(self.reason)

    check_layers = read = stream = _refuse
    blocks = fingerprint = property(_refuse)


@dataclass(eq=False)
class Workbench:
    """What the networks of one job share. It holds one of them at a time."""

    store: FeatureStore
    device: torch.device
    modalities: Sequence[Modality]
    batch_size: int = 32
    precision: Precision = "float32"
    free_resident: Callable[[], None] | None = None


@dataclass(frozen=True)
class _Card:
    """All that is asked of a network when its features are in the store."""

    fingerprint: str
    modality: Modality
    blocks: list[str]
    layers: list[str]
    facts: dict[str, str]
    commits: dict[str, str]
    other_folders: dict[str, str]  # the digest of an adapter's base model

    @property
    def is_current(self) -> bool:
        """False if this machine has since fetched another commit under the same name, or a folder changed."""
        return all(cached_commit(name) in ("", commit) for name, commit in self.commits.items()) and all(
            digest_of(Path(folder)) == digest for folder, digest in self.other_folders.items()
        )


@dataclass(eq=False)
class Network(Representer):
    name: str
    bench: Workbench
    architecture: str  # as `load_backbone` takes it
    weights: Path | None = None
    seed: int = 0
    _loaded: Backbone | None = field(default=None, init=False)
    _is_lent: bool = field(default=False, init=False)  # a caller has it, and may have changed it
    _known: _Card | None = field(default=None, init=False)

    @property
    def backbone(self) -> Backbone:
        backbone, self._is_lent = self.load(), True
        return backbone

    @property
    def blocks(self) -> list[str]:
        return self._card.blocks

    @property
    def fingerprint(self) -> str:
        return self._card.fingerprint

    @property
    def commits(self) -> dict[str, str]:
        return self._card.commits

    @property
    def modality(self) -> Modality:
        return self._card.modality

    def check_layers(self, layers: Sequence[str]) -> None:
        if named := [layer for layer in layers if layer != EMBEDDING]:
            check_layers(named, [*self._card.layers, EMBEDDING], self.name)
        elif not (self.weights or self._stored_card()) and "image" in self.bench.modalities:
            check_model_name(self.architecture)  # before any other model has run

    def read(
        self,
        samples: Samples,
        readings: Sequence[Reading],
        progress: Progress | None = None,
        chosen: Tensor | None = None,
    ) -> FeatureSet:
        """With `chosen` tokens, as a `Batch` has them, the rows are those tokens."""
        bench = self.bench
        if not self._is_lent:
            found = bench.store.find(self.store_source(samples, chosen), readings)
            if all(reading in found for reading in readings):
                if progress:
                    progress(1.0)
                return FeatureSet(self.name, found, self._card.facts)
        backbone = self.load()
        backbone.move(bench.device)
        try:
            return dataset_features(
                backbone,
                samples,
                readings,
                batch_size=bench.batch_size,
                cache=bench.store,
                progress=progress,
                precision=bench.precision,
                fingerprint="" if self._is_lent else self.fingerprint,
                chosen=chosen,
            )
        finally:
            backbone.move("cpu")  # leave the GPU to what follows

    def stream(
        self, samples: Samples, readings: Sequence[Reading], batches: Sequence[Tensor]
    ) -> Iterator[FeatureSet]:
        backbone = self.backbone
        backbone.move(self.bench.device)
        return stream_features(
            backbone, samples, readings, batches, self.bench.batch_size, self.bench.precision
        )

    def stored_files(self, samples: Samples, readings: Sequence[Reading]) -> list[Path]:
        source = self.store_source(samples)
        files = [self.bench.store.file(*key) for key in [self._key, *[(*source, *each) for each in readings]]]
        return [file for file in files if file.exists()]

    def release(self) -> None:
        if self._loaded:
            module, self._loaded, self._is_lent = weakref.ref(self._loaded.module), None, False
            if module() is not None:  # it refers to itself
                gc.collect()

    def store_source(self, samples: Samples, chosen: Tensor | None = None) -> tuple[str, ...]:
        content = samples.content_fingerprint(self.modality)
        return store_source(self.fingerprint, content, self.bench.precision, chosen)

    @cached_property
    def _key(self) -> tuple[str, ...]:
        """What is known of the network without loading it, and decides what loading would give."""
        seed = str(self.seed) if ModelName.parse(self.architecture).is_untrained else ""
        digest = digest_of(self.weights) if self.weights else ""
        return "model", self.architecture, digest, seed, *self.bench.modalities

    @property
    def _card(self) -> _Card:
        if not self._stored_card():
            self.load()
        assert self._known
        return self._known

    def _stored_card(self) -> _Card | None:
        if not self._known and (record := self.bench.store.get_record(*self._key)):
            self._known = card if (card := _Card(**record)).is_current else None
        return self._known

    def load(self) -> Backbone:
        """The network, which stays in memory only until the job needs another."""
        if self._loaded:
            return self._loaded
        bench = self.bench
        if bench.free_resident:
            bench.free_resident()
        backbone = load_backbone(
            self.architecture,
            weights=self.weights,
            seed=self.seed,
            modalities=bench.modalities,
            device=bench.device,
        )
        backbone.name, self._loaded, bench.free_resident = self.name, backbone, self._free_unless_lent
        own = str(self.weights and self.weights.resolve())
        self._known = _Card(
            backbone.fingerprint(),
            backbone.preparer.modality,
            backbone.blocks,
            list(backbone.layers),
            backbone.facts,
            backbone.commits,
            {folder: digest for folder, digest in backbone.folders.items() if folder != own},
        )
        bench.store.put(None, *self._key, record=asdict(self._known))
        return backbone

    def _free_unless_lent(self) -> None:
        if not self._is_lent:
            self.release()
