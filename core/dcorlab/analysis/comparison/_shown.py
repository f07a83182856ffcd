"""One measure's heatmap as results, figures and a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dcorlab.analysis.comparison.heatmap import Heatmap, Settings
from dcorlab.results import Cell, Matrix, Table, wording


class Words(NamedTuple):
    symbol: str
    name: str  # tells the measures apart
    estimator: str
    reading: str
    lowest: float = -1.0


_SAME = "1 is the same geometry up to rotation and scale"
_FITTED = "It is high on unrelated samples too, so read it beside its shuffled value."
_WORDS = {
    "dcor": Words("R²", "R²", "unbiased squared distance correlation", f"{_SAME}, 0 is independence."),
    "cka_linear": Words("CKA", "linear CKA", "unbiased linear CKA", f"{_SAME}, 0 is no linear relation."),
    "cka_rbf": Words(
        "CKA", "RBF CKA", "unbiased RBF CKA at the median distance", f"{_SAME}, 0 is independence."
    ),
    "mutual_knn": Words(
        "Overlap",
        "neighbour overlap",
        "mutual nearest-neighbour overlap",
        "The share of nearest neighbours that agree.",
        0.0,
    ),
    "procrustes": Words(
        "Procrustes", "Procrustes", "orthogonal Procrustes similarity", f"{_SAME}. {_FITTED}"
    ),
    "svcca": Words(
        "SVCCA", "SVCCA", "SVCCA at 99% of the variance", f"1 is the same main subspace. {_FITTED}"
    ),
    "pwcca": Words(
        "PWCCA", "PWCCA", "PWCCA, weighted by the row's features", f"1 is the same subspace. {_FITTED}"
    ),
    "rsa": Words(
        "RSA",
        "RSA",
        "RSA: Spearman's correlation of Euclidean distances",
        "1 is the same order of distances, 0 is no relation.",
    ),
}


@dataclass(frozen=True, eq=False)
class Axes:
    """What a map's rows and columns are."""

    models: Sequence[str]
    unit: str  # "layer" or "model"
    rows: list[str]
    columns: list[str]
    within: bool  # the rows and the columns are the same
    constant_rows: list[str]
    constant_columns: list[str]

    @cached_property
    def cells(self) -> Tensor:
        """[cells, 2]: those that compare two different things."""
        compared = torch.ones(len(self.rows), len(self.columns), dtype=torch.bool)
        return (compared.fill_diagonal_(False) if self.within else compared).nonzero()

    def pair(self, row: int, column: int) -> str:
        if self.within:
            return f"{self.rows[row]} and {self.columns[column]}"
        sides = zip(self.models, (self.rows, self.columns), (row, column), strict=True)
        return " and ".join(
            model if len(layers) == 1 else f"{layers[at]} of {model}" for model, layers, at in sides
        )


