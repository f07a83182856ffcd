"""Shares and means of samples, with intervals that count each group once."""

import numpy as np
import torch
from torch import Tensor

from dcorlab.results import Measurement
from dcorlab.stats import Estimate, difference_of_shares, share_of


def share(hits: Tensor, groups: Tensor | np.ndarray | None = None) -> Measurement:
    """The share of true values, with Wilson's interval. `groups` are [n] integers."""
    return Measurement(*share_of(hits, _codes(groups)))


def share_difference(first: Tensor, second: Tensor, groups: Tensor | np.ndarray | None = None) -> Measurement:
    """The difference of two shares on the same samples, with the interval of Agresti and Min (2005)."""
    return Measurement(*difference_of_shares(first.int() - second.int(), _codes(groups)))


def commonest_share(codes: Tensor | np.ndarray) -> float:
    """The accuracy of always answering the commonest class."""
    return int(np.bincount(codes).max()) / len(codes)


def grouped_mean(values: Tensor, groups: np.ndarray) -> Estimate:
    """The mean of [n] values, and what it would be without each group."""
    codes = torch.as_tensor(groups, device=values.device).unique(return_inverse=True)[1]
    return Estimate(values.mean(), (values.sum() - codes.bincount(values)) / (len(values) - codes.bincount()))


def _codes(groups: Tensor | np.ndarray | None) -> Tensor | None:
    return None if groups is None else torch.as_tensor(groups)
