"""The data behind a neighbour gallery."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from dcorlab.analysis.neighbors import TEMPERATURE, nearest, vote
from dcorlab.data.samples import LabelColumn, balanced_order
from dcorlab.jobs.context import JobContext
from dcorlab.results import ModelNeighbors, NeighborIndex, Neighbors

# Samples times models. An index this large takes about 5 MB.
_MAX_ROWS = 30_000
_SHOWN = 8


def neighbor_gallery(
    context: JobContext,
    dataset: str | None,
    ids: Sequence[str],
    labels: Mapping[str, LabelColumn],
    held_out: np.ndarray | None,
    embeddings: Mapping[str, Tensor],
    *,
    k: int = 20,
    temperature: float = TEMPERATURE,
    seed: int = 0,
) -> Neighbors:
    """Write `neighbors.json`. Held-out samples query the others; with no split, each queries all the rest."""
    limit = min(_MAX_ROWS // len(embeddings), 10_000)
    codes = next(iter(labels.values())).codes if labels else np.zeros(len(ids), dtype=np.int64)
    kept = np.sort(balanced_order(codes, seed)[:limit])
    is_query = np.ones(len(kept), dtype=bool) if held_out is None else held_out[kept]
    bank = np.flatnonzero(~is_query)
    if len(bank) < 2 or not is_query.any():
        is_query, bank = np.ones(len(kept), dtype=bool), np.arange(len(kept))
    kept_labels = {name: column.codes[kept] for name, column in labels.items()}

    models = {}
    for name, embedding in embeddings.items():
        values = embedding[kept].to(context.device)
        similarities, rows = search(values, np.arange(len(kept)), bank, max(k, _SHOWN))
        predictions = {}
        for column, column_codes in kept_labels.items():
            voters = bank[column_codes[bank] >= 0]
            if len(voters) < 2:
                predictions[column] = [-1] * len(kept)
                continue
            scores, found = similarities, rows
            if len(voters) < len(bank):
                scores, found = search(values, np.arange(len(kept)), voters, k)
            votes = torch.from_numpy(column_codes)[found[:, :k]]
            predictions[column] = vote(
                scores[:, :k], votes, len(labels[column].classes), temperature
            ).tolist()
        models[name] = ModelNeighbors(
            neighbors=rows[:, :_SHOWN].tolist(),
            similarities=similarities[:, :_SHOWN].numpy().round(4).tolist(),
            predictions=predictions,
        )

    index = NeighborIndex(
        ids=[ids[row] for row in kept],
        queries=np.flatnonzero(is_query).tolist(),
        classes={name: list(column.classes) for name, column in labels.items()},
        labels={name: column_codes.tolist() for name, column_codes in kept_labels.items()},
        models=models,
    )
    context.artifact("neighbors.json").write_text(index.model_dump_json(), encoding="utf-8")
    caption = "Each model's nearest samples to a query, by cosine similarity. No sample is its own neighbour."
    if len(kept) < len(ids):
        caption += f" The gallery searches a class-balanced {len(kept):,} of the {len(ids):,} samples."
    return Neighbors(
        title="Nearest neighbours",
        caption=caption,
        method={"similarity": "cosine", "k": k, "queries": len(index.queries), "searched": len(bank)},
        dataset=dataset,
        index="neighbors.json",
    )


def search(values: Tensor, queries: np.ndarray, bank: np.ndarray, k: int) -> tuple[Tensor, Tensor]:
    """For the rows `queries` of `values`, up to k nearest other rows among `bank`, on the CPU."""
    place_in_bank = np.full(len(values), -1)
    place_in_bank[bank] = np.arange(len(bank))
    own = place_in_bank[queries]
    similarities, found = nearest(values[queries], values[bank], min(k, len(bank) - int(own.max() >= 0)), own)
    return similarities.cpu(), torch.from_numpy(bank)[found.cpu()]
