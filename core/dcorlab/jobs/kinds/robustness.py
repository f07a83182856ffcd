"""The `robustness` job: train or load an ensemble, attack its first model, and score the others."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch

from dcorlab.analysis.probe import linear_probe
from dcorlab.base.errors import InputError
from dcorlab.data.images.augment import AUGMENTATIONS
from dcorlab.data.images.pixels import View
from dcorlab.data.samples import Samples
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.training import Trainer
from dcorlab.nn.pixel_classifier import PixelClassifier
from dcorlab.results import Curves, Report
from dcorlab.specs.robustness import RobustnessSpec
from dcorlab.training.distributed import is_main_rank
from dcorlab.training.encoder import encode, view_of
from dcorlab.training.loop import History
from dcorlab.training.recipes.ensemble import AlternatingEnsemble, BlockEnsemble, Ensemble
from dcorlab.training.reports.attacked import Lineup, attack_all, epsilon_scale
from dcorlab.training.reports.common import UNTRAINED
from dcorlab.training.reports.curves import training_curves
from dcorlab.training.reports.ensemble import robustness_report

_MIN_HELD_OUT = 5
_WATCHED_IMAGES = 500
_PROBE_IMAGES = 20_000
_TRAINED = 0.7  # of the job's progress


def run(spec: RobustnessSpec, context: JobContext) -> Report:
    trainer = Trainer(spec, context)
    training, held_out, column = trainer.labelled_split(spec.label, _MIN_HELD_OUT, spec.evaluation_samples)
    if spec.models:
        lineup, view = _load_existing(spec, trainer, training, column)
        extra = {}
    else:
        lineup, view, curves = _train(spec, trainer, training, held_out, column)
        extra = {"curves": curves}
    if not is_main_rank():
        return Report(results={}, summary={})

    for model in lineup.models.values():
        trainer.describe(model.backbone, *model.size)
    progress = context.stage("Attacking", _TRAINED, 0.98)
    found = attack_all(spec, lineup, trainer.batches(held_out, view), column, progress)
    for name, features in found.features.items():
        trainer.keep_features(name, features, held_out)
    context.stage("Measuring dependence", 0.98, 1)
    outcome = robustness_report(spec, found)
    outcome.results.update(extra)
    return outcome


def _train(
    spec: RobustnessSpec, trainer: Trainer, training: Samples, held_out: Samples, column: str
) -> tuple[Lineup, View, Curves]:
    classes = training.column(column).classes
    members = [
        trainer.place(PixelClassifier(trainer.backbone(spec.model, len(classes), int(seed)), spec.image_size))
        for seed in np.random.SeedSequence(spec.seed).generate_state(spec.ensemble_size)
    ]
    untrained, view = deepcopy(members[1]), View(spec.image_size or max(members[0].size))
    batches = trainer.batches(training, replace(view, augmentation=AUGMENTATIONS[spec.augmentation][0]))
    watched = trainer.batches(held_out.sample(_WATCHED_IMAGES, spec.seed, column), view).in_order()

    ensemble: Ensemble
    if spec.optimizer == "bsg":
        ensemble = BlockEnsemble(
            *(members, column, spec.dcor_weight, watched),
            lr=spec.learning_rate,
            total_steps=spec.epochs * len(batches) if spec.bsg_step == "fixed" else None,
            weight_decay=spec.weight_decay,
            penalty=spec.bsg_penalty,
        )
        history = trainer.fit(ensemble, batches, span=(0, _TRAINED))
        ensemble.load_average(batches)
        caption = (
            "The curves follow the current weights; every other result is of their average over the run."
        )
    else:
        ensemble = AlternatingEnsemble(
            *(members, column, spec.dcor_weight, trainer.optimization(), watched),
            radius=(spec.training_epsilon or max(spec.epsilons)) * epsilon_scale(spec, members[0]),
            clip=spec.clip,
            responses=spec.dcor_on == "responses",
            adversarial=spec.adversarial_control,
        )
        history = trainer.fit(ensemble, batches, epochs=spec.epochs * len(members), span=(0, _TRAINED))
        history = History(history.points, history.steps_per_epoch * len(members))
        caption = "The models take turns within each epoch."
    if spec.dcor_on == "features":
        caption += " The dependence penalty is a batch's biased dCor², above 0 even for independent features."
    del batches

    if is_main_rank():
        for name, model in ensemble.named.items():
            trainer.export(model, f"models/{name.replace(' ', '_')}.safetensors", training, classes)
        trainer.export(members[-1], "encoder.safetensors", training, classes)
        _fit_probes([untrained], trainer, training, view, column)
    names = {model: name for name, model in ensemble.named.items()}
    arms = ([names[model] for model in arm] for arm in (members, ensemble.controls, ensemble.adversarial))
    return (
        Lineup(ensemble.named | {UNTRAINED: untrained}, *arms),
        view,
        training_curves({"": history}, caption=caption),
    )


def _load_existing(
    spec: RobustnessSpec, trainer: Trainer, training: Samples, column: str
) -> tuple[Lineup, View]:
    """Each model with its own classifier if that has the dataset's classes, and otherwise a linear probe."""
    models: dict[str, PixelClassifier] = {}
    for number, reference in enumerate(spec.model_names(), 1):
        backbone = trainer.backbone(reference, seed=spec.seed + number)
        models[f"{backbone.name} (model {number})"] = trainer.place(PixelClassifier(backbone)).eval()
    # Plain pixels in the first model's crop, which the others see too.
    first = next(iter(models.values()))
    view = replace(view_of(first.backbone, spec.image_size or max(first.size)), mean=View.mean, std=View.std)

    classes = training.column(column).classes
    if foreign := {name: m for name, m in models.items() if tuple(m.backbone.class_names) != classes}:
        count = _fit_probes(list(foreign.values()), trainer, training, view, column)
        probe = f"a linear probe on {count:,} training images, since it came with none for {column!r}"
        for model in foreign.values():
            trainer.context.describe(model.backbone.name, {"classifier": probe})
    return Lineup(models, list(models), [], []), view


def _fit_probes(
    models: list[PixelClassifier], trainer: Trainer, training: Samples, view: View, column: str
) -> int:
    """Give each model a linear probe as its head. Returns the number of images that they were fitted on."""
    fitted_on = training.sample(trainer.spec.samples or _PROBE_IMAGES, trainer.spec.seed, column)
    if len(fitted_on) < 2:
        raise InputError(f"{training.name} has no training images to fit a classifier of {column!r} on.")
    trainer.context.stage("Fitting linear probes", _TRAINED, _TRAINED)
    batches, labels = trainer.batches(fitted_on, view), fitted_on.column(column)
    for model in models:
        features = encode(model, batches.in_order()).features
        model.head = linear_probe(
            features, torch.tensor(labels.codes).to(features.device), len(labels.classes)
        )
    return len(fitted_on)
