"""Shares of samples, such as accuracies, with their intervals."""

import numpy as np
import torch
from torch import Tensor

from dcorlab.results import Measurement
from dcorlab.stats import difference_of_shares, share_of


def share(hits: Tensor, groups: Tensor | np.ndarray | None = None) -> Measurement:
    """The share of true values, with Wilson's interval. `groups` are [n] integers."""
    return Measurement(*share_of(hits, _codes(groups)))


def share_difference(first: Tensor, second: Tensor, groups: Tensor | np.ndarray | None = None) -> Measurement:
    """The difference of two shares on the same samples, with the interval of Agresti and Min (2005)."""
    return Measurement(*difference_of_shares(first.int() - second.int(), _codes(groups)))


def _codes(groups: Tensor | np.ndarray | None) -> Tensor | None:
    return None if groups is None else torch.as_tensor(groups)
