"""From a spec's dataset and models to features whose rows line up."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn

import numpy as np
import torch
from torch import Tensor

from dcorlab.base.errors import InputError, did_you_mean
from dcorlab.base.progress import Progress
from dcorlab.data.embeddings import SUFFIXES, Embeddings, align, read_embeddings, write_embeddings
from dcorlab.data.samples import MIN_SAMPLES, LabelColumn, Samples
from dcorlab.features.extraction import image_features, shuffled_batches, stream_features
from dcorlab.features.store import TensorCache
from dcorlab.jobs.context import JobContext
from dcorlab.models.backbones import EMBEDDING, Backbone, Reading, load_backbone
from dcorlab.models.layouts import Pooling
from dcorlab.specs.analysis import AnalysisSpec


@dataclass(eq=False)
class Model:
    """A network, or a file of embeddings that stands in for one."""

    name: str  # unique within the job
    backbone: Backbone | None = None
    values: Tensor | None = None
    columns: Sequence[str] | None = None  # a file's own names for its columns
    trained_on: frozenset[str] = frozenset()  # ids of the samples that a model trained here has seen

    @property
    def blocks(self) -> list[str]:
        return self.backbone.blocks if self.backbone else [EMBEDDING]

    def check_layers(self, layers: Sequence[str]) -> None:
        if self.backbone:
            self.backbone.check_layers(layers)
        elif other := [layer for layer in layers if layer != EMBEDDING]:
            raise InputError(f"{self.name} has no layer {other[0]!r}.{did_you_mean(other[0], [EMBEDDING])}")


@dataclass(eq=False)
class Inputs:
    """Row i of every feature tensor belongs to `ids[i]`."""

    context: JobContext
    population: Samples  # all that `samples` was drawn from
    samples: Samples
    has_images: bool
    models: list[Model]
    batch_size: int = 32
    group_column: str | None = None
    _saved: set[tuple[str, str]] = field(default_factory=set)

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def ids(self) -> tuple[str, ...]:
        return self.samples.ids

    @property
    def labels(self) -> Mapping[str, LabelColumn]:
        return self.samples.labels

    @property
    def held_out(self) -> np.ndarray:
        return self.samples.held_out

    @property
    def groups(self) -> np.ndarray | None:
        """[n] codes, equal for samples that belong together."""
        return self.samples.column(self.group_column).codes if self.group_column else None

    @property
    def images(self) -> Samples | None:
        return self.samples if self.has_images else None

    def column(self, name: str | None = None) -> LabelColumn:
        if not self.labels and not self.has_images:
            raise InputError(f"{self.samples.name} has no labels. Add a label column, or name a 'dataset'.")
        return self.samples.column(name)

    def rows_of(self, file: Embeddings) -> Tensor:
        """The samples' rows of another file that covers the same population."""
        aligned = align([file], self.population)
        self.context.warnings.extend(aligned.warnings)
        return _sampled(aligned.values[0], self.population, self.samples)

    def select(self, rows: np.ndarray) -> "Inputs":
        """The same models on some of the samples."""
        if np.array_equal(rows, np.arange(len(self))):
            return self
        models = [m if m.values is None else replace(m, values=m.values[rows]) for m in self.models]
        return replace(self, samples=self.samples.select(rows), models=models)

    def read(
        self, model: Model, readings: Sequence[Reading], progress: Progress | None = None
    ) -> dict[Reading, Tensor]:
        """[n, d] features on the CPU for each layer and pooling, from the cache or from one pass."""
        model.check_layers([layer for layer, _ in readings])
        if model.values is not None:
            return dict.fromkeys(readings, model.values)
        assert model.backbone
        cache = TensorCache(self.context.host.cache_dir / "features")
        model.backbone.module.to(self.context.device)
        features = image_features(
            model.backbone, self.samples, readings, batch_size=self.batch_size, cache=cache, progress=progress
        )
        model.backbone.module.cpu()  # leave the GPU to the next model
        return features

    def features(
        self, model: Model, layers: Sequence[str], pooling: Pooling = "auto", progress: Progress | None = None
    ) -> dict[str, Tensor]:
        """Each layer's features, which also become the job's downloads."""
        found = self.read(model, [(layer, pooling) for layer in layers], progress)
        for (layer, _), values in found.items():
            if (model.name, layer) not in self._saved:
                self._saved.add((model.name, layer))
                save_features(self.context, model.name, layer, values, self.ids, self.labels)
        return {layer: values for (layer, _), values in found.items()}

    def embedding(self, model: Model, pooling: Pooling = "auto", progress: Progress | None = None) -> Tensor:
        return self.features(model, [EMBEDDING], pooling, progress)[EMBEDDING]

    def each_model(self, start: float, end: float) -> Iterator[tuple[Model, Progress]]:
        """Each model in turn, with an equal share of the job's progress from `start` to `end`."""
        share = (end - start) / len(self.models)
        for index, model in enumerate(self.models):
            begin = start + index * share
            yield model, self.context.stage(f"Running {model.name}", begin, begin + share)

    def batches(
        self,
        layers_per_model: Sequence[Sequence[str]],
        pooling: Pooling,
        batch_size: int,
        seed: int,
        progress: Progress | None = None,
        min_rows: int = 5,
    ) -> Iterator[tuple[Tensor, list[dict[str, Tensor]]]]:
        """Shuffled batches as (rows, each model's features by layer), on the job's device.

        A batch is emptied when the next is asked for, so that memory holds one at a time.
        """
        batches = shuffled_batches(len(self), batch_size, seed, min_rows)
        streams = []
        for model, layers in zip(self.models, layers_per_model, strict=True):
            model.check_layers(layers)
            streams.append(self._stream(model, [(layer, pooling) for layer in layers], batches))
        for done, rows in enumerate(batches, start=1):
            by_reading = [next(stream) for stream in streams]
            by_layer = [{reading[0]: found.pop(reading) for reading in list(found)} for found in by_reading]
            yield rows, by_layer
            for found in by_layer:
                found.clear()
            if progress:
                progress(done / len(batches))

    def _stream(
        self, model: Model, readings: list[Reading], batches: list[Tensor]
    ) -> Iterator[dict[Reading, Tensor]]:
        if (values := model.values) is not None:
            return (dict.fromkeys(readings, values[rows].to(self.context.device)) for rows in batches)
        assert model.backbone
        model.backbone.module.to(self.context.device)
        return stream_features(model.backbone, self.samples, readings, batches, self.batch_size)


