"""From a spec's dataset and models to features whose rows line up."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dcorlab.base.errors import InputError
from dcorlab.base.progress import Progress
from dcorlab.data.embeddings import SUFFIXES, Embeddings, align, write_embeddings
from dcorlab.data.samples import MIN_SAMPLES, LabelColumn, Modality, Samples
from dcorlab.features.datasets import shuffled_batches
from dcorlab.features.representers import Network, Representer, Workbench
from dcorlab.features.sets import FeatureSet
from dcorlab.features.sources import ModelFeatures
from dcorlab.features.store import FeatureStore
from dcorlab.jobs._files import open_files, unusable
from dcorlab.jobs._model_names import display_names, file_name
from dcorlab.jobs._splits import training_samples, with_groups_together, without_seen
from dcorlab.jobs.context import JobContext
from dcorlab.models.backbones import EMBEDDING, Backbone, Reading, load_backbone
from dcorlab.models.pooling import Pooling
from dcorlab.specs.analysis import AnalysisSpec
from dcorlab.specs.reading import split_options

Model = Representer
_ROWS_WORTH_COPYING = 20_000  # of a file that the user has already


@dataclass(eq=False)
class Inputs:
    """Row i of every feature tensor belongs to `ids[i]`. At most one network is in memory, unless lent."""

    context: JobContext
    population: Samples  # all that `samples` was drawn from
    samples: Samples
    models: list[Model]
    group_column: str | None = None
    _references: dict[str, str] = field(default_factory=dict)  # each model's name in the spec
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
        return self.samples.group_codes(self.group_column) if self.group_column else None

    @property
    def modality(self) -> Modality | None:
        return next(iter(self.samples.modalities), None)

    @property
    def images(self) -> Samples | None:
        return self.samples if self.modality == "image" else None

    def column(self, name: str | None = None) -> LabelColumn:
        if not self.labels and not self.modality:
            raise InputError(f"{self.samples.name} has no labels. Add a label column, or name a 'dataset'.")
        return self.samples.column(name)

    def rows_of(self, file: Embeddings) -> Tensor:
        """The samples' rows of another file that covers the same population."""
        aligned = align([file], self.population)
        self.context.warnings.extend(aligned.warnings)
        self.context.describe(file.name, aligned.facts[0])
        self.context.record_fingerprint("file", file.name, file.fingerprint)
        return torch.from_numpy(aligned.values[0][_rows(self.samples, self.population)])

    def select(self, rows: np.ndarray) -> "Inputs":
        """The same models on some of the samples."""
        if np.array_equal(rows, np.arange(len(self))):
            return self
        return replace(
            self, samples=self.samples.select(rows), models=[each.select(rows) for each in self.models]
        )

    def read(self, model: Model, readings: Sequence[Reading], progress: Progress | None = None) -> FeatureSet:
        """[n, d] features on the CPU for each layer and pooling, from the store or from one pass."""
        model.check_layers([layer for layer, _ in readings])
        found = model.read(self.samples, readings, progress)
        self._note(model, found)
        return found

    def features(
        self, model: Model, layers: Sequence[str], pooling: Pooling = "auto", progress: Progress | None = None
    ) -> dict[str, Tensor]:
        """Each layer's features, which also become the job's downloads."""
        found = self.read(model, [(layer, pooling) for layer in layers], progress)
        for (layer, _), values in found.items():
            if (model.name, layer) not in self._saved:
                self._saved.add((model.name, layer))
                columns = dict(self.labels)
                if self.group_column and self.group_column in self.samples.other_columns:
                    columns[self.group_column] = self.samples.other_columns[self.group_column]
                save_features(self.context, model.name, layer, values, self.ids, columns)
        return {layer: values for (layer, _), values in found.items()}

    def embedding(self, model: Model, pooling: Pooling = "auto", progress: Progress | None = None) -> Tensor:
        return self.features(model, [EMBEDDING], pooling, progress)[EMBEDDING]

    def stored_files(self, model: Model, layers: Sequence[str], pooling: Pooling) -> list[Path]:
        """The files that let another machine's store answer the same question without loading the model."""
        return model.stored_files(self.samples, [(layer, pooling) for layer in layers])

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

        All the models are in memory. A batch is emptied when the next is asked for.
        """
        batches = shuffled_batches(len(self), batch_size, seed, min_rows)
        streams = [
            model.stream(self.samples, [(layer, pooling) for layer in layers], batches)
            for model, layers in zip(self.models, layers_per_model, strict=True)
        ]
        for done, rows in enumerate(batches, start=1):
            by_layer = []
            for model, stream in zip(self.models, streams, strict=True):
                found = next(stream)
                by_layer.append({each[0]: found.pop(each).to(self.context.device) for each in list(found)})
                if done == len(batches):
                    self._note(model, found)
                    next(stream, None)
                    model.release()
            yield rows, by_layer
            for features in by_layer:
                features.clear()
            if progress:
                progress(done / len(batches))

    def _note(self, model: Model, found: FeatureSet) -> None:
        self.context.describe(model.name, found.facts)
        self.context.warnings.extend(found.warnings)
        if not model.is_file:
            self.context.record_fingerprint("model", self._references[model.name], model.fingerprint)


def open_inputs(
    spec: AnalysisSpec, context: JobContext, column: str | None = None, unseen: bool = False
) -> Inputs:
    """Open the dataset and the files, and draw `spec.samples` evenly from the classes of `column`.

    No network is loaded or checked yet. With `unseen`, no sample is drawn that a model was trained on.
    """
    context.stage("Opening the data and the models", 0.0, 0.0)
    host, dataset = context.host, context.dataset(spec.dataset) if spec.dataset else None
    references = dict(zip(display_names(spec.models), spec.models, strict=True))
    weights = {name: host.find_weights(given) for name, given in references.items()}
    files = {
        name: given for name, given in references.items() if not weights[name] and host.find_embeddings(given)
    }
    models: dict[str, Model] = {}
    for name, given in references.items():
        if name not in files and (dataset is None or (not weights[name] and _is_file_name(given))):
            reason = f"{given!r} is not a file of embeddings, so the job needs a 'dataset' to run it on."
            models[name] = unusable(name, _no_such_file(given) if _is_file_name(given) else reason, spec)
    population = open_files(files, dataset, spec, column, context, models)
    population = with_groups_together(population, spec.groups, context, column)

    store = FeatureStore(host.cache_dir / "features")
    bench = Workbench(store, context.device, population.modalities, spec.batch_size, spec.precision)
    for place, (name, given) in enumerate(references.items()):
        if saved := weights[name]:
            network = models.setdefault(name, Network(name, bench, saved.architecture or "", saved.path))
            network.trained_on = training_samples(name, saved.path, dataset or population, context)
        else:
            # Two untrained copies of one architecture are a control only if they differ.
            models.setdefault(
                name, Network(name, bench, given, seed=spec.seed + spec.models[:place].count(given))
            )
    inputs = Inputs(
        context, population, population, [models[name] for name in references], spec.groups, references
    )

    candidates = without_seen(population, inputs.models, spec.groups, context) if unseen else population
    samples = candidates.sample(spec.samples, spec.seed, column)
    if len(samples) < MIN_SAMPLES:
        unit = {"image": "images", "text": "texts", "sound": "sounds", None: "rows"}[inputs.modality]
        raise InputError(
            f"{samples.name} has {len(samples)} usable {unit}; at least {MIN_SAMPLES} are needed."
        )
    context.record(samples=len(samples))
    context.describe_samples(population, used=f"{len(samples):,} of {len(population):,} samples")
    return inputs.select(_rows(samples, population))


def open_models(spec: AnalysisSpec, context: JobContext, label: str | None = None) -> list[ModelFeatures]:
    """Each model's features of all the samples, for an analysis function. No network is loaded yet."""
    context.stage("Opening the data and the models", 0.0, 0.0)
    host, dataset = context.host, context.dataset(spec.dataset) if spec.dataset else None
    references = dict(zip(display_names(spec.models), spec.models, strict=True))
    weights = {name: host.find_weights(given) for name, given in references.items()}
    files = {
        name: given for name, given in references.items() if not weights[name] and host.find_embeddings(given)
    }
    sources: dict[str, Representer] = {}
    for name, given in references.items():
        if name not in files and (dataset is None or (not weights[name] and _is_file_name(given))):
            reason = f"{given!r} is not a file of embeddings, so the job needs a 'dataset' to run it on."
            sources[name] = unusable(name, _no_such_file(given) if _is_file_name(given) else reason, spec)
    samples = open_files(files, dataset, spec, label, context, sources).grouped_by(spec.groups, label)
    if len(samples) < MIN_SAMPLES:
        raise InputError(
            f"{samples.name} has {len(samples)} usable samples; at least {MIN_SAMPLES} are needed."
        )
    if dataset:
        del context.read[dataset.name]  # the analysis says what it used of it

    store = FeatureStore(host.cache_dir / "features")
    bench = Workbench(store, context.device, samples.modalities, spec.batch_size, spec.precision)
    for place, (name, given) in enumerate(references.items()):
        if saved := weights[name]:
            network = sources.setdefault(name, Network(name, bench, saved.architecture or "", saved.path))
            network.trained_on = training_samples(name, saved.path, dataset or samples, context)
        else:
            # Two untrained copies of one architecture are a control only if they differ.
            seed = spec.seed + spec.models[:place].count(given)
            sources.setdefault(name, Network(name, bench, given, seed=seed))
    if seen := frozenset().union(*(source.trained_on for source in sources.values())):
        samples = replace(samples, seen=np.array([sample in seen for sample in samples.ids]))
    return [
        ModelFeatures(sources[name], samples, context.device, on_read=partial(_keep, context, spec, given))
        for name, given in references.items()
    ]


