"""Measure each stage of a `finetune` job on the held-out images."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from dcorlab.analysis.dependence_maps.scores import Scored, scored_maps, split_references
from dcorlab.analysis.gradcam import LayerTrace, Map
from dcorlab.analysis.information.estimates import estimate_information
from dcorlab.analysis.shares import share
from dcorlab.data.samples import Samples
from dcorlab.data.splits import balanced_order
from dcorlab.features.datasets import input_batches
from dcorlab.features.reader import in_order
from dcorlab.models.modules import Backbone
from dcorlab.models.preprocessing import to_pixels
from dcorlab.nn.encoder import Encoder
from dcorlab.results import Measurement
from dcorlab.specs.finetune import FinetuneSpec
from dcorlab.stats import Estimate

_REFERENCES = 256
_MAP_BATCH = 8
_FIGURES = ("x", "y", "x_given_y", "y_given_x", "x_given_itself")

Embed = Callable[[Backbone, Samples], Tensor]


@dataclass(frozen=True)
class Stage:
    """One state of the trained model, on the held-out images."""

    features: Tensor
    correct: Tensor
    estimates: dict[str, Estimate]
    figures: dict[str, Measurement]
    plain_maps: list[Map]
    partial_maps: list[Map]


class Evaluation:
    """What stays the same before and after training: the held-out images, the references, and Y."""

    def __init__(
        self,
        spec: FinetuneSpec,
        label: str,
        vectors: Tensor,
        training: tuple[Samples, Tensor],
        held_out: tuple[Samples, Tensor],
    ) -> None:
        """`training` and `held_out` each come with Y's features. `vectors` has a row for each class."""
        self.spec, self.label, self.vectors = spec, label, vectors
        self.held_out, self.y_held_out = held_out
        self.groups = self.held_out.groups
        rows = np.sort(balanced_order(training[0].column(label).codes, spec.seed)[:_REFERENCES])
        self.references, self.y_references = training[0].select(rows), training[1][rows]
        self.query_rows = np.sort(balanced_order(self.held_out.column(label).codes, spec.seed)[: spec.images])
        self.queries = self.held_out.select(self.query_rows)

    @torch.no_grad()
    def of(self, classifier: Encoder, embed: Embed) -> Stage:
        spec, x = self.spec, classifier.eval().backbone
        assert classifier.head
        features, codes = embed(x, self.held_out).to(x.device), self.held_out.column(self.label).codes
        pair = [features, self.y_held_out.to(x.device)]
        estimates = estimate_information(
            pair, self.vectors[codes], semi=spec.semi, seed=spec.seed, groups=self.groups
        ).of_pair(0, 1)
        correct = classifier.head(features).argmax(dim=1).cpu() == torch.tensor(codes)
        figures = {"accuracy": share(correct, self.groups)}
        figures |= {name: Measurement.of(estimates[name]) for name in _FIGURES}
        maps = self.maps(x, embed(x, self.references), partial=True) if spec.images else ([], [])
        return Stage(features, correct, estimates, figures, *maps)

    def maps(self, backbone: Backbone, features: Tensor, partial: bool) -> tuple[list[Map], list[Map]]:
        """The queries' plain maps and, if asked for, their maps given Y."""
        codes, groups = self.references.column(self.label).codes, self.references.groups
        references = Scored(self.references.ids, self.vectors[codes], self.y_references, groups)
        halves = split_references(codes, self.spec.seed, groups)
        images = self.queries
        targets = self.vectors[images.column(self.label).codes]
        apart = len(codes) + np.arange(len(images))  # no group lies on both sides of the split
        everyone = Scored(images.ids, targets, self.y_held_out[self.query_rows], apart)
        plain: list[Map] = []
        given_y: list[Map] = []
        parts = in_order(len(images), _MAP_BATCH)
        for rows, inputs in zip(parts, input_batches(backbone, images, parts), strict=True):
            trace, queries = LayerTrace(backbone, inputs), everyone.select(np.array(rows))
            plain += scored_maps(trace, replace(queries, given=None), references, features, halves)
            if partial:
                given_y += scored_maps(trace, queries, references, features, halves)
        return plain, given_y

    def pixels(self, backbone: Backbone) -> list[Tensor]:
        assert backbone.preprocessing
        inputs = input_batches(backbone, self.queries, in_order(len(self.query_rows), _MAP_BATCH))
        return [picture for batch in inputs for picture in to_pixels(batch, backbone.preprocessing)]
