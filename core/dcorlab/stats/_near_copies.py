"""Distinct rows that are nearly copies of each other.

A row has near copies if its few nearest rows are far nearer than the next one: more so than chance allows
in as many dimensions as the data have there. Of many rows, only some probes are judged so. They give the
distance within which rows are copies, and random trees find the rows that lie within it.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from dcorlab.base.progress import Progress, progress_bar, steps
from dcorlab.stats._groups import slices

NEARER = 0.55  # than the next row
_FAR_NEARER = 0.1
_LARGEST_CLUMP = 32
_PROBED_PAIRS, _FEWEST_PROBES = 2**22, 96
_ENTRIES_AT_ONCE = 2**21
_LEAF = 64  # to twice as many rows
_SCREENING_TREES, _MOST_TREES = 2, 24


def near_copies(points: Tensor, step: float, classes: list[np.ndarray]) -> np.ndarray:
    """A number for each row, shared by near copies. Distances below `step` may be due to rounding."""
    n, random = len(points), np.random.default_rng(0)
    probe_count = max(_FEWEST_PROBES, _PROBED_PAIRS // n)
    with progress_bar("Copies") as advance:
        screening, linking = steps(advance, [1, 1])
        probes, weights = torch.arange(n), torch.ones(n)
        if probe_count < n:
            probes, weights = _likeliest(points, probe_count, random, screening)
        distances, neighbors = nearest_distances(
            points, probes, min(n - 1, max(16, 3 * _largest_tight_clump(n)))
        )
        distances = distances.clamp(min=step)
        allowed = ~_whole_classes(probes, neighbors, classes)
        sizes = _copies_of_each(distances, weights, allowed, points, step)
        linked = torch.arange(neighbors.shape[1]) < sizes[:, None]
        codes = _joined(np.arange(n), probes[:, None].expand_as(neighbors)[linked], neighbors[linked])
        if probe_count < n and (radius := _radius(distances, sizes, weights)):
            return _joined_within(radius, codes, points, random, linking)
    return codes


def nearest_distances(points: Tensor, queries: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Distances and rows [queries, count], nearest first, without the query itself."""
    asked = points[queries].double()
    found = []
    for rows in slices(len(points), max(2048, _ENTRIES_AT_ONCE // len(queries))):
        part = points[rows].double()
        squares = torch.addmm(part.square().sum(dim=1), asked, part.T, alpha=-2)
        inside = ((queries >= rows.start) & (queries < rows.stop)).nonzero().flatten()
        squares[inside, queries[inside] - rows.start] = torch.inf
        values, places = squares.topk(min(count, len(part)), largest=False, sorted=False)
        found.append((values, places + rows.start))
    values, places = (torch.cat(parts, dim=1) for parts in zip(*found, strict=True))
    values, kept = values.topk(count, largest=False)
    return (values + asked.square().sum(dim=1, keepdim=True)).clamp(min=0).sqrt(), places.gather(1, kept)


def dimensions(distances: Tensor, width: int) -> Tensor:
    """Around each query. In D dimensions, twice as many rows lie 2^(1/D) times as far away."""
    found = math.log(2) / (distances[:, -1] / distances[:, distances.shape[1] // 2]).log()
    return found.minimum(found.median()).clamp(max=width)


def _largest_clump(n: int) -> int:
    """More rows than this are a cluster."""
    return min(_LARGEST_CLUMP, max(2, math.isqrt(n // 4)))


def _largest_tight_clump(n: int) -> int:
    """The same for rows that are far nearer each other than the next row, if there is room for many such."""
    return max(_largest_clump(n), min(10, n // 20), min(_LARGEST_CLUMP, n // 40))


def _copies_of_each(
    distances: Tensor, weights: Tensor, allowed: Tensor, points: Tensor, step: float
) -> Tensor:
    """How many of each probe's nearest rows are its copies."""
    n, some = len(points), points[:: max(1, len(points) // 2048)]
    others = some[torch.randperm(len(some), generator=torch.Generator().manual_seed(0))]
    typical = max(float((some - others).norm(dim=1).median()), step)
    # Two outliers are not copies for lying in one direction.
    ratios = distances[:, :-1] / distances[:, 1:].clamp(max=typical)
    # The chance that a neighbour is r times as near as the next is at most r^D.
    chances = ratios ** dimensions(distances, points.shape[1])[:, None]
    counts = torch.arange(1, distances.shape[1])
    is_tight = (counts < _largest_tight_clump(n)) & (ratios < _FAR_NEARER)
    is_small = (counts < _largest_clump(n)) | is_tight

    def gaps(ratio: float, chance: float) -> Tensor:
        return (ratios < ratio) & (chances < chance) & is_small & allowed[:, :-1]

    def share(found: Tensor) -> float:
        return float(weights[found.any(dim=1)].sum() / weights.sum())

    likely, certain = gaps(NEARER, 0.01 / n), gaps(NEARER, (0.01 / n) ** 2)
    # Among clusters of many sizes, the small ones are clusters too: only pairs inside one count.
    if share((ratios < NEARER) & ~is_small) > share(likely):
        return (certain[:, 0] & (distances[:, 1] < typical / 4)).long()
    # Data whose dimension varies from place to place have likely gaps by chance, but no certain ones.
    sizes = ((likely if share(certain) > share(likely) / 4 else certain) * counts).amax(dim=1)
    if share(likely) <= 0.25:
        return sizes
    # Where copies are plainly common, less evidence will do for a row's first gap.
    common = gaps(0.75, 0.01)
    return sizes.maximum(counts[common.int().argmax(dim=1)] * common.any(dim=1))


def _whole_classes(probes: Tensor, neighbors: Tensor, classes: list[np.ndarray]) -> Tensor:
    """Whether a probe and its first 1, 2, ... neighbours are of one class, and nearly all of it."""
    found = torch.zeros_like(neighbors, dtype=torch.bool)
    for column in map(torch.from_numpy, classes):
        alike = (column[neighbors] == column[probes, None]).cummin(dim=1).values
        found |= alike & (
            torch.arange(neighbors.shape[1]) + 2 > 0.75 * column.bincount()[column[probes, None]]
        )
    return found


def _likeliest(
    points: Tensor, count: int, random: np.random.Generator, advance: Progress
) -> tuple[Tensor, Tensor]:
    """Probes, thickest among the rows that have the nearest neighbours; and how many rows each stands for."""
    n = len(points)
    nearest = torch.full((n,), torch.inf, dtype=torch.float64)
    for tree in range(_SCREENING_TREES):
        for rows, squares in _leaves(points, random):
            nearest[rows] = nearest[rows].minimum(squares.amin(dim=2))
        advance((tree + 1) / _SCREENING_TREES)
    ranks = torch.from_numpy(np.unique(np.geomspace(1, n, count).round().astype(np.int64)))
    return nearest.argsort()[ranks - 1], ranks.diff(prepend=ranks.new_zeros(1)).double()


def _radius(distances: Tensor, sizes: Tensor, weights: Tensor) -> float:
    """Between the distances to copies and to other rows, or 0 if no distance tells the probes apart."""
    order = distances[:, 0].argsort()
    distances, sizes = distances[order], sizes[order]
    agreement, last = torch.where(sizes > 0, weights[order], -weights[order]).cumsum(dim=0).max(dim=0)
    if agreement <= 0:
        return 0
    (rows,) = sizes[: last + 1].nonzero(as_tuple=True)
    inner, outer = distances[rows, sizes[rows] - 1].quantile(0.9), distances[rows, sizes[rows]].quantile(0.1)
    between = float((inner * outer).sqrt())
    return min(between, 0.99 * float(distances[last + 1, 0])) if last + 1 < len(sizes) else between


def _joined_within(
    radius: float, codes: np.ndarray, points: Tensor, random: np.random.Generator, advance: Progress
) -> np.ndarray:
    """A tree misses the copies that it cuts apart, so more are grown until two find next to nothing."""
    n, joined, counts = len(points), codes, [len(points)]
    for tree in range(_MOST_TREES):
        links = []
        for rows, squares in _leaves(points, random):
            leaf, first, second = (squares < radius**2).nonzero(as_tuple=True)
            links.append(torch.stack([rows[leaf, first], rows[leaf, second]])[:, first < second])
        joined = _joined(joined, *torch.cat(links, dim=1))
        counts.append(int(joined.max()) + 1)
        advance(1 - 0.7 ** (tree + 1))
        if tree >= 2 and counts[-3] - counts[-1] <= 1e-4 * (n - counts[-1]):
            break
    # Rows in a dense region chain together, and are no copies.
    return np.where(np.bincount(joined)[joined] <= 4 * _LARGEST_CLUMP, joined, n + codes)


def _leaves(points: Tensor, random: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
    """Of a tree of random cuts at medians: rows [leaves, size], and their squared distances within each leaf.

    The few rows that do not fill a leaf are left to other trees.
    """
    n, width = points.shape
    levels = int(math.log2(n / _LEAF))
    size = n >> levels
    order = random.permutation(n)[: size << levels]
    for level in range(levels):
        along = (points @ torch.from_numpy(random.normal(size=width)).to(points.dtype)).numpy()
        order = order.reshape(1 << level, -1)
        order = np.take_along_axis(order, along[order].argpartition(order.shape[1] // 2, axis=1), axis=1)
    for rows in torch.from_numpy(order.reshape(-1, size)).split(_ENTRIES_AT_ONCE // 8 // size**2):
        members = points[rows].double()
        norms = members.square().sum(dim=2)
        squares = torch.baddbmm(norms[:, None], members, members.mT, alpha=-2).add_(norms[:, :, None])
        squares.diagonal(dim1=1, dim2=2).fill_(torch.inf)
        yield rows, squares


def _joined(codes: np.ndarray, first: Tensor, second: Tensor) -> np.ndarray:
    """`codes`, with those of each linked pair of rows made one."""
    if not len(first):
        return codes
    from scipy.sparse import coo_array, csgraph  # slow to import

    ends = codes[first.numpy()], codes[second.numpy()]
    links = coo_array((np.ones(len(first), bool), ends), shape=(codes.max() + 1,) * 2)
    return csgraph.connected_components(links, directed=False)[1][codes].astype(np.int64)
