"""The `information` job."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from torch import Tensor

from dcorlab.analysis.information.estimates import Batches
from dcorlab.analysis.information.question import Question
from dcorlab.analysis.information.study import investigate
from dcorlab.base.errors import InputError
from dcorlab.base.progress import Progress
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.exhibits import exhibit
from dcorlab.jobs.inputs import Inputs, Model, open_inputs
from dcorlab.jobs.kinds.extract import Needs, take_parts
from dcorlab.jobs.targets import Targets, labelled_rows
from dcorlab.models.backbones import EMBEDDING
from dcorlab.models.pooling import Pooling
from dcorlab.results import Report
from dcorlab.specs.information import DETAILED_MODELS, InformationSpec


def run(spec: InformationSpec, context: JobContext) -> Report:
    source = Targets.open(spec.targets, context)
    inputs = _open(spec, source)
    context.stage("Encoding the labels", 0.02, 0.05)
    question = Question(
        spec,
        source.of_samples(inputs, spec.label).to(context.device),
        source.name,
        inputs.ids,
        inputs.column(spec.label) if inputs.labels else None,
        inputs.samples.column_name(spec.label) if inputs.labels else None,
        inputs.groups,
        _other_targets(spec, inputs),
        partial(exhibit, inputs.samples) if spec.dataset else None,
    )
    seen = [model.name for model in inputs.models if not model.trained_on.isdisjoint(inputs.ids)]
    return investigate(question, _Models(question, inputs, take_parts(spec, inputs)), context.stage, seen)


def needs(spec: InformationSpec, context: JobContext) -> Needs:
    return Needs(
        _open(spec, Targets.open(spec.targets, context)), [[EMBEDDING]] * len(spec.models), spec.pooling
    )


def _open(spec: InformationSpec, source: Targets) -> Inputs:
    inputs = open_inputs(spec, source.context, spec.label, unseen=True)
    if source.is_per_sample(inputs.population, spec.label):
        return inputs
    inputs.column(spec.label)
    return inputs.select(labelled_rows(inputs.samples, spec.label, source.context))


def _other_targets(spec: InformationSpec, inputs: Inputs) -> dict[str, Tensor]:
    found = {}
    for other in dict.fromkeys(spec.other_targets if inputs.labels else ()):
        if other == spec.targets:
            continue
        try:
            source = replace(Targets.open(other, inputs.context), is_main=False)
            found[source.name] = source.of_samples(inputs, spec.label)
        except InputError as error:
            inputs.context.warnings.append(
                f"The ranking was not checked under the targets {other!r}. {error}"
            )
    return found


@dataclass(frozen=True)
class _Models:
    """Runs the job's models, or finds their features in the store."""

    question: Question
    inputs: Inputs
    lost: Mapping[str, str]  # the models that ended another worker's process, with why

    @property
    def names(self) -> list[str]:
        return [model.name for model in self.inputs.models]

    @cached_property
    def _checked(self) -> Inputs:
        return self.inputs.select(self.question.check_rows)

    @cached_property
    def _streams(self) -> bool:
        """Flattened maps of a whole dataset fit neither memory nor a download."""
        spec = self.question.spec
        in_batches = spec.statistic_batch_size and self.question.groups is None
        return bool(in_batches) and spec.pooling.startswith("flatten") and self._checked is not self.inputs

    def features(self, name: str, progress: Progress | None = None) -> Tensor:
        context = self.inputs.context
        if self._streams:
            context.describe(name, {"probed": "its own embedding, since its flattened maps are not kept"})
        pooling = "auto" if self._streams else self.question.spec.pooling
        return self.inputs.embedding(self._model(self.inputs, name), pooling, progress).to(context.device)

    def other_poolings(self, name: str, progress: Progress) -> dict[str, Tensor]:
        """All from one pass. If that covers every sample, `features` needs no other."""
        spec, model = self.question.spec, self._model(self._checked, name)
        files = all(each.is_file for each in self.inputs.models)
        if files or len(self.names) > DETAILED_MODELS or not (spec.other_poolings or self._streams):
            return {}
        # Sentences and sounds differ in length, so they cannot be flattened.
        flat = tuple(self.inputs.samples.modalities) == ("image",)
        others: list[Pooling] = [pooling for pooling in spec.other_poolings if flat or pooling != "flatten"]
        readings = {str(pooling): (EMBEDDING, pooling) for pooling in (spec.pooling, *others)}
        # A ViT normalizes after its last block. Before that, a few huge tokens can swamp the others.
        readings |= {f"last block, {pooling}": (model.blocks[-1], pooling) for pooling in others}
        try:
            found = self._checked.read(model, list(dict.fromkeys(readings.values())), progress)
        except InputError as error:
            self.features(name, progress)  # if this fails too, the model is at fault and not a pooling
            self.inputs.context.warnings.append(f"The ranking was not checked under other poolings. {error}")
            return {}
        return {label: found[reading].to(self.inputs.context.device) for label, reading in readings.items()}

    def batches(self, names: Sequence[str], progress: Progress) -> Batches | None:
        spec = self.question.spec
        if not (self._streams and spec.statistic_batch_size):
            return None
        inputs = replace(self.inputs, models=[self._model(self.inputs, name) for name in names])
        layers = [[EMBEDDING]] * len(names)
        stream = inputs.batches(layers, spec.pooling, spec.statistic_batch_size, spec.seed, progress)
        return ((rows, [found[EMBEDDING] for found in models]) for rows, models in stream)

    def _model(self, inputs: Inputs, name: str) -> Model:
        if name in self.lost:
            raise InputError(self.lost[name])
        return inputs.models[self.names.index(name)]
