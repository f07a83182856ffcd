"""The tables, maps and verdict of a `finetune` job."""

from collections.abc import Mapping
from typing import Any

from dcorlab.analysis.dependence_maps.painter import MapPainter
from dcorlab.analysis.uncertain import INTERVAL_COLUMNS, Uncertain
from dcorlab.models.backbones import Backbone
from dcorlab.models.class_names import in_words
from dcorlab.results import Bars, Cell, Gallery, GalleryRow, Report, Result, Table, Text
from dcorlab.training.loop import History
from dcorlab.training.reports._shared import CONTROL, ONE_SEED, curves, embedding_warnings, judgement
from dcorlab.training.reports.partial_stages import Evaluation, Stage

BEFORE, TUNED = "before", "finetuned"

_QUANTITIES = {
    "accuracy": "accuracy",
    "x": "R²(X, T)",
    "y": "R²(Y, T)",
    "x_given_y": "R²(X, T given Y)",
    "y_given_x": "R²(Y, T given X)",
    "x_given_itself": "X given its own projection",
}


def report(
    evaluation: Evaluation,
    stages: Mapping[str, Stage],
    histories: Mapping[str, History],
    x: Backbone,
    y: Backbone,
    targets: str,
) -> Report:
    spec, tuned, control = evaluation.spec, stages[TUNED], stages[CONTROL]
    method: dict[str, Cell] = {
        "estimator": "unbiased R², whole sample",
        "partial": "semi-partial" if spec.semi else "full",
        "n": len(tuned.correct),
        "targets": targets,
        "alpha": spec.alpha,
        "intervals": "95%, over held-out images; one training run each",
    }
    gains = {"accuracy": Uncertain.paired_shares(tuned.correct, control.correct, evaluation.groups)}
    for name in ("x", "x_given_y", "y_given_x"):
        gains[name] = Uncertain.of(tuned.estimates[name] - control.estimates[name])
    verdict = _verdict(gains, x.name, y.name)
    figures = {name: stage.figures for name, stage in stages.items()}
    size = f" at {spec.image_size} px" if spec.image_size else ""

    results: dict[str, Result] = {
        "verdict": Text(title="Verdict", text=verdict, caption=ONE_SEED),
        "information": Table(
            title="Before and after, on held-out images",
            caption=f"X is {x.name}{size}, Y is {y.name}. The control is trained alike, with α = 0. "
            "Before training, the classifier is a logistic regression on X's frozen features.",
            method=method,
            columns=["quantity", "stage", *INTERVAL_COLUMNS],
            rows=[
                [label, stage, *figures[stage][name].cells]
                for name, label in _QUANTITIES.items()
                for stage in stages
            ],
            bars=Bars(label="quantity", value="value", low="low", high="high", group="stage"),
        ),
        "differences": Table(
            title="Fine-tuned minus control",
            caption="Paired over the held-out images. The intervals omit variation between seeds.",
            method=method,
            columns=["quantity", *INTERVAL_COLUMNS, "clear"],
            rows=[[_QUANTITIES[name], *gain.cells, gain.sign != 0] for name, gain in gains.items()],
        ),
        "curves": curves(
            histories,
            caption="On training batches. The control only measures the partial R².",
        ),
    }
    painter = MapPainter()
    if spec.images:
        results |= _maps(evaluation, stages, x, y, painter)

    summary: dict[str, Any] = {name: figure.value for name, figure in figures[TUNED].items()}
    for stage in (BEFORE, CONTROL):
        summary[stage] = {name: figure.value for name, figure in figures[stage].items()}
    summary["gain"] = {name: gain.value for name, gain in gains.items()}
    summary["verdict"] = verdict
    found = Report(results=results, summary=summary, files=painter.files)
    codes = evaluation.held_out.column(evaluation.label).codes
    found.warn(*embedding_warnings(f"the fine-tuned {x.name}", tuned.features, codes), *painter.warnings)
    return found


def _verdict(gains: Mapping[str, Uncertain], trained: str, frozen: str) -> str:
    changes = {1: "clearly above", -1: "clearly below", 0: "not clearly different from"}
    partial, accuracy = gains["x_given_y"], gains["accuracy"]
    return (
        f"The partial term {judgement(partial, accuracy)}. The held-out R² of {trained} with the labels, "
        f"given the frozen {frozen}, is {changes[partial.sign]} the control's: the difference is {partial}. "
        f"Accuracy is {changes[accuracy.sign]} the control's: {accuracy.points}."
    )


def _maps(
    evaluation: Evaluation, stages: Mapping[str, Stage], x: Backbone, y: Backbone, painter: MapPainter
) -> dict[str, Result]:
    queries, column = evaluation.queries, evaluation.queries.column(evaluation.label)
    pixels = evaluation.pixels(x), evaluation.pixels(y)
    y_maps = evaluation.maps(y, evaluation.y_references, partial=False)[0]
    rows = []
    for row, (x_pixels, y_pixels) in enumerate(zip(*pixels, strict=True)):
        pictures = [painter.plain(x_pixels, queries.ids[row]), painter.heat("Y", y_pixels, y_maps[row])]
        for name, stage in stages.items():
            pictures.append(painter.heat(f"X, {name}", x_pixels, stage.plain_maps[row]))
            pictures.append(painter.heat(f"X given Y, {name}", x_pixels, stage.partial_maps[row]))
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
