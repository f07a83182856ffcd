"""Measure each stage of a `finetune` job on the held-out images."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from dcorlab.analysis.dependence_maps import Scored, dependence_maps, split_references
from dcorlab.analysis.gradcam import Map, Trace
from dcorlab.analysis.information import estimate_information
from dcorlab.base.progress import Progress
from dcorlab.data.samples import Samples, balanced_order
from dcorlab.features.extraction import image_features, in_order, input_batches
from dcorlab.features.store import TensorCache
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.inputs import save_features
from dcorlab.jobs.kinds.finetune._report import BEFORE, Stage
from dcorlab.models.backbones import EMBEDDING, Backbone
from dcorlab.models.preprocessing import to_pixels
from dcorlab.specs.finetune import FinetuneSpec
from dcorlab.training.recipes.partial import Classifier

_REFERENCES = 256
_MAP_BATCH = 8


def embeddings_of(
    backbone: Backbone,
    images: Samples,
    spec: FinetuneSpec,
    context: JobContext,
    progress: Progress | None = None,
    cached: bool = True,
) -> Tensor:
    cache = TensorCache(context.host.cache_dir / "features") if cached else None
    (features,) = image_features(
        backbone, images, [(EMBEDDING, "auto")], batch_size=spec.batch_size, cache=cache, progress=progress
    ).values()
    return features


@dataclass(frozen=True)
class Evaluation:
    """What stays the same before and after training: the held-out images, the references, and Y."""

    spec: FinetuneSpec
    context: JobContext
    label: str
    vectors: Tensor
    held_out: Samples
    y_held_out: Tensor
    references: Samples
    y_references: Tensor
    query_rows: np.ndarray

    @classmethod
    def prepare(
        cls,
        spec: FinetuneSpec,
        context: JobContext,
        label: str,
        training: Samples,
        held_out: Samples,
        vectors: Tensor,
        y: Backbone,
        y_training: Tensor,
    ) -> "Evaluation":
        y_held_out = embeddings_of(
            y, held_out, spec, context, context.stage("Running Y on the held-out images", 0.15, 0.2)
        )
        save_features(context, "y", EMBEDDING, y_held_out, held_out.ids, held_out.labels)
        rows = np.sort(balanced_order(training.column(label).codes, spec.seed)[:_REFERENCES])
        queries = np.sort(balanced_order(held_out.column(label).codes, spec.seed)[: spec.images])
        return cls(
            spec,
            context,
            label,
            vectors,
            held_out,
            y_held_out,
            training.select(rows),
            y_training[rows],
            queries,
        )

    @property
    def queries(self) -> Samples:
        return self.held_out.select(self.query_rows)

    @torch.no_grad()
    def of(self, name: str, classifier: Classifier) -> Stage:
        spec, context, x, device = self.spec, self.context, classifier.backbone, self.context.device
        features = embeddings_of(x, self.held_out, spec, context, cached=name == BEFORE).to(device)
        save_features(context, f"x-{name}", EMBEDDING, features, self.held_out.ids, self.held_out.labels)
        codes = torch.from_numpy(self.held_out.column(self.label).codes)
        information = estimate_information(
            [features, self.y_held_out.to(device)], self.vectors[codes], semi=spec.semi, seed=spec.seed
        )
        correct = classifier.head(features).argmax(dim=1).cpu() == codes
        if not spec.images:
            return Stage(correct, information, [], [])
        x_references = embeddings_of(x, self.references, spec, context, cached=name == BEFORE)
        return Stage(correct, information, *self.maps(x, x_references, partial=True))

    def maps(self, backbone: Backbone, features: Tensor, partial: bool) -> tuple[list[Map], list[Map]]:
        """The queries' plain maps and, if asked for, their maps given Y."""
        codes = self.references.column(self.label).codes
        references = Scored(self.references.ids, self.vectors[codes], self.y_references)
        halves = split_references(codes, self.spec.seed)
        images = self.queries
        targets = self.vectors[images.column(self.label).codes]
        everyone = Scored(images.ids, targets, self.y_held_out[self.query_rows])
        plain: list[Map] = []
        given_y: list[Map] = []
        backbone.module.to(self.context.device)
        parts = in_order(len(images), _MAP_BATCH)
        for rows, inputs in zip(parts, input_batches(backbone, images, parts), strict=True):
            trace, queries = Trace(backbone, inputs), everyone.select(np.array(rows))
            plain += dependence_maps(trace, replace(queries, given=None), references, features, halves)
            if partial:
                given_y += dependence_maps(trace, queries, references, features, halves)
        return plain, given_y

    def pixels(self, backbone: Backbone) -> list[Tensor]:
        assert backbone.preprocessing
        inputs = input_batches(backbone, self.queries, in_order(len(self.query_rows), _MAP_BATCH))
        return [picture for batch in inputs for picture in to_pixels(batch, backbone.preprocessing)]
