"""The tables, galleries and verdict of an `information` job."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from dcorlab.analysis.information import PROJECTED_DIMENSIONS, Information
from dcorlab.analysis.uncertain import INTERVAL_COLUMNS, Uncertain
from dcorlab.jobs.inputs import Inputs
from dcorlab.jobs.pictures import save_picture
from dcorlab.models.class_names import in_words
from dcorlab.results import Bars, Cell, Gallery, GalleryRow, Matrix, Outcome, Result, Table, Text
from dcorlab.specs.information import InformationSpec
from dcorlab.stats import Estimate

Variant = tuple[str, str, Estimate]  # pooling, targets, and each model's R² with them

_SHOWN_IMAGES = 8
_LISTED_SAMPLES = 25
_DRIVERS = "Classes and images"
_BARS = Bars(label="quantity", value="value", low="low", high="high")


@dataclass
class Report:
    spec: InformationSpec
    inputs: Inputs
    targets: str
    found: Information

    @cached_property
    def names(self) -> list[str]:
        return [model.name for model in self.inputs.models]

    @cached_property
    def ranking(self) -> list[int]:
        return self.found.alone.value.argsort(descending=True, stable=True).tolist()

    @property
    def level(self) -> float:
        """Bonferroni's, so that the differences' intervals hold for all pairs together."""
        return 1 - 0.05 / len(list(combinations(self.names, 2)))

    @cached_property
    def method(self) -> dict[str, Cell]:
        size = self.spec.statistic_batch_size
        return {
            "estimator": f"unbiased R², mean over batches of {size}" if size else "unbiased R², whole sample",
            "partial": "semi-partial" if self.spec.semi else "full",
            "n": len(self.inputs),
            "pooling": self.spec.pooling,
            "targets": self.targets,
            "label": self.inputs.samples.column_name(self.spec.label) if self.inputs.labels else None,
            "intervals": "95% jackknife",
        }

    def outcome(self, variants: list[Variant]) -> Outcome:
        sensitivity = self._sensitivity(variants)
        outcomes = [row[-1] for row in sensitivity.rows[1:]]
        verdict = self._verdict(sensitivity)
        results: dict[str, Result] = {
            "verdict": Text(title="Verdict", text=verdict),
            "information": self._headline(),
            "controls": self._controls(),
        }
        if len(self.names) > 2:
            results |= {
                "ranking": self._ranking(),
                "pairs": self._pairs(),
                "differences": self._differences(),
            }
        results["sensitivity"] = sensitivity
        results |= self._drivers()

        figures = self._figures()
        summary: dict[str, Any] = {name: figure.value for name, figure in figures.items()}
        summary |= {
            "intervals": {name: [figure.low, figure.high] for name, figure in figures.items()},
            "ranking": [self.names[model] for model in self.ranking],
            "ranking_holds": all(outcome == "holds" for outcome in outcomes) if outcomes else None,
            "verdict": verdict,
            "n": len(self.inputs),
        }
        return Outcome(results=results, summary=summary)

    def _figures(self) -> dict[str, Uncertain]:
        alone, given = self.found.alone, self.found.given
        estimates = {
            "x": alone[0],
            "y": alone[1],
            "x_given_y": given[0, 1],
            "y_given_x": given[1, 0],
            "difference": alone[0] - alone[1],
            "partial_difference": given[0, 1] - given[1, 0],
            "x_shuffled": self.found.shuffled[0],
            "y_shuffled": self.found.shuffled[1],
            "x_given_itself": self.found.given_itself[0],
            "y_given_itself": self.found.given_itself[1],
        }
        return {name: Uncertain.of(estimate) for name, estimate in estimates.items()}

    def _headline(self) -> Table:
        x, y = self.names[:2]
        figures = self._figures()
        quantities = {
            "x": "R²(X, T)",
            "y": "R²(Y, T)",
            "x_given_y": "R²(X, T given Y)",
            "y_given_x": "R²(Y, T given X)",
            "difference": "R²(X, T) − R²(Y, T)",
            "partial_difference": "X given Y − Y given X",
        }
        return Table(
            title="Dependence on the labels",
            caption=f"X is {x}, Y is {y}, T the labels' vectors. Differences are paired. "
            "A positive partial value alone proves no extra knowledge: compare it with the controls.",
            method=self.method,
            columns=["quantity", *INTERVAL_COLUMNS],
            rows=[[label, *figures[name].cells] for name, label in quantities.items()],
            bars=_BARS,
        )

    def _controls(self) -> Table:
        rows: list[list[Cell]] = []
        for model, name in enumerate(self.names):
            rows.append([name, "shuffled labels", *Uncertain.of(self.found.shuffled[model]).cells])
            rows.append(
                [name, "given its own projection", *Uncertain.of(self.found.given_itself[model]).cells]
            )
        return Table(
            title="Controls",
            caption="With shuffled labels the interval should cover 0. A model's random projection is only "
            "a blurred copy of it, so that row is the partial value which blur alone gives.",
            method={**self.method, "projection": f"Gaussian, to at most {PROJECTED_DIMENSIONS} dimensions"},
            columns=["model", "control", *INTERVAL_COLUMNS],
            rows=rows,
            bars=Bars(label="model", value="value", low="low", high="high", group="control"),
        )

    def _ranking(self) -> Table:
        return Table(
            title="Ranking",
            caption="Each model's R² with the labels. Whether two differ is told by their paired difference.",
            method=self.method,
            section="All models",
            columns=["rank", "model", *INTERVAL_COLUMNS],
            rows=[
                [rank, self.names[model], *Uncertain.of(self.found.alone[model]).cells]
                for rank, model in enumerate(self.ranking, start=1)
            ],
            bars=Bars(label="model", value="value", low="low", high="high"),
        )

    def _pairs(self) -> Matrix:
        low, high = self.found.given.interval()
        return Matrix(
            title="Each model given each other",
            caption="R² of the row's model and the labels, with the column's model removed.",
            method=self.method,
            section="All models",
            rows=self.names,
            columns=self.names,
            values=self.found.given.value.tolist(),
            low=low.tolist(),
            high=high.tolist(),
            row_title="X",
            column_title="given Y",
            value_title="R²(X, T given Y)",
        )

    def _differences(self) -> Table:
        rows: list[list[Cell]] = []
        for first, second in combinations(self.ranking, 2):
            gap = self._gap(self.found.alone, first, second)
            rows.append([self.names[first], self.names[second], *gap.cells, gap.sign != 0])
        return Table(
            title="Paired differences",
            caption="R²(X, T) − R²(Y, T). The intervals are widened to hold for all pairs together.",
            method={**self.method, "intervals": "95% simultaneous (Bonferroni) jackknife"},
            section="All models",
            columns=["X", "Y", *INTERVAL_COLUMNS, "clear"],
            rows=rows,
        )

    def _gap(self, alone: Estimate, first: int, second: int) -> Uncertain:
        return Uncertain.of(alone[first] - alone[second], self.level)

    def _sensitivity(self, variants: list[Variant]) -> Table:
        leader, runner_up = self.ranking[:2]
        rows: list[list[Cell]] = []
        for pooling, targets, alone in variants:
            signs = [self._gap(alone, first, second).sign for first, second in combinations(self.ranking, 2)]
            gap = self._gap(alone, leader, runner_up)
            outcome = "reverses" if -1 in signs else "holds" if gap.sign == 1 else "no clear difference"
            rows.append([pooling, targets, *alone.value.tolist(), *gap.cells, outcome])
        return Table(
            title="Does the ranking survive other choices?",
            caption=f"Each model's R² with the labels, and the lead of {self.names[leader]} over "
            f"{self.names[runner_up]}. The first row is the job's own setting. "
            "A last block is read before the model's final norm.",
            method={"estimator": "unbiased R², whole sample", "n": variants[0][2].n},
            section="Other poolings and targets",
            columns=[
                "pooling",
                "targets",
                *(f"R² {name}" for name in self.names),
                "lead",
                "low",
                "high",
                "ranking",
            ],
            rows=rows,
        )

    def _verdict(self, sensitivity: Table) -> str:
        leader, runner_up = self.ranking[:2]
        first, second = self.names[leader], self.names[runner_up]
        gap = self._gap(self.found.alone, leader, runner_up)
        if gap.sign == 1:
            sentences = [f"{first} follows the labels more closely than {second}: its R² is higher by {gap}."]
        else:
            sentences = [f"There is no clear difference between {first} and {second}: R² differs by {gap}."]
        for model, other in ((leader, runner_up), (runner_up, leader)):
            partial, control = self.found.given[model, other], self.found.given_itself[model]
            exceeds = Uncertain.of(partial - control).sign == 1 and Uncertain.of(partial).sign == 1
            sentences.append(
                f"Given {self.names[other]}, {self.names[model]} keeps {partial.value:.3f}, which is "
                f"{'clearly' if exceeds else 'not clearly'} above the {control.value:.3f} that it keeps "
                "given a random projection of itself."
            )
        reversals = [
            f"pooling {row[0]!r} with targets {row[1]!r}" for row in sensitivity.rows if row[-1] == "reverses"
        ]
        if reversals:
            sentences.append(f"The ranking depends on the method: it reverses under {'; '.join(reversals)}.")
        return " ".join(sentences)

    def _drivers(self) -> dict[str, Result]:
        alone = self.found.alone[:2]
        own = alone.influence.cpu().numpy()
        lead = own[:, 0] - own[:, 1]
        x, y = self.names[:2]
        column = self.inputs.column(self.spec.label) if self.inputs.labels else None
        classes = [column.classes[code] if code >= 0 else "" for code in column.codes] if column else None
        about = f"Positive values raise R²(X, T) − R²(Y, T), and so favour {x}; negative ones favour {y}."
        method = {name: value for name, value in self.method.items() if name != "intervals"}
        method["influence"] = "the value minus the value without the sample"
        results: dict[str, Result] = {}
        if column:
            totals = [
                [column.classes[code], int(members.sum()), *own[members].sum(axis=0), lead[members].sum()]
                for code in np.unique(column.codes[column.codes >= 0])
                for members in [column.codes == code]
            ]
            results["classes"] = Table(
                title="Classes that drive the difference",
                caption=f"The summed influence of each class's samples. {about} It has no interval: "
                "read small classes as hints.",
                method=method,
                section=_DRIVERS,
                columns=["class", "samples", "on X", "on Y", "on the difference"],
                rows=sorted(totals, key=lambda row: -row[-1]),
                bars=Bars(label="class", value="on the difference"),
            )

        order = np.argsort(-lead, kind="stable")
        listed = (
            order
            if len(order) <= 2 * _LISTED_SAMPLES
            else np.r_[order[:_LISTED_SAMPLES], order[-_LISTED_SAMPLES:]]
        )
        results["samples"] = Table(
            title="Samples that drive the difference",
            caption=f"Those with the most influence each way. {about}",
            method=method,
            section=_DRIVERS,
            columns=["id", "class", "on X", "on Y", "on the difference"],
            rows=[
                [self.inputs.ids[row], classes[row] if classes else None, *own[row], lead[row]]
                for row in listed
            ],
        )
        if (images := self.inputs.images) is not None:
            shown = min(_SHOWN_IMAGES, len(order) // 2)
            rows = []
            for name, chosen in ((x, order[:shown]), (y, order[::-1][:shown])):
                pictures = [
                    save_picture(
                        self.inputs.context,
                        f"pictures/{row}.jpg",
                        images.image(row),
                        f"{in_words(classes[row]) if classes else images.ids[row]}: {lead[row]:+.4f}",
                    )
                    for row in chosen
                ]
                rows.append(GalleryRow(label=f"Favours {name}", pictures=pictures))
            results["images"] = Gallery(
                title="Images that drive the difference",
                caption=about,
                method=method,
                section=_DRIVERS,
                rows=rows,
            )
        return results
