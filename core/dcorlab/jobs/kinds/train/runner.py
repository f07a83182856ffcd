"""The `train` job: an encoder against the dependence networks, or one of its baselines."""

from dataclasses import replace
from functools import partial

import numpy as np

from dcorlab.base.errors import InputError
from dcorlab.data.images.augment import AUGMENTATIONS
from dcorlab.data.samples import Samples
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.inputs import load_model
from dcorlab.jobs.kinds.train._results import HeldOut, describe
from dcorlab.jobs.training import Trainer
from dcorlab.nn.dependence_game import DependenceGame
from dcorlab.nn.simclr_loss import simclr_loss
from dcorlab.nn.vicreg_loss import vicreg_loss
from dcorlab.results import Outcome
from dcorlab.specs.train import TrainSpec
from dcorlab.training.batches import Batches, View
from dcorlab.training.distributed import is_main_rank
from dcorlab.training.encoder import Encoder, feature_width, projection_head, set_input_size
from dcorlab.training.export import save_encoder
from dcorlab.training.recipes.embedding import (
    Adversary,
    EmbeddingObjective,
    TaskLoss,
    classification,
    invariance_loss,
    two_views,
)

_MAX_PREDICTOR_WEIGHTS = 2**30


def run(spec: TrainSpec, context: JobContext) -> Outcome:
    context.stage("Preparing the images and the model", 0.0, 0.03)
    trainer = Trainer(spec, context)
    images = context.dataset(spec.dataset)
    label = _label_column(spec, images)
    classes = images.column(label).classes if label else ()
    training, held_out = trainer.split(images, label)

    backbone = load_model(spec.model, context, num_classes=len(classes), seed=spec.seed)
    preprocessing = set_input_size(backbone, spec.image_size)
    size = preprocessing.input_size[-1]
    width = feature_width(backbone, size)
    head = None
    if spec.projection_dim:
        head = projection_head(width, spec.projection_hidden, spec.projection_dim, spec.projection_layers)
    encoder = trainer.place(Encoder(backbone, head, spec.freeze_encoder))

    plain = View(
        size, preprocessing.mean, preprocessing.std, None, preprocessing.crop_pct, preprocessing.interpolation
    )
    views = [replace(plain, augmentation=each) for each in AUGMENTATIONS[spec.augmentation][: spec.views]]
    batches = trainer.batches(training, *views)
    adversary = _adversary(spec, trainer, spec.projection_dim or width, batches)
    probe = HeldOut(spec, encoder, trainer.batches(held_out, plain))
    objective = EmbeddingObjective(
        encoder,
        trainer.optimization(),
        task=_task(spec, label),
        task_weight=spec.task_weight,
        adversary=adversary,
        evaluation=probe.measure,
    )

    untrained = probe.embeddings()
    history = trainer.fit(objective, batches, span=(0.03, 0.93))
    if not is_main_rank():
        return Outcome(results={}, summary={})
    save_encoder(
        backbone.module,
        backbone.architecture,
        preprocessing,
        context.artifact("encoder.safetensors"),
        classes,
    )
    context.stage("Evaluating", 0.93, 1.0)
    return describe(spec, context, probe, batches, history, untrained, label)


def _label_column(spec: TrainSpec, images: Samples) -> str | None:
    if spec.task != "classification":
        return None
    label = images.column_name(spec.label)
    codes = images.labels[label].codes[~images.held_out]
    if len(np.unique(codes[codes >= 0])) < 2:
        raise InputError(
            f"The training images of {images.name} have fewer than two classes in {label!r}. "
            "Choose another 'label', or 'task: self-supervised'."
        )
    return label


def _task(spec: TrainSpec, label: str | None) -> TaskLoss | None:
    if label:
        return classification(label)
    weights = spec.vicreg_invariance, spec.vicreg_variance, spec.vicreg_covariance
    return {
        "self-supervised": two_views(invariance_loss),
        "simclr": two_views(partial(simclr_loss, temperature=spec.temperature)),
        "vicreg": two_views(lambda first, second: vicreg_loss(first, second, *weights)),
    }.get(spec.task)


def _adversary(spec: TrainSpec, trainer: Trainer, dim: int, batches: Batches) -> Adversary | None:
    if spec.game == "none":
        return None
    hidden = spec.predictor_hidden if spec.predictor == "two-layer" else None
    if (weights := dim * dim * (hidden or 1) * (1 + spec.predict_magnitudes)) > _MAX_PREDICTOR_WEIGHTS:
        raise InputError(
            f"The predictors of {dim} dimensions would have {weights:,} weights, and the limit is "
            f"{_MAX_PREDICTOR_WEIGHTS:,}. Lower 'predictor_hidden', or set a smaller 'projection_dim'."
        )
    game = DependenceGame(
        dim,
        spec.game,
        hidden=hidden,
        margin=spec.margin,
        hinge=spec.hinge,
        magnitudes=spec.predict_magnitudes,
    )
    return Adversary(
        game.to(batches.device),
        trainer.optimization(learning_rate=spec.predictor_learning_rate or spec.learning_rate),
        spec.predictor_steps,
        fresh=batches if spec.predictor_batches == "fresh" else None,
    )
