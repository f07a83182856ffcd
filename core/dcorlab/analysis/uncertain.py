"""Numbers with their intervals, as table cells and as words."""

import warnings
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from dcorlab.results import wording
from dcorlab.stats import Estimate, RepeatedRowsWarning
from dcorlab.stats._scores import difference_of_shares, share_of

INTERVAL_COLUMNS = ["value", "low", "high"]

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
    def share(cls, successes: Tensor, groups: Any = None) -> Self:
        """The share of true values, with Wilson's interval. `groups` are [n] integers."""
        return cls(*share_of(successes, groups))

    @classmethod
    def paired_shares(cls, first: Tensor, second: Tensor, groups: Any = None) -> Self:
        """The difference of two shares on the same samples, with the interval of Agresti and Min (2005)."""
        return cls(*difference_of_shares(first.int() - second.int(), groups))

    @property
    def sign(self) -> int:
        """1 or -1 if the interval lies on that side of zero, and otherwise 0."""
        return 0 if abs(self.value) < _NEGLIGIBLE else int(self.low > 0) - int(self.high < 0)

    @property
    def cells(self) -> list[float]:
        return [self.value, self.low, self.high]

    def __str__(self) -> str:
        return wording.interval(self.value, self.low, self.high)

    @property
    def points(self) -> str:
        """A difference of shares in words: `21.0 points (15.2 to 26.8)`."""
        value, low, high = (100 * cell for cell in self.cells)
        return wording.interval(value, low, high, digits=1).replace(" (", " points (")


def without_repeat_warnings() -> AbstractContextManager[None]:
    """For an analysis, whose report warns of repeated samples once."""
    return warnings.catch_warnings(action="ignore", category=RepeatedRowsWarning)
