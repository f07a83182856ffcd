"""The `disentangle` job: train with the DC term and without, and let a separate judge score the edits."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch

from dcorlab.analysis.edits import read_edits
from dcorlab.data.samples import UNLABELLED
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.inputs import load_model, save_features
from dcorlab.jobs.kinds.disentangle._labels import attribute_sets
from dcorlab.jobs.kinds.disentangle._results import CONTROL, WITH_DC, edit_grids, report
from dcorlab.jobs.training import Trainer, curves
from dcorlab.nn.disentangler import AttributeClassifier, Disentangler, Sizes, value_count
from dcorlab.nn.perceptual import PerceptualLoss
from dcorlab.results import Outcome
from dcorlab.specs.disentangle import DisentangleSpec
from dcorlab.training.batches import View
from dcorlab.training.recipes.disentangling import Disentangling, Judging, LossWeights, attribute_labels

_SHOWN_IMAGES = 6


def run(spec: DisentangleSpec, context: JobContext) -> Outcome:
    trainer, view = Trainer(spec, context), View(spec.image_size)
    training, fully_labelled, held_out = attribute_sets(spec, trainer)
    attributes = {name: column.classes for name, column in training.labels.items()}

    backbone, judge_backbone = (
        load_model(spec.model, context, value_count(attributes), seed) for seed in (spec.seed, spec.seed + 1)
    )
    sizes = Sizes(
        spec.image_size, spec.code_dim, spec.residual_dim, spec.generator_width, spec.generator_depth
    )
    torch.manual_seed(spec.seed)
    model = trainer.place(Disentangler(backbone, attributes, sizes))
    judge = trainer.place(AttributeClassifier(judge_backbone, attributes, spec.image_size))
    models = {WITH_DC: model, CONTROL: deepcopy(model)}

    perceptual = None
    if spec.perceptual_model:
        perceptual = PerceptualLoss(
            load_model(spec.perceptual_model, context), spec.image_size, context.device
        )
    weights = LossWeights(
        spec.dcor_weight, spec.label_weight, spec.entropy_weight, spec.perceptual_weight, spec.residual_decay
    )
    batches, histories = trainer.batches(training, view), {}
    for arm, dcor, span in ((WITH_DC, spec.dcor_weight, (0.0, 0.43)), (CONTROL, 0.0, (0.43, 0.86))):
        objective = Disentangling(
            models[arm], trainer.optimization(), replace(weights, dcor=dcor), spec.residual_noise, perceptual
        )
        histories[arm] = trainer.fit(objective, batches, name=arm.replace(" ", "-"), span=span)
    del batches

    histories["judge"] = trainer.fit(
        Judging(judge, trainer.optimization()),
        trainer.batches(fully_labelled, view),
        name="judge",
        epochs=spec.judge_epochs,
        span=(0.86, 0.96),
    )

    context.stage("Judging the edits", 0.96, 1)
    evaluation, readings = trainer.batches(held_out, view), {}
    for arm, network in models.items():
        pairs = ((batch.images, attribute_labels(batch, attributes)) for batch in evaluation.in_order())
        readings[arm] = read_edits(network, judge, pairs, spec.seed)
        save_features(context, arm, "residual", readings[arm].residual, held_out.ids, held_out.labels)
    model.save(context.artifact("disentangler.safetensors"))

    outcome = report(held_out.labels, readings)
    outcome.summary["training_labels"] = {
        name: int((column.codes != UNLABELLED).sum()) for name, column in training.labels.items()
    }
    shown = np.random.default_rng(spec.seed).permutation(len(held_out))[:_SHOWN_IMAGES]
    images = torch.cat([batch.images for batch in evaluation.in_order(shown)])
    outcome.results.update(edit_grids(context, models, images, [held_out.ids[row] for row in shown]))
    outcome.results["curves"] = curves(
        histories,
        title="Training",
        caption="Unweighted terms on training batches. The control's DC term is measured but not minimised.",
        section="Training",
    )
    return outcome
