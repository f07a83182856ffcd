"""Which images are explained, against which references, and by which models."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from torch import Tensor

from dcorlab.analysis.dependence_maps.scores import Scored, split_references
from dcorlab.analysis.gradcam import target_layer
from dcorlab.base.errors import InputError, did_you_mean
from dcorlab.data.samples import UNLABELLED, Samples, balanced_order
from dcorlab.models.backbones import Backbone
from dcorlab.models.class_names import distinct_words, in_words, synonyms
from dcorlab.models.preprocessing import to_pixels
from dcorlab.specs.gradcam import GradcamSpec

_REORDERING = ("Hiera", "HieraModel", "ViTMAEModel")

RowsOf = Callable[[Samples], Tensor]  # a row for each of some samples


@dataclass(frozen=True)
class Question:
    spec: GradcamSpec
    references: Samples
    queries: Samples
    targets: RowsOf
    targets_name: str
    groups: Mapping[str, int] | None  # by id
    halves: tuple[np.ndarray, np.ndarray]

    @classmethod
    def ask(
        cls,
        spec: GradcamSpec,
        population: Samples,
        references: Samples,
        targets: RowsOf,
        targets_name: str,
        groups: np.ndarray | None,
    ) -> "Question":
        """`groups` has a code for each sample of `population`."""
        by_id = None if groups is None else dict(zip(population.ids, groups.tolist(), strict=True))
        halves = split_references(
            references.column(spec.label).codes, spec.seed, _groups_of(references, by_id)
        )
        return cls(
            spec,
            references,
            _choose_queries(spec, population, references),
            targets,
            targets_name,
            by_id,
            halves,
        )

    def scored(self, samples: Samples) -> Scored:
        return Scored(samples.ids, self.targets(samples), groups=_groups_of(samples, self.groups))

    @cached_property
    def class_words(self) -> dict[str, str]:
        classes = self.references.column(self.spec.label).classes
        return dict(zip(classes, distinct_words(classes), strict=True))

    def classes(self, samples: Samples) -> list[str]:
        column = samples.column(self.spec.label)
        return [column.classes[code] for code in column.codes]

    @property
    def warnings(self) -> list[str]:
        column = self.references.column(self.spec.label)
        sizes = np.bincount(column.codes, minlength=len(column.classes))
        own = np.isin(self.queries.ids, self.references.ids)
        if thin := int((sizes[self.queries.column(self.spec.label).codes] - own < 2).sum()):
            return [
                f"For {thin} of the {len(self.queries)} images, a reference has no other image "
                "of the same class, so the map says little about that class. Raise 'samples'."
            ]
        return []


@dataclass(frozen=True)
class Side:
    """A model to look into."""

    name: str
    backbone: Backbone
    inputs: RowsOf
    layer: str

    @classmethod
    def prepare(
        cls, name: str, backbone: Backbone, inputs: RowsOf, layer: str | None, queries: Samples
    ) -> "Side":
        if any(type(part).__name__ in _REORDERING for part in backbone.module.modules()):
            raise InputError(f"{name} reorders its patches, so a map would show them in the wrong places.")
        if any(weight.is_inference() for weight in backbone.module.parameters()):
            backbone = replace(backbone, module=deepcopy(backbone.module))  # a copy can carry a gradient
        return cls(name, backbone, inputs, target_layer(backbone, inputs(queries.select([0])), layer))

    def pixels(self, inputs: Tensor) -> Tensor:
        """[n, 3, height, width] in 0 to 1. Where the normalization is unknown, each is stretched to fit."""
        pixels = inputs.detach().float().cpu()
        if self.backbone.preprocessing:
            return to_pixels(pixels, self.backbone.preprocessing)
        pixels = pixels if pixels.shape[1] == 3 else pixels.mean(dim=1, keepdim=True).expand(-1, 3, -1, -1)
        low, high = pixels.amin(dim=(1, 2, 3), keepdim=True), pixels.amax(dim=(1, 2, 3), keepdim=True)
        return pixels.where((low >= 0) & (high <= 1), (pixels - low) / (high - low).clamp(min=1e-12))

    def logit_for(self, class_name: str, classes: tuple[str, ...], logits: Tensor) -> tuple[int, str]:
        """The model's class of that name if it has one, and otherwise its prediction; with a caption."""
        names, named = self._class_names, self._logits_called(class_name)
        if len(names) == 1:  # a lone logit, which a trace gives as the pair (against, for)
            names = [f"not {in_words(names[0])}", names[0]]
            named = {int(bool(named))} if any(map(self._logits_called, classes)) else set()
        logit = max(named, key=lambda index: logits[index].item()) if named else int(logits.argmax())
        words = in_words(names[logit]).split(", ")[0] if names else f"class {logit}"
        return logit, words if named else f"predicted: {words}"

    def _logits_called(self, class_name: str) -> set[int]:
        found = self._logits_by_word
        return found.get(class_name.lower()) or found.get(in_words(class_name).lower(), set())

    @cached_property
    def _class_names(self) -> list[str]:
        return self.backbone.class_names

    @cached_property
    def _logits_by_word(self) -> dict[str, set[int]]:
        found: dict[str, set[int]] = {}
        for logit, name in enumerate(self._class_names):
            for word in (name, *synonyms(name), *name.split(", ")):
                found.setdefault(word.lower(), set()).add(logit)
        return found


def _groups_of(samples: Samples, groups: Mapping[str, int] | None) -> np.ndarray | None:
    return None if groups is None else np.array([groups[sample] for sample in samples.ids])


def _choose_queries(spec: GradcamSpec, population: Samples, references: Samples) -> Samples:
    """The images to explain."""
    column = population.column(spec.label)
    if spec.ids:
        row_of = {sample: row for row, sample in enumerate(population.ids)}
        for sample in spec.ids:
            if sample not in row_of:
                raise InputError(f"{population.name} has no image {sample!r}.{did_you_mean(sample, row_of)}")
            if column.codes[row_of[sample]] == UNLABELLED:
                raise InputError(f"{sample!r} has no label, and its map is of the dependence on its label.")
        return population.select([row_of[sample] for sample in dict.fromkeys(spec.ids)])

    code_of = {words: code for code, words in enumerate(distinct_words(column.classes))}
    code_of |= {name: code for code, name in enumerate(column.classes)}
    for name in spec.classes:
        if name not in code_of:
            raise InputError(f"{population.name} has no class {name!r}.{did_you_mean(name, code_of)}")
    wanted = [code_of[name] for name in spec.classes] or np.unique(references.column(spec.label).codes)
    candidates = np.flatnonzero(np.isin(column.codes, wanted))
    if not len(candidates):
        raise InputError(f"{population.name} has no images of the class {spec.classes[0]!r}.")
    # Another seed than the references', or these would be the first of them.
    chosen = candidates[balanced_order(column.codes[candidates], spec.seed + 1)[: spec.images]]
    return population.select(chosen[np.argsort(column.codes[chosen], kind="stable")])
