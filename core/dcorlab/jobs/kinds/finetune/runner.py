"""The `finetune` job: train X towards what Y lacks, beside a control trained on cross-entropy alone."""

from copy import deepcopy
from dataclasses import replace

import torch
from safetensors.torch import save
from torch import Tensor

from dcorlab.analysis.dependence_maps import MIN_REFERENCES
from dcorlab.analysis.probe import linear_probe
from dcorlab.base.errors import InputError
from dcorlab.data.images.augment import AUGMENTATIONS
from dcorlab.features.extraction import input_batches
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.inputs import load_model
from dcorlab.jobs.kinds.finetune._evaluation import Evaluation, embeddings_of
from dcorlab.jobs.kinds.finetune._report import BEFORE, CONTROL, TUNED, report
from dcorlab.jobs.targets import Targets, labelled_rows
from dcorlab.jobs.training import Trainer
from dcorlab.models.backbones import Backbone, TimmBackbone
from dcorlab.models.preprocessing import Preprocessing
from dcorlab.results import Outcome
from dcorlab.specs.finetune import FinetuneSpec
from dcorlab.training.batches import View
from dcorlab.training.distributed import is_main_rank
from dcorlab.training.encoder import feature_width, set_input_size
from dcorlab.training.export import save_encoder
from dcorlab.training.recipes.partial import Classifier, PartialDependence, freeze_unused

_HEAD_SAMPLES = 20_000


def run(spec: FinetuneSpec, context: JobContext) -> Outcome:
    source = Targets.open(spec.targets, context)
    trainer = Trainer(spec, context)
    images = context.dataset(spec.dataset)
    images = images.select(labelled_rows(images, spec.label, context))
    label = images.column_name(spec.label)
    training, held_out = trainer.split(images, label)
    held_out = held_out.sample(spec.evaluation_samples, spec.seed, label)
    if min(len(training), len(held_out)) < MIN_REFERENCES:
        raise InputError(f"{images.name} needs {MIN_REFERENCES} labelled training and held-out images each.")
    column = training.column(label)

    context.stage("Opening the models", 0.0, 0.0)
    x = load_model(spec.models[0], context, num_classes=0, seed=spec.seed)
    if spec.image_size:
        if not isinstance(x, TimmBackbone):
            raise InputError(f"{x.name} takes only its own input size. Leave 'image_size' empty.")
        set_input_size(x, spec.image_size)
        feature_width(x, spec.image_size)  # refuses a size that the model cannot take
    y = load_model(spec.models[1], context, seed=spec.seed + 1)
    example = next(input_batches(x, training, [[0]]))
    batches = trainer.batches(training, _view(x, example, spec.augmentation))
    len(batches)  # refuses a batch larger than the dataset before any model runs
    vectors = source.of_classes(column)

    y.module.to(context.device)
    given = embeddings_of(
        y, training, spec, context, context.stage("Running Y on the training images", 0.02, 0.15)
    )
    evaluation = Evaluation.prepare(spec, context, label, training, held_out, vectors, y, given)
    y.module.cpu()

    trainer.place(x.module)
    freeze_unused(x, example.to(context.device))
    probed = training.sample(_HEAD_SAMPLES, spec.seed, label)
    features = embeddings_of(x, probed, spec, context, context.stage("Fitting a classifier to X", 0.2, 0.25))
    codes = torch.from_numpy(probed.column(label).codes)
    # A random classifier would begin by wrecking the pretrained features.
    head = linear_probe(features.to(context.device), codes.to(context.device), len(column.classes))
    start = Classifier(x, head.requires_grad_())

    classifiers, histories = {BEFORE: start}, {}
    for name, alpha, span in ((CONTROL, 0.0, (0.25, 0.55)), (TUNED, spec.alpha, (0.55, 0.85))):
        torch.manual_seed(spec.seed)
        classifiers[name] = deepcopy(start)
        on_device = vectors.to(context.device), given.to(context.device)
        objective = PartialDependence(
            classifiers[name], trainer.optimization(), label, *on_device, alpha, spec.semi
        )
        histories[name] = trainer.fit(objective, batches, name=name, span=span)
    if not is_main_rank():
        return Outcome(results={}, summary={})

    progress = context.stage("Evaluating", 0.85, 1.0)
    stages = {}
    for name, classifier in classifiers.items():
        stages[name] = evaluation.of(name, classifier.eval())
        progress(len(stages) / len(classifiers))
    _export(classifiers[TUNED], context, "")
    _export(classifiers[CONTROL], context, "control/")
    pixels = [evaluation.pixels(x), evaluation.pixels(y)]
    y_maps = evaluation.maps(y, evaluation.y_references, partial=False)[0]
    return report(
        spec, context, stages, histories, evaluation.queries, pixels, y_maps, (x.name, y.name), source.name
    )


def _view(backbone: Backbone, example: Tensor, augmentation: str) -> View:
    preprocessing = backbone.preprocessing
    assert preprocessing
    if example.shape[2] != example.shape[3]:
        raise InputError(f"{backbone.name} takes images that are not square, and training crops squares.")
    view = View(example.shape[2], preprocessing.mean, preprocessing.std, AUGMENTATIONS[augmentation][0])
    if isinstance(preprocessing, Preprocessing):
        return replace(view, crop_pct=preprocessing.crop_pct, interpolation=preprocessing.interpolation)
    return view


def _export(classifier: Classifier, context: JobContext, folder: str) -> None:
    backbone = classifier.backbone
    assert backbone.preprocessing
    file = context.artifact(f"{folder}encoder.safetensors")
    save_encoder(backbone.module, backbone.architecture, backbone.preprocessing, file)
    head = {name: tensor.cpu() for name, tensor in classifier.head.state_dict().items()}
    context.artifact(f"{folder}classifier.safetensors").write_bytes(save(head))
