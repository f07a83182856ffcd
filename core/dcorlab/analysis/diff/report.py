"""The summary, tables and gallery of a before-and-after comparison."""

from collections.abc import Sequence
from io import BytesIO
from typing import Any

import numpy as np

from dcorlab.analysis.diff.changes import SHOWN_SAMPLES, Changes
from dcorlab.analysis.diff.verdict import ENOUGH_RECALL, verdict
from dcorlab.analysis.previews import preview
from dcorlab.base.requirements import Requirement
from dcorlab.data.samples import Samples
from dcorlab.results import (
    Cell,
    Curves,
    Gallery,
    GalleryRow,
    Measurement,
    Picture,
    Report,
    Result,
    Series,
    Table,
    Text,
)
from dcorlab.results.wording import in_blocks

MAP_FILE = "alignment.npy"
_SHOWN_NEIGHBOURS = 3
_HEADINGS = {
    "similarity": "dCor²",
    "cosine": "cosine of a sample's two vectors",
    "neighbors_kept": "neighbours kept",
    "drop_in_recall": "drop-in recall",
    "aligned_recall": "aligned recall",
    "knn_change": "change in kNN accuracy",
    "probe_change": "change in the probe's score",
}


def diff_report(
    changes: Changes, samples: Samples, names: Sequence[str], label: str, required: Sequence[Requirement]
) -> Report:
    figures = _figures(changes)
    summary = _summary(changes, figures, len(samples))
    summary["requirements"] = {str(each): each.holds(summary) for each in required}
    summary["passed"] = all(summary["requirements"].values())
    summary["verdict"] = verdict(changes, names, label, required, summary)

    method: dict[str, Cell] = {"models": " and ".join(names), "n": len(samples), "k": changes.k}
    method |= {} if samples.groups is None else {"groups": samples.units}
    shortcuts: dict[str, Cell] = {"block": changes.block} if changes.block else {}
    shortcuts |= {"queries": changes.queries} if changes.queries < len(samples) else {}
    gallery, files = _gallery(changes, samples, label)
    results: dict[str, Result] = {
        "verdict": Text(title="Verdict", text=summary["verdict"]),
        "figures": Table(
            title="Before against after",
            caption=f"Each figure is 1 if nothing changed, and each change in accuracy is 0. A recall of "
            f"{ENOUGH_RECALL:.0%} is enough for an index to stay. The linear map is {MAP_FILE}.",
            method={**method, **shortcuts, "estimator": "unbiased dCor²", "similarity": "cosine"},
            columns=["figure", "value"],
            rows=[[_HEADINGS[name], figure] for name, figure in figures.items() if figure],
        ),
    }
    if len(changes.layers) > 1:
        results["layers"] = _curve(changes, method)
    if changes.knn or changes.probe:
        results["accuracy"] = _scores(changes, {**method, "label": label})
    results["gallery"], results["samples"] = gallery, _samples(changes, samples, method)
    if changes.slices:
        results["slices"] = _slices(changes, method)

    np.save(matrix := BytesIO(), changes.matrix)
    report = Report(results=results, summary=summary, files={**files, MAP_FILE: matrix.getvalue()})
    facts = {"figures at": changes.layers[-1].name, "matched layers": str(len(changes.layers))}
    if changes.block:
        facts["dCor²"] = in_blocks(changes.block)
    if changes.queries < len(samples):
        facts["queries"] = f"a random {changes.queries:,} against all {len(samples):,}; 'exact' asks all"
    report.describe("comparison", facts)
    return report


def _figures(changes: Changes) -> dict[str, Measurement | None]:
    return {
        "similarity": changes.layers[-1].similarity,
        "cosine": changes.layers[-1].cosine,
        "neighbors_kept": changes.neighbors_kept,
        "drop_in_recall": changes.drop_in_recall,
        "aligned_recall": changes.aligned_recall,
        "knn_change": changes.knn.change if changes.knn else None,
        "probe_change": changes.probe.change if changes.probe else None,
    }


