"""Linear measures of how redundant an embedding is. Inputs are float64 [n, d]."""

import math
from collections.abc import Callable

import torch
from scipy.special import stdtrit
from torch import Tensor

from dcorlab.stats import Interval

DEAD_BELOW = 1e-6
_GROUPS = 10


def live_dimensions(z: Tensor) -> Tensor:
    """[d] bool: whether a dimension's standard deviation is over a millionth of the largest."""
    deviations = (z - z[0]).std(dim=0)
    return deviations > DEAD_BELOW * deviations.max()


def standardized(z: Tensor) -> Tensor:
    """Zero mean and unit variance in each dimension; a constant one becomes all zero."""
    moved = z - z[0]  # exact for a constant
    centred = moved - moved.mean(dim=0)
    deviations = centred.square().mean(dim=0).sqrt()
    return centred / torch.where(deviations > 0, deviations, 1)


def pearson(z: Tensor) -> Tensor:
    scores = standardized(z)
    return (scores.T @ scores / len(z)).clamp(-1, 1)


def pearson_interval(z: Tensor) -> Interval:
    """95% intervals on Fisher's scale, with the delta method's variance, which does not assume normality."""
    n, scores, r = len(z), standardized(z), pearson(z)
    fourth = scores.pow(4).mean(dim=0)
    two_two, three_one = scores.square().T @ scores.square() / n, scores.pow(3).T @ scores / n
    # The mean square of the influence function xy − r (x² + y²) / 2.
    influence = two_two - r * (three_one + three_one.T) + r**2 * (fourth[:, None] + fourth + 2 * two_two) / 4
    inside = r.clamp(-1 + 1e-7, 1 - 1e-7)
    reach = stdtrit(n - 3, 0.975) * (influence.clamp(min=0) / (n - 3)).sqrt() / (1 - inside**2)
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


def with_interval(statistic: Callable[[Tensor], float], z: Tensor, seed: int) -> tuple[float, float, float]:
    """A statistic and its 95% interval, from leaving out each of ten random groups of rows in turn."""
    count = min(_GROUPS, len(z))
    groups = (torch.randperm(len(z), generator=torch.Generator().manual_seed(seed)) % count).to(z.device)
    left_out = torch.tensor([statistic(z[groups != group]) for group in range(count)], dtype=torch.float64)
    reach = float(stdtrit(count - 1, 0.975)) * math.sqrt((count - 1) * left_out.var(correction=0).item())
    value = statistic(z)
    return value, value - reach, value + reach


def shuffle_each_dimension(z: Tensor, seed: int) -> Tensor:
    """The same values in every dimension, with no dependence left between them."""
    order = torch.rand(z.shape, generator=torch.Generator().manual_seed(seed)).argsort(dim=0)
    return z.gather(0, order.to(z.device))
