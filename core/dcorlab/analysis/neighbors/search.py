"""Exact cosine nearest neighbours in bounded memory, and the weighted kNN classifier."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dcorlab.base.errors import InputError
from dcorlab.stats._tiles import _float32_products_are_rounded

TEMPERATURE = 0.07

_TILE_QUERIES = 1024
_TILE_BANK = 16384
_SPARE_CANDIDATES = 8
_RERANK_VALUES = 2**20


@torch.no_grad()
def nearest(
    queries: Any, bank: Any, k: int, exclude: Any = None, bank_groups: Any = None
) -> tuple[Tensor, Tensor]:
    """The float64 cosine similarities and the rows of each query's `k` nearest in `bank`, nearest first.

    `exclude[i]` is a row that query i may not find, usually itself, or -1; with `bank_groups`, the
    code of each row's group, it is a whole group. Both results are [queries, k].
    Candidates are found in float32 and ranked in float64. Where rounding could have hidden a neighbour,
    as it does inside tight clusters, the query is searched again in float64.
    """
    queries, bank = _rows(queries, "queries"), _rows(bank, "bank")
    if queries.shape[1] != bank.shape[1]:
        raise InputError(f"queries have {queries.shape[1]} dimensions, but bank has {bank.shape[1]}.")
    queries = queries.to(bank.device)
    exclude = torch.full((len(queries),), -1) if exclude is None else torch.as_tensor(exclude)
    exclude = exclude.to(bank.device)
    groups = None if bank_groups is None else torch.as_tensor(bank_groups, device=bank.device)
    barred = _barred(exclude, groups)
    available = len(bank) - int(barred.max())
    if not 1 <= k <= available:
        raise InputError(f"k must be between 1 and the {available} rows that can be neighbours, not {k}.")

    with torch.autocast(bank.device.type, enabled=False):
        count = min(k + _SPARE_CANDIDATES, available)
        rough, candidates = _search(queries, bank, count, exclude, groups, torch.float32)
        similarities, rows = _rerank(queries, bank, candidates, k)
        if count < len(bank) - barred.min():
            doubtful = (similarities[:, -1] - rough[:, -1] <= _rounding_bound(bank)).nonzero().flatten()
            if len(doubtful):
                again = _search(queries[doubtful], bank, k, exclude[doubtful], groups, torch.float64)
                similarities[doubtful], rows[doubtful] = again
    return similarities, rows


def nearest_others(
    values: Tensor, queries: np.ndarray, bank: np.ndarray, k: int, groups: np.ndarray | None = None
) -> tuple[Tensor, Tensor]:
    """For the rows `queries` of `values`, up to k nearest among the rows `bank`, on the CPU.

    A query finds neither itself nor a row of its own group.
    """
    k = min(k, voter_count(queries, bank, groups))
    if groups is None:
        place_in_bank = np.full(len(values), -1)
        place_in_bank[bank] = np.arange(len(bank))
        similarities, found = nearest(values[queries], values[bank], k, place_in_bank[queries])
    else:
        similarities, found = nearest(values[queries], values[bank], k, groups[queries], groups[bank])
    return similarities.cpu(), torch.from_numpy(bank)[found.cpu()]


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
    exact = rows.to(torch.float64, copy=True)
    return exact.div_(torch.linalg.vector_norm(exact, dim=1, keepdim=True).clamp(min=1e-300)).to(dtype)


def _rounding_bound(bank: Tensor) -> float:
    """The most that a float32 product of two unit vectors can be off."""
    reduced = _float32_products_are_rounded(bank.device)
    return (bank.shape[1] + 2) * 2.0**-24 + (2.0**-7 if reduced else 0.0)


def _search(
    queries: Tensor, bank: Tensor, k: int, exclude: Tensor, groups: Tensor | None, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    best = torch.full((len(queries), k), -torch.inf, dtype=dtype, device=bank.device)
    rows = torch.zeros_like(best, dtype=torch.int64)
    width = max(1, min(_TILE_BANK, 2**24 // bank.shape[1]))
    height = min(_TILE_QUERIES, width)
    buffer = best.new_empty(min(height, len(queries)) * min(width, len(bank)))
    for offset in range(0, len(bank), width):
        tile = torch.cat([_unit(piece, dtype) for piece in bank[offset : offset + width].split(height)])
        for start in range(0, len(queries), height):
            part = slice(start, start + height)
            unit_queries = _unit(queries[part], dtype)
            scores = buffer[: len(unit_queries) * len(tile)].view(len(unit_queries), len(tile))
            torch.mm(unit_queries, tile.T, out=scores)
            if groups is None:
                barred = exclude[part] - offset
                inside = ((barred >= 0) & (barred < len(tile))).nonzero().flatten()
                scores[inside, barred[inside]] = -torch.inf
            else:
                scores.masked_fill_(exclude[part, None] == groups[offset : offset + width], -torch.inf)
            top, columns = scores.topk(min(k, len(tile)), dim=1, sorted=False)
            best[part], kept = torch.cat([best[part], top], dim=1).topk(k, dim=1)
            rows[part] = torch.cat([rows[part], columns + offset], dim=1).gather(1, kept)
    return best, rows


def _rerank(queries: Tensor, bank: Tensor, candidates: Tensor, k: int) -> tuple[Tensor, Tensor]:
    candidates = candidates.sort(dim=1).values  # so that equal similarities come in row order
    exact = torch.empty_like(candidates, dtype=torch.float64)
    step = max(1, _RERANK_VALUES // (candidates.shape[1] * bank.shape[1]))
    for start in range(0, len(queries), step):
        part = slice(start, start + step)
        found = bank[candidates[part]].double()
        products = (found @ _unit(queries[part])[:, :, None]).squeeze(2)
        exact[part] = products / torch.linalg.vector_norm(found, dim=2).clamp(min=1e-300)
    similarities, order = exact.sort(dim=1, descending=True, stable=True)
    return similarities[:, :k], candidates.gather(1, order[:, :k])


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
    similarities, rows = nearest(queries, bank, min(k, len(bank)))
    return vote(similarities, labels[rows], int(labels.max()) + 1, temperature)


def knn_accuracy(queries: Any, query_labels: Any, bank: Any, bank_labels: Any, k: int = 20) -> float:
    """The share of labelled queries that `knn_predict` gets right; NaN if either side has no labels."""
    truth = torch.as_tensor(query_labels).cpu()
    if not (truth >= 0).any() or not (torch.as_tensor(bank_labels) >= 0).any():
        return float("nan")
    predictions = knn_predict(queries, bank, bank_labels, k).cpu()
    return (predictions == truth)[truth >= 0].double().mean().item()
