"""The attributes of a `disentangle` job: the dataset's or a CLIP model's, and which of them training sees."""

import json
import math
from dataclasses import replace

import numpy as np

from dcorlab.base.errors import InputError
from dcorlab.data.samples import UNLABELLED, LabelColumn, Samples
from dcorlab.jobs.training import Trainer
from dcorlab.models.downloads import cached_commit
from dcorlab.models.zero_shot import ZeroShotLabeller
from dcorlab.specs.disentangle import MAX_ATTRIBUTES, MAX_VALUES, DisentangleSpec
from dcorlab.training.reports.common import random_rows

MODEL_LABELLED = " (model-labelled)"
_MIN_HELD_OUT = 5


def attribute_sets(spec: DisentangleSpec, trainer: Trainer) -> tuple[Samples, Samples, Samples]:
    """The training images with the kept labels, the same with all labels, and the held-out images."""
    images = trainer.open()
    asked = spec.attributes or ([] if spec.zero_shot else images.labels)
    names = list(dict.fromkeys(images.column_name(name) for name in asked))
    if not names and not spec.zero_shot:
        raise InputError(
            f"{images.name} has no labels. Add a label table, or name attributes in 'zero_shot'."
        )
    if (count := len(names) + len(spec.zero_shot)) > MAX_ATTRIBUTES:
        raise InputError(f"There are {count} attributes. Choose at most {MAX_ATTRIBUTES} with 'attributes'.")
    training, held_out = trainer.split(
        replace(images, labels={name: images.column(name) for name in names}), least=_MIN_HELD_OUT
    )
    held_out = held_out.select(random_rows(len(held_out), spec.evaluation_samples, spec.seed))
    for name in names:
        _check_column(name, training, held_out)

    # A stream of its own: the bare seed also orders the first epoch, which would then see every label first.
    order = np.random.default_rng(spec.seed).spawn(1)[0].permutation(len(training))
    kept = {
        name: _keeping(column, _first_share(order[column.codes[order] != UNLABELLED], spec.labelled_fraction))
        for name, column in training.labels.items()
    }
    if spec.zero_shot:
        training, confidence = _with_zero_shot(training, spec, trainer, "training")
        held_out, _ = _with_zero_shot(held_out, spec, trainer, "held-out")
        for name, scores in confidence.items():
            _check_column(name, training, held_out)
            column, order = training.labels[name], np.argsort(-scores, kind="stable")
            by_value = [order[column.codes[order] == code] for code in range(len(column.classes))]
            surest = [_first_share(rows, spec.labelled_fraction) for rows in by_value]
            kept[name] = _keeping(column, np.concatenate(surest))
        trainer.context.record(zero_shot_model=spec.zero_shot_model)
        source = f"by {spec.zero_shot_model}, held-out images too: the figures are agreement with that model"
        trainer.context.describe(images.name, {"model-labelled": source})
    for name, column in kept.items():
        if unseen := [value for code, value in enumerate(column.classes) if code not in column.codes]:
            trainer.context.warnings.append(
                f"Training sees no example of {len(unseen)} of the values of {name}, such as {unseen[0]!r}. "
                "Edits to those cannot work."
            )
    return replace(training, labels=kept), training, held_out


def _check_column(name: str, training: Samples, held_out: Samples) -> None:
    column = training.labels[name]
    if len(column.classes) > MAX_VALUES:
        raise InputError(
            f"{name!r} has {len(column.classes)} values, and the limit is {MAX_VALUES}. "
            "Choose other columns with 'attributes'."
        )
    if len(np.setdiff1d(column.codes, [UNLABELLED])) < 2:
        advice = "Reword its values" if name.endswith(MODEL_LABELLED) else "Choose others with 'attributes'"
        raise InputError(f"{name!r} takes fewer than two values on the training images. {advice}.")
    if (labelled := int((held_out.labels[name].codes != UNLABELLED).sum())) < _MIN_HELD_OUT:
        raise InputError(f"{name!r} labels {labelled} held-out images, and evaluation needs {_MIN_HELD_OUT}.")


def _first_share(rows: np.ndarray, fraction: float) -> np.ndarray:
    return rows[: math.ceil(round(fraction * len(rows), 6))]


def _keeping(column: LabelColumn, rows: np.ndarray) -> LabelColumn:
    codes = np.full_like(column.codes, UNLABELLED)
    codes[rows] = column.codes[rows]
    return replace(column, codes=codes)


def _with_zero_shot(
    images: Samples, spec: DisentangleSpec, trainer: Trainer, part: str
) -> tuple[Samples, dict[str, np.ndarray]]:
    """`images` with the model's likeliest values as new columns, and each column's confidences."""
    context, values, model = trainer.context, spec.zero_shot_values(), spec.zero_shot_model
    prompts = {
        name: [spec.zero_shot_prompt.replace("{}", value) for value in values[name]] for name in values
    }
    cache = context.feature_store

    def key(name: str) -> tuple[str, ...]:
        return images.fingerprint, model, cached_commit(model), json.dumps(prompts[name])

    found = {name: cached for name in prompts if (cached := cache.get(*key(name))) is not None}
    if len(found) < len(prompts):
        progress = context.stage(f"Labelling the {part} images", 0, 0)
        labeller = ZeroShotLabeller.load(model, context.device)
        found = labeller.probabilities(images, prompts, progress=progress)
        for name in prompts:
            cache.put(found[name], *key(name))
    context.describe(model, {"commit": cached_commit(model)})

    labels, confidence = dict(images.labels), {}
    for name, probabilities in found.items():
        scores, codes = probabilities.max(dim=1)
        labels[name + MODEL_LABELLED] = LabelColumn(tuple(values[name]), codes.numpy())
        confidence[name + MODEL_LABELLED] = scores.numpy()
    return replace(images, labels=labels), confidence
