"""The gallery and the tables of a `gradcam` job."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dcorlab.analysis.dependence_maps import Scored, dependence_maps
from dcorlab.analysis.gradcam import Map, Trace, default_layer, map_correlation
from dcorlab.data.samples import Samples
from dcorlab.features.extraction import input_batches
from dcorlab.jobs._map_pictures import MapPainter
from dcorlab.models.backbones import Backbone
from dcorlab.models.class_names import in_words, synonyms
from dcorlab.models.preprocessing import to_pixels
from dcorlab.results import Cell, Gallery, GalleryRow, Outcome, Picture, Result, Table
from dcorlab.specs.gradcam import GradcamSpec

_PARTIAL = "X given Y"


@dataclass(frozen=True)
class Side:
    """One model, as X or as Y."""

    letter: str
    backbone: Backbone
    layer: str

    @classmethod
    def prepare(cls, letter: str, backbone: Backbone, layer: str | None, queries: Samples) -> "Side":
        example = next(input_batches(backbone, queries, [[0]]))
        if layer:
            Trace(backbone, example, layer)  # refuses a bad layer before the references are run
        return cls(letter, backbone, layer or default_layer(backbone, example))

    @cached_property
    def logit_names(self) -> list[str]:
        return self.backbone.class_names

    @cached_property
    def _logits_by_word(self) -> dict[str, set[int]]:
        found: dict[str, set[int]] = {}
        for logit, name in enumerate(self.logit_names):
            for word in (name, *synonyms(name), *name.split(", ")):
                found.setdefault(word.lower(), set()).add(logit)
        return found

    def logit_for(self, class_name: str, logits: Tensor) -> tuple[int, str]:
        """The model's class of that name if it has one, and otherwise its prediction; with a caption."""
        named = self._logits_by_word.get(class_name.lower()) or self._logits_by_word.get(
            in_words(class_name).lower()
        )
        logit = max(named, key=lambda index: logits[index].item()) if named else int(logits.argmax())
        words = in_words(self.logit_names[logit]).split(", ")[0] if self.logit_names else f"class {logit}"
        return logit, words if named else f"predicted: {words}"


@dataclass(frozen=True)
class Drawing:
    spec: GradcamSpec
    sides: list[Side]
    references: Scored
    features: list[Tensor]
    halves: tuple[np.ndarray, np.ndarray]
    painter: MapPainter

    def rows(self, images: Samples, vectors: Tensor) -> Iterator[GalleryRow]:
        column = images.column(self.spec.label)
        classes = [column.classes[code] for code in column.codes]
        queries = Scored(images.ids, vectors[column.codes])
        traces, pixels = [], []
        for side in self.sides:
            inputs = next(input_batches(side.backbone, images, [range(len(images))]))
            assert side.backbone.preprocessing
            traces.append(Trace(side.backbone, inputs, side.layer))
            pixels.append(to_pixels(inputs, side.backbone.preprocessing))

        painter = self.painter
        pictures = [[painter.plain(*pair) for pair in zip(pixels[0], images.ids, strict=True)]]
        plain = [
            self._maps(trace, queries, self.references, values)
            for trace, values in zip(traces, self.features, strict=True)
        ]
        for side, seen, maps in zip(self.sides, pixels, plain, strict=True):
            pictures.append([painter.heat(side.letter, *pair) for pair in zip(seen, maps, strict=True)])
        if len(self.sides) == 2:
            given_y = replace(queries, given=traces[1].embedding.detach())
            references = replace(self.references, given=self.features[1])
            partial = self._maps(traces[0], given_y, references, self.features[0])
            pictures.append([painter.heat(_PARTIAL, *pair) for pair in zip(pixels[0], partial, strict=True)])
            pictures.append(
                [painter.difference(*each) for each in zip(pixels[0], partial, plain[0], strict=True)]
            )
        for side, seen, trace in zip(self.sides, pixels, traces, strict=True):
            if trace.logits is not None:
                pictures.append(self._class_pictures(side, trace, seen, classes))
        for name, row in zip(classes, zip(*pictures, strict=True), strict=True):
            yield GalleryRow(label=in_words(name), category=name, pictures=list(row))

    def _maps(self, trace: Trace, queries: Scored, references: Scored, features: Tensor) -> list[Map]:
        spec = self.spec
        return dependence_maps(
            trace, queries, references, features, self.halves, spec.objective, spec.weighting
        )

    def _class_pictures(self, side: Side, trace: Trace, pixels: Tensor, classes: list[str]) -> list[Picture]:
        assert trace.logits is not None
        logits, captions = zip(*map(side.logit_for, classes, trace.logits.detach()), strict=True)
        maps = trace.class_maps(torch.tensor(logits), self.spec.weighting)
        column = f"{side.letter} class logit"
        return [self.painter.heat(column, *each) for each in zip(pixels, maps, captions, strict=True)]

    def outcome(self, rows: list[GalleryRow], queries: Samples, targets: str) -> Outcome:
        spec, painter = self.spec, self.painter
        method: dict[str, Cell] = {
            "objective": f"unbiased distance {spec.objective}",
            "weighting": spec.weighting,
            "targets": targets,
            "references": f"{len(self.halves[0])} and {len(self.halves[1])} images",
            **{f"layer of {side.letter}": side.layer for side in self.sides},
        }
        columns = ["image", *painter.columns]
        caption = " ".join(f"{side.letter} is {side.backbone.name}." for side in self.sides)
        caption += " Yellow marks what raises the dependence on the labels most, on each model's own crop."
        if _PARTIAL in columns:
            columns.insert(columns.index(_PARTIAL) + 1, f"{_PARTIAL} minus X")
            caption += " In the difference, red gains and blue loses when Y is removed."
        scored = {name: maps for name, maps in painter.columns.items() if maps[0].stability is not None}
        reliability = painter.reliability(method, "Stability")
        results: dict[str, Result] = {
            "maps": Gallery(title="Maps", caption=caption, method=method, columns=columns, rows=rows),
            "stability": reliability,
            "images": Table(
                title="Stability of each image's maps",
                caption="The correlation between the maps from the two references.",
                method=method,
                section="Stability",
                columns=["id", "class", *scored],
                rows=[
                    [sample, row.category, *(maps[index].stability for maps in scored.values())]
                    for index, (sample, row) in enumerate(zip(queries.ids, rows, strict=True))
                ],
            ),
        }
        arrays: dict[str, Any] = {_key(name): painter.stacked(name) for name in painter.columns}
        np.savez(painter.context.artifact("maps.npz"), ids=np.array(queries.ids), **arrays)

        summary: dict[str, Any] = {
            "images": len(queries),
            "layers": [side.layer for side in self.sides],
            "stability": {_key(str(row[0])): row[1] for row in reliability.rows},
            "unstable": sum(painter.is_unstable(found) for maps in scored.values() for found in maps),
            "all_zero": sum(bool(found.empty_because) for maps in painter.columns.values() for found in maps),
        }
        if _PARTIAL in scored:
            pairs = zip(scored[_PARTIAL], scored["X"], strict=True)
            alike = [map_correlation(partial.values, plain.values) for partial, plain in pairs]
            summary["partial_plain_correlation"] = float(np.median(alike))
        return Outcome(results=results, summary=summary)


def _key(column: str) -> str:
    return column.lower().replace(" ", "_")
