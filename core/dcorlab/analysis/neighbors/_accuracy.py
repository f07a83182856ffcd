"""Weighted kNN votes, and their tables."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from dcorlab.analysis.neighbors.search import nearest_others, vote, voter_count
from dcorlab.analysis.uncertain import INTERVAL_COLUMNS, Uncertain
from dcorlab.data.samples import LabelColumn
from dcorlab.models.class_names import distinct_words
from dcorlab.results import Bars, Cell, Matrix, Table
from dcorlab.specs.neighbors import NeighborsSpec

_MAX_CONFUSED_CLASSES = 100


@dataclass(frozen=True)
class Votes:
    """One label column's queries, and what each model predicts for them at each k."""

    column: LabelColumn
    truth: Tensor
    groups: np.ndarray | None  # of the queries
    predictions: dict[str, dict[int, Tensor]]
    k: int  # the headline's, cut to the samples that can vote

    def correct(self, model: str, k: int | None = None) -> Tensor:
        return self.predictions[model][k or self.k] == self.truth


def take_votes(
    spec: NeighborsSpec,
    embeddings: Mapping[str, Tensor],
    column: LabelColumn,
    is_query: np.ndarray,
    is_voter: np.ndarray,
    groups: np.ndarray | None,
) -> Votes | None:
    """None if too few samples have a label."""
    queries, bank = (np.flatnonzero(chosen & (column.codes >= 0)) for chosen in (is_query, is_voter))
    if not (voters := voter_count(queries, bank, groups)):
        return None
    ks = sorted({min(k, voters) for k in (spec.k, *spec.other_k)})
    codes = torch.from_numpy(column.codes)
    predictions = {}
    for model, values in embeddings.items():
        similarities, rows = nearest_others(values, queries, bank, ks[-1], groups)
        predictions[model] = {
            k: vote(similarities[:, :k], codes[rows[:, :k]], len(column.classes), spec.temperature)
            for k in ks
        }
    return Votes(
        column, codes[queries], None if groups is None else groups[queries], predictions, min(spec.k, voters)
    )


def accuracy_table(votes: dict[str, Votes], method: dict[str, Cell]) -> Table:
    rows: list[list[Cell]] = []
    for name, found in votes.items():
        commonest = torch.bincount(found.truth).max().item() / len(found.truth)
        for model, by_k in found.predictions.items():
            for k in by_k:
                accuracy = Uncertain.share(found.correct(model, k), found.groups)
                rows.append([model, name, k, *accuracy.cells, commonest, len(found.truth)])
    return Table(
        title="kNN accuracy",
        caption="The share of queries whose neighbours vote for the right class. "
        "The baseline always answers the commonest class.",
        method={**method, "intervals": _intervals("Wilson", votes)},
        columns=["model", "label", "k", "accuracy", "low", "high", "baseline", "queries"],
        rows=rows,
        bars=Bars(label="k", value="accuracy", low="low", high="high", group="model")
        if len(votes) == 1
        else None,
    )


def difference_table(votes: dict[str, Votes], method: dict[str, Cell]) -> Table:
    rows: list[list[Cell]] = []
    for name, found in votes.items():
        for first, second in combinations(found.predictions, 2):
            gap = Uncertain.paired_shares(found.correct(first), found.correct(second), found.groups)
            rows.append([first, second, name, found.k, *gap.cells, gap.sign != 0])
    return Table(
        title="Paired differences in accuracy",
        caption="The first model's accuracy minus the second's, on the same queries. "
        "Each interval holds for its own row alone.",
        method={**method, "intervals": _intervals("Agresti–Min", votes)},
        columns=["X", "Y", "label", "k", *INTERVAL_COLUMNS, "clear"],
        rows=rows,
    )


def confusion_matrix(votes: Votes, label: str, model: str, method: dict[str, Cell]) -> Matrix:
    truth, predicted = votes.truth.numpy(), votes.predictions[model][votes.k].numpy()
    count = len(votes.column.classes)
    wrong = truth != predicted
    mistakes = np.bincount(np.r_[truth[wrong], predicted[wrong]], minlength=count)
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:_MAX_CONFUSED_CLASSES])
    place = np.full(count, -1)
    place[shown] = np.arange(len(shown))
    inside = (place[truth] >= 0) & (place[predicted] >= 0)
    counts = np.zeros((len(shown), len(shown)))
    np.add.at(counts, (place[truth[inside]], place[predicted[inside]]), 1)

    names = distinct_words([votes.column.classes[code] for code in shown])
    cut = f" It shows the {len(shown)} most confused of {count:,} classes." if len(shown) < count else ""
    return Matrix(
        title=f"Confusions of {model} on {label}",
        caption=f"Queries by true and predicted class; the diagonal is right.{cut}",
        method={**method, "k": votes.k},
        section="Confusions",
        rows=names,
        columns=names,
        values=counts.tolist(),
        row_title="true",
        column_title="predicted",
        value_title="queries",
        value_range=(0, max(counts.max(), 1)),
    )


def _intervals(name: str, votes: dict[str, Votes]) -> str:
    grouped = next(iter(votes.values())).groups is not None
    return f"95% {name}" + (", at the groups' effective sample size" if grouped else "")
