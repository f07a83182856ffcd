"""The `finetune` job: train one model (`x`) towards what a frozen one (`y`) lacks, beside a control."""

from copy import deepcopy
from dataclasses import replace
from functools import partial

import torch
from safetensors.torch import save
from torch import Tensor

from dcorlab.analysis.dependence_maps.scores import MIN_REFERENCES
from dcorlab.analysis.probe import linear_probe
from dcorlab.base.errors import InputError
from dcorlab.base.progress import Progress
from dcorlab.data.images.augment import AUGMENTATIONS
from dcorlab.data.samples import Samples
from dcorlab.features.datasets import dataset_features, input_batches
from dcorlab.features.store import FeatureStore
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.targets import SpecTargets
from dcorlab.jobs.training import Trainer
from dcorlab.models.modules import EMBEDDING, Backbone, Reading
from dcorlab.models.timm_models import TimmBackbone
from dcorlab.nn.encoder import Encoder
from dcorlab.results import Report
from dcorlab.specs.finetune import FinetuneSpec
from dcorlab.training.distributed import is_main_rank
from dcorlab.training.encoder import feature_width, set_input_size, view_of
from dcorlab.training.recipes.partial import PartialDependence, freeze_unused
from dcorlab.training.reports.common import CONTROL
from dcorlab.training.reports.partial import BEFORE, TUNED, finetune_report
from dcorlab.training.reports.partial_stages import Evaluation

_HEAD_SAMPLES = 20_000


def run(spec: FinetuneSpec, context: JobContext) -> Report:
    source, trainer, device = SpecTargets.open(spec.targets, context), Trainer(spec, context), context.device
    training, held_out, label = trainer.labelled_split(spec.label, MIN_REFERENCES, spec.evaluation_samples)
    if len(training) < MIN_REFERENCES:
        raise InputError(f"{training.name} needs {MIN_REFERENCES} labelled training images.")
    column = training.column(label)

    x = trainer.backbone(spec.models[0], 0, spec.seed)
    y = trainer.backbone(spec.models[1], seed=spec.seed + 1)
    example = _example_input(x, spec.image_size, training)
    view = replace(view_of(x, example.shape[2]), augmentation=AUGMENTATIONS[spec.augmentation][0])
    batches = trainer.batches(training, view)
    len(batches)  # refuses a batch larger than the dataset before any model runs
    vectors = source.of_classes(column)
    trainer.monitors.origin[f"the content of the targets {spec.targets!r}"] = vectors.cpu()

    embed = partial(_embed, spec.batch_size, context.feature_store)
    y.module.to(device)
    given = embed(y, training, context.stage(f"Running {y.name} on the training images", 0.02, 0.15))
    y_held_out = embed(y, held_out, context.stage(f"Running {y.name} on the held-out images", 0.15, 0.2))
    y.module.cpu()

    trainer.place(x.module)
    probed = training.sample(_HEAD_SAMPLES, spec.seed, label)
    features = embed(x, probed, context.stage(f"Fitting a classifier to {x.name}", 0.2, 0.25)).to(device)
    # A random classifier would begin by wrecking the pretrained features.
    head = linear_probe(
        features, torch.tensor(probed.column(label).codes, device=device), len(column.classes)
    )
    classifiers, histories = {BEFORE: Encoder(x, head=head.requires_grad_())}, {}
    freeze_unused(x, example.to(device))

    for name, alpha, span in ((CONTROL, 0.0, (0.25, 0.55)), (TUNED, spec.alpha, (0.55, 0.85))):
        classifiers[name] = deepcopy(classifiers[BEFORE])
        objective = PartialDependence(
            classifiers[name],
            trainer.optimization(),
            label,
            vectors.to(device),
            given.to(device),
            alpha,
            spec.semi,
        )
        histories[name] = trainer.fit(objective, batches, name=name, span=span)
    if not is_main_rank():
        return Report(results={}, summary={})

    for name, folder in ((TUNED, ""), (CONTROL, "control/")):
        trainer.export(classifiers[name], f"{folder}encoder.safetensors", training)
        weights = classifiers[name].get_submodule("head").state_dict()
        content = save({key: tensor.cpu() for key, tensor in weights.items()})
        context.artifact(f"{folder}classifier.safetensors").write_bytes(content)

    progress, stages = context.stage("Evaluating", 0.85, 1.0), {}
    evaluation = Evaluation(spec, label, vectors, (training, given), (held_out, y_held_out))
    trainer.keep_features("y", y_held_out, held_out)
    for name, classifier in classifiers.items():
        stages[name] = evaluation.of(
            classifier, embed if name == BEFORE else partial(_embed, spec.batch_size, None)
        )
        trainer.keep_features(f"x-{name}", stages[name].features, held_out)
        progress(len(stages) / len(classifiers))
    y.module.to(device)
    trainer.describe(x, *example.shape[2:])
    y_facts = dataset_features(y, held_out.select([0]), [(EMBEDDING, "auto")]).facts
    context.describe(f"{y.name} (frozen)", y_facts)
    return finetune_report(evaluation, stages, histories, x, y, source.name)


def _example_input(x: Backbone, size: int | None, images: Samples) -> Tensor:
    """One image as `x` takes it, once that is set to `size`."""
    if size:
        if not isinstance(x, TimmBackbone):
            raise InputError(f"{x.name} takes only its own input size. Leave 'image_size' empty.")
        feature_width(x, set_input_size(x, size))  # refuses a size that the model cannot take
    example = next(input_batches(x, images, [[0]]))
    if example.shape[2] != example.shape[3]:
        raise InputError(f"{x.name} takes images that are not square, and training crops squares.")
    return example


def _embed(
    batch_size: int,
    cache: FeatureStore | None,
    model: Backbone,
    images: Samples,
    progress: Progress | None = None,
) -> Tensor:
    reading: Reading = EMBEDDING, "auto"
    found = dataset_features(model, images, [reading], batch_size=batch_size, cache=cache, progress=progress)
    return found[reading]
