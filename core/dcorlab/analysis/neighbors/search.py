"""Exact cosine nearest neighbours in bounded memory, and the weighted kNN classifier."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dcorlab.base.errors import InputError
from dcorlab.base.progress import Progress
from dcorlab.features.sources import Array, Rows, loaded
from dcorlab.stats import float32_products_are_rounded

TEMPERATURE = 0.07
MAX_K = 500

_EXACT_ROWS = 20_000
_FEWEST_QUERIES = 2000
_TILE_QUERIES = 1024
_TILE_BANK = 8192
_RUN = 32  # scores that are screened by their maximum
_SPARE_CANDIDATES = 8
_RERANK_VALUES = 2**20


@torch.no_grad()
def nearest(
    queries: Any,
    bank: Any,
    k: int,
    exclude: Any = None,
    bank_groups: Any = None,
    progress: Progress | None = None,
) -> tuple[Tensor, Tensor]:
    """The float64 cosine similarities and the rows of each query's `k` nearest in `bank`, nearest first.

    `exclude[i]` is a row that query i may not find, usually itself, or -1; with `bank_groups`, the
    code of each row's group, it is a whole group. Both results are [queries, k], on the queries' device.
    Candidates are found in float32 and ranked in float64. Where rounding could have hidden a neighbour,
    as it does inside tight clusters, the query is searched again in float64.
    """
    queries, bank = _rows(queries, "queries"), bank if isinstance(bank, Rows) else _rows(bank, "bank")
    if queries.shape[1] != bank.shape[1]:
        raise InputError(f"queries have {queries.shape[1]} dimensions, but bank has {bank.shape[1]}.")
    device = queries.device
    exclude = torch.as_tensor([-1] * len(queries) if exclude is None else exclude, device=device)
    groups = None if bank_groups is None else torch.as_tensor(bank_groups, device=device)
    barred = _barred(exclude, groups)
    available = len(bank) - int(barred.max())
    if not 1 <= k <= available:
        raise InputError(f"k must be between 1 and the {available} rows that can be neighbours, not {k}.")

    with torch.autocast(device.type, enabled=False):
        count = min(k + _SPARE_CANDIDATES, available)
        rough, candidates = _search(_unit(queries, torch.float32), bank, count, exclude, groups, progress)
        candidates = candidates.sort(dim=1).values  # so that equal similarities come in row order
        similarities, order = cosines(queries, bank, candidates).sort(dim=1, descending=True, stable=True)
        similarities, rows = similarities[:, :k], candidates.gather(1, order[:, :k])
        if count < len(bank) - barred.min():
            close = (similarities[:, -1] - rough[:, -1] <= _rounding_bound(queries)).nonzero().flatten()
            if len(close):
                similarities[close], rows[close] = _search(
                    _unit(queries[close]), bank, k, exclude[close], groups
                )
    return similarities, rows


def nearest_others(
    values: Array,
    queries: np.ndarray,
    bank: np.ndarray,
    k: int,
    groups: np.ndarray | None = None,
    progress: Progress | None = None,
    vectors: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """For the rows `queries` of `values`, up to k nearest among the rows `bank`, on the CPU.

    A query finds neither itself nor a row of its own group. `vectors` stand in for the queries' own.
    """
    k = min(k, voter_count(queries, bank, groups))
    vectors = loaded(values, queries) if vectors is None else vectors
    searched = values.select(bank) if isinstance(values, Rows) else Rows("bank", values, bank)
    if groups is None:
        place_in_bank = np.full(len(values), -1)
        place_in_bank[bank] = np.arange(len(bank))
        similarities, found = nearest(vectors, searched, k, place_in_bank[queries], None, progress)
    else:
        similarities, found = nearest(vectors, searched, k, groups[queries], groups[bank], progress)
    return similarities.cpu(), torch.from_numpy(bank)[found.cpu()]


def some_queries(rows: np.ndarray, bank: int, seed: int) -> np.ndarray:
    """As many of `rows` as cost what an exact search of 20,000 does, but at least 2,000."""
    count = max(_FEWEST_QUERIES, _EXACT_ROWS**2 // bank)
    return rows if len(rows) <= count else np.sort(np.random.default_rng(seed).permutation(rows)[:count])


def search_cost(n: int) -> float:
    """Rough seconds for the queries that `some_queries` keeps of n rows."""
    return 1e-8 * n * min(n, max(_FEWEST_QUERIES, _EXACT_ROWS**2 // n))


def cosines(queries: Tensor, bank: Array, rows: Tensor) -> Tensor:
    """In float64, of each query with its own `rows` of the bank."""
    exact = torch.empty_like(rows, dtype=torch.float64, device=queries.device)
    step = max(1, _RERANK_VALUES // (rows.shape[1] * bank.shape[1]))
    for start in range(0, len(queries), step):
        part = slice(start, start + step)
        found = loaded(bank, rows[part].cpu().numpy().ravel()).to(queries.device, torch.float64)
        found = found.view(*rows[part].shape, -1)
        products = (found @ _unit(queries[part])[:, :, None]).squeeze(2)
        exact[part] = products / torch.linalg.vector_norm(found, dim=2).clamp(min=1e-300)
    return exact


def voter_count(queries: np.ndarray, bank: np.ndarray, groups: np.ndarray | None) -> int:
    """How many rows of `bank` each of the queries can find, at least."""
    if not len(queries) or not len(bank):
        return 0
    own, others = (torch.from_numpy(rows if groups is None else groups[rows]) for rows in (queries, bank))
    return len(bank) - int(_barred(own, others).max())


def _barred(exclude: Tensor, groups: Tensor | None) -> Tensor:
    """How many rows each query may not find."""
    if groups is None:
        return (exclude >= 0).long()
    return groups.bincount(minlength=int(exclude.max()) + 1)[exclude.clamp(min=0)] * (exclude >= 0)


def _rows(values: Any, argument: str) -> Tensor:
    tensor = torch.as_tensor(values)
    if tensor.ndim == 0 or tensor.numel() == 0:
        raise InputError(f"{argument} is empty.")
    if not torch.stack(torch.aminmax(tensor)).isfinite().all():
        raise InputError(f"{argument} holds NaN or infinite values.")
    return tensor.reshape(len(tensor), -1)


def _unit(rows: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
    pieces = (piece.to(torch.float64, copy=True) for piece in rows.split(max(1, 2**17 // rows.shape[1])))
    return torch.cat(
        [
            each.div_(torch.linalg.vector_norm(each, dim=1, keepdim=True).clamp(min=1e-300)).to(dtype)
            for each in pieces
        ]
    )


def _rounding_bound(rows: Tensor) -> float:
    """The most that a float32 product of two unit vectors can be off."""
    reduced = float32_products_are_rounded(rows.device)
    return (rows.shape[1] + 2) * 2.0**-24 + (2.0**-7 if reduced else 0.0)


def _search(
    queries: Tensor,
    bank: Array,
    k: int,
    exclude: Tensor,
    groups: Tensor | None,
    progress: Progress | None = None,
) -> tuple[Tensor, Tensor]:
    """For unit `queries`, in their type. The bank is read once, a tile at a time."""
    best = queries.new_full((len(queries), k), -torch.inf)
    rows = torch.zeros_like(best, dtype=torch.int64)
    width = max(1, min(_TILE_BANK, 2**24 // bank.shape[1]))
    height = min(_TILE_QUERIES, width)
    buffer = best.new_empty(min(height, len(queries)) * min(width, len(bank)))
    for offset in range(0, len(bank), width):
        tile = _unit(loaded(bank, slice(offset, offset + width)).to(queries.device), queries.dtype)
        for start in range(0, len(queries), height):
            part = slice(start, start + height)
            scores = buffer[: len(queries[part]) * len(tile)].view(-1, len(tile))
            torch.mm(queries[part], tile.T, out=scores)
            if groups is None:
                barred = (exclude[part] - offset)[:, None]
                column = barred.clamp(0, len(tile) - 1)
                scores.scatter_(1, column, scores.gather(1, column).masked_fill(barred == column, -torch.inf))
            else:
                scores.masked_fill_(exclude[part, None] == groups[offset : offset + width], -torch.inf)
            top, columns = _largest(scores, min(k, len(tile)))
            best[part], kept = torch.cat([best[part], top], dim=1).topk(k, dim=1)
            rows[part] = torch.cat([rows[part], columns + offset], dim=1).gather(1, kept)
        if progress:
            progress((offset + len(tile)) / len(bank))
    return best, rows


def _largest(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """A faster `topk`: the k largest lie in the k runs with the largest maxima."""
    runs = scores.shape[1] // _RUN
    if scores.shape[1] % _RUN or runs < 2 * k:
        return scores.topk(k, dim=1, sorted=False)
    chosen = scores.view(-1, _RUN, runs).amax(dim=1).topk(k, dim=1, sorted=False).indices
    columns = (chosen[:, None, :] + runs * torch.arange(_RUN, device=scores.device)[:, None]).flatten(1)
    top, places = scores.gather(1, columns).topk(k, dim=1, sorted=False)
    return top, columns.gather(1, places)


def vote(
    similarities: Tensor, neighbor_labels: Tensor, classes: int, temperature: float = TEMPERATURE
) -> Tensor:
    """The class with the largest sum of exp(similarity / temperature) among each row's neighbours.

    Neighbours labelled -1 do not vote; a row with no other gets -1.
    """
    predictions = []
    step = max(1, 2**24 // max(classes, 1))
    for scores, labels in zip(similarities.split(step), neighbor_labels.split(step), strict=True):
        weights = ((scores - scores[:, :1]) / temperature).exp() * (labels >= 0)
        totals = weights.new_zeros(len(weights), classes).scatter_add_(1, labels.clamp(min=0), weights)
        predictions.append(totals.argmax(dim=1).where((labels >= 0).any(dim=1), -1))
    return torch.cat(predictions)


def knn_predict(
    queries: Any, bank: Any, bank_labels: Any, k: int = 20, temperature: float = TEMPERATURE
) -> Tensor:
    """Each query's class by the vote of up to `k` nearest labelled rows of `bank`."""
    bank = torch.as_tensor(bank)
    labels = torch.as_tensor(bank_labels, device=bank.device).long()
    if len(labels) != len(bank):
        raise InputError(f"bank has {len(bank)} rows, but bank_labels has {len(labels)}.")
    if not (labelled := labels >= 0).all():
        bank, labels = bank[labelled], labels[labelled]
    similarities, rows = nearest(torch.as_tensor(queries, device=bank.device), bank, min(k, len(bank)))
    return vote(similarities, labels[rows], int(labels.max()) + 1, temperature)
