"""The `train` job: an encoder against the dependence networks, or one of its baselines."""

from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np
from torch import nn

from dcorlab.base.errors import InputError
from dcorlab.data.images.augment import AUGMENTATIONS
from dcorlab.data.samples import Samples
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.training import Trainer
from dcorlab.nn.encoder import Encoder
from dcorlab.results import Report
from dcorlab.specs.train import TrainSpec
from dcorlab.training.distributed import is_main_rank
from dcorlab.training.encoder import feature_width, projection_head, set_input_size, view_of
from dcorlab.training.recipes.embedding import EmbeddingObjective, adversary_of, task_of
from dcorlab.training.reports.common import CONTROL, TRAINED, UNTRAINED
from dcorlab.training.reports.dependence import Watcher
from dcorlab.training.reports.embedding import train_report


def run(spec: TrainSpec, context: JobContext) -> Report:
    trainer = Trainer(spec, context)
    images = trainer.open()
    label = _label_column(spec, images)
    classes = images.column(label).classes if label else ()
    training, held_out = trainer.split(images, label)

    backbone = trainer.backbone(spec.model, len(classes), spec.seed)
    size = set_input_size(backbone, spec.image_size)
    width, head = feature_width(backbone, size), None
    if spec.projection_dim:
        head = projection_head(width, spec.projection_hidden, spec.projection_dim, spec.projection_layers)
    encoders = {TRAINED: trainer.place(Encoder(backbone, head, spec.freeze_encoder))}
    untrained = deepcopy(encoders[TRAINED])
    if spec.control:
        encoders[CONTROL] = deepcopy(untrained)
        if spec.control_lacks_head:
            encoders[CONTROL].projection = nn.Identity()

    plain = view_of(backbone, size)
    views = [replace(plain, augmentation=each) for each in AUGMENTATIONS[spec.augmentation][: spec.views]]
    batches, watcher = trainer.batches(training, *views), Watcher(spec, trainer.batches(held_out, plain))
    adversary = adversary_of(spec, spec.projection_dim or width, trainer.optimization(), batches)
    histories, share = {}, 0.9 / len(encoders)
    for number, (name, encoder) in enumerate(encoders.items()):
        objective = EmbeddingObjective(
            encoder,
            trainer.optimization(),
            task=task_of(spec, label),
            task_weight=spec.task_weight if name == TRAINED else 1.0,
            invariance_weight=spec.invariance_weight if name == TRAINED else 0.0,
            adversary=adversary if name == TRAINED else None,
            evaluation=partial(watcher.measure, encoder),
            plots_norm=name == TRAINED or not spec.control_lacks_head,
        )
        span = 0.03 + number * share, 0.03 + (number + 1) * share
        histories[name] = trainer.fit(objective, batches, name=name.removeprefix(TRAINED), span=span)
    if not is_main_rank():
        return Report(results={}, summary={})

    trainer.export(encoders[TRAINED], "encoder.safetensors", training, classes)
    if spec.control:
        trainer.export(encoders[CONTROL], "control/encoder.safetensors", training, classes)
    trainer.describe(backbone, size)
    context.stage("Evaluating", 0.93, 1.0)
    found, features = train_report(watcher, encoders | {UNTRAINED: untrained}, batches, histories, label)
    trainer.keep_features("encoder", features, held_out)
    return found


def _label_column(spec: TrainSpec, images: Samples) -> str | None:
    if spec.task != "classification":
        return None
    label = images.column_name(spec.label)
    codes = images.column(label).codes[~images.held_out]
    if len(np.unique(codes[codes >= 0])) < 2:
        raise InputError(
            f"The training images of {images.name} have fewer than two classes in {label!r}. "
            "Choose another 'label', or 'task: self-supervised'."
        )
    return label
