"""The tables, maps and verdict of a `finetune` job."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from dcorlab.analysis.gradcam import Map
from dcorlab.analysis.information import Information
from dcorlab.analysis.uncertain import INTERVAL_COLUMNS, Uncertain
from dcorlab.data.samples import Samples
from dcorlab.jobs._map_pictures import MapPainter
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.training import curves
from dcorlab.models.class_names import in_words
from dcorlab.results import Bars, Cell, Gallery, GalleryRow, Outcome, Result, Table, Text
from dcorlab.specs.finetune import FinetuneSpec
from dcorlab.stats import Estimate
from dcorlab.training.loop import History

BEFORE, CONTROL, TUNED = "before", "control", "finetuned"

_QUANTITIES = {
    "accuracy": "accuracy",
    "x": "R²(X, T)",
    "y": "R²(Y, T)",
    "x_given_y": "R²(X, T given Y)",
    "y_given_x": "R²(Y, T given X)",
    "x_given_itself": "X given its own projection",
}


@dataclass(frozen=True)
class Stage:
    """One state of X, on the held-out images."""

    correct: Tensor
    information: Information
    plain_maps: list[Map]
    partial_maps: list[Map]

    @property
    def estimates(self) -> dict[str, Estimate]:
        alone, given = self.information.alone, self.information.given
        return {
            "x": alone[0],
            "y": alone[1],
            "x_given_y": given[0, 1],
            "y_given_x": given[1, 0],
            "x_given_itself": self.information.given_itself[0],
        }

    @property
    def figures(self) -> dict[str, Uncertain]:
        intervals = {name: Uncertain.of(estimate) for name, estimate in self.estimates.items()}
        return {"accuracy": Uncertain.share(self.correct), **intervals}


def report(
    spec: FinetuneSpec,
    context: JobContext,
    stages: Mapping[str, Stage],
    histories: Mapping[str, History],
    queries: Samples,
    pixels: list[list[Tensor]],
    y_maps: list[Map],
    names: tuple[str, str],
    targets: str,
) -> Outcome:
    tuned, control = stages[TUNED], stages[CONTROL]
    method: dict[str, Cell] = {
        "estimator": "unbiased R², whole sample",
        "partial": "semi-partial" if spec.semi else "full",
        "n": len(tuned.correct),
        "targets": targets,
        "alpha": spec.alpha,
        "intervals": "95%, over held-out images; one training run each",
    }
    gains = {"accuracy": Uncertain.paired_shares(tuned.correct, control.correct)}
    for name in ("x", "x_given_y", "y_given_x"):
        gains[name] = Uncertain.of(tuned.estimates[name] - control.estimates[name])
    verdict = _verdict(gains)
    figures = {name: stage.figures for name, stage in stages.items()}
    size = f" at {spec.image_size} px" if spec.image_size else ""

    results: dict[str, Result] = {
        "verdict": Text(title="Verdict", text=verdict),
        "information": Table(
            title="Before and after, on held-out images",
            caption=f"X is {names[0]}{size}, Y is {names[1]}. The control is trained alike, with α = 0. "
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
            title="Training",
            caption="On training batches. The control only measures the partial R².",
            section="Training",
        ),
    }
    if len(queries):
        results |= _maps(spec, context, stages, queries, pixels, y_maps)

    summary: dict[str, Any] = {name: figure.value for name, figure in figures[TUNED].items()}
    for stage in (BEFORE, CONTROL):
        summary[stage] = {name: figure.value for name, figure in figures[stage].items()}
    summary["gain"] = {name: gain.value for name, gain in gains.items()}
    summary["verdict"] = verdict
    return Outcome(results=results, summary=summary)


def _verdict(gains: Mapping[str, Uncertain]) -> str:
    changes = {1: "clearly above", -1: "clearly below", 0: "not clearly different from"}
    partial, accuracy = gains["x_given_y"], gains["accuracy"]
    return (
        f"Held-out R²(X, T given Y) is {changes[partial.sign]} the control's: the difference is {partial}. "
        f"Accuracy is {changes[accuracy.sign]} the control's: {accuracy}."
    )


def _maps(
    spec: FinetuneSpec,
    context: JobContext,
    stages: Mapping[str, Stage],
    queries: Samples,
    pixels: list[list[Tensor]],
    y_maps: list[Map],
) -> dict[str, Result]:
    painter = MapPainter(context)
    column = queries.column(spec.label)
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
