"""The `disentangle` job's tables and grids."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dcorlab.analysis.edits import Readings
from dcorlab.analysis.uncertain import Uncertain
from dcorlab.data.samples import UNLABELLED, LabelColumn
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.pictures import save_picture
from dcorlab.nn.disentangler import Disentangler
from dcorlab.results import Bars, Cell, Gallery, GalleryRow, Outcome, Result, Table, Text
from dcorlab.stats import estimate_correlation

WITH_DC, CONTROL = "with DC", "control"
_SHOWN_VALUES = 12

_ByArm = Mapping[str, Mapping[str, Uncertain]]  # then by attribute


def report(labels: Mapping[str, LabelColumn], readings: Mapping[str, Readings]) -> Outcome:
    true: dict[str, dict[str, Uncertain]] = {}
    predicted: dict[str, dict[str, Uncertain]] = {}
    edits: dict[str, dict[str, Uncertain]] = {}
    for arm, read in readings.items():
        true[arm], predicted[arm], edits[arm] = {}, {}, {}
        for index, (name, column) in enumerate(labels.items()):
            codes, known = _known(column)
            true[arm][name] = Uncertain.of(
                estimate_correlation(F.one_hot(codes).float(), read.residual[known])
            )
            predicted[arm][name] = Uncertain.of(estimate_correlation(read.codes[:, index], read.residual))
            edits[arm][name] = Uncertain.share(read.edit_worked[:, index])

    summary: dict[str, Any] = {}
    for prefix, arm in (("", WITH_DC), ("baseline_", CONTROL)):
        summary |= {
            f"{prefix}residual_dcor_sq": max(each.value for each in true[arm].values()),
            f"{prefix}edit_accuracy": {name: each.value for name, each in edits[arm].items()},
            f"{prefix}reconstruction_l1": readings[arm].error.mean().item(),
        }
    results: dict[str, Result] = {
        "verdict": _verdict(summary, edits),
        "residual_dependence": _dependence(labels, true, predicted),
        "edit_accuracy": _edits(labels, readings, edits),
        "classifier_accuracy": _accuracies(labels, readings),
    }
    return Outcome(results=results, summary=summary)


def _known(column: LabelColumn) -> tuple[Tensor, Tensor]:
    """The labels that exist, and their rows."""
    codes = torch.tensor(column.codes)
    return codes[codes != UNLABELLED], codes != UNLABELLED


def _verdict(summary: Mapping[str, Any], edits: _ByArm) -> Text:
    worked = ", ".join(
        f"{name} {share.value:.1%} (control {edits[CONTROL][name].value:.1%})"
        for name, share in edits[WITH_DC].items()
    )
    return Text(
        title="Verdict",
        text=f"The residual's largest R² with an attribute is {summary['residual_dcor_sq']:.3f}, against "
        f"{summary['baseline_residual_dcor_sq']:.3f} in the control.\nEdits that the judge saw: {worked}.",
        caption="One training run. The residual can keep an attribute at a low R²: see the edits.",
    )


def _dependence(labels: Mapping[str, LabelColumn], true: _ByArm, predicted: _ByArm) -> Table:
    rows: list[list[Cell]] = [
        [name, arm, *true[arm][name].cells, *predicted[arm][name].cells, len(_known(column)[0])]
        for name, column in labels.items()
        for arm in true
    ]
    return Table(
        title="The residual against each attribute",
        caption="R² with the one-hot labels (`true`), and with the codes that the model's classifier gives "
        "(`predicted`), with 95% intervals. Lower is better, but other variation in the residual dilutes it.",
        columns=[
            "attribute",
            "model",
            "true",
            "low",
            "high",
            "predicted",
            "predicted low",
            "predicted high",
            "labelled",
        ],
        rows=rows,
        bars=Bars(label="attribute", value="true", low="low", high="high", group="model"),
        method={
            "estimator": "unbiased R²",
            "n": len(next(iter(labels.values())).codes),
            "images": "held-out",
        },
    )


def _edits(labels: Mapping[str, LabelColumn], readings: Mapping[str, Readings], edits: _ByArm) -> Table:
    rows: list[list[Cell]] = [
        [
            name,
            arm,
            *edits[arm][name].cells,
            read.others_kept[:, index].double().mean().item(),
            1 / len(column.classes),
        ]
        for index, (name, column) in enumerate(labels.items())
        for arm, read in readings.items()
    ]
    return Table(
        title="Edit accuracy",
        caption="How often a separately trained judge sees the random new value asked for, and reads "
        "the other attributes as before the edit. It learned on real images, so blur can mislead it.",
        columns=["attribute", "model", "accuracy", "low", "high", "others kept", "chance"],
        rows=rows,
        bars=Bars(label="attribute", value="accuracy", low="low", high="high", group="model"),
        method={"n": len(readings[WITH_DC].error), "images": "held-out", "interval": "Wilson"},
    )


def _accuracies(labels: Mapping[str, LabelColumn], readings: Mapping[str, Readings]) -> Table:
    answers = {"judge, real images": readings[WITH_DC].judged_real}
    for arm, read in readings.items():
        answers |= {f"judge, redrawn ({arm})": read.judged_redrawn, f"own classifier ({arm})": read.predicted}
    rows: list[list[Cell]] = []
    for index, (name, column) in enumerate(labels.items()):
        codes, known = _known(column)
        for reader, answer in answers.items():
            rows.append([name, reader, *Uncertain.share(answer[known, index] == codes).cells])
    return Table(
        title="How well the attributes are read",
        caption="An edit can hardly score above the judge's accuracy on unedited, redrawn images.",
        columns=["attribute", "reader", "accuracy", "low", "high"],
        rows=rows,
        method={"n": len(readings[WITH_DC].error), "images": "held-out", "interval": "Wilson"},
    )


def edit_grids(
    context: JobContext, models: Mapping[str, Disentangler], images: Tensor, ids: Sequence[str]
) -> dict[str, Gallery]:
    """For each attribute, the images at each of its values, with everything else held."""
    originals = [
        save_picture(context, f"edits/original_{row}.png", image) for row, image in enumerate(images)
    ]
    grids = {}
    for number, (name, values) in enumerate(models[WITH_DC].classifier.attributes.items()):
        shown, rows = values[:_SHOWN_VALUES], []
        for arm, model in models.items():
            columns = [model.edit(images, changes) for changes in ({}, *({name: value} for value in shown))]
            for row, sample in enumerate(ids):
                stem = f"edits/{arm.replace(' ', '_')}/{number}_{row}"
                pictures = [
                    save_picture(context, f"{stem}_{i}.png", each[row]) for i, each in enumerate(columns)
                ]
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
