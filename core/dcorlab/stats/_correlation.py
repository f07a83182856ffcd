"""Distance covariance and correlation (Székely, Rizzo and Bakirov 2007; Székely and Rizzo 2014)."""

from typing import Literal, TypeAlias, get_args

import torch
from torch import Tensor

from dcorlab.base.errors import InputError, did_you_mean
from dcorlab.stats._alignment import alignment_and_shuffled, alignment_values
from dcorlab.stats._clouds import is_kernel
from dcorlab.stats._groups import Groups
from dcorlab.stats._mutual_knn import check_k, overlaps
from dcorlab.stats._samples import UNBIASED_ROWS, Labels, Sample, Samples, standardize, standardize_lists
from dcorlab.stats._sweep import correlations, covariances, safe_sqrt

Measure: TypeAlias = Literal[
    "dcor", "cka_linear", "cka_rbf", "mutual_knn", "procrustes", "svcca", "pwcca", "rsa"
]

# Below this, 1 − R² is rounding error: nothing of the sample is left once z is removed.
_NOTHING_LEFT = {torch.float32: 2e-6, torch.float64: 1e-13}


def distance_correlation_sq(
    x: Sample, y: Sample, unbiased: bool = True, *, groups: Labels = None, tile: int | None = None
) -> Tensor:
    """Squared distance correlation R², as a differentiable scalar; 0 if either sample is constant.

    Args:
        x, y: [n] or [n, ...], with paired rows. Strings and categoricals are classes.
        unbiased: The form of `energy::bcdcor`, which is signed and scatters around 0 under independence.
        groups: [n] labels, the same for rows from one source, such as crops of a photo. The covariances
            are then averaged over every way to draw one row from each group.
        tile: The side of the blocks that distances are made in. It changes memory, not the result.

    >>> round(distance_correlation_sq([1, 2, 3, 4, 5], [1, 2, 9, 4, 4]).item(), 7)
    0.8164966
    """
    samples = standardize({"x": x, "y": y}, UNBIASED_ROWS if unbiased else 2, groups)
    covariance = covariances(samples.points, samples.groups, unbiased=unbiased, tile=tile)
    return samples.result(correlations(covariance)[0, 1])


def distance_correlation(x: Sample, y: Sample, *, groups: Labels = None, tile: int | None = None) -> Tensor:
    """Classical distance correlation R in [0, 1], as `energy::dcor`. Arguments as `distance_correlation_sq`.

    With many dimensions it is near 1 even for independent samples: report `distance_correlation_sq` there.

    >>> round(distance_correlation([1, 2, 3, 4, 5], [1, 2, 9, 4, 4]).item(), 7)
    0.7626762
    """
    samples = standardize({"x": x, "y": y}, 2, groups)
    squared = correlations(covariances(samples.points, samples.groups, unbiased=False, tile=tile))[0, 1]
    return samples.result(safe_sqrt(squared).clamp(max=1))


def distance_covariance_sq(
    x: Sample, y: Sample, unbiased: bool = True, *, groups: Labels = None, tile: int | None = None
) -> Tensor:
    """Squared distance covariance, a scalar. Arguments as `distance_correlation_sq`.

    The unbiased form is `energy::dcovU`, and can be negative.

    >>> round(distance_covariance_sq([0, 0, 1, 1], [0, 0, 3, 3]).item(), 7)
    2.0
    """
    samples = standardize({"x": x, "y": y}, UNBIASED_ROWS if unbiased else 2, groups)
    covariance = covariances(samples.points, samples.groups, unbiased=unbiased, tile=tile)[0, 1]
    return samples.result(covariance * samples.scales[0] * samples.scales[1])


def distance_covariance(x: Sample, y: Sample, *, groups: Labels = None, tile: int | None = None) -> Tensor:
    """Classical distance covariance, a scalar, as `energy::dcov`. Arguments as `distance_correlation_sq`.

    >>> round(distance_covariance([0, 0, 1, 1], [0, 0, 4, 4]).item(), 7)
    1.0
    """
    samples = standardize({"x": x, "y": y}, 2, groups)
    covariance = covariances(samples.points, samples.groups, unbiased=False, tile=tile)[0, 1]
    return samples.result(safe_sqrt(covariance) * samples.scales[0] ** 0.5 * samples.scales[1] ** 0.5)


def partial_distance_correlation(
    x: Sample, y: Sample, z: Sample, semi: bool = False, *, groups: Labels = None, tile: int | None = None
) -> Tensor:
    """The unbiased R² of x and y with z's distances projected out, a scalar, as `energy::pdcor`.

    It is not a test: zero does not mean conditional independence, nor the reverse. For that there is
    `independence_test(x, y, given=z)`.

    Args:
        x, y, z: [n] or [n, ...], with paired rows.
        semi: Remove z from x only.
        groups, tile: As in `distance_correlation_sq`.

    >>> x = [1, 2, 3, 4, 5]
    >>> partial_distance_correlation(x, [1, 2, 9, 4, 4], z=x).item()
    0.0
    """
    samples = standardize({"x": x, "y": y, "z": z}, groups=groups)
    r = correlations(covariances(samples.points, samples.groups, tile=tile))
    return samples.result(partial_from_correlations(r[0, 1], r[0, 2], r[1, 2], semi, samples.dtype))


