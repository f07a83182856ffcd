"""Tables and words for the kNN votes."""

from itertools import combinations

import numpy as np

from dcorlab.analysis.neighbors.votes import LabelVotes, Votes
from dcorlab.models.class_names import distinct_words
from dcorlab.results import Bars, Cell, Matrix, Neighbors, Report, Result, Table, Text

_MAX_CONFUSED_CLASSES = 100
_LABELS_IN_VERDICT = 4


def neighbors_report(votes: Votes, gallery: Neighbors, files: dict[str, bytes], pooling: str) -> Report:
    others = "all the other groups" if votes.is_grouped else "all the others"
    method: dict[str, Cell] = {
        "similarity": "cosine",
        "weights": f"exp(similarity / {votes.temperature})",
        "queries": f"each sample, by {others}"
        if votes.is_voter.all()
        else "held-out, by the training samples",
        "n": len(votes.is_query),
        "pooling": pooling,
    }
    facts = {f"not scored: {name}": reason for name, reason in votes.unscored.items()}
    if votes.trained_on:
        facts["not scored"] = f"{votes.trained_on:,} queries that a model was trained on"
    if not (exact := bool(votes.is_query.sum() == votes.candidates)):
        facts["queries"] = f"a random {votes.is_query.sum():,} of {votes.candidates:,}; 'exact' scores all"
        method["sampled queries"] = int(votes.is_query.sum())

    verdict = _verdict(votes)
    results: dict[str, Result] = {"verdict": Text(title="Verdict", text=verdict)}
    if votes.by_label:
        results["accuracy"] = _accuracies(votes, method)
        gallery.section = "Gallery"
    if votes.by_label and len(votes.models) > 1:
        results["differences"] = _differences(votes, method)
    results["neighbors"] = gallery
    for name, found in votes.by_label.items():
        for model in votes.models:
            results[f"confusion/{name}/{model}"] = _confusions(found, name, model, method)
    knn = {
        model: {name: found.accuracy(model).value for name, found in votes.by_label.items()}
        for model in votes.models
    }
    summary = {"knn": knn, "k": votes.k, "n": len(votes.is_query), "exact": exact, "verdict": verdict}
    report = Report(results=results, summary=summary, files=files)
    report.describe("kNN vote", facts)
    return report


def _verdict(votes: Votes) -> str:
    sentences = []
    for name, found in list(votes.by_label.items())[:_LABELS_IN_VERDICT]:
        best, *rest = sorted(votes.models, key=lambda model: -found.accuracy(model).value)
        label = "label" if name == "label" else repr(name)
        sentences.append(
            f"The {found.k} nearest neighbours in {best} give the right {label} for "
            f"{found.accuracy(best).percent} of the samples; guessing gives {found.baseline:.1%}."
        )
        if rest:
            lead = found.difference(best, rest[0])
            standing = "is behind by" if lead.sign else "is not clearly behind: the gap is"
            sentences[-1] += f" The next best, {rest[0]}, {standing} {lead.points}."
    sentences += [f"The accuracy on {name!r} is not measured: {why}." for name, why in votes.unscored.items()]
    return "\n".join(sentences) or "There are no labels to score. The gallery shows each sample's neighbours."


def _accuracies(votes: Votes, method: dict[str, Cell]) -> Table:
    return Table(
        title="kNN accuracy",
        caption="The share of queries whose k nearest neighbours vote for the right class. "
        "The baseline always answers the commonest class.",
        method={**method, "intervals": _intervals("Wilson", votes)},
        columns=["model", "label", "k", "accuracy", "baseline", "queries"],
        rows=[
            [model, name, k, found.accuracy(model, k), found.baseline, len(found.truth)]
            for name, found in votes.by_label.items()
            for model, by_k in found.predictions.items()
            for k in by_k
        ],
        bars=Bars(label="k", value="accuracy", group="model") if len(votes.by_label) == 1 else None,
    )


def _differences(votes: Votes, method: dict[str, Cell]) -> Table:
    return Table(
        title="Paired differences in accuracy",
        caption="The first model's accuracy minus the second's, on the same queries. It is clear if "
        "its interval leaves out 0. Each interval holds for its own row alone.",
        method={**method, "intervals": _intervals("Agresti–Min", votes)},
        columns=["first", "second", "label", "k", "value", "clear"],
        rows=[
            [*pair, name, found.k, found.difference(*pair), found.difference(*pair).sign != 0]
            for name, found in votes.by_label.items()
            for pair in combinations(votes.models, 2)
        ],
    )


def _confusions(votes: LabelVotes, label: str, model: str, method: dict[str, Cell]) -> Matrix:
    truth, predicted = votes.truth.numpy(), votes.predictions[model][votes.k].numpy()
    count = len(votes.column.classes)
    wrong = truth != predicted
    mistakes = np.bincount(np.r_[truth[wrong], predicted[wrong]], minlength=count)
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:_MAX_CONFUSED_CLASSES])
    counts = (truth == shown[:, None]).astype(float) @ (predicted[:, None] == shown)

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


def _intervals(name: str, votes: Votes) -> str:
    return f"95% {name}" + ", at the groups' effective sample size" * votes.is_grouped
