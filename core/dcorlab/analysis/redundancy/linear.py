"""Linear measures of how redundant an embedding is. Inputs are float64 [n, d]."""

import math
from collections.abc import Callable

import torch
from scipy.special import stdtrit
from torch import Tensor

from dcorlab.stats import Interval
from dcorlab.stats._ridge import standardized

DEAD_BELOW = 1e-6
_PARTS, _CLUSTERS = 10, 40


def live_dimensions(z: Tensor) -> Tensor:
    """[d] bool: whether a dimension's standard deviation is over a millionth of the largest."""
    deviations = (z - z[0]).std(dim=0)
    return deviations > DEAD_BELOW * deviations.max()


def pearson(z: Tensor) -> Tensor:
    scores = standardized(z)
    return (scores.T @ scores / len(z)).clamp(-1, 1)


def pearson_interval(z: Tensor, groups: Tensor | None = None) -> Interval:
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
        parts = random_parts(n, groups, _CLUSTERS, seed=0).to(z.device)
        count, squares = int(parts.max()) + 1, torch.zeros_like(r)
        for part in range(count):
            products = scores[parts == part].T @ scores[parts == part] * count / n
            squares += (products - r * (products.diagonal()[:, None] + products.diagonal()) / 2) ** 2 / count
        freedom = count - 1
    inside = r.clamp(-1 + 1e-7, 1 - 1e-7)
    reach = stdtrit(freedom, 0.975) * (squares.clamp(min=0) / freedom).sqrt() / (1 - inside**2)
    return Interval((inside.atanh() - reach).tanh().minimum(r), (inside.atanh() + reach).tanh().maximum(r))


def mean_absolute_pearson(z: Tensor) -> float:
    """Over all pairs of different dimensions."""
    d = z.shape[1]
    return pearson(z).abs_().fill_diagonal_(0).sum().item() / (d * (d - 1))


def effective_rank(z: Tensor) -> float:
    """The exponential of the entropy of the centred embedding's singular values (Roy and Vetterli 2007)."""
    moved = z - z[0]
    centred = moved - moved.mean(dim=0)
    squares = torch.linalg.eigvalsh(centred.T @ centred if len(z) > z.shape[1] else centred @ centred.T)
    singular = squares[squares > 1e-13 * squares[-1]].sqrt()
    return torch.special.entr(singular / singular.sum()).sum().exp().item() if len(singular) else 0.0


def random_parts(n: int, groups: Tensor | None, count: int, seed: int) -> Tensor:
    """[n]: which of at most `count` parts each row falls in. A group stays together."""
    codes = torch.arange(n) if groups is None else groups
    return (torch.randperm(int(codes.max()) + 1, generator=torch.Generator().manual_seed(seed)) % count)[
        codes
    ]


def with_interval(
    statistic: Callable[[Tensor], float], z: Tensor, seed: int, groups: Tensor | None = None
) -> tuple[float, float, float]:
    """A statistic and its 95% interval, from leaving out each of ten random parts of the rows in turn."""
    parts = random_parts(len(z), groups, _PARTS, seed).to(z.device)
    count = int(parts.max()) + 1
    left_out = torch.tensor([statistic(z[parts != part]) for part in range(count)], dtype=torch.float64)
    reach = float(stdtrit(count - 1, 0.975)) * math.sqrt((count - 1) * left_out.var(correction=0).item())
    value = statistic(z)
    return value, value - reach, value + reach


def shuffle_each_dimension(z: Tensor, seed: int, groups: Tensor | None = None) -> Tensor:
    """The same values in every dimension, with no dependence between them. Groups of one size swap whole."""
    random, shuffled = torch.Generator().manual_seed(seed), torch.empty_like(z)
    codes = torch.arange(len(z)) if groups is None else groups
    by_group = codes.argsort(stable=True)
    sizes = codes.bincount()[codes[by_group]]
    for size in sizes.unique().tolist():
        rows = by_group[sizes == size].view(-1, size)
        order = torch.rand(len(rows), 1, z.shape[1], generator=random).argsort(dim=0)
        shuffled[rows] = z[rows].gather(0, order.expand(-1, size, -1).to(z.device))
    return shuffled
