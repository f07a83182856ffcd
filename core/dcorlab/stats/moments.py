"""What an embedding's means and covariances tell: dead dimensions, collapse, correlations and rank."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

# A unit that is constant on n samples may still vary on 3 in n of others. With fewer, say "constant".
SAMPLES_TO_CALL_DEAD = 1000

_DEAD_BELOW = 1e-6
_COLLAPSED_BELOW, _SURELY_COLLAPSED_BELOW = 1e-2, 1e-4


@dataclass(frozen=True)
class Scales:
    """Each dimension's mean and standard deviation, as float64 [d]."""

    means: Tensor
    deviations: Tensor

    @classmethod
    def of(cls, z: Tensor) -> Self:
        moved = z.detach().double() - z.detach()[0]  # exact for a constant
        means = moved.mean(dim=0)
        return cls(z.detach()[0] + means, (moved - means).square_().mean(dim=0).sqrt())

    @property
    def spread(self) -> float:
        """The root mean square distance of the samples from their mean."""
        return self.deviations.norm().item()

    @property
    def norm(self) -> float:
        """The root mean square length of the samples."""
        return self.means.hypot(self.deviations).norm().item()

    @cached_property
    def is_live(self) -> Tensor:
        """[d] bool: whether a dimension varies over a millionth as much as the wide ones.

        The widest tenth sets no standard, since a table may have a few columns in far larger units.
        """
        varying = self.deviations.where(self.deviations > 0, torch.nan)
        return self.deviations > _DEAD_BELOW * varying.nanquantile(0.9, interpolation="lower")

    @property
    def is_collapsed(self) -> bool:
        """Whether all samples are nearly one point: their spread is under a hundredth of their norm.

        One column far from zero, such as a year, does that too. So most columns must show it on their own,
        unless the spread is a hundred times smaller still.
        """
        live = Scales(self.means[self.is_live], self.deviations[self.is_live])
        if not len(live.means) or live.spread <= _SURELY_COLLAPSED_BELOW * live.norm:
            return True
        typical = (live.deviations / live.means.abs()).median().item()
        return max(typical, live.spread / live.norm) <= _COLLAPSED_BELOW


@dataclass(frozen=True)
class Moments:
    """Float64 sums over some rows, measured from `origin`. Those of one origin add and subtract."""

    origin: Tensor  # [d]: one of the rows, so that a constant column sums to exactly 0
    count: int
    sums: Tensor  # [d]
    products: Tensor  # [d, d]

    @classmethod
    def of(cls, z: Tensor, origin: Tensor | None = None) -> Self:
        origin = (z[0] if origin is None else origin).detach().double()
        moved = z.detach() - origin
        return cls(origin, len(z), moved.sum(dim=0), moved.T @ moved)

    def __add__(self, other: Self) -> Self:
        sums, products = self.sums + other.sums, self.products + other.products
        return replace(self, count=self.count + other.count, sums=sums, products=products)

    def __sub__(self, other: Self) -> Self:
        sums, products = self.sums - other.sums, self.products - other.products
        # A column that varies only in the other's rows is left with rounding error alone.
        varies = products.diagonal() - sums**2 / (self.count - other.count) > 1e-12 * self.products.diagonal()
        products = products.mul_(varies).mul_(varies[:, None])
        return replace(self, count=self.count - other.count, sums=sums * varies, products=products)

    def select(self, columns: Tensor) -> Self:
        products = self.products[columns][:, columns]
        return replace(self, origin=self.origin[columns], sums=self.sums[columns], products=products)

    @property
    def scales(self) -> Scales:
        means = self.sums / self.count
        variances = self.products.diagonal() / self.count - means**2
        return Scales(self.origin + means, variances.clamp(min=0).sqrt())

    def covariance(self) -> Tensor:
        return self.products.addr(self.sums, self.sums, alpha=-1 / self.count).div_(self.count)

    def pearson(self) -> Tensor:
        """[d, d]; 0 for a constant dimension."""
        deviations = self.scales.deviations
        deviations = deviations.where(deviations > 0, torch.inf)
        return self.covariance().div_(deviations).div_(deviations[:, None]).clamp_(-1, 1)

    def mean_absolute_pearson(self) -> float:
        d = len(self.sums)
        return self.pearson().abs_().fill_diagonal_(0).sum().item() / (d * (d - 1))

    def effective_rank(self) -> float:
        return _rank_of(self.covariance())


def live_dimensions(z: Tensor) -> Tensor:
    """[d] bool: the dimensions of [n, d] that are not constant, or as good as constant."""
    return Scales.of(z).is_live


def pearson(z: Tensor) -> Tensor:
    return Moments.of(z).pearson()


def mean_absolute_pearson(z: Tensor) -> float:
    """Over all pairs of different dimensions."""
    return Moments.of(z).mean_absolute_pearson()


def effective_rank(z: Tensor) -> float:
    """The exponential of the entropy of the centred embedding's singular values (Roy and Vetterli 2007).

    It is at most the smaller of d and n − 1.
    """
    if len(z) > z.shape[1]:
        return Moments.of(z).effective_rank()
    moved = z.detach().double() - z.detach()[0]
    centred = moved - moved.mean(dim=0)
    return _rank_of(centred @ centred.T)


def _rank_of(products: Tensor) -> float:
    squares = torch.linalg.eigvalsh(products).cpu()
    singular = squares[squares > 1e-13 * squares[-1]].sqrt()
    return torch.special.entr(singular / singular.sum()).sum().exp().item() if len(singular) else 0.0
