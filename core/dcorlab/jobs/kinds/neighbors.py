"""The `neighbors` job: weighted kNN accuracy, confusions, and a gallery of each model's neighbours."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dcorlab.analysis.neighbors import vote
from dcorlab.analysis.uncertain import INTERVAL_COLUMNS, Uncertain
from dcorlab.data.samples import LabelColumn
from dcorlab.jobs.context import JobContext
from dcorlab.jobs.inputs import open_inputs
from dcorlab.jobs.neighbor_index import neighbor_gallery, search
from dcorlab.models.class_names import in_words
from dcorlab.results import Bars, Cell, Matrix, Outcome, Result, Table
from dcorlab.specs.neighbors import NeighborsSpec

_MAX_CONFUSED_CLASSES = 100


@dataclass(frozen=True)
class _Votes:
    """One label column's queries, and what each model predicts for them at each k."""

    column: LabelColumn
    truth: Tensor
    predictions: dict[str, dict[int, Tensor]]
    k: int  # the headline's, cut to the samples that can vote

    def correct(self, model: str, k: int | None = None) -> Tensor:
        return self.predictions[model][k or self.k] == self.truth


def run(spec: NeighborsSpec, context: JobContext) -> Outcome:
    inputs = open_inputs(spec, context, spec.label)
    embeddings = {
        model.name: inputs.embedding(model, spec.pooling, progress)
        for model, progress in inputs.each_model(0.02, 0.85)
    }
    held_out = inputs.held_out if spec.queries == "held_out" else None
    if held_out is not None and not 0 < held_out.sum() < len(held_out) - 1:
        context.warnings.append(
            "The sample has no usable split, so each sample is classified by all the others."
        )
        held_out = None

    context.stage("Searching", 0.85, 1.0)
    votes = {}
    for name, column in inputs.labels.items():
        if found := _votes(spec, context, embeddings, column, held_out):
            votes[name] = found
        else:
            context.warnings.append(f"Too few samples have a {name!r} to measure its accuracy.")
    method: dict[str, Cell] = {
        "similarity": "cosine",
        "weights": f"exp(similarity / {spec.temperature})",
        "queries": "each sample, by all the others"
        if held_out is None
        else "held-out, by the training samples",
        "n": len(inputs),
        "pooling": spec.pooling,
    }

    results: dict[str, Result] = {}
    if votes:
        results["accuracy"] = _accuracy(votes, method)
    if votes and len(embeddings) > 1:
        results["differences"] = _differences(votes, method)
    gallery = neighbor_gallery(
        context,
        spec.dataset,
        inputs.ids,
        inputs.labels,
        held_out,
        embeddings,
        k=spec.k,
        temperature=spec.temperature,
        seed=spec.seed,
    )
    results["neighbors"] = gallery.model_copy(update={"section": "Gallery" if votes else ""})
    for name, found in votes.items():
        for model in embeddings:
            results[f"confusion/{name}/{model}"] = _confusion(found, name, model, method)

    knn = {
        model: {name: found.correct(model).double().mean().item() for name, found in votes.items()}
        for model in embeddings
    }
    summary: dict[str, Any] = {"knn": knn, "k": spec.k, "n": len(inputs)}
    return Outcome(results=results, summary=summary)


def _votes(
    spec: NeighborsSpec,
    context: JobContext,
    embeddings: dict[str, Tensor],
    column: LabelColumn,
    held_out: np.ndarray | None,
) -> _Votes | None:
    labelled = column.codes >= 0
    queries = np.flatnonzero(labelled if held_out is None else labelled & held_out)
    bank = np.flatnonzero(labelled if held_out is None else labelled & ~held_out)
    voters = len(bank) - (held_out is None)
    if voters < 1 or not len(queries):
        return None
    ks = sorted({min(k, voters) for k in (spec.k, *spec.other_k)})
    codes = torch.from_numpy(column.codes)
    predictions = {}
    for model, values in embeddings.items():
        similarities, rows = search(values.to(context.device), queries, bank, ks[-1])
        predictions[model] = {
            k: vote(similarities[:, :k], codes[rows[:, :k]], len(column.classes), spec.temperature)
            for k in ks
        }
    return _Votes(column, codes[queries], predictions, min(spec.k, voters))


def _accuracy(votes: dict[str, _Votes], method: dict[str, Cell]) -> Table:
    rows: list[list[Cell]] = []
    for name, found in votes.items():
        commonest = torch.bincount(found.truth).max().item() / len(found.truth)
        for model, by_k in found.predictions.items():
            for k in by_k:
                accuracy = Uncertain.share(found.correct(model, k))
                rows.append([model, name, k, *accuracy.cells, commonest, len(found.truth)])
    return Table(
        title="kNN accuracy",
        caption="The share of queries whose neighbours vote for the right class. "
        "The baseline always answers the commonest class.",
        method={**method, "intervals": "95% Wilson"},
        columns=["model", "label", "k", "accuracy", "low", "high", "baseline", "queries"],
        rows=rows,
        bars=Bars(label="k", value="accuracy", low="low", high="high", group="model")
        if len(votes) == 1
        else None,
    )


def _differences(votes: dict[str, _Votes], method: dict[str, Cell]) -> Table:
    rows: list[list[Cell]] = []
    for name, found in votes.items():
        for first, second in combinations(found.predictions, 2):
            gap = Uncertain.paired_shares(found.correct(first), found.correct(second))
            rows.append([first, second, name, found.k, *gap.cells, gap.sign != 0])
    return Table(
        title="Paired differences in accuracy",
        caption="X's accuracy minus Y's, on the same queries. Each interval holds for its own row alone.",
        method={**method, "intervals": "95% Agresti–Min"},
        columns=["X", "Y", "label", "k", *INTERVAL_COLUMNS, "clear"],
        rows=rows,
    )


def _confusion(votes: _Votes, label: str, model: str, method: dict[str, Cell]) -> Matrix:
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

    names = [votes.column.classes[code] for code in shown]
    if len(set(words := [in_words(name) for name in names])) == len(names):
        names = words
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