def _keep(
    context: JobContext,
    spec: AnalysisSpec,
    reference: str,
    model: ModelFeatures,
    layers: Mapping[str, Tensor],
) -> None:
    """Record what was read in the provenance, and leave `layers` as downloads."""
    samples = model.samples
    if len(samples) > context.provenance.get("samples", 0):
        context.record(samples=len(samples))
    if not model.source.is_file:
        context.record_fingerprint("model", reference, model.source.fingerprint)
    elif len(samples) > _ROWS_WORTH_COPYING:
        return
    groups = {
        name: column for name, column in samples.other_columns.items() if name == (spec.groups or "").lower()
    }
    for layer, values in layers.items():
        save_features(context, model.name, layer, values, samples.ids, {**samples.labels, **groups})


def _features_file(context: JobContext, model: str, layer: str) -> Path:
    return context.artifact(f"features/{file_name(model)}/{file_name(layer)}.npz")


def load_model(name: str, context: JobContext, num_classes: int | None = None, seed: int = 0) -> Backbone:
    """The vision network that a spec calls `name`, on the CPU. A `num_classes` gives it a new classifier."""
    if saved := context.host.find_weights(name):
        backbone = load_backbone(
            saved.architecture or "", weights=saved.path, num_classes=num_classes, seed=seed
        )
        backbone.name = display_names([name])[0]
    elif context.host.find_embeddings(name):
        raise InputError(
            f"{name!r} is read as a file of embeddings, and this job needs a model that it can run. "
            "Name a file of weights as ARCHITECTURE=FILE."
        )
    elif _is_file_name(name):
        raise InputError(_no_such_file(name))
    else:
        backbone = load_backbone(name, num_classes=num_classes, seed=seed)
    context.record_fingerprint("model", name, backbone.fingerprint())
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
    write_embeddings(_features_file(context, model, layer), values.detach().cpu().numpy(), ids, labels)


def _rows(samples: Samples, population: Samples) -> np.ndarray:
    if samples is population:
        return np.arange(len(population))
    row_of = {sample: row for row, sample in enumerate(population.ids)}
    return np.array([row_of[sample] for sample in samples.ids])


def _is_file_name(name: str) -> bool:
    return split_options(name)[0].lower().endswith(SUFFIXES)


def _no_such_file(name: str) -> str:
    return f"There is no file or upload called {name!r}."
