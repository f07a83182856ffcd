"""R² of each model with the targets, alone and given another (Zhen et al. 2022), with controls."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dcorlab.analysis.arguments import as_groups
from dcorlab.stats import Estimate, correlation_shares, estimate_similarity, mean_of_batches

PROJECTED_DIMENSIONS = 512

Batches = Iterable[tuple[Tensor, Sequence[Tensor]]]  # rows, and each model's features on them


@dataclass(frozen=True)
class Information:
    """Unbiased R² with the targets T, for models X_i."""

    alone: Estimate  # [i]: R²(X_i, T)
    given: Estimate  # [i, j]: R²(X_i, T given X_j)
    shuffled: Estimate  # [i]: R²(X_i, shuffled T), whose true value is 0
    given_itself: Estimate  # [i]: R²(X_i, T given a random projection of X_i)
    shares: Tensor  # [row, i]: the parts that add up to `alone`
    influence: Tensor  # [row, i]: `alone` minus its value without the row, or without the row's group


def estimate_information(
    features: Sequence[Tensor],
    targets: Tensor,
    *,
    groups: np.ndarray | None = None,
    semi: bool = False,
    seed: int = 0,
) -> Information:
    """Every value on the whole sample. `semi` removes the given model from X only."""
    return _Meter(semi, seed).measure(features, targets, groups)


def estimate_in_batches(
    batches: Batches, targets: Tensor, *, groups: np.ndarray | None = None, semi: bool = False, seed: int = 0
) -> Information:
    """The paper's estimator: the mean over batches, weighted by size. No group may span two batches."""
    meter = _Meter(semi, seed)
    rows, parts = [], []
    for batch_rows, features in batches:
        rows.append(batch_rows)
        own_groups = None if groups is None else groups[batch_rows.numpy()]
        parts.append(meter.measure(features, targets[batch_rows], own_groups))
    order, units = torch.cat(rows).argsort(), sum(part.alone.n for part in parts)
    estimates: Any = {
        name: mean_of_batches([getattr(part, name) for part in parts])
        for name in ("alone", "given", "shuffled", "given_itself")
    }
    by_row: Any = {
        name: torch.cat([getattr(part, name) * part.alone.n / units for part in parts])[order]
        for name in ("shares", "influence")
    }
    return Information(**estimates, **by_row)


class _Meter:
    """Keeps the controls' random projections the same from batch to batch."""

    def __init__(self, semi: bool, seed: int) -> None:
        self._semi = semi
        self._random = torch.Generator().manual_seed(seed)
        self._projections: dict[int, Tensor] = {}

    def measure(self, features: Sequence[Tensor], targets: Tensor, groups: np.ndarray | None) -> Information:
        count, device = len(features), features[0].device
        targets, groups = targets.to(device), as_groups(groups, len(targets))
        shuffled = targets[torch.randperm(len(targets), generator=self._random)]
        projected = [self._project(values) for values in features]
        pairs = estimate_similarity([*features, *projected, targets, shuffled], groups=groups)
        models = torch.arange(count, device=device)
        first, second = torch.meshgrid(models, models, indexing="ij")
        target = 2 * count
        partial: Any = pairs.partial  # it takes tensors of indices too
        alone = pairs[:count, target]
        return Information(
            alone=alone,
            given=partial(first, target, second, self._semi),
            shuffled=pairs[:count, target + 1],
            given_itself=partial(models, target, models + count, self._semi),
            shares=correlation_shares(features, targets, groups=groups).cpu(),
            influence=alone.influence.cpu()[slice(None) if groups is None else groups],
        )

    def _project(self, values: Tensor) -> Tensor:
        width = values.shape[1]
        if width not in self._projections:
            gaussian = torch.randn(width, min(width, PROJECTED_DIMENSIONS), generator=self._random)
            self._projections[width] = gaussian.to(values.device)
        return (values - values.mean(dim=0)) @ self._projections[width].to(values.dtype)
