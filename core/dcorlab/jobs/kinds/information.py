"""The `information` job: what one model knows about the labels that another does not."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dcorlab.analysis.information import Information, measure_in_batches, measure_information
from dcorlab.base.errors import InputError
from dcorlab.data.samples import balanced_order
from dcorlab.features.extraction import shuffled_batches
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.inputs import Inputs, open_inputs
from dcorlab.jobs.kinds._information_report import Report
from dcorlab.jobs.targets import Targets, labelled_rows
from dcorlab.models.backbones import EMBEDDING
from dcorlab.models.layouts import Pooling
from dcorlab.results import Outcome
from dcorlab.specs.information import InformationSpec
from dcorlab.stats import Estimate, estimate_similarity

_MIN_SAMPLES = 8


def run(spec: InformationSpec, context: JobContext) -> Outcome:
    source = Targets.open(spec.targets, context)
    inputs = open_inputs(spec, context, spec.label)
    per_sample = source.is_per_sample(inputs.population, spec.label)
    if not per_sample:
        inputs.column(spec.label)
        inputs = inputs.select(labelled_rows(inputs.samples, spec.label, context))
    if len(inputs) < _MIN_SAMPLES:
        raise InputError(f"Intervals need {_MIN_SAMPLES} labelled samples, but there are {len(inputs)}.")
    context.stage("Encoding the labels", 0.02, 0.05)
    targets = _target_rows(source, inputs, spec.label)

    checks = _Checks.prepare(spec, inputs)
    found = _measure(spec, inputs, targets, checks)
    context.stage("Checking other poolings and targets", 0.9, 1.0)
    report = Report(spec, inputs, source.name, found)
    return report.outcome(list(checks.variants(source.name, targets)))


def _target_rows(source: Targets, inputs: Inputs, label: str | None) -> Tensor:
    if source.file is not None and source.is_per_sample(inputs.population, label):
        return inputs.rows_of(source.file)
    column = inputs.column(label)
    if (column.codes < 0).any():
        raise InputError("Some samples have no label.")
    return source.of_classes(column)[column.codes]


def _measure(spec: InformationSpec, inputs: Inputs, targets: Tensor, checks: "_Checks") -> Information:
    context, size = inputs.context, spec.statistic_batch_size
    if size and spec.pooling.startswith("flatten") and checks.inputs is not inputs:
        # Flattened maps of a whole dataset fit neither memory nor a download.
        for model in inputs.models:
            checks.inputs.embedding(model)
        progress = context.stage("Running the models, batch by batch", 0.3, 0.9)
        stream = inputs.batches([[EMBEDDING]] * len(inputs.models), spec.pooling, size, spec.seed, progress)
        batches = ((rows, [layers[EMBEDDING] for layers in models]) for rows, models in stream)
        return measure_in_batches(batches, targets, semi=spec.semi, seed=spec.seed)

    features = [
        inputs.embedding(model, spec.pooling, progress)
        for model, progress in inputs.each_model(checks.end, 0.85)
    ]
    context.stage("Measuring", 0.85, 0.9)
    features = [values.to(context.device) for values in features]
    if not size:
        return measure_information(features, targets, semi=spec.semi, seed=spec.seed)
    parts = shuffled_batches(len(inputs), size, spec.seed)
    batches = ((rows, [values[rows] for values in features]) for rows in parts)
    return measure_in_batches(batches, targets, semi=spec.semi, seed=spec.seed)


@dataclass(frozen=True)
class _Checks:
    """The same question under other poolings and targets, on a sample small enough to flatten."""

    spec: InformationSpec
    inputs: Inputs
    rows: np.ndarray
    features: dict[str, list[Tensor]]  # by the pooling's label, for each model
    end: float  # of the job's progress

    @classmethod
    def prepare(cls, spec: InformationSpec, inputs: Inputs) -> "_Checks":
        """Take every pooling from one pass. If that covers all samples, the main table needs no other."""
        codes = inputs.column(spec.label).codes if inputs.labels else np.zeros(len(inputs), dtype=np.int64)
        rows = np.sort(balanced_order(codes, spec.seed)[: spec.check_samples])
        subset = inputs.select(rows)
        can_pool = any(model.backbone for model in inputs.models)
        poolings: list[Pooling] = [spec.pooling, *(spec.other_poolings if can_pool else ())]
        # A ViT normalizes after its last block. Before that, a few huge tokens can swamp the others.
        variants = [(pooling, False) for pooling in poolings] + [(pooling, True) for pooling in poolings[1:]]
        found: dict[tuple[Pooling, bool], list[Tensor]] = {variant: [] for variant in variants}
        end = 0.8 if subset is inputs else 0.3
        for model, progress in subset.each_model(0.05, end):
            readings = [(model.blocks[-1] if raw else EMBEDDING, pooling) for pooling, raw in found]
            values = subset.read(model, readings, progress)
            for of_models, reading in zip(found.values(), readings, strict=True):
                of_models.append(values[reading])

        features: dict[str, list[Tensor]] = {}
        for (pooling, raw), of_models in found.items():
            if not any(all(map(_same, of_models, earlier)) for earlier in features.values()):
                features[f"last block, {pooling}" if raw else pooling] = of_models
        return cls(spec, subset, rows, features, end)

    def variants(self, name: str, targets: Tensor) -> Iterator[tuple[str, str, Estimate]]:
        """(pooling, targets, each model's R² with them); the job's own setting comes first."""
        spec, context = self.spec, self.inputs.context
        for pooling, features in self.features.items():
            yield pooling, name, self._alone(features, targets[self.rows])
        for other in dict.fromkeys(spec.other_targets if self.inputs.labels else ()):
            if other == spec.targets:
                continue
            try:
                source = Targets.open(other, context)
                other_targets = _target_rows(source, self.inputs, spec.label)
            except InputError as error:
                context.warnings.append(f"The ranking was not checked under the targets {other!r}. {error}")
            else:
                yield spec.pooling, source.name, self._alone(self.features[spec.pooling], other_targets)

    def _alone(self, features: list[Tensor], targets: Tensor) -> Estimate:
        device: torch.device = self.inputs.context.device
        return estimate_similarity([values.to(device) for values in features], [targets.to(device)])[:, 0]


def _same(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(first, second)
