"""The mean of a figure that each sample has, with an interval that counts each group once."""

from dataclasses import dataclass
from math import inf
from typing import Self

import numpy as np
from scipy.special import stdtrit

from dcorlab.results import Measurement


@dataclass(frozen=True)
class Mean:
    value: float
    variance: float  # of the mean
    units: int

    @classmethod
    def of(cls, values: np.ndarray, groups: np.ndarray | None) -> Self:
        residuals = values - values.mean()
        if groups is not None:
            residuals = np.bincount(np.unique(groups, return_inverse=True)[1], residuals)
        units = len(residuals)
        variance = (residuals**2).sum() / len(values) ** 2 * units / (units - 1) if units > 1 else inf
        return cls(float(values.mean()), float(variance), units)

    def within(self, lowest: float, highest: float, level: float = 0.95) -> Measurement:
        """With Student's interval, cut to the figure's range."""
        margin = (
            float(stdtrit(self.units - 1, (1 + level) / 2)) * self.variance**0.5 if self.units > 1 else inf
        )
        return Measurement(self.value, max(lowest, self.value - margin), min(highest, self.value + margin))
