"""Shares of samples, such as accuracies, with their intervals."""

from torch import Tensor

from dcorlab.results import Measurement
from dcorlab.stats import difference_of_shares, share_of


def share(hits: Tensor, groups: Tensor | None = None) -> Measurement:
    """The share of true values, with Wilson's interval. `groups` are [n] integers."""
    return Measurement(*share_of(hits, groups))


def share_difference(first: Tensor, second: Tensor, groups: Tensor | None = None) -> Measurement:
    """The difference of two shares on the same samples, with the interval of Agresti and Min (2005)."""
    return Measurement(*difference_of_shares(first.int() - second.int(), groups))
