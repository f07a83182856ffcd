"""A disentangler on held-out images, and what a separately trained classifier sees of its edits."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dcorlab.analysis.shares import commonest_share, share, share_difference
from dcorlab.data.samples import UNLABELLED, LabelColumn, Samples
from dcorlab.nn.disentangler import AttributeClassifier, Disentangler
from dcorlab.results import Measurement
from dcorlab.stats import estimate_correlation, probe_score

# To be trusted on an attribute, the classifier must make up this much of the way from guessing to no error.
_LEAST_SKILL = 0.25


@dataclass(frozen=True)
class EditOutcomes:
    """One row per image, on the CPU. Tensors of [n, attributes] follow the model's order of attributes."""

    residual: Tensor
    codes: Tensor  # [n, attributes, code_dim], from the model's own classifier
    predicted: Tensor  # by the model's own classifier
    error: Tensor  # [n] mean absolute error of the redrawn pixels
    read_real: Tensor  # by the separate classifier, as are the rest
    read_redrawn: Tensor
    edit_worked: Tensor  # the classifier saw the value that was asked for
    kept: Tensor  # [n, edited, other]: after that edit, the classifier read the other as in the real image


@dataclass(frozen=True)
class EditScores:
    seen: Measurement
    others_kept: Measurement
    succeeded: Measurement  # both at once
    successes: Tensor


@dataclass(frozen=True)
class ResidualContent:
    with_labels: Measurement
    with_codes: Measurement
    probe: Measurement


@dataclass(frozen=True)
class AttributeFindings:
    """One attribute of the held-out images. The mappings are by model."""

    name: str
    labelled: int
    chance: float
    largest_class: float
    real: Measurement  # the separate classifier's accuracy on real images
    redrawn: dict[str, Measurement]
    own_classifier: dict[str, Measurement]
    residuals: dict[str, ResidualContent]
    edits: dict[str, EditScores]  # empty if the classifier cannot read the attribute
    groups: np.ndarray | None

    def success_difference(self, model: str, rival: str) -> Measurement:
        return share_difference(self.edits[model].successes, self.edits[rival].successes, self.groups)


@torch.no_grad()
def read_edits(
    model: Disentangler,
    classifier: AttributeClassifier,
    batches: Iterable[tuple[Tensor, Tensor]],
    seed: int = 0,
) -> EditOutcomes:
    """Set each attribute in turn to a random value other than its label; labels pick only that target.

    The rest is held at what the model's classifier sees, as it would be for a new image.
    """
    random, rows = torch.Generator().manual_seed(seed), []
    for images, labels in batches:
        logits, codes, residual, drawn = model(images)
        predicted = torch.stack([scores.argmax(dim=1) for scores in logits], dim=1)
        redrawn, real = classifier.predict(drawn.clamp(0, 1)), classifier.predict(images)
        present = torch.where(labels >= 0, labels, real)
        worked, kept = [], []
        for attribute, book in enumerate(model.code_books):
            shift = torch.randint(1, len(book), (len(images),), generator=random).to(labels.device)
            target = (present[:, attribute] + shift) % len(book)
            style = torch.cat([*codes[:attribute], book[target], *codes[attribute + 1 :]], dim=1)
            seen = classifier.predict(model.generator(style, residual).clamp(0, 1))
            worked.append(seen[:, attribute] == target)
            seen[:, attribute] = real[:, attribute]
            kept.append(seen == real)
        error = (drawn.clamp(0, 1) - images).abs().mean(dim=(1, 2, 3))
        row = residual, torch.stack(codes, 1), predicted, error, real, redrawn
        rows.append([part.cpu() for part in (*row, torch.stack(worked, 1), torch.stack(kept, 1))])
    return EditOutcomes(*(torch.cat(parts) for parts in zip(*rows, strict=True)))


def measure_attributes(
    images: Samples, readings: Mapping[str, EditOutcomes], seed: int
) -> list[AttributeFindings]:
    """`readings` are each model's of `images`, whose label columns are the attributes."""
    found = [
        _without_edits(index, name, column, images.groups, readings, seed)
        for index, (name, column) in enumerate(images.labels.items())
    ]
    readable = [index for index, each in enumerate(found) if _is_readable(each)]
    for index in readable:
        for model, read in readings.items():
            seen, kept = read.edit_worked[:, index], read.kept[:, index, readable].all(dim=1)
            both, groups = seen & kept, images.groups
            scores = EditScores(share(seen, groups), share(kept, groups), share(both, groups), both)
            found[index].edits[model] = scores
    return found


def _is_readable(attribute: AttributeFindings) -> bool:
    guessing, real = attribute.largest_class, attribute.real
    return real.low > guessing and real.value - guessing >= _LEAST_SKILL * (1 - guessing)


def _without_edits(
    index: int,
    name: str,
    column: LabelColumn,
    groups: np.ndarray | None,
    readings: Mapping[str, EditOutcomes],
    seed: int,
) -> AttributeFindings:
    known = column.codes != UNLABELLED
    codes, known_groups = torch.tensor(column.codes[known]), None if groups is None else groups[known]

    def accuracy(answers: Tensor) -> Measurement:
        return share(answers[known, index] == codes, known_groups)

    def content(read: EditOutcomes) -> ResidualContent:
        residual = read.residual[known]
        return ResidualContent(
            Measurement.of(estimate_correlation(F.one_hot(codes).float(), residual, groups=known_groups)),
            Measurement.of(estimate_correlation(read.codes[:, index], read.residual, groups=groups)),
            Measurement(*probe_score(residual, codes, groups=known_groups, seed=seed)),
        )

    return AttributeFindings(
        name,
        labelled=len(codes),
        chance=1 / len(column.classes),
        largest_class=commonest_share(codes),
        real=accuracy(next(iter(readings.values())).read_real),
        redrawn={model: accuracy(read.read_redrawn) for model, read in readings.items()},
        own_classifier={model: accuracy(read.predicted) for model, read in readings.items()},
        residuals={model: content(read) for model, read in readings.items()},
        edits={},
        groups=groups,
    )
