"""Which samples a model finds similar: kNN accuracy, confusions, and a gallery of neighbours."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dcorlab.analysis.arguments import (
    Arguments,
    Features,
    as_flags,
    as_groups,
    as_texts,
    check_fields,
    model_names,
)
from dcorlab.analysis.neighbors._accuracy import (
    accuracy_table,
    confusion_matrix,
    difference_table,
    take_votes,
)
from dcorlab.analysis.neighbors.gallery import neighbor_gallery
from dcorlab.analysis.neighbors.search import knn_accuracy, knn_predict, nearest
from dcorlab.base.errors import InputError
from dcorlab.base.progress import Progress, progress_bar
from dcorlab.data.labels.classes import SPLIT_SEED, seeded_split
from dcorlab.data.samples import LabelColumn
from dcorlab.results import Cell, Report, Result
from dcorlab.specs.neighbors import NeighborsSpec

__all__ = ["find_neighbors", "knn_accuracy", "knn_predict", "nearest", "neighbor_gallery"]


def find_neighbors(
    features: Features,
    labels: Any = None,
    *,
    groups: Any = None,
    names: Sequence[str] | str | None = None,
    held_out: Any = None,
    trained_on: Any = None,
    ids: Any = None,
    texts: Any = None,
    progress: Progress | None = None,
    **fields: Any,
) -> Report:
    """Find each sample's nearest neighbours by cosine similarity, and score their vote on the labels.

    Args:
        features: An [n, ...] array, tensor or frame, or a mapping of layers or models to those. Each entry
            of a mapping is scored, and their accuracies are compared.
        labels: [n] classes, or a mapping or frame of such columns. Integers are classes; None and NaN are
            unlabelled. Without labels there is only the gallery.
        groups: [n] values that are equal for samples that are not independent. A group stays on one side
            of the split, and never votes on its own members.
        names: The model's name, or one for each entry of the mapping.
        held_out: [n] booleans that mark the queries. By default a seeded fifth of each class.
        trained_on: [n] booleans that mark what a model was trained on. Those samples vote but are not scored.
        ids: [n] names of the samples, for the gallery. By default their row numbers.
        texts: [n] sentences to show there.
        progress: Called with the share that is done, in place of a progress bar.
        **fields: Those of a `neighbors` job: `k`, `other_k`, `temperature`, `queries`, `samples`, `seed`.

    Returns:
        The report of a `neighbors` job. `summary["knn"][model][label]` is an accuracy, and
        `files["neighbors.json"]` holds every sample's neighbours.

    >>> points = [[1, 0], [9, 1], [8, 0], [0, 1], [1, 9], [0, 7]]
    >>> find_neighbors(points, [0, 0, 0, 1, 1, 1], k=2, queries="all").summary["knn"]
    {'model': {'label': 1.0}}
    """
    spec = check_fields(NeighborsSpec, fields)
    entries = _entries(features, names)
    everything = Arguments.read(list(entries.values()), list(entries), labels=labels, groups=groups)
    n = len(everything)
    if spec.label:
        everything.column(spec.label)  # refuses an unknown one
    given = everything.sample(spec.samples, spec.seed, spec.label)
    if given.groups is not None and not given.groups.any():
        raise InputError("All samples are in one group, so none has a neighbour outside its own.")
    split = _split(everything, held_out, groups)[given.rows] if spec.queries == "held_out" else None
    if split is not None and held_out is None and groups is None and spec.seed == SPLIT_SEED:
        split = seeded_split(len(given), given.labels)  # that seed draws the held-out samples first
    seen = np.zeros(n, dtype=bool) if trained_on is None else as_flags(trained_on, "trained_on", n)
    is_query, is_voter = _roles(given, split)
    is_query = _unseen(given, is_query, seen[given.rows])

    embeddings, votes = given.embeddings(), {}
    with progress_bar("Searching for neighbours", progress) as advance:
        for done, (name, column) in enumerate(given.labels.items(), start=1):
            if _classes_are_groups(column, given.groups):
                given.warnings.append(
                    f"Each class of {name!r} lies in one group, and a group never votes on its own members, "
                    "so its accuracy is not measured."
                )
            elif found := take_votes(spec, embeddings, column, is_query, is_voter, given.groups):
                votes[name] = found
            else:
                given.warnings.append(f"Too few samples have a {name!r} to measure its accuracy.")
            advance(done / (len(given.labels) + 1))
        gallery, files = neighbor_gallery(
            embeddings,
            np.array(as_texts(range(n) if ids is None else ids, "ids", n), dtype=object)[given.rows].tolist(),
            given.labels,
            is_query,
            is_voter,
            groups=given.groups,
            texts=None
            if texts is None
            else np.array(as_texts(texts, "texts", n), dtype=object)[given.rows].tolist(),
            k=spec.k,
            temperature=spec.temperature,
            seed=spec.seed,
        )

    others = "all the others" if given.groups is None else "all the other groups"
    method: dict[str, Cell] = {
        "similarity": "cosine",
        "weights": f"exp(similarity / {spec.temperature})",
        "queries": f"each sample, by {others}" if is_voter.all() else "held-out, by the training samples",
        "n": len(given),
        "pooling": spec.pooling,
    }
    results: dict[str, Result] = {}
    if votes:
        results["accuracy"] = accuracy_table(votes, method)
        gallery.section = "Gallery"
    if votes and len(embeddings) > 1:
        results["differences"] = difference_table(votes, method)
    results["neighbors"] = gallery
    for name, found in votes.items():
        for model in embeddings:
            results[f"confusion/{name}/{model}"] = confusion_matrix(found, name, model, method)
    knn = {
        model: {name: found.correct(model).double().mean().item() for name, found in votes.items()}
        for model in embeddings
    }
    summary = {"knn": knn, "k": spec.k, "n": len(given)}
    return given.finish(Report(results=results, summary=summary, files=files))


def _entries(features: Features, names: Sequence[str] | str | None) -> dict[str, Features]:
    """What is scored, by the name that it is shown under."""
    if not isinstance(features, Mapping) or not features:
        return {model_names(names, 1)[0]: features}
    if names is None:
        return {str(name): values for name, values in features.items()}
    if len(features) > 1 and (isinstance(names, str) or len(names) == 1):
        return {f"{model_names(names, 1)[0]}: {layer}": values for layer, values in features.items()}
    return dict(zip(model_names(names, len(features)), features.values(), strict=True))


def _split(everything: Arguments, held_out: Any, groups: Any) -> np.ndarray:
    """Which samples are held out, by a job's rules. No group is on both sides."""
    n = len(everything)
    codes = np.arange(n) if groups is None else as_groups(groups, n, sort=True)
    assert codes is not None
    if held_out is not None:
        held_out = as_flags(held_out, "held_out", n)
        shared = held_out & np.isin(codes, codes[~held_out])
        usable = 2 * shared.sum() <= held_out.sum()
        if shared.any():
            remedy = "Those groups are not scored." if usable else "A seeded fifth of the groups is used."
            everything.warnings.append(f"'held_out' puts some groups on both sides. {remedy}")
        if usable:
            return held_out & ~shared
    firsts = np.unique(codes, return_index=True)[1]
    labels = {name: column.select(firsts) for name, column in everything.labels.items()}
    return seeded_split(len(firsts), labels)[codes]


def _classes_are_groups(column: LabelColumn, groups: np.ndarray | None) -> bool:
    if groups is None or not (labelled := column.codes >= 0).any():
        return False
    classes = column.codes[labelled]
    return np.unique([classes, groups[labelled]], axis=1).shape[1] == len(np.unique(classes))


def _roles(given: Arguments, held_out: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Which samples are queries, and which vote."""
    if held_out is not None and 0 < held_out.sum() < len(held_out) - 1:
        return held_out, ~held_out
    if held_out is not None:
        given.warnings.append(
            "The sample has no usable split, so each sample is classified by all the others."
        )
    return np.ones(len(given), dtype=bool), np.ones(len(given), dtype=bool)


def _unseen(given: Arguments, is_query: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The queries that no model was trained on, if there are any."""
    if given.groups is not None:
        seen = np.isin(given.groups, given.groups[seen])
    if not (is_query & ~seen).any():
        given.warnings.append(
            "A model was trained on every query, so its accuracy is too high. Score it on other samples."
        )
        return is_query
    if dropped := int((is_query & seen).sum()):
        given.warnings.append(f"A model was trained on {dropped:,} of the queries, so they are not scored.")
    return is_query & ~seen
