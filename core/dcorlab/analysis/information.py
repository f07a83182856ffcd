"""How much of the labels each model carries, alone and given another (Zhen et al. 2022), with controls."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from torch import Tensor

from dcorlab.stats import Estimate, estimate_similarity, mean_of_batches

PROJECTED_DIMENSIONS = 512


@dataclass(frozen=True)
class Information:
    """Unbiased R² with the targets T, for models X_i."""

    alone: Estimate  # [i]: R²(X_i, T)
    given: Estimate  # [i, j]: R²(X_i, T given X_j)
    shuffled: Estimate  # [i]: R²(X_i, shuffled T), whose true value is 0
    given_itself: Estimate  # [i]: R²(X_i, T given a random projection of X_i)


def measure_information(
    features: Sequence[Tensor], targets: Tensor, *, semi: bool = False, seed: int = 0
) -> Information:
    """Every value from one sweep over the whole sample. `semi` removes the given model from X only."""
    return _Meter(semi, seed).measure(features, targets)


def measure_in_batches(
    batches: Iterable[tuple[Tensor, Sequence[Tensor]]], targets: Tensor, *, semi: bool = False, seed: int = 0
) -> Information:
    """The paper's estimator: the mean over batches of (rows, each model's features), weighted by size."""
    meter = _Meter(semi, seed)
    rows, parts = [], []
    for batch_rows, features in batches:
        rows.append(batch_rows)
        parts.append(meter.measure(features, targets[batch_rows]))
    original_order = torch.cat(rows).argsort()
    means = [mean_of_batches([getattr(part, field.name) for part in parts]) for field in fields(Information)]
    return Information(*(replace(mean, left_out=mean.left_out[original_order]) for mean in means))


class _Meter:
    """Keeps the controls' random projections the same from batch to batch."""

    def __init__(self, semi: bool, seed: int) -> None:
        self._semi = semi
        self._random = torch.Generator().manual_seed(seed)
        self._projections: dict[int, Tensor] = {}

    def measure(self, features: Sequence[Tensor], targets: Tensor) -> Information:
        count, device = len(features), features[0].device
        targets = targets.to(device)
        shuffled = targets[torch.randperm(len(targets), generator=self._random)]
        projected = [self._project(values) for values in features]
        pairs = estimate_similarity([*features, *projected, targets, shuffled])
        models = torch.arange(count, device=device)
        first, second = torch.meshgrid(models, models, indexing="ij")
        target = 2 * count
        partial: Any = pairs.partial  # it takes tensors of indices too
        return Information(
            alone=pairs[:count, target],
            given=partial(first, target, second, self._semi),
            shuffled=pairs[:count, target + 1],
            given_itself=partial(models, target, models + count, self._semi),
        )

    def _project(self, values: Tensor) -> Tensor:
        width = values.shape[1]
        if width not in self._projections:
            gaussian = torch.randn(width, min(width, PROJECTED_DIMENSIONS), generator=self._random)
            self._projections[width] = gaussian.to(values.device)
        return (values - values.mean(dim=0)) @ self._projections[width].to(values.dtype)
