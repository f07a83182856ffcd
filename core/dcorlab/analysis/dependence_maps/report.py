"""The gallery and the tables of dependence maps. The function and the job both end here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dcorlab.analysis.arguments import note_groups
from dcorlab.analysis.dependence_maps.painter import MapPainter
from dcorlab.analysis.dependence_maps.question import Question, RowsOf, Side
from dcorlab.analysis.dependence_maps.scores import scored_maps
from dcorlab.analysis.gradcam import Map, Trace, map_correlation
from dcorlab.base.progress import Progress
from dcorlab.data.samples import Samples
from dcorlab.features.extraction import in_order
from dcorlab.results import Cell, Gallery, GalleryRow, Picture, Report, Result, Table


class Removed(NamedTuple):
    """A second model that is known by its features alone."""

    name: str
    features: RowsOf


def maps_report(
    question: Question,
    sides: Sequence[Side],
    features: Sequence[Tensor],
    progress: Progress,
    removed: Removed | None = None,
) -> Report:
    """`features` are the sides' embeddings of the references. A second side is removed from the first."""
    if removed:
        features = [*features, removed.features(question.references)]
    drawing = _Drawing(question, sides, features, removed, MapPainter(question.spec.min_stability))
    rows: list[GalleryRow] = []
    for batch in in_order(len(question.queries), question.spec.batch_size):
        rows.extend(drawing.rows(question.queries.select(batch)))
        progress(batch.stop / len(question.queries))
    report = drawing.report(rows)
    note_groups(report, question.scored(question.references).groups, features)
    report.warn(*question.warnings, *drawing.painter.warnings)
    return report


@dataclass(frozen=True)
class _Drawing:
    question: Question
    sides: Sequence[Side]
    features: Sequence[Tensor]
    removed: Removed | None
    painter: MapPainter

    @property
    def names(self) -> list[str]:
        return [model.name for model in (*self.sides, self.removed) if model]

    @property
    def partial(self) -> str:
        return f"{self.names[0]} given {self.names[-1]}"

    def rows(self, images: Samples) -> Iterator[GalleryRow]:
        painter, classes = self.painter, self.question.classes(images)
        traces, pixels = [], []
        for side in self.sides:
            inputs = side.inputs(images)
            traces.append(Trace(side.backbone, inputs, side.layer))
            pixels.append(side.pixels(inputs))

        pictures = [list(map(painter.plain, pixels[0], images.ids))]
        plain = [self._maps(images, *pair) for pair in zip(traces, self.features, strict=False)]
        for side, seen, maps in zip(self.sides, pixels, plain, strict=True):
            pictures.append([painter.heat(side.name, *pair) for pair in zip(seen, maps, strict=True)])
        if len(self.names) == 2:
            given = self.removed.features(images) if self.removed else traces[1].embedding.detach()
            partial = self._maps(images, traces[0], self.features[0], given)
            pictures.append(
                [painter.heat(self.partial, *pair) for pair in zip(pixels[0], partial, strict=True)]
            )
            pictures.append(list(map(painter.difference, pixels[0], partial, plain[0])))
        for side, seen, trace in zip(self.sides, pixels, traces, strict=True):
            if trace.logits is not None:
                pictures.append(self._class_pictures(side, trace, seen, classes))
        for name, row in zip(classes, zip(*pictures, strict=True), strict=True):
            words = self.question.class_words[name]
            yield GalleryRow(label=words, category=words, pictures=list(row))

    def _maps(
        self, images: Samples, trace: Trace, features: Tensor, given: Tensor | None = None
    ) -> list[Map]:
        question, spec = self.question, self.question.spec
        queries = replace(question.scored(images), given=given)
        references = replace(question.scored(question.references), given=self.features[-1])
        return scored_maps(
            trace, queries, references, features, question.halves, spec.objective, spec.weighting
        )

    def _class_pictures(self, side: Side, trace: Trace, pixels: Tensor, classes: list[str]) -> list[Picture]:
        assert trace.logits is not None
        spec = self.question.spec
        known = self.question.references.column(spec.label).classes
        chosen = (
            side.logit_for(name, known, row) for name, row in zip(classes, trace.logits.detach(), strict=True)
        )
        logits, captions = zip(*chosen, strict=True)
        maps = trace.class_maps(torch.tensor(logits), spec.weighting)
        column = f"{side.name}, class logit"
        return [self.painter.heat(column, *each) for each in zip(pixels, maps, captions, strict=True)]

    def report(self, rows: list[GalleryRow]) -> Report:
        question, spec, painter = self.question, self.question.spec, self.painter
        # Keys and table columns go by the models' places, so that programs can count on them.
        letters = dict(zip(self.names, "XY", strict=False))
        letters |= {f"{name}, class logit": f"{letter} class logit" for name, letter in letters.items()}
        letters[self.partial] = "X given Y"
        keys = {column: letters[column].lower().replace(" ", "_") for column in painter.columns}
        method: dict[str, Cell] = {
            "models": ", ".join(self.names),
            "objective": f"unbiased distance {spec.objective}",
            "weighting": spec.weighting,
            "targets": question.targets_name,
            "references": f"{len(question.halves[0])} and {len(question.halves[1])} images",
            **{f"layer of {side.name}": side.layer for side in self.sides},
        }
        columns = ["image", *painter.columns]
        caption = "Yellow marks what raises the dependence on the labels most, on each model's own crop."
        if self.partial in columns:
            columns.insert(columns.index(self.partial) + 1, f"change when {self.names[1]} is removed")
            caption += " In the change, red gains and blue loses."
        scored = {name: maps for name, maps in painter.columns.items() if maps[0].stability is not None}
        reliability = painter.reliability(method, "Stability")
        results: dict[str, Result] = {
            "maps": Gallery(title="Maps", caption=caption, method=method, columns=columns, rows=rows),
            "stability": reliability,
            "images": Table(
                title="Stability of each image's maps",
                caption="The correlation between the maps from the two references."
                + "".join(f" {letters[name]} is {name}." for name in self.names),
                method=method,
                section="Stability",
                columns=["id", "class", *(letters[name] for name in scored)],
                rows=[
                    [sample, row.category, *(maps[index].stability for maps in scored.values())]
                    for index, (sample, row) in enumerate(zip(question.queries.ids, rows, strict=True))
                ],
            ),
        }
        arrays: dict[str, Any] = {key: painter.stacked(column) for column, key in keys.items()}
        np.savez(file := BytesIO(), ids=np.array(question.queries.ids), **arrays)

        summary: dict[str, Any] = {
            "images": len(rows),
            "layers": [side.layer for side in self.sides],
            "stability": {keys[str(row[0])]: row[1] for row in reliability.rows},
            "unstable": sum(painter.is_unstable(found) for maps in scored.values() for found in maps),
            "all_zero": sum(bool(found.empty_because) for maps in painter.columns.values() for found in maps),
        }
        if self.partial in scored:
            pairs = zip(scored[self.partial], scored[self.names[0]], strict=True)
            alike = [map_correlation(partial.values, plain.values) for partial, plain in pairs]
            summary["partial_plain_correlation"] = float(np.median(alike))
        return Report(results=results, summary=summary, files={**painter.files, "maps.npz": file.getvalue()})
