"""Distance covariance and correlation (Székely, Rizzo and Bakirov 2007; Székely and Rizzo 2014).

These are the bare formulas: without `groups`, every row counts as independent, copies too.
"""

from functools import partial

import torch
from torch import Tensor

from dcorlab.base.errors import InputError
from dcorlab.stats._blocks import Units, block_mean, over_blocks, shuffled_blocks
from dcorlab.stats._inputs import SampleSet, read_inputs
from dcorlab.stats._metrics import Metrics
from dcorlab.stats._samples import UNBIASED_ROWS, Labels, Sample
from dcorlab.stats._sweep import correlations, covariances, partial_from_correlations, safe_sqrt


def distance_correlation_sq(
    x: Sample,
    y: Sample,
    unbiased: bool = True,
    *,
    groups: Labels = None,
    metric: Metrics = "euclidean",
    block: int | None = None,
    seed: int = 0,
    tile: int | None = None,
) -> Tensor:
    """Distance correlation, squared (dCor²): 0 is unrelated, 1 is the same geometry.

    It is a differentiable scalar, and 0 if either sample is constant.

    Args:
        x: [n] or [n, ...], also on disk. Strings and categoricals are classes.
        y: The same, with paired rows. Frames and series pair by their index.
        unbiased: The form of `energy::bcdcor`, which is signed and scatters around 0 under independence.
        groups: [n] labels, the same for rows from one source, such as crops of a photo. The covariances
            are then averaged over every way to draw one row from each group.
        metric: `euclidean`; `cosine`, the distance between rows scaled to length 1; or `precomputed`, for an
            [n, n] matrix of distances. One, or one for each input.
        block: Take only the pairs within shuffled blocks of about this many rows, in time linear in n.
            None is exact. `block_size(n)` is a good choice.
        seed: For the shuffle into blocks.
        tile: The side of the squares that distances are made in. It changes memory, not the result.

    Examples:
        >>> round(distance_correlation_sq([1, 2, 3, 4, 5], [1, 2, 9, 4, 4]).item(), 7)
        0.8164966
    """
    if block is not None and not unbiased:
        raise InputError("The classical form depends on the number of rows, so block= needs unbiased=True.")
    inputs = read_inputs({"x": x, "y": y}, groups, metric, UNBIASED_ROWS if unbiased else 2)
    return inputs.result(correlations(_covariances(inputs, unbiased, tile, block, seed)[0])[0, 1])


def distance_correlation(
    x: Sample, y: Sample, *, groups: Labels = None, metric: Metrics = "euclidean", tile: int | None = None
) -> Tensor:
    """Classical distance correlation in [0, 1], as `energy::dcor`. Arguments as `distance_correlation_sq`.

    With many dimensions it is near 1 even for independent samples: report `distance_correlation_sq` there.

    Examples:
        >>> round(distance_correlation([1, 2, 3, 4, 5], [1, 2, 9, 4, 4]).item(), 7)
        0.7626762
    """
    inputs = read_inputs({"x": x, "y": y}, groups, metric, 2)
    squared = correlations(_covariances(inputs, False, tile)[0])[0, 1]
    return inputs.result(safe_sqrt(squared).clamp(max=1))


def distance_covariance_sq(
    x: Sample,
    y: Sample,
    unbiased: bool = True,
    *,
    groups: Labels = None,
    metric: Metrics = "euclidean",
    tile: int | None = None,
) -> Tensor:
    """Squared distance covariance, a scalar. Arguments as `distance_correlation_sq`.

    The unbiased form is `energy::dcovU`, and can be negative.

    Examples:
        >>> round(distance_covariance_sq([0, 0, 1, 1], [0, 0, 3, 3]).item(), 7)
        2.0
    """
    inputs = read_inputs({"x": x, "y": y}, groups, metric, UNBIASED_ROWS if unbiased else 2)
    covariance, scales = _covariances(inputs, unbiased, tile)
    return inputs.result(covariance[0, 1] * scales[0] * scales[1])


def distance_covariance(
    x: Sample, y: Sample, *, groups: Labels = None, metric: Metrics = "euclidean", tile: int | None = None
) -> Tensor:
    """Classical distance covariance, a scalar, as `energy::dcov`. Arguments as `distance_correlation_sq`.

    Examples:
        >>> round(distance_covariance([0, 0, 1, 1], [0, 0, 4, 4]).item(), 7)
        1.0
    """
    inputs = read_inputs({"x": x, "y": y}, groups, metric, 2)
    covariance, scales = _covariances(inputs, False, tile)
    return inputs.result(safe_sqrt(covariance[0, 1]) * scales[0] ** 0.5 * scales[1] ** 0.5)


def partial_distance_correlation(
    x: Sample,
    y: Sample,
    z: Sample,
    semi: bool = False,
    *,
    groups: Labels = None,
    metric: Metrics = "euclidean",
    block: int | None = None,
    seed: int = 0,
    tile: int | None = None,
) -> Tensor:
    """Partial dCor²: that of x and y with z's distances projected out. A scalar, as `energy::pdcor`.

    It is not a test: zero does not mean conditional independence, nor the reverse. For that there is
    `independence_test(x, y, given=z)`. With `semi`, z is removed from x only. The other arguments are
    those of `distance_correlation_sq`.

    Examples:
        >>> x = [1, 2, 3, 4, 5]
        >>> partial_distance_correlation(x, [1, 2, 9, 4, 4], z=x).item()
        0.0
    """
    inputs = read_inputs({"x": x, "y": y, "z": z}, groups, metric)
    r = correlations(_covariances(inputs, True, tile, block, seed)[0])
    return inputs.result(partial_from_correlations(r[0, 1], r[0, 2], r[1, 2], semi, inputs.dtype))


def partial_distance_covariance(
    x: Sample,
    y: Sample,
    z: Sample,
    *,
    groups: Labels = None,
    metric: Metrics = "euclidean",
    block: int | None = None,
    seed: int = 0,
    tile: int | None = None,
) -> Tensor:
    """`partial_distance_correlation`, whose arguments it takes, not normalized; as `energy::pdcov`.

    Examples:
        >>> round(partial_distance_covariance([0, 0, 1, 1], [0, 0, 3, 3], z=[0, 1, 0, 1]).item(), 7)
        1.5
    """
    inputs = read_inputs({"x": x, "y": y, "z": z}, groups, metric)
    v, scales = _covariances(inputs, True, tile, block, seed)
    through_z = v[0, 2] * v[1, 2] / torch.where(v[2, 2] > 0, v[2, 2], 1)
    return inputs.result((v[0, 1] - through_z) * scales[0] * scales[1])


def _covariances(
    inputs: SampleSet, unbiased: bool, tile: int | None, block: int | None = None, seed: int = 0
) -> tuple[Tensor, Units]:
    """Of the samples at unit size, and what each was divided by."""
    blocks = shuffled_blocks(inputs.groups, block, seed)
    found, scales = over_blocks(inputs, blocks, partial(covariances, unbiased=unbiased, tile=tile))
    return block_mean(found, blocks), scales
