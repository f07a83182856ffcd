"""Which samples a model finds similar: kNN accuracy, confusions, and a gallery of neighbours."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from dcorlab.analysis.costs import USUAL_WIDTH, copies_cost, reading_cost
from dcorlab.analysis.neighbors.gallery import neighbor_gallery
from dcorlab.analysis.neighbors.report import neighbors_report
from dcorlab.analysis.neighbors.search import MAX_K, TEMPERATURE, search_cost
from dcorlab.analysis.neighbors.votes import knn_votes
from dcorlab.analysis.paired import Features, Paired, groups_of, model_names
from dcorlab.base.errors import InputError, check_between, check_choice
from dcorlab.base.progress import Progress, progress_bar, reporting_to, steps
from dcorlab.features.sources import ModelFeatures
from dcorlab.models.modules import EMBEDDING
from dcorlab.results import Report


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
    k: int = 20,
    other_k: Sequence[int] = (1, 5, 50),
    temperature: float = TEMPERATURE,
    queries: Literal["held_out", "all"] = "held_out",
    label: str | None = None,
    pooling: str = "auto",
    samples: int | None = None,
    exact: bool = False,
    seed: int = 0,
    progress: Progress | None = None,
) -> Report:
    """Find each sample's nearest neighbours by cosine similarity, and score their vote on the labels.

    Args:
        features: An [n, ...] array, tensor or frame, or a mapping of layers or models to those. Each entry
            of a mapping is scored, and their accuracies are compared.
        labels: [n] classes, or a mapping or frame of such columns. Integers are classes; None and NaN are
            unlabelled. Without labels there is only the gallery.
        groups: [n] values that are equal for samples that are not independent. A group stays on one side
            of the split, and never votes on its own members. By default, copies are groups.
        names: The model's name, or one for each entry of the mapping.
        held_out: [n] booleans that mark the queries. By default a random 20% of each class.
        trained_on: [n] booleans that mark what a model was trained on. Those samples vote but are not scored.
        ids: [n] names of the samples, for the gallery. By default a frame's index, or the row numbers.
        texts: [n] sentences to show there.
        k: How many neighbours vote in the headline accuracy.
        other_k: Further values of k to report.
        temperature: A neighbour's vote weighs exp(cosine similarity / temperature).
        queries: `held_out` classifies the held-out samples by the others; `all` classifies each sample.
        label: The label column that `samples` are drawn evenly from.
        pooling: How a job's model turns its last feature map into a vector. Arrays are flattened, and
            refuse any other pooling.
        samples: Use at most this many. By default all.
        exact: Score every query. Otherwise, past 20,000 rows, a random sample of them is scored.
        seed: Of those two samples.
        progress: Called with the share that is done, in place of a progress bar.

    Returns:
        A report in which `summary["knn"][model][label]` is an accuracy, and `files["neighbors.json"]` holds
        every sample's neighbours.

    Examples:
        >>> points = [[1, 0], [9, 1], [8, 0], [0, 1], [1, 9], [0, 7]]
        >>> find_neighbors(points, [0, 0, 0, 1, 1, 1], k=2, queries="all").summary["knn"]
        {'model': {'label': 1.0}}
    """
    for name, value in (("k", k), *(("other_k", each) for each in other_k)):
        check_between(name, value, 1, MAX_K)
    check_between("temperature", temperature, 0.005, 1000)
    check_choice("queries", queries, ("held_out", "all"))
    paired = Paired.of(
        *_entries(features, names),
        labels=labels,
        groups=groups_of([features], groups),
        ids=ids,
        texts=texts,
        held_out=held_out,
        trained_on=trained_on,
    ).draw(samples, seed, label)
    if label is not None or (labels is not None and not paired.samples.labels):
        paired.samples.column(label)  # refuses a quantity

    with progress_bar("Finding neighbours", progress) as advance:
        costs = [*map(reading_cost, paired.models), copies_cost(paired, USUAL_WIDTH)]
        searching = search_cost(len(paired)) * len(paired.models)
        *reading, grouping, voting, showing = steps(advance, [*costs, searching, 0.3 + searching / 10])
        embeddings = {
            model.name: model.read_lazily([EMBEDDING], pooling, step)[EMBEDDING]
            for model, step in zip(paired.models, reading, strict=True)
        }
        with reporting_to(grouping):
            paired = paired.grouping_copies(*embeddings.values())
        if paired.samples.units == 1:
            raise InputError("All samples are in one group, so none has a neighbour outside its own.")
        votes = knn_votes(
            embeddings, paired.samples, k, other_k, temperature, queries == "all", exact, seed, voting
        )
        gallery, files = neighbor_gallery(
            embeddings,
            paired.samples,
            votes.is_query,
            votes.is_voter,
            k=k,
            temperature=temperature,
            seed=seed,
        )
        showing(1)
    return paired.describe(neighbors_report(votes, gallery, files, pooling), split=not votes.is_voter.all())


def _entries(
    features: Features, names: Sequence[str] | str | None
) -> tuple[list[Features], list[str] | None]:
    """What is scored, and the names that it is shown under."""
    if isinstance(features, list) and features and isinstance(features[0], ModelFeatures):
        return features, None
    if not isinstance(features, Mapping) or not features:
        return [features], model_names(names, 1)
    if names is None:
        names = [str(name) for name in features]
    elif len(features) > 1 and (isinstance(names, str) or len(names) == 1):
        names = [f"{model_names(names, 1)[0]}: {layer}" for layer in features]
    return list(features.values()), model_names(names, len(features))
