"""A statistic that carries its own uncertainty, and the intervals made from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor

from dcorlab.base.errors import InputError
from dcorlab.stats._display import as_html, as_text, cells, copies_note
from dcorlab.stats._sweep import partial_from_correlations


class Interval(NamedTuple):
    low: Tensor
    high: Tensor


class VarianceModel(NamedTuple):
    """What the interval of a correlation needs to know of its variance, entry by entry."""

    at_independence: Tensor
    # The same if each group were one row, which no likeness among a group's rows can exceed.
    ceiling: Tensor
    # The dCor² that the rest grows with: the value itself, or for a partial value that of x and y alone.
    plain: Tensor

    def scaled(self, variance: float | Tensor, value: float) -> "VarianceModel":
        return VarianceModel(self.at_independence * variance, self.ceiling * variance, self.plain * value)


class Sampling(NamedTuple):
    """What a value was computed from, where that is more than its rows."""

    blocks: int = 1
    # The rows or groups in all blocks, if there are several.
    units: int = 0
    # Rows that were found to be copies, and grouped.
    copies: int = 0


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """A statistic of any shape, and what it would be without each of the n rows or groups.

    Index it like a tensor. Subtract two that were computed on the same rows for their paired difference.

    Attributes:
        value: Float64, as are the rest.
        left_out: [n, *value.shape]. With `groups`, n counts them, in order of first appearance. With
            `block`, more than three samples and at least 20 blocks, it counts the blocks.
        sampling: The number of `blocks`, and of rows that were grouped as `copies`.

    Examples:
        >>> Estimate(torch.tensor(0.5), torch.tensor([0.49, 0.5, 0.5, 0.5, 0.51]))
        Estimate(0.5 [0.4649, 0.5351]; 95% intervals, n = 5)
    """

    value: Tensor
    left_out: Tensor
    # Statistics that are not correlations have none, and get the plain jackknife interval.
    _model: VarianceModel | None = None
    _precision: torch.dtype = torch.float64
    sampling: Sampling = field(default_factory=Sampling)

    @property
    def n(self) -> int:
        return len(self.left_out)

    @property
    def units(self) -> int:
        """How many independent rows or groups the value rests on."""
        return self.sampling.units or self.n

    @property
    def influence(self) -> Tensor:
        """[n, ...]: how far each row or group raises the value."""
        return self.value - self.left_out

    @property
    def standard_error(self) -> Tensor:
        """The jackknife's. Near independence it is up to √2 times too large, which `interval` allows for."""
        return _jackknife_variance(self.left_out).sqrt()

    def interval(self, level: float = 0.95) -> Interval:
        """A confidence interval for each entry, taking the rows or groups as independent draws."""
        if not 0 < level < 1:
            raise InputError(f"level is {level}; it must lie between 0 and 1, such as 0.95.")
        quantile = float(stdtrit(self.n - 1, (1 + level) / 2))
        if self._model is not None and self.n == self.units:  # whole blocks need none of its repairs
            return _correlation_interval(self.value, self.left_out, self._model, quantile)
        reach = quantile * self.standard_error
        return Interval(self.value - reach, self.value + reach)

    def partial(self, x: int, y: int, z: int, semi: bool = False) -> "Estimate":
        """Partial distance correlation of samples x and y given z, from `estimate_similarity(samples)`.

        Its interval is for that value. It is no test of conditional independence.
        """
        if self._model is None or self.value.ndim != 2 or not torch.equal(self.value, self.value.T):
            raise InputError("Partial values need one list against itself: estimate_similarity([x, y, z]).")
        value, left_out = (
            partial_from_correlations(r[..., x, y], r[..., x, z], r[..., y, z], semi, self._precision)
            for r in (self.value, self.left_out)
        )
        kept = 1 - self.value[y, z] ** 2 if semi else 1
        model = VarianceModel(*(part[x, y] for part in self._model)).scaled(kept, 1)
        return replace(self, value=value, left_out=left_out, _model=model)

    def mean(self) -> "Estimate":
        """The mean of all entries."""
        return Estimate(
            self.value.mean(), self.left_out.reshape(self.n, -1).mean(dim=1), sampling=self.sampling
        )

    def __getitem__(self, index: Any) -> "Estimate":
        places = torch.arange(self.value.numel(), device=self.value.device).view(self.value.shape)[index]
        model = VarianceModel(*(part[index] for part in self._model)) if self._model else None
        return replace(
            self, value=self.value[index], left_out=self.left_out.reshape(self.n, -1)[:, places], _model=model
        )

    def __repr__(self) -> str:
        return as_text("Estimate", *self._entries_and_note())

    def _repr_html_(self) -> str:
        return as_html(*self._entries_and_note())

    def _entries_and_note(self) -> tuple[np.ndarray, str]:
        blocks = f" in {self.sampling.blocks} blocks" if self.sampling.blocks > 1 else ""
        note = f"95% intervals, n = {self.units}{blocks}{copies_note(self.sampling.copies)}"
        return cells("{:.4g} [{:.4g}, {:.4g}]".format, self.value, *self.interval()), note

    def __sub__(self, other: "Estimate") -> "Estimate":
        if (other.n, other.sampling.blocks) != (self.n, self.sampling.blocks):
            raise InputError(
                f"A paired difference needs the same rows, but these have {self.n} and {other.n}. "
                "Give both the same groups and block, or take both from one estimate_similarity."
            )
        left_out = (self.left_out.movedim(0, -1) - other.left_out.movedim(0, -1)).movedim(-1, 0)
        return Estimate(self.value - other.value, left_out, sampling=self.sampling)


