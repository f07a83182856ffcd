"""A number with its interval: what a typed record, a table's cell and a sentence all hold."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol, Self, SupportsFloat

_DIGITS = ((1000, 0), (10, 1), (0.01, 3), (0.001, 4))  # by a number's size

# Two near copies of a model differ by less than can be printed, but with an interval narrower still.
_NEGLIGIBLE = 5e-4


class HasInterval(Protocol):
    """One entry of a `stats.Estimate`, described here so that results need no torch."""

    @property
    def value(self) -> SupportsFloat: ...

    def interval(self, level: float) -> Iterable[SupportsFloat]: ...


@dataclass(frozen=True)
class Measurement:
    """A value and the two ends of its interval.

    Examples:
        >>> str(Measurement(0.412, 0.377, 0.446))
        '0.412 (0.377 to 0.446)'
    """

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, estimate: HasInterval, level: float = 0.95) -> Self:
        """From an estimate with one entry."""
        return cls(*map(float, (estimate.value, *estimate.interval(level))))

    @property
    def sign(self) -> int:
        """1 or -1 if the interval lies on that side of zero, and otherwise 0."""
        return 0 if abs(self.value) < _NEGLIGIBLE else int(self.low > 0) - int(self.high < 0)

    @property
    def points(self) -> str:
        """A difference of shares in words: `21.0 points (15.2 to 26.8)`."""
        return f"{100 * self.value:z.1f} points ({100 * self.low:z.1f} to {100 * self.high:z.1f})"

    @property
    def percent(self) -> str:
        """A share in words: `81.0% (75.2 to 86.8)`."""
        return self.points.replace(" points", "%")

    @property
    def as_change(self) -> str:
        """A difference of shares, after its subject. It is clear only if its interval excludes zero."""
        move = {1: "rises by", -1: "falls by", 0: "does not clearly change:"}[self.sign]
        return f"{move} {(-self if self.sign < 0 else self).points}"

    def __neg__(self) -> Self:
        return type(self)(-self.value, -self.high, -self.low)

    def texts(self) -> list[str]:
        """The value and its ends, with up to five decimals where fewer would not tell the ends apart."""
        largest = max(abs(self.value), abs(self.low), abs(self.high))
        usual = next((digits for least, digits in _DIGITS if largest >= least), 5 if largest else 3)
        digits = next((each for each in range(usual, 6) if self.high - self.low >= 10**-each), usual)
        return [f"{number:z,.{digits}f}" for number in (self.value, self.low, self.high)]

    def __str__(self) -> str:
        return "{} ({} to {})".format(*self.texts())


def measured(value: float | None, low: float | None, high: float | None) -> Measurement | float | None:
    """A cell from three numbers, of which any may be missing."""
    return value if value is None or low is None or high is None else Measurement(value, low, high)


def value_of(figure: Measurement | float) -> float:
    return figure.value if isinstance(figure, Measurement) else figure
