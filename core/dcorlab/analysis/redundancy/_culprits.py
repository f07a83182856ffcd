"""Which columns copy another, and which pairs depend on each other most."""

from dataclasses import dataclass

import torch
from scipy.stats import chi2, rankdata
from torch import Tensor

from dcorlab.analysis.uncertain import Uncertain
from dcorlab.stats import estimate_correlation
from dcorlab.stats._ridge import standardized

COPY, NEAR_COPY, DEPENDENT, CHANCE = "copy", "near copy", "dependent", "could be chance"
SHOWN_PAIRS = 20

_COPIED_ABOVE, _NEARLY_ABOVE = 1 - 1e-7, 0.99
_WAVES = 4
_SCREENED_VALUES = 2**21  # rows times columns
_COLUMNS_AT_ONCE = 256


@dataclass(frozen=True)
class Pair:
    first: int
    second: int
    dcor_sq: Uncertain
    pearson: float
    relation: str


def find_copies(correlations: Tensor) -> dict[int, int]:
    """For each column that is an earlier one shifted, scaled or negated: the first such column."""
    same = (correlations.abs() > _COPIED_ABOVE).tril_(-1)
    return {int(copy): int(same[copy].nonzero()[0]) for copy in same.any(dim=1).nonzero().flatten()}


def strongest_pairs(
    z: Tensor, correlations: Tensor, copies: dict[int, int], groups: Tensor | None, seed: int
) -> list[Pair]:
    """Every copy with its original, and then the other pairs with the highest R². No column is constant."""
    exact = Uncertain(1.0, 1.0, 1.0)
    pairs = [
        Pair(first, copy, exact, correlations[first, copy].item(), COPY) for copy, first in copies.items()
    ]
    distinct = torch.tensor([column for column in range(z.shape[1]) if column not in copies])
    count = len(distinct) * (len(distinct) - 1) // 2
    if not count:
        return pairs

    candidates = _highest(correlations.cpu()[distinct][:, distinct].abs_(), min(count, SHOWN_PAIRS // 2))
    candidates |= _highest(_screen(z[:, distinct].cpu(), seed), min(count, SHOWN_PAIRS))
    # The chi-square test of independence, corrected for the choice among all pairs.
    units = len(z) if groups is None else int(groups.max()) + 1
    by_chance = (chi2.isf(0.05 / count, 1) - 1) / units
    others = []
    for first, second in distinct[torch.tensor(sorted(candidates))].tolist():
        found = Uncertain.of(estimate_correlation(z[:, first], z[:, second], groups=groups))
        r = correlations[first, second].item()
        relation = CHANCE if found.value <= by_chance else NEAR_COPY if abs(r) > _NEARLY_ABOVE else DEPENDENT
        others.append(Pair(first, second, found, r, relation))
    return pairs + sorted(others, key=lambda pair: -pair.dcor_sq.value)[:SHOWN_PAIRS]


def _screen(z: Tensor, seed: int) -> Tensor:
    """[d, d]: nearly the R² of each two columns' ranks, from matrix products.

    Distances between uniform ranks u expand into the waves cos(πku), with weights 1/k².
    """
    d = z.shape[1]
    rows = torch.randperm(len(z), generator=torch.Generator().manual_seed(seed))[
        : max(256, _SCREENED_VALUES // d)
    ]
    ranks = torch.from_numpy((rankdata(z[rows], axis=0) - 0.5) / len(rows)).float()
    orders = torch.arange(1, _WAVES + 1)
    waves = standardized((torch.pi * ranks[:, :, None] * orders).cos()) / orders
    sizes = torch.einsum("ndk,ndl->dkl", waves, waves).square().sum(dim=(1, 2)).sqrt().clamp(min=1e-30)
    scores = waves.new_zeros(d, d)
    for start in range(0, d, _COLUMNS_AT_ONCE):
        block = slice(start, start + _COLUMNS_AT_ONCE)
        products = waves[:, block].flatten(1).T @ waves[:, start:].flatten(1)
        scores[block, start:] = products.square_().view(-1, _WAVES, d - start, _WAVES).sum(dim=(1, 3))
    return scores.div_(sizes).div_(sizes[:, None])


def _highest(scores: Tensor, count: int) -> set[tuple[int, int]]:
    """The places of the highest entries above the diagonal."""
    places = scores.add_(1).triu_(1).flatten().topk(count).indices
    return {divmod(place, len(scores)) for place in places.tolist()}
