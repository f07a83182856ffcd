"""The tables, maps and verdict of a `finetune` job."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dcorlab.analysis.dependence_maps.painter import MapPainter
from dcorlab.analysis.shares import share_difference
from dcorlab.models.class_names import in_words
from dcorlab.models.modules import Backbone
from dcorlab.results import Bars, Cell, Gallery, GalleryRow, Measurement, Report, Result, Table, Text
from dcorlab.training.loop import History
from dcorlab.training.reports.common import CONTROL, embedding_warnings
from dcorlab.training.reports.curves import training_curves
from dcorlab.training.reports.partial_stages import Evaluation, Stage
from dcorlab.training.reports.wording import ONE_SEED

BEFORE, TUNED = "before", "finetuned"

_LARGE_FALL = 0.05  # in accuracy: it leads the verdict even where few images leave it uncertain


@dataclass(frozen=True)
class StageComparison:
    """On the held-out images. The differences are the fine-tuned model's figure minus the rival's."""

    figures: dict[str, dict[str, Measurement]]  # by stage, then by summary key
    differences: dict[str, dict[str, Measurement]]  # by rival, then by summary key


def finetune_report(
    evaluation: Evaluation,
    stages: Mapping[str, Stage],
    histories: Mapping[str, History],
    x: Backbone,
    y: Backbone,
    targets: str,
) -> Report:
    spec, tuned = evaluation.spec, stages[TUNED]
    outcome = StageComparison(
        {name: stage.figures for name, stage in stages.items()},
        {rival: _differences(tuned, stages[rival], evaluation.groups) for rival in (CONTROL, BEFORE)},
    )
    method: dict[str, Cell] = {
        "estimator": f"unbiased {'semi-partial' if spec.semi else 'partial'} dCor²",
        "n": len(tuned.correct),
        "held out": len(tuned.correct),
        "targets": targets,
        "alpha": spec.alpha,
    }
    trained, frozen = x.name + f" at {spec.image_size} px" * bool(spec.image_size), f"the frozen {y.name}"
    quantities = {
        "accuracy": f"accuracy of {trained}",
        "x": f"dCor² of {trained}",
        "y": f"dCor² of {frozen}",
        "x_given_y": f"{trained}, with {frozen} removed",
        "y_given_x": f"{frozen}, with {trained} removed",
        "x_given_itself": f"{trained}, with a projection of itself removed",
    }
    said = verdict(outcome, trained, frozen)
    results: dict[str, Result] = {
        "verdict": Text(title="Verdict", text=said, caption=ONE_SEED),
        "information": Table(
            title="Before and after, on held-out images",
            caption="Accuracy, and dCor² or partial dCor² with the labels. The control is trained alike, on "
            "cross-entropy alone. Before training, the classifier is a logistic regression on the features.",
            method=method,
            columns=["quantity", "stage", "value"],
            rows=[
                [label, stage, figures[name]]
                for name, label in quantities.items()
                for stage, figures in outcome.figures.items()
            ],
            bars=Bars(label="quantity", value="value", group="stage"),
        ),
        "differences": Table(
            title="Fine-tuned minus the control",
            caption="Paired over the held-out images. The intervals omit variation between seeds.",
            method=method,
            columns=["quantity", "value", "clear", "minus its value before training"],
            rows=[
                [quantities[name], gain, gain.sign != 0, outcome.differences[BEFORE][name]]
                for name, gain in outcome.differences[CONTROL].items()
            ],
        ),
        "curves": training_curves(
            histories, caption="On training batches. The control only measures the partial dCor²."
        ),
    }
    painter = MapPainter()
    if spec.images:
        results |= _maps(evaluation, stages, x, y, painter)

    parts = {**outcome.figures, "gain": outcome.differences[CONTROL]}
    values = {part: {name: each.value for name, each in parts[part].items()} for part in parts}
    summary: dict[str, Any] = {**values.pop(TUNED), **values, "verdict": said}
    found = Report(results=results, summary=summary, files=painter.files)
    codes = evaluation.held_out.column(evaluation.label).codes
    found.warn(*embedding_warnings(f"the fine-tuned {x.name}", tuned.features, codes), *painter.warnings)
    return found


def _differences(tuned: Stage, rival: Stage, groups: np.ndarray | None) -> dict[str, Measurement]:
    return {"accuracy": share_difference(tuned.correct, rival.correct, groups)} | {
        name: Measurement.of(tuned.estimates[name] - rival.estimates[name])
        for name in ("x", "x_given_y", "y_given_x")
    }


def verdict(outcome: StageComparison, trained: str, frozen: str) -> str:
    """Success needs a gain over both the control and the start, and no loss of accuracy to either."""
    accuracy, partial = (
        {stage: figures[key].value for stage, figures in outcome.figures.items()}
        for key in ("accuracy", "x_given_y")
    )
    paid, gained = (
        {rival: differences[key] for rival, differences in outcome.differences.items()}
        for key in ("accuracy", "x_given_y")
    )
    if lost_to := [
        rival for rival in (BEFORE, CONTROL) if paid[rival].sign < 0 or paid[rival].value <= -_LARGE_FALL
    ]:
        rival = lost_to[0]
        was = "before training" if rival == BEFORE else "in the control"
        setting = "alpha" if CONTROL in lost_to else "learning_rate"
        finding = (
            f"Fine-tuning {'cost' if paid[rival].sign else 'seems to have cost'} {trained} accuracy: it "
            f"ends at {accuracy[TUNED]:.1%}, against {accuracy[rival]:.1%} {was}. Lower {setting!r}."
        )
    elif all(gain.sign > 0 for gain in gained.values()):
        finding = f"{trained} gained what {frozen} lacks about the labels, at no clear cost in accuracy."
    else:
        finding = f"{trained} did not clearly gain anything that {frozen} lacks about the labels."
    return (
        f"{finding}\n"
        f"Its partial dCor² with the labels, with {frozen} removed, went from {partial[BEFORE]:z.3f} to "
        f"{partial[TUNED]:z.3f}. The control ends at {partial[CONTROL]:z.3f}: the difference is "
        f"{gained[CONTROL]}.\n"
        f"Accuracy went from {accuracy[BEFORE]:.1%} to {accuracy[TUNED]:.1%}: "
        f"it {paid[BEFORE].as_change}. "
        f"Against the control's {accuracy[CONTROL]:.1%}, it {paid[CONTROL].as_change}."
    )


def _maps(
    evaluation: Evaluation, stages: Mapping[str, Stage], x: Backbone, y: Backbone, painter: MapPainter
) -> dict[str, Result]:
    queries, column = evaluation.queries, evaluation.queries.column(evaluation.label)
    pixels = evaluation.pixels(x), evaluation.pixels(y)
    y_maps = evaluation.maps(y, evaluation.y_references, partial=False)[0]
    rows = []
    for row, (x_pixels, y_pixels) in enumerate(zip(*pixels, strict=True)):
        pictures = [
            painter.plain(x_pixels, queries.ids[row]),
            painter.heat(f"{y.name}, frozen", y_pixels, y_maps[row]),
        ]
        for name, stage in stages.items():
            pictures.append(painter.heat(f"{x.name}, {name}", x_pixels, stage.plain_maps[row]))
            pictures.append(
                painter.heat(
                    f"{x.name}, {name}, with the frozen model removed", x_pixels, stage.partial_maps[row]
                )
            )
        class_name = column.classes[column.codes[row]]
        rows.append(GalleryRow(label=in_words(class_name), category=class_name, pictures=pictures))
    method: dict[str, Cell] = {"objective": "unbiased distance covariance", "weighting": "gradcam"}
    gallery = Gallery(
        title="Maps before and after",
        caption="Held-out images against training references. Yellow raises the dependence most.",
        method=method,
        section="Maps",
        columns=["image", *painter.columns],
        rows=rows,
    )
    return {"maps": gallery, "stability": painter.reliability(method, "Maps")}