def open_inputs(spec: AnalysisSpec, context: JobContext, column: str | None = None) -> Inputs:
    """Open the dataset and every model, and draw `spec.samples` evenly from the classes of `column`."""
    context.stage("Opening the data and the models", 0.0, 0.0)
    images = context.dataset(spec.dataset) if spec.dataset else None
    names = _display_names(spec.models)
    paths = [None if context.host.find_weights(m) else context.host.find_embeddings(m) for m in spec.models]
    if images is None and None in paths:
        name = spec.models[paths.index(None)]
        _refuse_missing_file(name)
        raise InputError(f"{name!r} is not a file of embeddings, so the job needs a 'dataset' to run it on.")

    values: dict[str, np.ndarray] = {}
    if files := {name: read_embeddings(path, name) for name, path in zip(names, paths, strict=True) if path}:
        aligned = align(list(files.values()), images)
        context.warnings.extend(aligned.warnings)
        values = dict(zip(files, aligned.values, strict=True))
        if images is None:
            rows = np.arange(len(aligned.ids))
            everything = Samples(names[0], aligned.ids, aligned.labels, aligned.held_out, _NoImages(), rows)
        else:
            everything = replace(images, labels=aligned.labels)
    else:
        assert images is not None
        everything = images

    samples = everything.sample(spec.samples, spec.seed, column)
    if len(samples) < MIN_SAMPLES:
        unit = "images" if images else "rows"
        raise InputError(
            f"{samples.name} has {len(samples)} usable {unit}; at least {MIN_SAMPLES} are needed."
        )
    context.record(samples=len(samples))

    models = []
    for name, given in zip(names, spec.models, strict=True):
        if name in values:
            models.append(Model(name, values=_sampled(values[name], everything, samples)))
        else:
            # Two untrained copies of one architecture are a control only if they differ.
            backbone = load_model(given, context, seed=spec.seed + spec.models[: len(models)].count(given))
            backbone.name = name
            models.append(Model(name, backbone))
    return Inputs(context, everything, samples, images is not None, models, spec.batch_size, spec.groups)


def load_model(name: str, context: JobContext, num_classes: int | None = None, seed: int = 0) -> Backbone:
    """The network that a spec calls `name`, on the CPU. A `num_classes` gives it a new classifier."""
    if saved := context.host.find_weights(name):
        backbone = load_backbone(
            saved.architecture or "", weights=saved.path, num_classes=num_classes, seed=seed
        )
        backbone.name = _display_names([name])[0]
    elif context.host.find_embeddings(name):
        raise InputError(
            f"{name!r} is read as a file of embeddings, and this job needs a model that it can run. "
            "Name a file of weights as ARCHITECTURE=FILE."
        )
    else:
        _refuse_missing_file(name)
        backbone = load_backbone(name, num_classes=num_classes, seed=seed)
    earlier = context.provenance.get("model_fingerprints", {})
    context.record(model_fingerprints={**earlier, name: backbone.fingerprint()})
    return backbone


def save_features(
    context: JobContext,
    model: str,
    layer: str,
    values: Tensor,
    ids: Sequence[str],
    labels: Mapping[str, LabelColumn] | None = None,
) -> None:
    """Write `features/<model>/<layer>.npz`, which also works as a file of embeddings."""
    file = context.artifact(f"features/{_file_name(model)}/{_file_name(layer)}.npz")
    write_embeddings(file, values.detach().cpu().numpy(), ids, labels)


def _sampled(values: np.ndarray, population: Samples, samples: Samples) -> Tensor:
    if samples is population:
        return torch.from_numpy(values)
    row_of = {sample: row for row, sample in enumerate(population.ids)}
    return torch.from_numpy(values[[row_of[sample] for sample in samples.ids]])


def _refuse_missing_file(name: str) -> None:
    if name.lower().endswith(SUFFIXES):
        raise InputError(f"There is no file or upload called {name!r}.")


def _display_names(references: Sequence[str]) -> list[str]:
    """Short names that differ as text and as file names. A path shows its last part, unless two share it."""
    short = [
        Path(name).name or name if name.startswith(("/", "~", "./", "../")) else name for name in references
    ]
    short = [re.sub(r"=.*/", "=", name) for name in short]
    spellings = Counter(name for name, _ in set(zip(short, references, strict=True)))
    names: list[str] = []
    for name, reference in zip(short, references, strict=True):
        base = name = name if spellings[name] == 1 else "/".join(Path(reference).parts[-2:])
        copies = 1
        while _file_name(name).lower() in [_file_name(other).lower() for other in names]:
            copies += 1
            name = f"{base} ({copies})"
        names.append(name)
    return names


def _file_name(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name, flags=re.ASCII)[-100:].strip("._") or "model"


class _NoImages:
    def read(self, position: int) -> NoReturn:
        raise InputError("These embeddings came without images. Name a 'dataset'.")

    def version(self, position: int) -> str:
        return ""
