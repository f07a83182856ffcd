"""dCor² of each model with the targets, alone and with another removed (Zhen et al. 2022), with controls."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dcorlab.analysis.columns import as_groups
from dcorlab.base.progress import Progress, reporting_to, silent, steps
from dcorlab.features.sources import Array, Rows, loaded
from dcorlab.stats import Estimate, correlation_shares, estimate_similarity, mean_of_batches

PROJECTED_DIMENSIONS = 512

FeatureBatches = Iterable[tuple[Tensor, Sequence[Tensor]]]  # rows, and each model's features on them


@dataclass(frozen=True)
class Information:
    """Unbiased dCor² with the targets."""

    alone: Estimate  # [i]: of model i
    given: Estimate  # [i, j]: of model i, with model j removed
    shuffled: Estimate  # [i]: with the targets shuffled, so its true value is 0
    given_itself: Estimate  # [i]: with a random projection of model i removed
    shares: Tensor  # [row, i]: the parts that add up to `alone`
    influence: Tensor  # [row, i]: `alone` minus its value without the row, or without the row's group

    def of_pair(self, x: int, y: int) -> dict[str, Estimate]:
        """The figures of two models, by their summary keys."""
        return {
            "x": self.alone[x],
            "y": self.alone[y],
            "x_given_y": self.given[x, y],
            "y_given_x": self.given[y, x],
            "difference": self.alone[x] - self.alone[y],
            "partial_difference": self.given[x, y] - self.given[y, x],
            "x_shuffled": self.shuffled[x],
            "y_shuffled": self.shuffled[y],
            "x_given_itself": self.given_itself[x],
            "y_given_itself": self.given_itself[y],
        }


@dataclass(frozen=True)
class _Projected:
    """A projection of features that is made as its rows are read."""

    values: Array
    axes: Tensor
    dtype = np.dtype(np.float32)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.axes.shape[1]

    def __getitem__(self, rows: Any) -> Tensor:
        values = loaded(self.values, rows)
        return (values - loaded(self.values, slice(1))) @ self.axes.to(values)


def estimate_information(
    features: Sequence[Array],
    targets: Array,
    *,
    groups: np.ndarray | None = None,
    semi: bool = False,
    block: int | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Information:
    """Every value on the whole sample, or from its blocks. `semi` leaves the targets as they are."""
    n, count, random = len(targets), len(features), torch.Generator().manual_seed(seed)
    codes = np.arange(n) if groups is None else as_groups(groups)
    projected: list[Any] = []
    for values in features:
        axes = torch.randn(width := values.shape[1], min(width, PROJECTED_DIMENSIONS), generator=random)
        lazy = _Projected(values, axes)
        projected.append(Rows("a projection", lazy, np.arange(n)) if block else lazy[:])
    order = torch.randperm(n, generator=random).numpy()
    if block:
        shuffled: Array = Rows("targets", targets, order)
    else:
        targets = loaded(targets).to(projected[0].device)
        shuffled = targets[order]

    on_all, on_shares, *on_each = steps(progress, [4 * count + 4, 2 * count] + [2] * (count if block else 0))
    with reporting_to(on_all):
        pairs = estimate_similarity([*features, *projected, targets, shuffled], groups=codes, block=block)
    with reporting_to(on_shares):
        shares = correlation_shares(features, targets, groups=codes, block=block)
    models, target = torch.arange(count, device=pairs.value.device), 2 * count
    influences = [pairs[:count, target].influence] if not block else []
    # With blocks, the joint estimate leaves out whole blocks, and tells nothing of a row.
    for values, advance in zip(features, on_each, strict=False):
        with reporting_to(advance):
            alone = estimate_similarity([values], [targets], groups=codes, block=block)
        influences.append(alone.influence[:, 0])
    first, second = torch.meshgrid(models, models, indexing="ij")
    partial: Any = pairs.partial  # it takes tensors of indices too
    return Information(
        alone=pairs[:count, target],
        given=partial(first, target, second, semi),
        shuffled=pairs[:count, target + 1],
        given_itself=partial(models, target, models + count, semi),
        shares=shares.cpu(),
        influence=torch.cat(influences, dim=1).cpu()[codes],
    )


def estimate_in_batches(
    batches: FeatureBatches, targets: Array, codes: np.ndarray, semi: bool, seed: int
) -> Information:
    """The paper's estimator: the mean over batches, weighted by size. No group may span two batches."""
    rows, parts = [], []
    for batch, features in batches:
        rows.append(batch)
        own, groups = loaded(targets, batch.numpy()), codes[batch.numpy()]
        parts.append(estimate_information(features, own, groups=groups, semi=semi, seed=seed))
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
