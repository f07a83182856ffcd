"""Rows that are copies or near copies of other rows, which every statistic would read as dependence.

A row is repeated if its few nearest rows are far nearer than the next one: more so than chance allows in
as many dimensions as the data have there, and than the rounding of discrete values explains.
"""

import math
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from dcorlab.base.errors import InputError
from dcorlab.stats._samples import Labels, Sample, standardize

_FEWEST_ROWS = 12
_WIDTH = 128  # wider samples are projected
_QUERIES, _FIRST_QUERIES = 2048, 192
_LARGEST_CLUMP = 32
_NEARER = 0.55
_ENTRIES_AT_ONCE = 2**21
_SHARE_TO_WARN = 0.005


class RepeatedRowsWarning(UserWarning):
    """Rows are repeated or nearly so, and no `groups` were given."""


@torch.no_grad()
def repeated_rows(*samples: Sample) -> int:
    """How many rows have a copy, or nearly one, among the other rows. It takes time linear in n.

    Ties of labels and discrete values do not count, nor do a few large clusters. The sample with the most
    distinct rows decides. Beyond 2,048 rows, near copies are estimated from that many.

    Args:
        samples: Each [n] or [n, ...], with paired rows.

    >>> x = torch.randn(100, 32, generator=torch.Generator().manual_seed(0))
    >>> repeated_rows(x), repeated_rows(torch.cat([x, x[:10] + 0.01]))
    (0, 20)
    """
    if not samples:
        raise InputError("repeated_rows needs at least one sample.")
    named = {f"samples[{index}]": sample for index, sample in enumerate(samples)}
    return _count(standardize(named, min_rows=1).points, _QUERIES)


def warn_of_repeats(points: Sequence[Tensor], groups: Labels) -> None:
    """For a public function under `torch.no_grad` to call."""
    n = len(points[0])
    if groups is not None or not _count(points, _FIRST_QUERIES):
        return
    if (count := _count(points, _QUERIES)) >= _SHARE_TO_WARN * n:
        warnings.warn(
            f"{'About ' if n > _QUERIES else ''}{count} of the {n} samples are repeated or nearly so, which "
            "reads as dependence and makes intervals too narrow. Pass groups= with one label for the samples "
            "of each source, or groups=range(n) if they really are independent.",
            RepeatedRowsWarning,
            stacklevel=4,
        )


