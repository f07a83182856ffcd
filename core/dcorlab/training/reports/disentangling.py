"""The report of `disentangle`: what the residual holds, and whether edits work."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dcorlab.analysis.edits import Readings, read_edits
from dcorlab.analysis.uncertain import Uncertain
from dcorlab.data.samples import UNLABELLED, Samples
from dcorlab.nn.disentangler import AttributeClassifier, Disentangler
from dcorlab.results import Bars, Cell, Gallery, GalleryRow, Report, Result, Table, Text
from dcorlab.specs.disentangle import DisentangleSpec
from dcorlab.stats import estimate_correlation, probe_score
from dcorlab.training.batches import Batches
from dcorlab.training.recipes.disentangling import attribute_labels
from dcorlab.training.reports._shared import (
    CONTROL,
    ONE_SEED,
    UNTRAINED,
    embedding_warnings,
    judgement,
    picture,
)
from dcorlab.training.splits import groups_of

WITH_DC = "with DC"
_SHOWN_VALUES, _SHOWN_IMAGES = 12, 6


class _Attribute:
    """One attribute of the held-out images, as each arm reads and edits it."""

    def __init__(self, index: int, images: Samples, readings: Mapping[str, Readings], seed: int) -> None:
        self.index, groups = index, groups_of(images)
        self.name, column = list(images.labels.items())[index]
        self.chance = 1 / len(column.classes)
        self._known = torch.tensor(column.codes != UNLABELLED)
        self.codes = torch.tensor(column.codes)[self._known]
        self.largest_class = self.codes.bincount().max().item() / len(self.codes)
        self._groups = None if groups is None else groups[self._known]

        self.true, self.predicted, self.probe, self.edits = {}, {}, {}, {}
        for arm, read in readings.items():
            residual, one_hot = read.residual[self._known], F.one_hot(self.codes).float()
            self.true[arm] = Uncertain.of(estimate_correlation(one_hot, residual, groups=self._groups))
            self.predicted[arm] = Uncertain.of(
                estimate_correlation(read.codes[:, index], read.residual, groups=groups)
            )
            self.probe[arm] = Uncertain(*probe_score(residual, self.codes, groups=self._groups, seed=seed))
            self.edits[arm] = Uncertain.share(read.edit_worked[:, index], groups)
        worked = (readings[arm].edit_worked[:, index] for arm in (WITH_DC, CONTROL))
        self.gain = Uncertain.paired_shares(next(worked), next(worked), groups)

    def accuracy(self, answers: Tensor) -> Uncertain:
        return Uncertain.share(answers[self._known, self.index] == self.codes, self._groups)


def report(
    models: Mapping[str, Disentangler], judge: AttributeClassifier, batches: Batches, spec: DisentangleSpec
) -> tuple[Report, dict[str, Tensor]]:
    """Of `models`: with the term, the control, and the untrained one. With the trained residuals."""
    held_out, readings, seed = batches.images, {}, spec.seed
    for arm, model in models.items():
        pairs = ((batch.images, attribute_labels(batch, held_out.labels)) for batch in batches.in_order())
        readings[arm] = read_edits(model.eval(), judge, pairs, seed)
    attributes = [_Attribute(index, held_out, readings, seed) for index in range(len(held_out.labels))]

    summary: dict[str, Any] = {}
    for prefix, arm in (("", WITH_DC), ("baseline_", CONTROL), ("untrained_", UNTRAINED)):
        summary |= {
            f"{prefix}residual_dcor_sq": max(each.true[arm].value for each in attributes),
            f"{prefix}residual_probe": {each.name: each.probe[arm].value for each in attributes},
            f"{prefix}edit_accuracy": {each.name: each.edits[arm].value for each in attributes},
            f"{prefix}reconstruction_l1": readings[arm].error.mean().item(),
        }
    method: dict[str, Cell] = {"n": len(held_out), "images": "held-out"}
    results: dict[str, Result] = {
        "verdict": _verdict(spec, summary, attributes),
        "residual_dependence": _dependence(attributes, method | {"estimator": "unbiased R²"}),
        "edit_accuracy": _edits(attributes, readings, method | {"interval": "Wilson"}),
        "classifier_accuracy": _accuracies(attributes, readings, method | {"interval": "Wilson"}),
    }
    trained = {arm: models[arm] for arm in (WITH_DC, CONTROL)}
    shown = np.random.default_rng(seed).permutation(len(held_out))[:_SHOWN_IMAGES]
    images, files = torch.cat([batch.images for batch in batches.in_order(shown)]), dict[str, bytes]()
    results |= _edit_grids(trained, images, [held_out.ids[row] for row in shown], files)
    found = Report(results=results, summary=summary, files=files)
    found.warn(*embedding_warnings("the residual", readings[WITH_DC].residual))
    return found, {arm: readings[arm].residual for arm in trained}


def _verdict(spec: DisentangleSpec, summary: Mapping[str, Any], attributes: Sequence[_Attribute]) -> Text:
    worked = ", ".join(
        f"{each.name} {each.edits[WITH_DC].value:.1%} (control {each.edits[CONTROL].value:.1%})"
        for each in attributes
    )
    still_read = ", ".join(
        f"{each.name} ({each.probe[WITH_DC].value:.0%}, against {each.largest_class:.0%} by guessing)"
        for each in attributes
        if each.probe[WITH_DC].low > each.largest_class
    )
    probe = f"still reads {still_read}" if still_read else "reads no attribute clearly better than guessing"
    terms, caption = "The DC term", ONE_SEED
    if spec.edit_weight and spec.dcor_weight:
        terms = "The edit loss and the DC term together"
        caption += " The control has neither of the two terms. For the edit loss alone, set 'dcor_weight: 0'."
    elif spec.edit_weight:
        terms = "The edit loss"
    return Text(
        title="Verdict",
        text=f"{terms} {judgement(*(each.gain for each in attributes))}. "
        f"Edits that the judge saw: {worked}.\n"
        f"The residual's largest R² with an attribute is {summary['residual_dcor_sq']:.3f}, against "
        f"{summary['baseline_residual_dcor_sq']:.3f} in the control. "
        f"From the residual, a nonlinear probe {probe}.",
        caption=caption,
    )


def _dependence(attributes: Sequence[_Attribute], method: dict[str, Cell]) -> Table:
    return Table(
        title="The residual against each attribute",
        caption="R² with the one-hot labels (`true`), and with the codes that the model's classifier gives "
        "(`predicted`). Other variation in the residual dilutes R², so an attribute is gone only if the "
        "nonlinear `probe` reads it no better than `largest class`.",
        columns=[
            *("attribute", "model", "true", "low", "high", "predicted", "predicted low", "predicted high"),
            *("labelled", "probe", "probe low", "probe high", "largest class"),
        ],
        rows=[
            [
                *(each.name, arm, *each.true[arm].cells, *each.predicted[arm].cells),
                *(len(each.codes), *each.probe[arm].cells, each.largest_class),
            ]
            for each in attributes
            for arm in each.true
        ],
        bars=Bars(label="attribute", value="true", low="low", high="high", group="model"),
        method=method,
    )


def _edits(
    attributes: Sequence[_Attribute], readings: Mapping[str, Readings], method: dict[str, Cell]
) -> Table:
    return Table(
        title="Edit accuracy",
        caption="How often a separately trained judge sees the random new value asked for, and reads "
        "the other attributes as before the edit. It learned on real images, so blur or artefacts can "
        "mislead it: look at the edits. `gain` is over the control.",
        columns=[
            "attribute",
            "model",
            "accuracy",
            "low",
            "high",
            "others kept",
            "chance",
            "gain",
            "gain low",
            "gain high",
        ],
        rows=[
            [
                *(each.name, arm, *each.edits[arm].cells),
                *(read.others_kept[:, each.index].double().mean().item(), each.chance),
                *(each.gain.cells if arm == WITH_DC else [None] * 3),
            ]
            for each in attributes
            for arm, read in readings.items()
        ],
        bars=Bars(label="attribute", value="accuracy", low="low", high="high", group="model"),
        method=method,
    )


def _accuracies(
    attributes: Sequence[_Attribute], readings: Mapping[str, Readings], method: dict[str, Cell]
) -> Table:
    answers = {"judge, real images": readings[WITH_DC].judged_real}
    for arm, read in readings.items():
        answers |= {f"judge, redrawn ({arm})": read.judged_redrawn, f"own classifier ({arm})": read.predicted}
    return Table(
        title="How well the attributes are read",
        caption="An edit that keeps the image's look can hardly score above the judge on redrawn images.",
        columns=["attribute", "reader", "accuracy", "low", "high"],
        rows=[
            [each.name, reader, *each.accuracy(answer).cells]
            for each in attributes
            for reader, answer in answers.items()
        ],
        method=method,
    )


def _edit_grids(
    models: Mapping[str, Disentangler], images: Tensor, ids: Sequence[str], files: dict[str, bytes]
) -> dict[str, Gallery]:
    """For each attribute, the images at each of its values, with everything else held."""
    originals = [picture(files, f"edits/original_{row}.png", image) for row, image in enumerate(images)]
    grids = {}
    for number, (name, values) in enumerate(models[WITH_DC].classifier.attributes.items()):
        shown, rows = values[:_SHOWN_VALUES], []
        for arm, model in models.items():
            columns = [model.edit(images, changes) for changes in ({}, *({name: value} for value in shown))]
            for row, sample in enumerate(ids):
                stem = f"edits/{arm.replace(' ', '_')}/{number}_{row}"
                pictures = [picture(files, f"{stem}_{i}.png", each[row]) for i, each in enumerate(columns)]
                rows.append(
                    GalleryRow(label=f"{sample}, {arm}", pictures=[originals[row], *pictures], category=arm)
                )
        grids[f"edits_{number + 1}"] = Gallery(
            title=f"Changing {name}",
            caption="Held-out images drawn at random. Only this attribute's code changes along a row."
            + (f" The first {len(shown)} of {len(values)} values are shown." if shown != values else ""),
            columns=["original", "redrawn", *shown],
            rows=rows,
            section="Edits",
        )
    return grids
