"""From a spec's dataset and models to features whose rows line up."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from torch import Tensor

from dcorlab.base.errors import InputError
from dcorlab.data.embeddings import PICKLED_SUFFIXES, SUFFIXES, write_embeddings
from dcorlab.data.samples import MIN_SAMPLES, LabelColumn
from dcorlab.features.representers import Network, Representer, Workbench
from dcorlab.features.sources import ModelFeatures
from dcorlab.jobs._files import open_files, unusable
from dcorlab.jobs._model_names import display_names, file_name, without_reading_options
from dcorlab.jobs._trained_on import training_samples
from dcorlab.jobs.context import JobContext
from dcorlab.models.backbones import load_backbone
from dcorlab.models.modules import Backbone
from dcorlab.specs.analysis import AnalysisSpec

_ROWS_WORTH_COPYING = 20_000  # of a file that the user has already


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

    bench = Workbench(
        context.feature_store, context.device, samples.modalities, spec.batch_size, spec.precision
    )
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
        _record_model(context, reference, model.source.fingerprint, model.source.commits)
    elif len(samples) > _ROWS_WORTH_COPYING:
        return
    groups = {
        name: column for name, column in samples.other_columns.items() if name == (spec.groups or "").lower()
    }
    columns: dict[str, LabelColumn | np.ndarray] = {**samples.labels, **samples.quantities, **groups}
    for layer, values in layers.items():
        save_features(context, model.name, layer, values, samples.ids, columns)


def _record_model(context: JobContext, reference: str, fingerprint: str, commits: Mapping[str, str]) -> None:
    context.record_fingerprint("model", reference, fingerprint)
    if not commits.items() <= (earlier := context.provenance.get("model_commits", {})).items():
        context.record(model_commits={**earlier, **commits})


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
    _record_model(context, name, backbone.fingerprint(), backbone.commits)
    context.describe(backbone.name, backbone.facts)
    return backbone


def save_features(
    context: JobContext,
    model: str,
    layer: str,
    values: Tensor,
    ids: Sequence[str],
    labels: Mapping[str, LabelColumn | np.ndarray] | None = None,
) -> None:
    """Write `features/<model>/<layer>.npz`, which also works as a file of embeddings."""
    file = context.artifact(f"features/{file_name(model)}/{file_name(layer)}.npz")
    write_embeddings(file, values.detach().cpu().numpy(), ids, labels)


def _is_file_name(name: str) -> bool:
    return without_reading_options(name).lower().endswith((*SUFFIXES, *PICKLED_SUFFIXES))


def _no_such_file(name: str) -> str:
    return f"There is no file or upload called {name!r}."
