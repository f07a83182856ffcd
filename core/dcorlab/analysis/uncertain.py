"""Numbers with their intervals, as table cells and as words."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

from scipy.stats import binomtest
from torch import Tensor

from dcorlab.stats import Estimate

INTERVAL_COLUMNS = ["value", "low", "high"]

_NORMAL_QUANTILE = NormalDist().inv_cdf(0.975)
# Two near copies of a model differ by less than can be printed, but with an interval narrower still.
_NEGLIGIBLE = 5e-4


@dataclass(frozen=True)
class Uncertain:
    value: float
    low: float
    high: float

    @classmethod
    def of(cls, estimate: Estimate, level: float = 0.95) -> Self:
        return cls(estimate.value.item(), *(end.item() for end in estimate.interval(level)))

    @classmethod
    def share(cls, successes: Tensor) -> Self:
        """The share of true values, with Wilson's interval."""
        test = binomtest(int(successes.sum()), len(successes))
        return cls(float(test.statistic), *map(float, test.proportion_ci(method="wilson")))

    @classmethod
    def paired_shares(cls, first: Tensor, second: Tensor) -> Self:
        """The difference of two shares on the same samples, with the interval of Agresti and Min (2005)."""
        n, gains, losses = len(first), int((first & ~second).sum()), int((second & ~first).sum())
        centre = (gains - losses) / (n + 2)
        reach = _NORMAL_QUANTILE * (((gains + losses + 1) / (n + 2) - centre**2) / (n + 2)) ** 0.5
        return cls((gains - losses) / n, max(centre - reach, -1.0), min(centre + reach, 1.0))

    @property
    def sign(self) -> int:
        """1 or -1 if the interval lies on that side of zero, and otherwise 0."""
        return 0 if abs(self.value) < _NEGLIGIBLE else int(self.low > 0) - int(self.high < 0)

    @property
    def cells(self) -> list[float]:
        return [self.value, self.low, self.high]

    def __str__(self) -> str:
        return f"{self.value:.3f} (interval {self.low:.3f} to {self.high:.3f})"
