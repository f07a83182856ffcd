"""Every map of the chosen images, as numbers."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dcorlab.analysis.dependence_maps.mapped_model import MappedModel
from dcorlab.analysis.dependence_maps.scores import MapObjective, Scored, scored_maps, split_references
from dcorlab.analysis.gradcam import LayerTrace, Map, Weighting, map_correlation
from dcorlab.analysis.paired import Paired
from dcorlab.base.progress import Progress
from dcorlab.data.samples import Samples
from dcorlab.features.reader import in_order
from dcorlab.features.sources import Rows, loaded

PLAIN, CLASS_LOGIT, PARTIAL = ("x", "y"), ("x_class_logit", "y_class_logit"), "x_given_y"


@dataclass(frozen=True)
class Scoring:
    targets: Rows  # a vector for each image of the population
    objective: MapObjective
    weighting: Weighting
    seed: int


@dataclass(frozen=True)
class DependenceMaps:
    names: Sequence[str]  # the first model, and the one that is removed from it
    layers: list[str]  # of those that are networks
    scoring: Scoring
    images: Samples
    references: tuple[int, int]  # the sizes of the two
    without_classmates: int  # images for which a reference has no other of their class
    pixels: dict[str, list[Tensor]]  # each network's crops, by its key in `PLAIN`
    maps: dict[str, list[Map]]  # by their key in maps.npz, one for each image
    logits: dict[str, list[str]]  # which class each map of a logit is for

    def stabilities(self, key: str) -> list[float]:
        return [found.stability for found in self.maps[key] if found.stability is not None]

    @property
    def partial_plain_correlation(self) -> float:
        pairs = zip(self.maps[PARTIAL], self.maps["x"], strict=True)
        return float(np.median([map_correlation(partial.values, plain.values) for partial, plain in pairs]))


def find_maps(
    models: Sequence[MappedModel],
    names: Sequence[str],
    references: Paired,
    queries: Paired,
    features: Sequence[Tensor],
    scoring: Scoring,
    batch_size: int,
    progress: Progress,
) -> DependenceMaps:
    """`features` are the references' embeddings under each of `names`."""
    column, groups = references.samples.column(), _population_groups(references)
    halves = split_references(column.codes, scoring.seed, references.samples.groups)

    def scored(images: Paired, given: Tensor | None) -> Scored:
        own_groups = None if groups is None else groups[images.rows]
        return Scored(images.samples.ids, loaded(scoring.targets, images.rows), given, own_groups)

    known = scored(references, features[-1])
    pixels: dict[str, list[Tensor]] = defaultdict(list)
    maps: dict[str, list[Map]] = defaultdict(list)
    logits: dict[str, list[str]] = defaultdict(list)
    how = halves, scoring.objective, scoring.weighting
    for batch in in_order(len(queries), batch_size):
        images, traces = queries.select(np.array(batch)), []
        for key, model, of_references in zip(PLAIN, models, features, strict=False):
            inputs = model.inputs(images.samples)
            traces.append(LayerTrace(model.backbone, inputs, model.layer))
            pixels[key] += model.pixels(inputs).half()
            maps[key] += scored_maps(traces[-1], scored(images, None), known, of_references, *how)
        if len(names) == 2:
            given = images.models[0].embedding() if images.models else traces[1].embedding.detach()
            maps[PARTIAL] += scored_maps(traces[0], scored(images, given), known, features[0], *how)
        for key, model, trace in zip(CLASS_LOGIT, models, traces, strict=False):
            if trace.logits is not None:
                chosen = [
                    model.logit_for(column.classes[code], column.classes, row)
                    for code, row in zip(images.samples.column().codes, trace.logits.detach(), strict=True)
                ]
                maps[key] += trace.class_maps(torch.tensor([logit for logit, _ in chosen]), scoring.weighting)
                logits[key] += [words for _, words in chosen]
        progress(batch.stop / len(queries))

    sizes = np.bincount(column.codes, minlength=len(column.classes))[queries.samples.column().codes]
    return DependenceMaps(
        names,
        [model.layer for model in models],
        scoring,
        queries.samples,
        (len(halves[0]), len(halves[1])),
        int((sizes - np.isin(queries.rows, references.rows) < 2).sum()),
        dict(pixels),
        dict(maps),
        dict(logits),
    )


def _population_groups(references: Paired) -> np.ndarray | None:
    """Copies are looked for among the references only, so every other image stands alone."""
    if references.population.groups is not None or references.samples.groups is None:
        return references.population.groups
    groups = len(references) + np.arange(len(references.population))
    groups[references.rows] = references.samples.groups
    return groups