@dataclass(frozen=True, eq=False)
class Shown:
    heatmap: Heatmap
    settings: Settings
    axes: Axes
    context: dict[str, Cell]  # n, pooling and the like

    @property
    def words(self) -> Words:
        return _WORDS[self.settings.measure]

    @property
    def method(self) -> dict[str, Cell]:
        method: dict[str, Cell] = {"estimator": self.words.estimator, **self.context}
        if self.settings.measure == "mutual_knn":
            method["k"] = self.settings.k
        if not self.settings.has_intervals and self.settings.groups is not None:
            method["n"] = method["groups"]  # one sample of each is used
        return method

    def of_cells(self, values: Tensor) -> Tensor:
        return values[self.axes.cells.unbind(dim=1)].double()

    @property
    def highest(self) -> list[int]:
        return self.axes.cells[self.of_cells(self.heatmap.values).argmax()].tolist()

    def ends(self, row: int, column: int) -> list[float] | None:
        if self.heatmap.low is None or self.heatmap.high is None:
            return None
        return [
            end[row, column].clamp(self.words.lowest, 1).item()
            for end in (self.heatmap.low, self.heatmap.high)
        ]

    def similarity(self, order: Sequence[int] | None = None) -> Matrix:
        """`order` rearranges a map of models."""
        found, method = self.heatmap, self.method
        if not self.settings.has_intervals:
            method["interval"] = "none: read each value beside its shuffled one"
        else:
            method["interval"] = "none: too few samples" if found.low is None else "95%, jackknife"
        if found.test:
            method["p_values"] = found.test
        low, high = (
            None if end is None else end.clamp(self.words.lowest, 1) for end in (found.low, found.high)
        )
        return self._matrix(
            f"{self.axes.unit.title()} similarity",
            f"{self.words.reading} Values depend on data and pooling, and say nothing of accuracy.",
            method,
            order,
            values=found.values.clamp(-1, 1),
            low=low,
            high=high,
            p_values=found.p_values,
        )

    def shuffled(self, order: Sequence[int] | None = None) -> Matrix:
        caption = "What each cell scores when one side's samples are shuffled, so that the two are unrelated."
        return self._matrix(
            "With shuffled samples", caption, self.method, order, values=self.heatmap.shuffled
        )

    def closest(self) -> Table | None:
        """Each row's two most similar columns, and whether the data can tell them apart."""
        axes, values = self.axes, self.heatmap.values
        if not self.heatmap.leads:
            return None
        paired = self.heatmap.low is not None
        return Table(
            title=f"Closest match of each {axes.unit}",
            caption="Where the lead's 95% interval includes 0, the two are not clearly different. " * paired
            + "They were picked as the top two, which flatters the lead.",
            method=self.method | {"interval": "95%, paired jackknife" if paired else "none"},
            columns=[axes.unit, "closest", "value", "next", "lead", "lead low", "lead high"],
            rows=[
                [
                    axes.rows[row],
                    axes.columns[best],
                    values[row, best].item(),
                    axes.columns[second],
                    *difference,
                ]
                for row, (best, second, difference) in self.heatmap.leads.items()
                if axes.rows[row] not in axes.constant_rows
            ],
        )

    def summary(self) -> dict[str, Any]:
        if not len(self.axes.cells):
            return {}
        values, (row, column) = self.of_cells(self.heatmap.values), self.highest
        summary: dict[str, Any] = {
            "mean_similarity": values.mean().item(),
            "max_similarity": values.max().item(),
            "most_similar": f"{self.axes.rows[row]} / {self.axes.columns[column]}",
        }
        if not self.settings.has_intervals:
            summary["shuffled"] = self.of_cells(self.heatmap.shuffled).mean().item()
        elif len(values) == 1 and (ends := self.ends(0, 0)):
            summary["interval"] = ends
        return summary

    def verdict(self) -> str:
        axes, found = self.axes, self.heatmap
        if not len(axes.cells):
            return f"{axes.models[0]} has one layer, and nothing to compare it with. Name a second model."
        (row, column), both = self.highest, " and ".join(axes.models)
        pair, score = axes.pair(row, column), self._score(row, column)
        if found.p_values is not None and self.settings.permutations >= 20:
            unclear = bool(found.p_values[row, column] > 0.05)
        else:
            unclear = found.low is not None and bool(found.low[row, column] <= found.shuffled[row, column])
        if len(axes.cells) == 1:
            return (
                f"{pair} show no clear relation: they score {score}." if unclear else f"{pair} score {score}."
            )
        among = f"the {len(axes.models)} models" if axes.unit == "model" else f"the layers of {both}"
        if unclear:
            return f"There is no clear relation between {among}. {pair} score highest, {score}."
        if not axes.within:
            last = len(axes.rows) - 1, len(axes.columns) - 1
            first = f"{pair} are most alike, at {score}."
            return (
                first
                if (row, column) == last
                else f"{first} The models' last layers score {self._score(*last)}."
            )
        means = (found.values.sum(dim=1) - found.values.diagonal()) / (len(axes.rows) - 1)
        verdict = f"{pair} are the most alike of {among}, at {score}."
        if means.max() - means.min() > 1e-3:
            odd = axes.rows[int(means.argmin())]
            verdict += f" {odd} is least like the others, at {means.min():.3f} on average."
        return verdict

    def _score(self, row: int, column: int) -> str:
        value = self.heatmap.values[row, column].clamp(-1, 1).item()
        if ends := self.ends(row, column):
            return f"{self.words.name} {wording.interval(value, ends[0], ends[1])}"
        beside = (
            ""
            if self.settings.has_intervals
            else f" ({self.heatmap.shuffled[row, column]:.3f} when shuffled)"
        )
        return f"{self.words.name} {value:.3f}{beside}"

    def _matrix(
        self,
        title: str,
        caption: str,
        method: dict[str, Cell],
        order: Sequence[int] | None,
        **cells: Tensor | None,
    ) -> Matrix:
        axes = self.axes
        rows, columns = (list(order or range(len(names))) for names in (axes.rows, axes.columns))
        lists: dict[str, Any] = {
            name: each[rows][:, columns].tolist() for name, each in cells.items() if each is not None
        }
        return Matrix(
            title=title,
            caption=caption,
            method=method,
            rows=[axes.rows[row] for row in rows],
            columns=[axes.columns[column] for column in columns],
            row_title=axes.models[0] if axes.unit == "layer" else "",
            column_title=axes.models[-1] if axes.unit == "layer" else "",
            value_title=self.words.symbol,
            value_range=(min(0.0, self.heatmap.values.min().item()), 1.0),
            constant_rows=axes.constant_rows,
            constant_columns=axes.constant_columns,
            **lists,
        )
