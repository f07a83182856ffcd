"""The data behind a neighbour gallery."""

from collections.abc import Mapping

import numpy as np
import torch

from dcorlab.analysis.neighbors.search import TEMPERATURE, nearest_others, vote, voter_count
from dcorlab.analysis.previews import excerpt
from dcorlab.data.samples import Samples
from dcorlab.data.splits import draw
from dcorlab.features.sources import Array, loaded
from dcorlab.models.class_names import distinct_words
from dcorlab.results import ModelNeighbors, NeighborIndex, Neighbors

_INDEX = "neighbors.json"
# Samples times models. An index this large takes about 5 MB.
_MAX_ROWS = 30_000
_SHOWN = 8


def neighbor_gallery(
    embeddings: Mapping[str, Array],
    samples: Samples,
    is_query: np.ndarray,
    is_voter: np.ndarray,
    *,
    dataset: str | None = None,
    k: int = 20,
    temperature: float = TEMPERATURE,
    seed: int = 0,
) -> tuple[Neighbors, dict[str, bytes]]:
    """The result, and its index for `Report.files`. Every sample's neighbours are found among the voters."""
    limit = min(_MAX_ROWS // len(embeddings), 10_000)
    ids, labels, kept = samples.ids, samples.labels, draw(samples.strata(), limit, seed)
    everyone, groups = np.arange(len(kept)), None if samples.groups is None else samples.groups[kept]
    queries, bank = np.flatnonzero(is_query[kept]), np.flatnonzero(is_voter[kept])
    if not len(queries) or not voter_count(everyone, bank, groups):
        queries = bank = everyone
    kept_labels = {name: column.codes[kept] for name, column in labels.items()}

    models = {}
    for name, embedding in embeddings.items():
        values = loaded(embedding, kept)
        similarities, rows = nearest_others(values, everyone, bank, max(k, _SHOWN), groups)
        predictions = {column: np.full(len(kept), -1) for column in labels}
        for column, column_codes in kept_labels.items():
            voters = bank[column_codes[bank] >= 0]
            # Apart, since a voter has fewer others to ask than the k that the queries are scored with.
            for asking in (queries, np.setdiff1d(everyone, queries)):
                if len(voters) == len(bank) and rows.shape[1] >= k:
                    scores, found = similarities[asking, :k], rows[asking, :k]
                elif voter_count(asking, voters, groups):
                    scores, found = nearest_others(values, asking, voters, k, groups)
                else:
                    continue
                votes = torch.from_numpy(column_codes)[found]
                predictions[column][asking] = vote(scores, votes, len(labels[column].classes), temperature)
        models[name] = ModelNeighbors(
            neighbors=rows[:, :_SHOWN].tolist(),
            similarities=similarities[:, :_SHOWN].numpy().round(4).tolist(),
            predictions={column: votes.tolist() for column, votes in predictions.items()},
        )

    index = NeighborIndex(
        ids=[ids[row] for row in kept],
        texts=None if samples.texts is None else [excerpt(samples.text(row)) for row in kept],
        queries=queries.tolist(),
        classes={name: distinct_words(column.classes) for name, column in labels.items()},
        class_keys={name: list(column.classes) for name, column in labels.items()},
        labels={name: column_codes.tolist() for name, column_codes in kept_labels.items()},
        models=models,
    )
    caption = "Each model's nearest samples to a query, by cosine similarity. "
    caption += "No sample is its own neighbour." if groups is None else "None is from the query's own group."
    if len(kept) < len(ids):
        caption += f" The gallery searches a class-balanced {len(kept):,} of the {len(ids):,} samples."
    gallery = Neighbors(
        title="Nearest neighbours",
        caption=caption,
        method={"similarity": "cosine", "k": k, "queries": len(queries), "searched": len(bank)},
        dataset=dataset,
        modality=next(iter(samples.modalities), "image"),
        index=_INDEX,
    )
    return gallery, {_INDEX: index.model_dump_json().encode()}