def partial_distance_covariance(
    x: Sample, y: Sample, z: Sample, *, groups: Labels = None, tile: int | None = None
) -> Tensor:
    """`partial_distance_correlation`, whose arguments it takes, not normalized; as `energy::pdcov`.

    >>> round(partial_distance_covariance([0, 0, 1, 1], [0, 0, 3, 3], z=[0, 1, 0, 1]).item(), 7)
    1.5
    """
    samples = standardize({"x": x, "y": y, "z": z}, groups=groups)
    v = covariances(samples.points, samples.groups, tile=tile)
    through_z = v[0, 2] * v[1, 2] / torch.where(v[2, 2] > 0, v[2, 2], 1)
    return samples.result((v[0, 1] - through_z) * samples.scales[0] * samples.scales[1])


def similarity_matrix(
    xs: Samples,
    ys: Samples | None = None,
    measure: Measure = "dcor",
    *,
    k: int = 10,
    groups: Labels = None,
    tile: int | None = None,
) -> Tensor:
    """Every sample of `xs` against every sample of `ys`, as [len(xs), len(ys)]. A constant one scores 0.

    Args:
        xs, ys: Lists or mappings of samples [n, ...] with paired rows. `ys` defaults to `xs`.
        measure: The unbiased R² (`dcor`) or unbiased CKA (`cka_linear`, `cka_rbf`), which have gradients;
            the overlap of each row's nearest neighbours (`mutual_knn`); or `procrustes`, `svcca`, `pwcca`
            or `rsa`, which take one row of each group, and are to be read beside `shuffled_similarity`.
        k: The number of neighbours. None comes from a row's own group.
        groups, tile: As in `distance_correlation_sq`.

    >>> x = torch.linspace(-1, 1, 50)
    >>> similarity_matrix([x], [2 * x, x.square()], "cka_linear").round().abs().tolist()
    [[1.0, 0.0]]
    """
    check_measure(measure)
    samples, left, right = standardize_lists(xs, ys, groups=groups)
    return samples.result(similarity_values(samples.points, samples.groups, left, right, measure, k, tile))


def shuffled_similarity(
    xs: Samples,
    ys: Samples | None = None,
    measure: Measure = "dcor",
    *,
    k: int = 10,
    groups: Labels = None,
    seed: int = 0,
) -> Tensor:
    """What `similarity_matrix`, whose arguments it takes, gives on average with the rows of `ys` shuffled.

    For `procrustes`, `svcca` and `pwcca` that is far from 0, and up to 20 shuffles from `seed` estimate it.

    >>> x = torch.randn(40, 30, generator=torch.Generator().manual_seed(0))
    >>> [shuffled_similarity([x], measure=measure).item() > 0.6 for measure in ("dcor", "svcca")]
    [False, True]
    """
    check_measure(measure)
    samples, left, right = standardize_lists(xs, ys, groups=groups)
    points, grouping = samples.points, samples.groups
    if is_kernel(measure):  # they are unbiased
        return samples.result(points[0].new_zeros(len(left), len(right)))
    if measure == "mutual_knn":
        check_k(k, grouping)
        varies = points[0].new_tensor([bool(sample.any()) for sample in points])
        chance = (k / (grouping.n - grouping.sizes.double())).mean()
        return samples.result(chance * varies[left, None] * varies[right])
    return samples.result(
        alignment_and_shuffled(one_row_of_each(points, grouping), left, right, measure, seed)[1]
    )


def one_row_of_each(points: list[Tensor], groups: Groups) -> list[Tensor]:
    if groups.codes is None:
        return points
    rows = groups.one_row_of_each()
    return [sample[rows] for sample in points]


def similarity_values(
    points: list[Tensor],
    groups: Groups,
    left: list[int],
    right: list[int],
    measure: Measure,
    k: int,
    tile: int | None = None,
) -> Tensor:
    if measure == "mutual_knn":
        return overlaps(points, groups, left, right, k)
    if is_kernel(measure):
        return correlations(covariances(points, groups, kernel=measure, tile=tile))[left][:, right]
    return alignment_values(one_row_of_each(points, groups), left, right, measure)


def partial_from_correlations(
    xy: Tensor, xz: Tensor, yz: Tensor, semi: bool, precision: torch.dtype
) -> Tensor:
    """Partial distance correlation from three unbiased R², whose distances were computed in `precision`."""
    left_of_x = 1 - xz.square()
    left_of_y = torch.ones_like(yz) if semi else 1 - yz.square()
    defined = torch.minimum(left_of_x, left_of_y) > _NOTHING_LEFT[precision]
    return torch.where(defined, (xy - xz * yz) / torch.where(defined, left_of_x * left_of_y, 1).sqrt(), 0)


def check_measure(measure: str) -> None:
    if measure not in get_args(Measure):
        raise InputError(f"Unknown measure {measure!r}.{did_you_mean(str(measure), get_args(Measure))}")
