"""dCor² and CKA: the cosine of two U-centred matrices, by the quickest route."""

from functools import partial
from typing import cast

from torch import Tensor

from dcorlab.stats._blocks import block_mean, over_blocks, shuffled_blocks
from dcorlab.stats._cells import Cells
from dcorlab.stats._clouds import Kernel
from dcorlab.stats._estimate import Estimate
from dcorlab.stats._leave_one_out import Estimator, leaving_groups_out
from dcorlab.stats._linear_cka import linear_covariances, linear_leaving_rows_out, moments_cost_less
from dcorlab.stats._permutations import permuted_correlations
from dcorlab.stats._sweep import correlations, covariances


def kernel_values(cells: Cells) -> Tensor:
    inputs, kernel = cells.inputs, cast(Kernel, cells.measure.name)
    if cells.permutations:
        return permuted_correlations(cells, kernel)
    covariance = linear_covariances(inputs) if _takes_moments(cells) else None
    if covariance is None:
        blocks = shuffled_blocks(inputs.groups, cells.block, cells.seed)
        found, _ = over_blocks(inputs, blocks, partial(covariances, kernel=kernel, tile=cells.tile), kernel)
        covariance = block_mean(found, blocks)
    return correlations(covariance)[cells.left][None, :, cells.right]


def kernel_estimate(cells: Cells) -> Estimate:
    inputs, kernel = cells.inputs, cast(Kernel, cells.measure.name)

    def select(values: Tensor) -> Tensor:
        return values[..., cells.left, :][..., cells.right]

    estimator = Estimator(
        covariances=partial(covariances, kernel=kernel, tile=cells.tile),
        leaving_out=partial(leaving_groups_out, kernel=kernel, tile=cells.tile),
        correlate=lambda covariance: select(correlations(covariance)),
        select=select,
        is_small=len(inputs.samples) <= 3,
        kernel=kernel,
    )
    blocks = shuffled_blocks(inputs.groups, cells.block, cells.seed)
    if _takes_moments(cells) and (found := linear_leaving_rows_out(inputs)):
        return estimator.by_groups([found], inputs, blocks)
    return estimator.estimate(inputs, blocks)


def _takes_moments(cells: Cells) -> bool:
    is_exact_cka = cells.measure.name == "cka_linear" and not cells.is_shortened and cells.tile is None
    return is_exact_cka and moments_cost_less(cells.inputs, cells.inputs.groups.n)
