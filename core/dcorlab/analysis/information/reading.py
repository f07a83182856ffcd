"""Reading each model's features in the ways that an information analysis needs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dcorlab.analysis.failures import noting_failure
from dcorlab.analysis.information.estimates import FeatureBatches
from dcorlab.analysis.information.findings import DETAILED_MODELS, InformationSettings
from dcorlab.analysis.paired import Paired
from dcorlab.base.errors import InputError
from dcorlab.base.progress import Progress, silent, steps
from dcorlab.data import splits
from dcorlab.features.datasets import shuffled_batches
from dcorlab.features.sources import Array, ModelFeatures, loaded
from dcorlab.models.modules import EMBEDDING


@dataclass(frozen=True)
class ModelReadings:
    paired: Paired
    settings: InformationSettings
    is_lazy: bool  # whether arrays on disk stay there
    failed: dict[str, str] = field(default_factory=dict)  # the models that could not be read, with why
    unchecked: list[str] = field(default_factory=list)  # why a check of the ranking could not be made
    _kept: dict[str, Array] = field(default_factory=dict)

    @cached_property
    def probe_rows(self) -> np.ndarray:
        return self._draw(self.settings.probe_samples)

    @cached_property
    def check_rows(self) -> np.ndarray:
        """The rows on which other poolings and targets are tried: few enough to flatten."""
        return self._draw(self.settings.check_samples)

    @property
    def streams(self) -> bool:
        """Flattened maps of a whole dataset fit neither memory nor a download."""
        runs = not all(model.source.is_file for model in self.paired.models)
        is_flat = runs and self.settings.pooling.startswith("flatten")
        return is_flat and bool(self.settings.batch_size) and len(self.check_rows) < len(self.paired)

    def each_model(
        self, step: Callable[[ModelFeatures], Progress]
    ) -> Iterator[tuple[str, Array, dict[str, Tensor]]]:
        """Name, features, and on `check_rows` those under each pooling, the analysis's own first."""
        settings, n = self.settings, len(self.paired)
        checked = len(self.check_rows) if settings.other_poolings or self.streams else 0
        for model in self.paired.models:
            # A pass for the poolings that covers every sample leaves the features in the store.
            checking, reading = steps(step(model), [checked, n * (checked < n)])
            with noting_failure(model, self.failed) if len(self.paired.models) > 2 else nullcontext():
                poolings = self._poolings(model, checking) if checked else {}
                values = self.features(model.name, reading)
                own = loaded(values, self.check_rows).to(model.device)
                model.source.release()
            if model.name not in self.failed:
                yield model.name, values, {settings.pooling: own, **poolings}

    def features(self, name: str, progress: Progress = silent) -> Array:
        model = self._model(name)
        if name in self._kept:
            return self._kept[name]
        read = model.read_lazily if self.is_lazy else model.read
        values = read([EMBEDDING], "auto" if self.streams else self.settings.pooling, progress)[EMBEDDING]
        if self.streams:
            model.facts["probed"] = "its own embedding, since its flattened maps are not kept"
        if len(self.paired.models) <= DETAILED_MODELS:
            self._kept[name] = values
        return values

    def batches(self, names: Sequence[str], codes: np.ndarray, progress: Progress) -> FeatureBatches:
        """Shuffled batches of whole groups."""
        assert self.settings.batch_size
        parts = shuffled_batches(int(codes.max()) + 1, self.settings.batch_size, self.settings.seed)
        if codes.max() + 1 < len(codes):
            parts = [torch.from_numpy(np.flatnonzero(np.isin(codes, part.numpy()))) for part in parts]
        streams = [self._stream(self._model(name), parts) for name in names]
        for done, (rows, *features) in enumerate(zip(parts, *streams, strict=True), start=1):
            yield rows, features
            progress(done / len(parts))

    def _model(self, name: str) -> ModelFeatures:
        return self.paired.models[self.paired.names.index(name)]

    def _draw(self, count: int) -> np.ndarray:
        return splits.draw(self.paired.samples.strata(self.settings.label), count, self.settings.seed)

    def _stream(self, model: ModelFeatures, parts: Sequence[Tensor]) -> Iterator[Tensor]:
        if self.streams:
            return (found[EMBEDDING] for found in model.stream([EMBEDDING], self.settings.pooling, parts))
        return (loaded(self.features(model.name), rows.numpy()).to(model.device) for rows in parts)

    def _poolings(self, model: ModelFeatures, progress: Progress) -> dict[str, Tensor]:
        if len(self.paired.models) > DETAILED_MODELS:
            return {}
        # Sentences and sounds differ in length, so they cannot be flattened.
        is_flat = self.paired.samples.modalities == ("image",)
        others = [pooling for pooling in self.settings.other_poolings if is_flat or pooling != "flatten"]
        readings: dict[str, Any] = {
            pooling: (EMBEDDING, pooling) for pooling in (self.settings.pooling, *others)
        }
        # A ViT normalizes after its last block. Before that, a few huge tokens can swamp the others.
        readings |= {f"last block, {pooling}": (model.blocks[-1], pooling) for pooling in others}
        checked = model.select(self.check_rows, self.paired.samples.select(self.check_rows))
        try:
            found = checked.read_poolings(list(dict.fromkeys(readings.values())), progress)
        except InputError as error:
            self.features(model.name)  # if this fails too, the model is at fault and not a pooling
            self.unchecked.append(f"The ranking was not checked under other poolings. {error}")
            return {}
        return {label: found[reading] for label, reading in readings.items()}
