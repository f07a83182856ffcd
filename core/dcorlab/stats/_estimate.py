"""A statistic that carries its own uncertainty, and the intervals made from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from scipy.special import stdtrit
from torch import Tensor

from dcorlab.errors import InputError
from dcorlab.stats._correlation import partial_from_correlations


class Interval(NamedTuple):
    low: Tensor
    high: Tensor


@dataclass(frozen=True, eq=False)
class Estimate:
    """A statistic of any shape, and what it would be without each of the n rows. All float64.

    Index it like a tensor. Subtract two that were computed on the same rows for their paired difference.
    """

    value: Tensor
    left_out: Tensor = field(repr=False)  # [n, *value.shape]
    # Of a correlation: its variance under independence. Other statistics get the plain jackknife interval.
    _null_variance: Tensor | None = field(default=None, repr=False)
    _precision: torch.dtype = field(default=torch.float64, repr=False)

    @property
    def n(self) -> int:
        return len(self.left_out)

    @property
    def influence(self) -> Tensor:
        """[n, ...]: how far each row raises the value."""
        return self.value - self.left_out

    @property
    def standard_error(self) -> Tensor:
        """The jackknife's. Near independence it is up to √2 times too large, which `interval` allows for."""
        return _jackknife_variance(self.left_out).sqrt()

    def interval(self, level: float = 0.95) -> Interval:
        """A confidence interval for each entry, taking the rows as independent draws."""
        if not 0 < level < 1:
            raise InputError(f"level is {level}; it must lie between 0 and 1, such as 0.95.")
        quantile = float(stdtrit(self.n - 1, (1 + level) / 2))
        if self._null_variance is not None:
            return _correlation_interval(self.value, self.left_out, self._null_variance, quantile)
        reach = quantile * self.standard_error
        return Interval(self.value - reach, self.value + reach)

    def partial(self, x: int, y: int, z: int, semi: bool = False) -> "Estimate":
        """Partial distance correlation of samples x and y given z, from `estimate_similarity(samples)`."""
        if self._null_variance is None or self.value.ndim != 2 or not torch.equal(self.value, self.value.T):
            raise InputError("Partial values need one list against itself: estimate_similarity([x, y, z]).")
        value, left_out = (
            partial_from_correlations(r[..., x, y], r[..., x, z], r[..., y, z], semi, self._precision)
            for r in (self.value, self.left_out)
        )
        share = 1 - self.value[y, z].square() if semi else 1
        return Estimate(value, left_out, self._null_variance[x, y] * share, self._precision)

    def mean(self) -> "Estimate":
        """The mean of all entries."""
        return Estimate(self.value.mean(), self.left_out.reshape(self.n, -1).mean(dim=1))

    def __getitem__(self, index: Any) -> "Estimate":
        cells = torch.arange(self.value.numel(), device=self.value.device).view(self.value.shape)[index]
        null_variance = None if self._null_variance is None else self._null_variance[index]
        return Estimate(
            self.value[index], self.left_out.reshape(self.n, -1)[:, cells], null_variance, self._precision
        )

    def __sub__(self, other: "Estimate") -> "Estimate":
        if other.n != self.n:
            raise InputError(
                f"A paired difference needs the same rows, but these have {self.n} and {other.n}."
            )
        left_out = (self.left_out.movedim(0, -1) - other.left_out.movedim(0, -1)).movedim(-1, 0)
        return Estimate(self.value - other.value, left_out)


def mean_of_batches(batches: Sequence[Estimate]) -> Estimate:
    """The mean of one statistic over disjoint batches, weighted by their sizes. Rows follow in that order."""
    if not batches:
        raise InputError("batches is empty.")
    n = sum(batch.n for batch in batches)
    value = torch.stack([batch.value * batch.n / n for batch in batches]).sum(dim=0)
    # Centred within each batch, so that the batches' jackknife variances add up.
    deviations = [(batch.left_out - batch.left_out.mean(dim=0)) * batch.n / n for batch in batches]
    shares = [b._null_variance * (b.n / n) ** 2 for b in batches if b._null_variance is not None]
    null_variance = torch.stack(shares).sum(dim=0) if len(shares) == len(batches) else None
    return Estimate(value, value + torch.cat(deviations), null_variance, batches[0]._precision)


def _jackknife_variance(left_out: Tensor) -> Tensor:
    return (len(left_out) - 1) * left_out.var(dim=0, correction=0)


def _correlation_interval(
    value: Tensor, left_out: Tensor, null_variance: Tensor, quantile: float
) -> Interval:
    """The jackknife interval on Fisher's scale, with two repairs for weak dependence.

    The variance has a part that is there even under independence, which the jackknife counts twice. The
    rest grows with the true value, so a low estimate understates it: the upper end is therefore where the
    estimate would lie `quantile` deviations below the truth, as in Wilson's interval for a proportion.
    """
    centre = _fisher(value)
    jackknife = _jackknife_variance(_fisher(left_out))
    variance = torch.maximum(jackknife - null_variance, null_variance)

    # The variance gained per unit of R². Within noise of zero the data cannot tell, and it tends to 1/n;
    # towards 1, Fisher's scale has made the variance level. The exponent was chosen in simulation.
    strength, noise = value.clamp(0, 1), null_variance.clamp(min=1e-300).sqrt()
    gained = (jackknife - 2 * null_variance).clamp(min=0)
    slope = (gained + noise / len(left_out)) / (strength + noise) * (1 - strength) ** 4
    lean = quantile**2 * slope / 2

    low = (centre - quantile * variance.sqrt()).tanh()
    high = (centre + lean + (lean**2 + quantile**2 * variance).sqrt()).tanh()
    by_definition = (value == 0) & (left_out == 0).all(dim=0)  # a constant sample, or x given itself
    return Interval(
        *(torch.where(by_definition, 0, end) for end in (low.minimum(value), high.maximum(value)))
    )


def _fisher(correlation: Tensor) -> Tensor:
    return correlation.clamp(-1 + 1e-7, 1 - 1e-7).atanh_()
