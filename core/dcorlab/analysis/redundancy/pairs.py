"""Which columns copy another, and which pairs depend on each other most."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor

from dcorlab.base.progress import Progress, steps
from dcorlab.results import Measurement
from dcorlab.stats import chi_square_test, estimate_correlation, standardized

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
    dcor_sq: Measurement
    pearson: float
    relation: str


def copied_pairs(correlations: Tensor) -> list[Pair]:
    """Each column that is an earlier one shifted, scaled or negated, with the first such column."""
    is_copy, firsts = (correlations.abs() > _COPIED_ABOVE).tril_(-1).max(dim=1)
    places = [(int(firsts[copy]), copy) for copy in is_copy.nonzero().flatten().tolist()]
    return [Pair(*pair, Measurement(1.0, 1.0, 1.0), correlations[pair].item(), COPY) for pair in places]


def strongest_pairs(
    z: Tensor,
    columns: list[int],
    correlations: Tensor,
    codes: np.ndarray,
    block: int | None,
    seed: int,
    progress: Progress,
) -> list[Pair]:
    """The pairs of `columns` with the highest dCor², strongest first. `codes` are the rows' groups."""
    if not (count := len(columns) * (len(columns) - 1) // 2):
        return []
    screening, measuring = steps(progress, [len(columns), 1000])
    random = torch.Generator().manual_seed(seed)
    screened = torch.randperm(len(z), generator=random)[: max(256, _SCREENED_VALUES // len(columns))]
    candidates = _highest(correlations[columns][:, columns].abs_(), min(count, SHOWN_PAIRS // 2))
    candidates |= _highest(_screen(z[screened][:, columns].cpu(), screening), min(count, SHOWN_PAIRS))
    pairs = []
    for done, places in enumerate(sorted(candidates), start=1):
        first, second = (columns[place] for place in places)
        estimate = estimate_correlation(z[:, first], z[:, second], groups=codes, block=block)
        r = correlations[first, second].item()
        is_chance = chi_square_test(estimate).p_value > 0.05 / count  # corrected for the choice among all
        relation = CHANCE if is_chance else NEAR_COPY if abs(r) > _NEARLY_ABOVE else DEPENDENT
        pairs.append(Pair(first, second, Measurement.of(estimate), r, relation))
        measuring(done / len(candidates))
    return sorted(pairs, key=lambda pair: -pair.dcor_sq.value)[:SHOWN_PAIRS]


def _screen(z: Tensor, progress: Progress) -> Tensor:
    """[d, d]: nearly the dCor² of each two columns' ranks, from matrix products.

    Distances between uniform ranks u expand into the waves cos(πku), with weights 1/k².
    """
    d = z.shape[1]
    ranks = torch.from_numpy((rankdata(z.numpy(), axis=0) - 0.5) / len(z)).float()
    orders = torch.arange(1, _WAVES + 1)
    waves = standardized((torch.pi * ranks[:, :, None] * orders).cos()) / orders
    sizes = torch.einsum("ndk,ndl->dkl", waves, waves).square().sum(dim=(1, 2)).sqrt().clamp(min=1e-30)
    scores = waves.new_zeros(d, d)
    for start in range(0, d, _COLUMNS_AT_ONCE):
        block = slice(start, start + _COLUMNS_AT_ONCE)
        products = waves[:, block].flatten(1).T @ waves[:, start:].flatten(1)
        scores[block, start:] = products.square_().view(-1, _WAVES, d - start, _WAVES).sum(dim=(1, 3))
        progress(1 - (1 - start / d) ** 2)
    return scores.div_(sizes).div_(sizes[:, None])


def _highest(scores: Tensor, count: int) -> set[tuple[int, int]]:
    """The places of the highest entries above the diagonal."""
    places = scores.add_(1).triu_(1).flatten().topk(count).indices
    return {divmod(place, len(scores)) for place in places.tolist()}