def _count(points: Sequence[Tensor], queries: int) -> int:
    n = len(points[0])
    if n < _FEWEST_ROWS:
        return 0
    largest = min(_LARGEST_CLUMP, max(2, math.isqrt(n // 4)))  # more rows than this are a cluster
    random = torch.Generator().manual_seed(0)
    witness, copies = _most_distinct(points, random)
    if witness.shape[1] == 1:
        return _copies_in_a_column(witness[:, 0], largest) if (copies > 1).sum() > n / 2 else 0
    with torch.autocast(witness.device.type, enabled=False):
        step, space = _step(witness), _projected(witness, random)
        # Exact copies are known, so sampling them apart from the rest keeps their count exact.
        strata = [rows for rows in ((copies > 1).nonzero()[:, 0], (copies == 1).nonzero()[:, 0]) if len(rows)]
        chosen = [rows[torch.randperm(len(rows), generator=random)[:queries]] for rows in strata]
        distances = _nearest_distances(space, torch.cat(chosen), min(n - 1, max(16, 3 * largest)))
    some = space[:: max(1, n // _QUERIES)]
    typical = float((some - some[torch.randperm(len(some), generator=random)]).norm(dim=1).median())
    found = _is_repeated(distances.clamp(min=step), largest, n, space.shape[1], max(typical, step))
    is_copy = ((copies > 1) & (copies <= largest))[torch.cat(chosen)]
    if 2 * (found & is_copy).sum() > is_copy.sum():  # then the other exact copies are no accident either
        found |= is_copy
    shares = [part.double().mean().item() for part in found.split([len(rows) for rows in chosen])]
    return round(sum(share * len(rows) for share, rows in zip(shares, strata, strict=True)))


def _most_distinct(points: Sequence[Tensor], random: torch.Generator) -> tuple[Tensor, Tensor]:
    """The sample with the most distinct rows, the widest of them, and how often each of its rows occurs."""
    n, best = len(points[0]), (0, points[0], points[0])
    for sample in sorted(points, key=lambda sample: -sample.shape[1]):
        mixture = torch.rand(sample.shape[1], generator=random, dtype=torch.float64).to(sample.device)
        parts = sample.split(max(1, _ENTRIES_AT_ONCE // sample.shape[1]))
        keys = torch.cat([(part * mixture).sum(dim=1) for part in parts])
        _, which, counts = keys.unique(return_inverse=True, return_counts=True)
        if len(counts) > best[0]:
            best = len(counts), sample, counts[which]
        if len(counts) == n:
            break
    return best[1:]


def _copies_in_a_column(values: Tensor, largest: int) -> int:
    """On a line only exact copies stand out, and only if most values have one and they lie on no grid."""
    distinct, counts = values.double().unique(return_counts=True)
    if counts.median() < 2 or counts.median() > largest:
        return 0
    gaps = distinct.diff().sort().values
    rounding = 4 * torch.finfo(values.dtype).eps
    on_a_grid = (gaps.diff() <= rounding).double().mean() > 0.25
    return 0 if on_a_grid else int(counts[counts > 1].sum())


def _step(points: Tensor) -> float:
    """The finest spacing of values in the coarser columns: rows closer than this may be equal by rounding."""
    gaps = points[:_QUERIES, :: max(1, points.shape[1] // 16)].sort(dim=0).values.diff(dim=0)
    finest = gaps.masked_fill_(gaps == 0, torch.inf).amin(dim=0)
    if finest.isinf().all():
        return float(points.abs().max().clamp(min=1e-7))
    return max(1e-7, float(finest[finest.isfinite()].median()))


def _projected(points: Tensor, random: torch.Generator) -> Tensor:
    if points.shape[1] <= _WIDTH:
        return points.double()
    directions = torch.randn(points.shape[1], _WIDTH, generator=random) / math.sqrt(_WIDTH)
    return (points @ directions.to(points)).double()


def _nearest_distances(points: Tensor, queries: Tensor, count: int) -> Tensor:
    """[queries, count], nearest first, without the query itself."""
    norms = points.square().sum(dim=1)
    found = [
        torch.addmm(norms, points[rows], points.T, alpha=-2).topk(count + 1, largest=False).values
        + norms[rows, None]
        for rows in queries.split(max(16, _ENTRIES_AT_ONCE // len(points)))
    ]
    return torch.cat(found)[:, 1:].clamp(min=0).sqrt()


def _is_repeated(distances: Tensor, largest: int, n: int, width: int, typical: float) -> Tensor:
    # In D dimensions twice as many rows lie 2^(1/D) times as far away, and the chance that a neighbour is
    # r times as near as the next is at most r^D.
    dimensions = math.log(2) / (distances[:, -1] / distances[:, distances.shape[1] // 2]).log()
    dimensions = dimensions.minimum(dimensions.median()).clamp(max=width)
    ratios = distances[:, :-1] / distances[:, 1:]
    chances = ratios ** dimensions[:, None]
    # Two outliers are not copies for lying in one direction.
    ratios = ratios.maximum(distances[:, :-1] / typical)

    def clumped(ratio: float, chance: float, most: int = largest) -> Tensor:
        return ((ratios < ratio) & (chances < chance))[:, : most - 1].any(dim=1)

    likely = clumped(_NEARER, 0.01 / n)
    # Among clusters of many sizes, the small ones are clusters too: only pairs inside one count.
    if (ratios[:, largest - 1 :] < _NEARER).any(dim=1).sum() > likely.sum():
        return clumped(_NEARER, (0.01 / n) ** 2, most=2) & (distances[:, 1] < typical / 4)
    # Where repeats are plainly common, less evidence will do for each. Where they are rare, allow for
    # data whose dimension varies from place to place.
    return clumped(0.75, 0.01) if likely.double().mean() > 0.25 else clumped(_NEARER, (0.01 / n) ** 2)
