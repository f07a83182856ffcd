"""From each block's covariances, with and without each of its groups, to one `Estimate`."""

from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from torch import Tensor

from dcorlab.base.progress import progress_bar, reporting_to, steps
from dcorlab.stats._blocks import ShuffledBlock, block_mean, over_blocks
from dcorlab.stats._clouds import Kernel
from dcorlab.stats._covariance import without_each_group
from dcorlab.stats._estimate import Estimate, Sampling, VarianceModel
from dcorlab.stats._groups import Groups
from dcorlab.stats._inputs import SampleSet
from dcorlab.stats._one_tile import one_tile_shares
from dcorlab.stats._sweep import centred_tiles

_FEWEST_BLOCKS = 20  # to leave out in place of rows
_ROWS_AT_ONCE = 1024


class LeftOut(NamedTuple):
    covariance: Tensor  # [..., samples, samples]
    remaining: Tensor  # [groups, ..., samples, samples]
    at_independence: Tensor  # the correlations' variance

    @classmethod
    def from_shares(cls, shares: Tensor) -> Self:
        """From each row's Σ_j Ã_ij B̃_ij, which it overwrites."""
        n, total = len(shares), shares.sum(dim=0)
        remaining = shares.mul_(-2 * (n - 2) / (n - 3)).add_(total)
        remaining.mul_(remaining.abs() > 1e-6 * total.abs()).div_((n - 1) * (n - 4))
        return cls(total / (n * (n - 3)), remaining, torch.full_like(total, 2 / (n * (n - 3))))


def leaving_groups_out(
    points: list[Tensor], groups: Groups, kernel: Kernel = "dcor", tile: int | None = None
) -> LeftOut:
    with torch.autocast(groups.device.type, enabled=False), progress_bar("Distances") as advance:
        if tile is None and (shares := one_tile_shares(points, groups, kernel)) is not None:
            return LeftOut.from_shares(shares)
        first, second = steps(advance, [1, 1.3])
        with reporting_to(first):
            covariance, tiles = centred_tiles(points, groups, kernel, tile)
        with reporting_to(second):
            remaining, at_independence = without_each_group(tiles)
    return LeftOut(covariance, remaining[:, 0].mul_(covariance != 0), at_independence[0])


class Estimator(NamedTuple):
    covariances: Callable[[list[Tensor], Groups], Tensor]
    leaving_out: Callable[[list[Tensor], Groups], LeftOut]
    # From [..., samples, samples]: the correlations that are wanted, and the entries in their places.
    correlate: Callable[[Tensor], Tensor]
    select: Callable[[Tensor], Tensor]
    is_small: bool  # whether its covariances can be kept for each of very many rows
    kernel: Kernel = "dcor"

    def estimate(self, inputs: SampleSet, blocks: list[ShuffledBlock]) -> Estimate:
        if self.is_small or len(blocks) < _FEWEST_BLOCKS:
            return self.by_groups(
                over_blocks(inputs, blocks, self.leaving_out, self.kernel)[0], inputs, blocks
            )
        found, _ = over_blocks(inputs, blocks, self.covariances, self.kernel)
        mean, m = block_mean(found, blocks), inputs.groups.count
        rests = [mean - own * (block.groups.count / m) for own, block in zip(found, blocks, strict=True)]
        left_out = self.correlate(_beyond_rounding(torch.stack(rests), mean))
        return self._estimate(mean, left_out, torch.zeros_like(mean), inputs, blocks)

    def by_groups(self, found: list[LeftOut], inputs: SampleSet, blocks: list[ShuffledBlock]) -> Estimate:
        mean, m = block_mean([part.covariance for part in found], blocks), inputs.groups.count
        left_out = mean.new_empty(m, *self.select(mean).shape)
        for (own, remaining, _), block in zip(found, blocks, strict=True):
            count = block.groups.count
            for members, part in zip(
                block.members.split(_ROWS_AT_ONCE), remaining.split(_ROWS_AT_ONCE), strict=True
            ):
                rests = (m * mean - count * own + (count - 1) * part) / (m - 1)
                left_out[members] = self.correlate(_beyond_rounding(rests, mean))
        at_independence = block_mean([part.at_independence for part in found], blocks, power=2)
        return self._estimate(mean, left_out, at_independence, inputs, blocks)

    def _estimate(
        self,
        mean: Tensor,
        left_out: Tensor,
        at_independence: Tensor,
        inputs: SampleSet,
        blocks: list[ShuffledBlock],
    ) -> Estimate:
        value, sampling = self.correlate(mean), Sampling(len(blocks), inputs.groups.count)
        of_single_rows = [mean.new_tensor(2 / (b.groups.count * (b.groups.count - 3))) for b in blocks]
        ceiling = block_mean(of_single_rows, blocks, power=2).expand_as(value)
        model = VarianceModel(self.select(at_independence), ceiling, value)
        return Estimate(value, left_out, model, inputs.dtype, sampling)


def _beyond_rounding(rests: Tensor, mean: Tensor) -> Tensor:
    """If what is left out held all the variance, only rounding error remains."""
    return rests.mul_(rests.abs() > 1e-12 * mean.abs())
