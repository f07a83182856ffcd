"""Distance covariance and correlation (Székely, Rizzo and Bakirov 2007; Székely and Rizzo 2014)."""

from typing import Literal, TypeAlias, get_args

import torch
from torch import Tensor

from dcorlab.base.errors import InputError, did_you_mean
from dcorlab.stats._mutual_knn import overlaps
from dcorlab.stats._samples import UNBIASED_ROWS, Sample, Samples, standardize, standardize_groups
from dcorlab.stats._sweep import correlations, covariances, safe_sqrt

Measure: TypeAlias = Literal["dcor", "cka_linear", "cka_rbf", "mutual_knn"]

# Below this, 1 − R² is rounding error: nothing of the sample is left once z is removed.
_NOTHING_LEFT = {torch.float32: 2e-6, torch.float64: 1e-13}


def distance_covariance_sq(x: Sample, y: Sample, unbiased: bool = True, *, tile: int | None = None) -> Tensor:
    """Squared distance covariance. The unbiased form is `energy::dcovU`, and can be negative."""
    samples = standardize({"x": x, "y": y}, UNBIASED_ROWS if unbiased else 2)
    covariance = covariances(samples.points, unbiased=unbiased, tile=tile)[0, 1]
    return samples.result(covariance * samples.scales[0] * samples.scales[1])


def distance_covariance(x: Sample, y: Sample, *, tile: int | None = None) -> Tensor:
    """Classical distance covariance, as `energy::dcov`."""
    samples = standardize({"x": x, "y": y}, min_rows=2)
    covariance = covariances(samples.points, unbiased=False, tile=tile)[0, 1]
    return samples.result(safe_sqrt(covariance) * samples.scales[0] ** 0.5 * samples.scales[1] ** 0.5)


def distance_correlation_sq(
    x: Sample, y: Sample, unbiased: bool = True, *, tile: int | None = None
) -> Tensor:
    """Squared distance correlation R², or 0 if either sample is constant.

    The unbiased form is `energy::bcdcor`. It is signed, and scatters around 0 under independence.

    >>> round(distance_correlation_sq([1, 2, 3, 4, 5], [1, 2, 9, 4, 4]).item(), 7)
    0.8164966
    """
    samples = standardize({"x": x, "y": y}, UNBIASED_ROWS if unbiased else 2)
    return samples.result(correlations(covariances(samples.points, unbiased=unbiased, tile=tile))[0, 1])


def distance_correlation(x: Sample, y: Sample, *, tile: int | None = None) -> Tensor:
    """Classical distance correlation R in [0, 1], as `energy::dcor`.

    With many dimensions it is near 1 even for independent samples: report `distance_correlation_sq` there.

    >>> round(distance_correlation([1, 2, 3, 4, 5], [1, 2, 9, 4, 4]).item(), 7)
    0.7626762
    """
    samples = standardize({"x": x, "y": y}, min_rows=2)
    squared = correlations(covariances(samples.points, unbiased=False, tile=tile))[0, 1]
    return samples.result(safe_sqrt(squared).clamp(max=1))


def partial_distance_correlation(
    x: Sample, y: Sample, z: Sample, semi: bool = False, *, tile: int | None = None
) -> Tensor:
    """The dependence of x and y with z removed from both, as `energy::pdcor`; with `semi`, from x only.

    It is on the scale of the unbiased R². Zero does not mean conditional independence, nor the reverse.
    """
    samples = standardize({"x": x, "y": y, "z": z})
    r = correlations(covariances(samples.points, tile=tile))
    return samples.result(partial_from_correlations(r[0, 1], r[0, 2], r[1, 2], semi, samples.dtype))


def partial_distance_covariance(x: Sample, y: Sample, z: Sample, *, tile: int | None = None) -> Tensor:
    """The unbiased squared distance covariance of x and y with z removed, as `energy::pdcov`."""
    samples = standardize({"x": x, "y": y, "z": z})
    v = covariances(samples.points, tile=tile)
    through_z = v[0, 2] * v[1, 2] / torch.where(v[2, 2] > 0, v[2, 2], 1)
    return samples.result((v[0, 1] - through_z) * samples.scales[0] * samples.scales[1])


def similarity_matrix(
    xs: Samples, ys: Samples | None = None, measure: Measure = "dcor", *, k: int = 10, tile: int | None = None
) -> Tensor:
    """Every sample of `xs` against every sample of `ys` (by default `xs` again), as [len(xs), len(ys)].

    `measure` is the unbiased R² (`dcor`), unbiased CKA (`cka_linear`, `cka_rbf`), or the overlap of each
    row's `k` nearest neighbours (`mutual_knn`, which has no gradient). A constant sample's cells are 0.
    """
    check_measure(measure)
    samples, left, right = standardize_groups(xs, ys)
    return samples.result(similarity_values(samples.points, left, right, measure, k, tile))


def similarity_values(
    points: list[Tensor], left: list[int], right: list[int], measure: Measure, k: int, tile: int | None = None
) -> Tensor:
    if measure == "mutual_knn":
        return overlaps(points, left, right, k)
    return correlations(covariances(points, kernel=measure, tile=tile))[left][:, right]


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