def _summary(changes: Changes, figures: dict[str, Measurement | None], n: int) -> dict[str, Any]:
    changed = [layer.name for layer in changes.layers if layer.has_changed]
    return {
        **{name: figure.value if figure else None for name, figure in figures.items()},
        "first_changed_layer": next(iter(changed), None),
        "changed_layers": len(changed),
        "damaged_slices": sum(each.is_damaged for each in changes.slices) if changes.slices else None,
        "intervals": {name: {"low": each.low, "high": each.high} for name, each in figures.items() if each},
        "n": n,
        "k": changes.k,
        "queries": changes.queries,
        "exact": not changes.block and changes.queries == n,
    }


def _curve(changes: Changes, method: dict[str, Cell]) -> Curves:
    def series(name: str, points: list[Measurement | None]) -> Series:
        return Series.of(name, dict(enumerate(points, 1)), labels=[layer.name for layer in changes.layers])

    return Curves(
        title="Where it changed",
        caption="Each layer before against itself after, with 95% intervals. A rotation lowers the cosine "
        "and leaves dCor² at 1.",
        method=method,
        x_title="layer, in depth order",
        y_title="likeness",
        series=[
            series("dCor²", [layer.similarity for layer in changes.layers]),
            series("cosine", [layer.cosine for layer in changes.layers]),
        ],
    )


def _scores(changes: Changes, method: dict[str, Cell]) -> Table:
    return Table(
        title="Does it matter?",
        caption="How well each model's vectors give the label of held-out samples. The change is paired: "
        "both are scored on the same samples.",
        method=method,
        section="Accuracy",
        columns=["score", "before", "after", "change"],
        rows=[
            [each.metric, each.before, each.after, each.change]
            for each in (changes.knn, changes.probe)
            if each
        ],
    )


def _samples(changes: Changes, samples: Samples, method: dict[str, Cell]) -> Table:
    kept = dict(zip(changes.searches.queries.tolist(), changes.searches.kept.tolist(), strict=True))
    rows = zip(changes.most_changed.tolist(), changes.aligned_cosines.tolist(), strict=True)
    return Table(
        title="The most changed samples",
        caption="Ranked by the cosine of the old vector with the new one after the linear map, which undoes "
        "a change that all samples share. Neighbours kept is blank for a sample that was no query.",
        method=method,
        section="Samples",
        columns=["id", "cosine after the map", "neighbours kept"],
        rows=[[samples.ids[row], cosine, kept.get(row)] for row, cosine in rows],
    )


def _slices(changes: Changes, method: dict[str, Cell]) -> Table:
    return Table(
        title="Which slices changed",
        caption="The most surely changed come first. The 95% intervals hold for all slices at once, so a "
        "small slice does not lead by chance. A damaged slice keeps clearly fewer neighbours than the rest.",
        method={**method, "intervals": "95% Student, Bonferroni over all slices"},
        section="Slices",
        columns=["column", "slice", "samples", "queries", "neighbours kept", "against the rest", "damaged"],
        rows=[
            [each.column, each.value, each.samples, each.queries, each.kept, each.gap, each.is_damaged]
            for each in changes.slices
        ],
    )


def _gallery(changes: Changes, samples: Samples, label: str) -> tuple[Gallery, dict[str, bytes]]:
    searches, files, rows = changes.searches, {}, []

    def picture(row: int) -> Picture:
        caption = samples.labels[label].class_of(row) if label in samples.labels else None
        shown, content = preview(samples, row, caption or "")
        files.update(content)
        return shown

    count = min(_SHOWN_NEIGHBOURS, changes.k)
    for row, cosine in zip(
        changes.most_changed[:SHOWN_SAMPLES].tolist(), changes.aligned_cosines, strict=False
    ):
        place = int(np.searchsorted(searches.queries, row))
        old, new = (found[1][place, :count].tolist() for found in (searches.old, searches.new))
        title = f"{samples.ids[row]}: cosine {cosine:.3f}, {searches.kept[place]:.0%} of neighbours kept"
        rows.append(GalleryRow(label=title, pictures=[picture(each) for each in (row, *old, *new)]))
    places = [f"{side} neighbour {rank + 1}" for side in ("old", "new") for rank in range(count)]
    gallery = Gallery(
        title="The most changed samples, with their neighbours",
        caption="Each row is a sample, then its nearest neighbours before, then after. The first moved most: "
        "its new vector, after the linear map, has the lowest cosine with its old one.",
        section="Samples",
        columns=["sample", *places],
        rows=rows,
    )
    return gallery, files
