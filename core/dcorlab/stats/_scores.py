"""Means of per-sample scores, with intervals that allow for groups of samples that are alike."""

from typing import NamedTuple

import torch
from scipy.special import ndtri, stdtrit
from torch import Tensor


class Score(NamedTuple):
    """An accuracy or a share of variance explained, or a difference of two, with its interval."""

    value: float
    low: float
    high: float


def share_of(hits: Tensor, groups: Tensor | None = None) -> Score:
    """The share of true values, with Wilson's interval for as many samples as the groups are worth."""
    (totals, sizes), n = _totals(groups, hits, torch.ones_like(hits)), len(hits)
    share, count = totals.sum().item() / n, float(len(sizes))
    if (variance := (totals - share * sizes).square().sum().item() / n**2) > 0:
        count = min(share * (1 - share) / variance, n)
    pull = _quantile(0.95, len(sizes), n) ** 2 / count
    reach = (pull * share * (1 - share) + pull**2 / 4) ** 0.5
    low, high = ((share + pull / 2 + side) / (1 + pull) for side in (-reach, reach))
    return Score(share, min(max(low, 0.0), share), max(min(high, 1.0), share))


def difference_of_shares(changes: Tensor, groups: Tensor | None = None, level: float = 0.95) -> Score:
    """The mean of paired differences of hits, with the interval of Agresti and Min (2005).

    That adds two imagined samples, of which half a one differs each way, so that no change is no certainty.
    """
    (totals, sizes), n = _totals(groups, changes, torch.ones_like(changes)), len(changes)
    size = n / len(sizes)
    centre = totals.sum().item() / (n + 2 * size)
    squares = (totals - centre * sizes).square().sum().item() + size**2 * (1 + 2 * centre**2)
    reach = _quantile(level, len(sizes), n) * squares**0.5 / (n + 2 * size)
    value = totals.sum().item() / n
    return Score(value, min(max(centre - reach, -1.0), value), max(min(centre + reach, 1.0), value))


def ratio_of_sums(above: Tensor, below: Tensor, groups: Tensor | None = None, level: float = 0.95) -> Score:
    """Σ above / Σ below, with the delta method's interval."""
    above, below = _totals(groups, above, below)
    total, count = max(below.sum().item(), 1e-300), len(below)
    value = above.sum().item() / total
    reach = (
        float(stdtrit(count - 1, (1 + level) / 2)) * count**0.5 * (above - value * below).std().item() / total
    )
    return Score(value, value - reach, value + reach)


def _totals(groups: Tensor | None, *columns: Tensor) -> list[Tensor]:
    values = [column.cpu().double() for column in columns]
    if groups is None:
        return values
    codes = torch.as_tensor(groups).cpu().unique(return_inverse=True)[1]
    return [codes.bincount(column) for column in values]


def _quantile(level: float, groups: int, rows: int) -> float:
    """Student's where the variance had to be estimated from the groups."""
    return float(ndtri((1 + level) / 2) if groups == rows else stdtrit(max(groups - 1, 1), (1 + level) / 2))
