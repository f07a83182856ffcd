"""The `disentangle` job: train with the dependence penalty and without, and score the edits."""

from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from dcorlab.data.images.pixels import View
from dcorlab.data.samples import UNLABELLED, Samples
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.kinds._attributes import attribute_sets
from dcorlab.jobs.training import Trainer
from dcorlab.models.training_record import METADATA_KEY, training_record
from dcorlab.nn.disentangler import AttributeClassifier, Disentangler, Sizes, value_count
from dcorlab.nn.perceptual import PerceptualLoss
from dcorlab.results import Report
from dcorlab.specs.base import DISENTANGLER
from dcorlab.specs.disentangle import DisentangleSpec
from dcorlab.training.distributed import is_main_rank
from dcorlab.training.loop import History
from dcorlab.training.recipes.disentangling import (
    STORED_CLASSIFIER,
    ClassifierTraining,
    Disentangling,
    LossWeights,
    disturbed,
)
from dcorlab.training.reports.common import CONTROL, TRAINED, UNTRAINED
from dcorlab.training.reports.curves import training_curves
from dcorlab.training.reports.disentangling import disentangle_report

# Stored jobs have their checkpoints and features under these names.
_CHECKPOINTS = {TRAINED: "with-DC", CONTROL: "control"}
_FEATURES = {TRAINED: "with DC", CONTROL: "control"}
_SEPARATE = "separate classifier"


def run(spec: DisentangleSpec, context: JobContext) -> Report:
    trainer, view = Trainer(spec, context), View(spec.image_size)
    training, fully_labelled, held_out = attribute_sets(spec, trainer)
    attributes = {name: column.classes for name, column in training.labels.items()}

    backbone, separate_backbone = (
        trainer.backbone(spec.model, value_count(attributes), seed) for seed in (spec.seed, spec.seed + 1)
    )
    sizes = Sizes(
        spec.image_size,
        spec.code_dim,
        spec.residual_dim,
        spec.generator_width,
        spec.generator_depth,
        spec.generator_layout,
    )
    torch.manual_seed(spec.seed)
    model = trainer.place(Disentangler(backbone, attributes, sizes))
    separate = trainer.place(AttributeClassifier(separate_backbone, attributes, spec.image_size))
    untrained, histories = deepcopy(model), {}
    if spec.classifier_epochs:
        histories["classifier"] = _train_classifier(spec, trainer, model.classifier, training, view)
    models = {TRAINED: model, CONTROL: deepcopy(model), UNTRAINED: untrained}

    perceptual = None
    if spec.perceptual_model:
        perceptual = PerceptualLoss(trainer.backbone(spec.perceptual_model), spec.image_size, context.device)
    weights = LossWeights(
        spec.dcor_weight,
        spec.label_weight,
        spec.entropy_weight,
        spec.perceptual_weight,
        spec.residual_decay,
        spec.edit_weight,
        spec.squared_weight,
    )
    batches = trainer.batches(training, view)
    arms = (TRAINED, weights, (0.04, 0.45)), (CONTROL, replace(weights, dcor=0.0, edit=0.0), (0.45, 0.86))
    for arm, arm_weights, span in arms:
        objective = Disentangling(
            models[arm],
            trainer.optimization(),
            arm_weights,
            spec.residual_noise,
            perceptual,
            frozen_classifier=bool(spec.classifier_epochs),
            upright=spec.upright,
        )
        histories[arm] = trainer.fit(objective, batches, name=arm, span=span, checkpoint=_CHECKPOINTS[arm])
    del batches

    histories[_SEPARATE] = trainer.fit(
        ClassifierTraining(separate, trainer.optimization()),
        trainer.batches(fully_labelled, view),
        name=_SEPARATE,
        checkpoint=STORED_CLASSIFIER,
        epochs=spec.judge_epochs,
        span=(0.86, 0.96),
    )
    if not is_main_rank():
        return Report(results={}, summary={})

    record = {METADATA_KEY: training_record(training, backbone.trained_on)}
    model.save(context.artifact(DISENTANGLER), record)
    trainer.describe(backbone, *model.classifier.model.size)
    context.stage("Scoring the edits", 0.96, 1)
    found, residuals = disentangle_report(models, separate, trainer.batches(held_out, view), spec)
    for arm, residual in residuals.items():
        trainer.keep_features(_FEATURES[arm], residual, held_out, "residual")
    found.summary["training_labels"] = {
        name: int((column.codes != UNLABELLED).sum()) for name, column in training.labels.items()
    }
    caption = "Unweighted losses on training batches. The control only measures the dependence penalty."
    found.results["curves"] = training_curves(histories, caption=caption)
    return found


def _train_classifier(
    spec: DisentangleSpec, trainer: Trainer, classifier: AttributeClassifier, training: Samples, view: View
) -> History:
    has_label = np.any([column.codes != UNLABELLED for column in training.labels.values()], axis=0)
    rows = np.resize(np.flatnonzero(has_label), max(has_label.sum(), spec.batch_size))  # at least a batch
    return trainer.fit(
        ClassifierTraining(classifier, trainer.optimization(), partial(disturbed, upright=spec.upright)),
        trainer.batches(training.select(rows), view),
        name="classifier",
        epochs=spec.classifier_epochs,
        span=(0.0, 0.04),
    )
