"""The `robustness` job: train or load an ensemble, attack its first model, and score the others."""

from itertools import count

import numpy as np
import torch
from torch import Tensor

from dcorlab.analysis.probe import linear_probe
from dcorlab.analysis.transfer import Attack, score_attacks
from dcorlab.base.errors import InputError
from dcorlab.data.images.augment import AUGMENTATIONS
from dcorlab.data.samples import UNLABELLED, Samples, balanced_order
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.inputs import load_model, save_features
from dcorlab.jobs.kinds.robustness._pictures import attack_examples
from dcorlab.jobs.kinds.robustness._results import Findings, report
from dcorlab.jobs.training import Trainer, curves
from dcorlab.models.preprocessing import Preprocessing
from dcorlab.nn.pixel_classifier import PixelClassifier
from dcorlab.results import Curves, Outcome
from dcorlab.specs.robustness import RobustnessSpec
from dcorlab.training.batches import View
from dcorlab.training.export import save_encoder
from dcorlab.training.loop import History
from dcorlab.training.recipes.ensemble import AlternatingEnsemble, BlockEnsemble, BlockSettings, Ensemble

_MIN_HELD_OUT = 5
_WATCHED_IMAGES = 500
_PROBE_IMAGES = 20_000
_TRAINED = 0.7  # of the job's progress


def run(spec: RobustnessSpec, context: JobContext) -> Outcome:
    trainer = Trainer(spec, context)
    training, held_out, column = _labelled_images(spec, trainer)
    if spec.models:
        models = _load_existing(spec, trainer, training, column)
        return _evaluate(spec, trainer, held_out, column, models, list(models), [])

    ensemble, training_curves = _train(spec, trainer, training, held_out, column)
    names = {model: name for name, model in ensemble.networks.items()}
    members, controls = ([names[model] for model in arm] for arm in (ensemble.members, ensemble.controls))
    models = {name: model for model, name in names.items() if isinstance(model, PixelClassifier)}
    _save(models, members[-1], held_out.column(column).classes, context)
    outcome = _evaluate(spec, trainer, held_out, column, models, members, controls)
    outcome.results["curves"] = training_curves
    return outcome


def _labelled_images(spec: RobustnessSpec, trainer: Trainer) -> tuple[Samples, Samples, str]:
    images = trainer.context.dataset(spec.dataset)
    column = images.column_name(spec.label)
    labels = images.column(column)
    if len(labels.classes) < 2:
        raise InputError(f"The column {column!r} of {images.name} needs at least two classes.")
    labelled = np.flatnonzero(labels.codes != UNLABELLED)
    if missing := len(images) - len(labelled):
        trainer.context.warnings.append(f"Images with no {column!r} label were left out: {missing}.")
    training, held_out = trainer.split(images.select(labelled), column)
    if len(held_out) < _MIN_HELD_OUT:
        raise InputError(
            f"{images.name} needs at least {_MIN_HELD_OUT} labelled held-out images. Add images."
        )
    return training, held_out.sample(spec.evaluation_samples, spec.seed, column), column


def _view(spec: RobustnessSpec, first: PixelClassifier) -> View:
    """Plain pixels. An existing first model keeps its own crop, and the others see that too."""
    side, own = spec.image_size or max(first.size), first.backbone.preprocessing
    if spec.models and isinstance(own, Preprocessing):
        return View(side, crop_pct=own.crop_pct, interpolation=own.interpolation)
    return View(side)


def _train(
    spec: RobustnessSpec, trainer: Trainer, training: Samples, held_out: Samples, column: str
) -> tuple[Ensemble, Curves]:
    context, classes = trainer.context, len(training.column(column).classes)
    members = [
        trainer.place(PixelClassifier(load_model(spec.model, context, classes, int(seed)), spec.image_size))
        for seed in np.random.SeedSequence(spec.seed).generate_state(spec.ensemble_size)
    ]
    view = _view(spec, members[0])
    batches = trainer.batches(training, View(view.size, augmentation=AUGMENTATIONS[spec.augmentation][0]))
    watched = trainer.batches(held_out.sample(_WATCHED_IMAGES, spec.seed, column), view).in_order()

    ensemble: Ensemble
    if spec.optimizer == "bsg":
        total_steps = spec.epochs * len(batches) if spec.bsg_step == "fixed" else None
        settings = BlockSettings(spec.learning_rate, total_steps, spec.weight_decay, spec.bsg_penalty)
        ensemble = BlockEnsemble(members, column, spec.dcor_weight, settings, watched)
        history = trainer.fit(ensemble, batches, span=(0, _TRAINED))
        ensemble.load_average(batches)
        caption = "The curves follow the current iterates; every other result is of the averaged ones."
    else:
        ensemble = AlternatingEnsemble(members, column, spec.dcor_weight, trainer.optimization(), watched)
        history = trainer.fit(ensemble, batches, epochs=spec.epochs * len(members), span=(0, _TRAINED))
        history = History(history.points, history.steps_per_epoch * len(members))
        caption = "The models take turns within each epoch."
    caption += " The DC term is a biased batch value, which stays above 0 even for independent features."
    return ensemble, curves({"": history}, title="Training", caption=caption, section="Training")


