"""Grad-CAM of the dependence between a model's features and the labels.

The paper scores a whole batch at once, so an image's map changes with its batch-mates. Here each image
is scored alone against fixed references.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from dcorlab import stats
from dcorlab.analysis.gradcam import LayerTrace, Map, Weighting, map_correlation
from dcorlab.base.errors import InputError
from dcorlab.data.splits import balanced_order

MapObjective = Literal["covariance", "correlation"]

MIN_REFERENCES = 8
# By the objective, and whether another model is removed.
_STATISTICS: dict[tuple[MapObjective, bool], Callable[..., Tensor]] = {
    ("covariance", False): stats.distance_covariance_sq,
    ("covariance", True): stats.partial_distance_covariance,
    ("correlation", False): stats.distance_correlation_sq,
    ("correlation", True): stats.partial_distance_correlation,
}


@dataclass(frozen=True)
class Scored:
    """Rows that take part in a score: references, or the images to explain."""

    ids: Sequence[str]
    targets: Tensor
    given: Tensor | None = None  # the other model's features, for the partial objectives
    groups: np.ndarray | None = None  # an image is not scored against references of its own group

    def select(self, rows: np.ndarray) -> "Scored":
        given = None if self.given is None else self.given[rows]
        groups = None if self.groups is None else self.groups[rows]
        return Scored([self.ids[row] for row in rows], self.targets[rows], given, groups)


def split_references(
    codes: np.ndarray, seed: int = 0, groups: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Two disjoint sets of rows that share out every class as evenly as they can, and keep groups whole."""
    if groups is not None:
        _, firsts, members = np.unique(groups, return_index=True, return_inverse=True)
        if len(firsts) < MIN_REFERENCES:
            raise InputError(f"The references need {MIN_REFERENCES} groups, but have {len(firsts)}.")
        in_first = np.isin(members, split_references(codes[firsts], seed)[0])
        return np.flatnonzero(in_first), np.flatnonzero(~in_first)
    if len(codes) < MIN_REFERENCES:
        raise InputError(f"The references need {MIN_REFERENCES} labelled images, but have {len(codes)}.")
    order = balanced_order(codes, seed)
    by_class = order[np.argsort(codes[order], kind="stable")]
    return np.sort(by_class[0::2]), np.sort(by_class[1::2])


def scored_maps(
    trace: LayerTrace,
    queries: Scored,
    references: Scored,
    reference_features: Tensor,
    halves: tuple[np.ndarray, np.ndarray],
    objective: MapObjective = "covariance",
    weighting: Weighting = "gradcam",
) -> list[Map]:
    """For each traced image, the mean of its maps against the two `halves` of the references."""
    embedding = trace.embedding.detach()
    directions = [
        score_gradients(embedding, queries, references.select(rows), reference_features[rows], objective)
        for rows in halves
    ]
    (first, reached), (second, reached_too) = (
        trace.signed_maps(trace.embedding, direction, weighting) for direction in directions
    )
    maps = []
    for row in range(len(embedding)):
        stability = map_correlation(first[row].clamp(min=0), second[row].clamp(min=0))
        found = trace.finish(
            row, (first[row] + second[row]) / 2, bool((reached | reached_too)[row]), stability
        )
        if not any(direction[row].any() for direction in directions):
            cause = "the score has no gradient: the features or targets are constant, or the models are equal"
            found = replace(found, empty_because=cause)
        maps.append(found)
    return maps


def score_gradients(
    features: Tensor, queries: Scored, references: Scored, reference_features: Tensor, objective: MapObjective
) -> Tensor:
    """Row i: the gradient, at image i's features, of the statistic over the references and image i."""
    gradients = torch.zeros_like(features)
    for row, sample in enumerate(queries.ids):
        others, groups = np.array([reference != sample for reference in references.ids]), None
        if references.groups is not None and queries.groups is not None:
            others &= references.groups != queries.groups[row]
            groups = np.append(references.groups[others], queries.groups[row])
        with torch.enable_grad():
            own = features[row].clone().requires_grad_()
            samples = [_joined(reference_features[others], own, own)]
            samples.append(_joined(references.targets[others], queries.targets[row], own))
            if references.given is not None and queries.given is not None:
                samples.append(_joined(references.given[others], queries.given[row], own))
            (gradients[row],) = torch.autograd.grad(
                _STATISTICS[objective, len(samples) > 2](*samples, groups=groups), own
            )
    return gradients


def _joined(references: Tensor, query: Tensor, like: Tensor) -> Tensor:
    # Float64, since a partial gradient is a small difference of large ones.
    return torch.cat([part.to(like.device, torch.float64) for part in (references, query[None])])