def mean_of_batches(batches: Sequence[Estimate]) -> Estimate:
    """The mean of one statistic over disjoint batches, weighted by their sizes.

    Args:
        batches: Estimates of one shape. No group may span two. The result's rows follow in their order.

    Examples:
        >>> halves = [Estimate(torch.tensor(value), torch.full((5,), value)) for value in (0.25, 0.75)]
        >>> mean_of_batches(halves).value.item()
        0.5
    """
    if not batches:
        raise InputError("batches is empty.")
    n = sum(batch.n for batch in batches)
    value = torch.stack([batch.value * batch.n / n for batch in batches]).sum(dim=0)
    # Centred within each batch, so that the batches' jackknife variances add up.
    deviations = [(batch.left_out - batch.left_out.mean(dim=0)) * batch.n / n for batch in batches]
    shares = [batch._model.scaled((batch.n / n) ** 2, batch.n / n) for batch in batches if batch._model]
    model = None
    if len(shares) == len(batches):
        model = VarianceModel(*(torch.stack(parts).sum(dim=0) for parts in zip(*shares, strict=True)))
    blocks, units, copies = map(sum, zip(*(b.sampling._replace(units=b.units) for b in batches), strict=True))
    left_out = value + torch.cat(deviations)
    return Estimate(value, left_out, model, batches[0]._precision, Sampling(blocks, units, copies))


def _jackknife_variance(left_out: Tensor) -> Tensor:
    return (len(left_out) - 1) * left_out.var(dim=0, correction=0)


def _correlation_interval(value: Tensor, left_out: Tensor, model: VarianceModel, quantile: float) -> Interval:
    """The jackknife interval on Fisher's scale, with two repairs for weak dependence.

    The variance has a part that is there even under independence, which the jackknife counts twice. The
    rest grows with the true value, so each end is where the estimate would lie `quantile` deviations from
    a truth at that end, as in Wilson's interval for a proportion.
    """
    floor = model.at_independence.clamp(min=1e-300)
    jackknife = _jackknife_variance(_fisher(left_out))
    variance = torch.maximum(jackknife - floor, floor)

    # The variance gained per unit of dCor². Downwards it is all gone at zero. Upwards, within noise of zero,
    # the data cannot tell and 1/n is assumed. Towards 1, Fisher's scale has made the variance level.
    strength, noise = value.clamp(0, 1), floor.sqrt()
    excess, fading = (jackknife - 2 * floor).clamp(min=0), (1 - strength) ** 2
    downwards = fading * excess / strength.maximum(model.plain).clamp(min=1e-6)
    upwards = fading * (excess + noise / len(left_out)) / (strength.maximum(model.plain) + noise)

    def reach(growth: Tensor) -> Tensor:
        """The δ with δ² = quantile² (variance + growth δ)."""
        half = quantile**2 * growth / 2
        return half + (half**2 + quantile**2 * variance).sqrt()

    # The floor takes a group's rows as interchangeable, and is too low if they are steps in time or tokens.
    without_dependence = torch.minimum(jackknife / 2, model.ceiling).maximum(floor)
    low = (_fisher(value) - torch.maximum(reach(-downwards), quantile * without_dependence.sqrt())).tanh()
    high = (_fisher(value) + reach(upwards)).tanh()
    by_definition = (value == 0) & (left_out == 0).all(dim=0)  # a constant sample, or x given itself
    return Interval(
        *(torch.where(by_definition, 0, end) for end in (low.minimum(value), high.maximum(value)))
    )


def _fisher(correlation: Tensor) -> Tensor:
    return correlation.clamp(-1 + 1e-7, 1 - 1e-7).atanh_()