def _save(
    models: dict[str, PixelClassifier], last: str, classes: tuple[str, ...], context: JobContext
) -> None:
    files = {f"models/{name.replace(' ', '_')}.safetensors": model for name, model in models.items()}
    for path, model in {**files, "encoder.safetensors": models[last]}.items():
        mean, std = (tuple(values.flatten().tolist()) for values in (model.mean, model.std))
        preprocessing = Preprocessing((3, *model.size), mean, std)
        save_encoder(
            model.network, model.backbone.architecture, preprocessing, context.artifact(path), classes
        )


def _load_existing(
    spec: RobustnessSpec, trainer: Trainer, training: Samples, column: str
) -> dict[str, PixelClassifier]:
    """Each model with its own classifier if that has the dataset's classes, and otherwise a linear probe."""
    context, classes = trainer.context, training.column(column).classes
    models: dict[str, PixelClassifier] = {}
    for number, reference in enumerate(spec.model_names(), 1):
        backbone = load_model(reference, context, seed=spec.seed + number)
        models[f"{backbone.name} (model {number})"] = trainer.place(PixelClassifier(backbone)).eval()

    if foreign := {name: m for name, m in models.items() if tuple(m.backbone.class_names) != classes}:
        fitted_on = training.sample(spec.samples or _PROBE_IMAGES, spec.seed, column)
        if len(fitted_on) < 2:
            raise InputError(f"{training.name} has no training images to fit a classifier of {column!r} on.")
        batches = trainer.batches(fitted_on, _view(spec, next(iter(models.values()))))
        labels = torch.tensor(fitted_on.column(column).codes, device=context.device)
        progress = context.stage("Fitting linear probes", 0, _TRAINED)
        for done, model in enumerate(foreign.values()):
            features: list[Tensor] = []
            for batch in batches.in_order():
                with torch.no_grad():
                    features.append(model.embed(batch.images))
                progress((done + min(len(features) * len(features[0]) / len(labels), 1)) / len(foreign))
            model.head = linear_probe(torch.cat(features), labels, len(classes))
        context.warnings.append(
            f"No classifier of {column!r} came with {', '.join(foreign)}. Its place is taken by a "
            f"linear probe, fitted on the frozen features of {len(labels)} training images."
        )
    return models


def _attacks(spec: RobustnessSpec, first: PixelClassifier) -> list[Attack]:
    scale = tuple(first.std.flatten().tolist()) if spec.epsilon_units == "normalized" else (1.0,)
    return [
        Attack(method, epsilon, scale, spec.pgd_steps, spec.pgd_step_size, spec.clip)
        for method in ("FGM", "PGD")
        for epsilon in sorted(set(spec.epsilons))
    ]


@torch.no_grad()
def _evaluate(
    spec: RobustnessSpec,
    trainer: Trainer,
    held_out: Samples,
    column: str,
    models: dict[str, PixelClassifier],
    members: list[str],
    controls: list[str],
) -> Outcome:
    context, first, labels = trainer.context, models[members[0]], held_out.column(column)
    batches = trainer.batches(held_out, _view(spec, first))

    context.stage("Reading the held-out images", _TRAINED, _TRAINED)
    features, clean = {}, {}
    for name, model in models.items():
        model.requires_grad_(False)
        outputs = [model(batch.images, with_features=True) for batch in batches.in_order()]
        features[name], logits = (torch.cat(parts) for parts in zip(*outputs, strict=True))
        clean[name] = logits.argmax(dim=1).cpu() == torch.tensor(labels.codes)
        save_features(context, name, "embedding", features[name], held_out.ids, held_out.labels)

    # A plain random draw keeps the class shares of the clean row, so that the rows compare.
    chosen = np.random.default_rng(spec.seed).permutation(len(held_out))[: spec.attack_samples]
    attacks, done = _attacks(spec, first), count(1)
    rounds = len(attacks) * -(-len(chosen) * spec.processes // spec.batch_size)
    progress = context.stage("Attacking", _TRAINED, 0.98)
    hits = score_attacks(
        models,
        {name: arm[0] for arm in (members, controls) for name in arm},
        attacks,
        ((batch.images, batch.labels[column]) for batch in batches.in_order(chosen)),
        spec.seed,
        lambda: progress(min(next(done) / rounds, 1)),
    )

    context.stage("Measuring dependence", 0.98, 1)
    outcome = report(spec, Findings(members, controls, labels, features, clean, hits))
    shown = next(batches.in_order(balanced_order(labels.codes, spec.seed)[:8]))
    outcome.results["examples"] = attack_examples(
        context, models, [members, controls], attacks[-1], shown.images, shown.labels[column], labels.classes
    )
    return outcome
