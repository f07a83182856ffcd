"""Correlations and rank with their intervals, from an embedding that is read a few rows at a time."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor

from dcorlab.base.progress import Progress, steps
from dcorlab.data.splits import random_parts
from dcorlab.features.sources import Array, loaded
from dcorlab.results import Measurement
from dcorlab.stats import Interval, standardized
from dcorlab.stats.moments import Moments, effective_rank, pearson

_PARTS, _CLUSTERS = 10, 40
_VALUES_AT_ONCE = 2**23


@dataclass(frozen=True)
class LinearFigures:
    """Each beside what it is once every dimension has been shuffled on its own."""

    mean_abs_pearson: Measurement
    shuffled_pearson: float
    effective_rank: Measurement
    shuffled_rank: float


def moments_of(z: Array, rows: np.ndarray, progress: Progress) -> Moments:
    """Of some rows, measured from the first row of `z`."""
    parts = np.array_split(rows, math.ceil(len(rows) * z.shape[1] / _VALUES_AT_ONCE))
    return _summed(_read(z, parts, progress), loaded(z, slice(1))[0])


def linear_figures(
    z: Array, live: Tensor, whole: Moments, codes: np.ndarray, seed: int, progress: Progress
) -> LinearFigures:
    """Of the columns `live`, whose moments are `whole`. Intervals leave out a tenth of the groups in turn."""
    parts = random_parts(codes, _PARTS, seed)
    on_shuffled, *on_parts = steps(progress, [5] + [1] * (count := parts.max() + 1))
    # With fewer rows than columns, the rows themselves give the rank sooner.
    wide = loaded(z)[:, live] if len(z) <= len(live) else None

    def figures(moments: Moments, rows: Tensor | None) -> tuple[float, float]:
        return moments.mean_absolute_pearson(), moments.effective_rank() if rows is None else effective_rank(
            rows
        )

    shuffled = _shuffled(z, live, codes, seed, on_shuffled)
    rows = None if wide is None else torch.cat(list(shuffled))
    reference = figures(_summed(shuffled if rows is None else [rows], whole.origin), rows)
    left_out = []
    for part, advance in enumerate(on_parts):
        others = whole - moments_of(z, np.flatnonzero(parts == part), advance).select(live)
        left_out.append(figures(others, None if wide is None else wide[np.flatnonzero(parts != part)]))
    reaches = stdtrit(count - 1, 0.975) * np.sqrt((count - 1) * np.var(left_out, axis=0))
    ceilings = 1.0, float(min(len(z) - 1, len(live)))
    correlation, rank = (
        Measurement(value, max(value - reach, 0.0), max(min(value + reach, ceiling), value))
        for value, reach, ceiling in zip(figures(whole, wide), reaches.tolist(), ceilings, strict=True)
    )
    return LinearFigures(correlation, reference[0], rank, reference[1])


def pearson_interval(z: Tensor, groups: np.ndarray | None = None) -> Interval:
    """95% intervals on Fisher's scale, with the delta method's variance, which does not assume normality."""
    n, scores, r = len(z), standardized(z), pearson(z)
    if groups is None:  # the mean square of the influence function xy − r (x² + y²) / 2
        fourth = scores.pow(4).mean(dim=0)
        two_two, three_one = scores.square().T @ scores.square() / n, scores.pow(3).T @ scores / n
        squares = (
            two_two - r * (three_one + three_one.T) + r**2 * (fourth[:, None] + fourth + 2 * two_two) / 4
        )
        freedom = n - 3
    else:  # the same of its sums over clusters of whole groups
        parts = random_parts(groups, _CLUSTERS, seed=0)
        count, squares = int(parts.max()) + 1, torch.zeros_like(r)
        for part in range(count):
            cluster = scores[np.flatnonzero(parts == part)]
            products = cluster.T @ cluster * count / n
            squares += (products - r * (products.diagonal()[:, None] + products.diagonal()) / 2) ** 2 / count
        freedom = count - 1
    inside = r.clamp(-1 + 1e-7, 1 - 1e-7)
    reach = float(stdtrit(freedom, 0.975)) * (squares.clamp(min=0) / freedom).sqrt() / (1 - inside**2)
    return Interval((inside.atanh() - reach).tanh().minimum(r), (inside.atanh() + reach).tanh().maximum(r))


def shuffle_each_dimension(z: Tensor, codes: np.ndarray, random: np.random.Generator) -> Tensor:
    """The same values in every dimension, with no dependence between them. Groups of one size swap whole."""
    values = z.cpu().numpy()
    shuffled, by_group = np.empty_like(values), codes.argsort(kind="stable")
    sizes = np.bincount(codes)[codes[by_group]]
    for size in np.unique(sizes):
        rows = by_group[sizes == size].reshape(-1, size)
        order = random.permuted(np.tile(np.arange(len(rows)), (z.shape[1], 1)), axis=1)
        shuffled[rows] = np.take_along_axis(values[rows], order.T[:, None], axis=0)
    return torch.from_numpy(shuffled).to(z.device)


def _shuffled(z: Array, live: Tensor, codes: np.ndarray, seed: int, progress: Progress) -> Iterator[Tensor]:
    """Random parts of the rows, each shuffled on its own."""
    places = random_parts(codes, math.ceil(len(z) * z.shape[1] / _VALUES_AT_ONCE), seed)
    parts = np.split(places.argsort(kind="stable"), np.bincount(places).cumsum()[:-1])
    random = np.random.default_rng(seed)
    for rows, values in zip(parts, _read(z, parts, progress), strict=True):
        yield shuffle_each_dimension(values[:, live], codes[rows], random)


def _read(z: Array, parts: list[np.ndarray], progress: Progress) -> Iterator[Tensor]:
    for done, rows in enumerate(parts, start=1):
        yield loaded(z, rows)
        progress(done / len(parts))


def _summed(parts: Iterable[Tensor], origin: Tensor) -> Moments:
    return reduce(add, (Moments.of(part, origin) for part in parts))
