"""Tests of independence, for one pair or for a whole heatmap at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, Self, TypeAlias, get_args

import torch
from torch import Tensor

from dcorlab.base.errors import InputError, did_you_mean
from dcorlab.stats._correlation import Measure, check_measure, similarity_values
from dcorlab.stats._mutual_knn import nearest
from dcorlab.stats._samples import Sample, Samples, Standardized, standardize, standardize_groups
from dcorlab.stats._sweep import centred_tiles

Method: TypeAlias = Literal["auto", "permutation", "chi2"]

PERMUTED_ROWS = 1000  # up to here `auto` permutes
_WHOLE_MATRIX_ENTRIES = 2**27
_ENTRIES_AT_ONCE = 2**18
_TIE = {torch.float32: 1e-6, torch.float64: 1e-12}


@dataclass(frozen=True, eq=False)
class IndependenceTest:
    statistic: Tensor
    p_value: Tensor
    method: Literal["permutation", "chi2"]
    # The statistic under each permutation: [permutations, ...]. None for the chi-square test.
    permuted: Tensor | None = field(default=None, repr=False)

    @classmethod
    def from_permutations(cls, statistic: Tensor, permuted: Tensor) -> Self:
        """Rank each entry among the permutations' largest entries (Westfall and Young's max-T)."""
        largest = permuted.reshape(len(permuted), -1).amax(dim=1).sort().values
        smaller = torch.searchsorted(largest, (statistic - _TIE[statistic.dtype]).contiguous())
        count = len(largest) + 1  # with the rows as they are
        return cls(
            statistic,
            _unless_constant((count - smaller).double() / count, statistic),
            "permutation",
            permuted,
        )


def independence_test(
    x: Sample, y: Sample, permutations: int = 999, seed: int = 0, method: Method = "auto"
) -> IndependenceTest:
    """Test whether x and y are independent. The statistic is the unbiased R².

    `auto` permutes up to 1,000 rows. Beyond that it uses the chi-square test of Shen, Panda and Vogelstein
    (2022), which costs one sweep. Its small p-values err on the large side.
    """
    test = _test(standardize({"x": x, "y": y}), [0], [1], "dcor", 0, permutations, seed, method)
    permuted = None if test.permuted is None else test.permuted[:, 0, 0]
    return IndependenceTest(test.statistic[0, 0], test.p_value[0, 0], test.method, permuted)


def similarity_test(
    xs: Samples,
    ys: Samples | None = None,
    measure: Measure = "dcor",
    *,
    permutations: int = 999,
    seed: int = 0,
    method: Method = "auto",
    k: int = 10,
) -> IndependenceTest:
    """Test every cell of `similarity_matrix`, with p-values that hold for the whole map.

    Each permutation moves the rows of all `ys` together. The chi-square test is Bonferroni-corrected.
    """
    check_measure(measure)
    return _test(*standardize_groups(xs, ys), measure, k, permutations, seed, method)


def chi_square_p_values(statistic: Tensor, n: int) -> Tensor:
    """Under independence, the upper tail of n·R² + 1 is within that of χ² with one degree of freedom."""
    tail = torch.special.erfc(((n * statistic.double() + 1).clamp(min=0) / 2).sqrt())
    return _unless_constant((tail * statistic.numel()).clamp(max=1), statistic)


def _unless_constant(p_values: Tensor, statistic: Tensor) -> Tensor:
    """The statistic is exactly zero for a constant sample, which is independent of everything."""
    return torch.where(statistic == 0, 1, p_values)


@torch.no_grad()
def _test(
    samples: Standardized,
    left: list[int],
    right: list[int],
    measure: Measure,
    k: int,
    permutations: int,
    seed: int,
    method: Method,
) -> IndependenceTest:
    if method not in get_args(Method):
        raise InputError(f"Unknown method {method!r}.{did_you_mean(str(method), get_args(Method))}")
    if permutations < 1:
        raise InputError(f"permutations is {permutations}; it must be at least 1.")
    points = samples.points
    n = len(points[0])
    if method == "chi2" and measure == "mutual_knn":
        raise InputError("mutual_knn has no chi-square test. Use the permutation test.")
    if method == "chi2" or (method == "auto" and n > PERMUTED_ROWS and measure != "mutual_knn"):
        statistic = samples.result(similarity_values(points, left, right, measure, k))
        return IndependenceTest(statistic, chi_square_p_values(statistic.cpu(), n).to(samples.device), "chi2")

    orders = _orders(n, permutations, seed, points[0].device)
    xs, ys = [points[index] for index in left], [points[index] for index in right]
    with torch.autocast(points[0].device.type, enabled=False):
        if n <= PERMUTED_ROWS or n * n * (len(xs) + len(ys)) <= _WHOLE_MATRIX_ENTRIES:
            values = _permute_matrices(xs, ys, measure, k, orders)
        else:
            values = _permute_rows(xs, ys, measure, k, orders)
    return IndependenceTest.from_permutations(samples.result(values[0]), samples.result(values[1:]))


def _orders(n: int, permutations: int, seed: int, device: torch.device) -> Iterator[Tensor]:
    """The rows as they are, then each permutation. A seed gives the same ones on every device."""
    generator = torch.Generator().manual_seed(seed)
    yield torch.arange(n, device=device)
    for _ in range(permutations):
        yield torch.randperm(n, generator=generator).to(device)


def _permute_rows(
    xs: list[Tensor], ys: list[Tensor], measure: Measure, k: int, orders: Iterator[Tensor]
) -> Tensor:
    """One sweep per permutation, in memory that is linear in n."""
    left, right = list(range(len(xs))), list(range(len(xs), len(xs) + len(ys)))
    return torch.stack(
        [similarity_values([*xs, *(y[order] for y in ys)], left, right, measure, k) for order in orders]
    )


def _permute_matrices(
    xs: list[Tensor], ys: list[Tensor], measure: Measure, k: int, orders: Iterator[Tensor]
) -> Tensor:
    """Every measure is an inner product of two n×n matrices, so a permutation only moves entries."""
    n = len(xs[0])
    of_xs = _unit_matrices(xs, measure, k)
    if measure == "mutual_knn":
        i, j = of_xs.any(dim=0).nonzero(as_tuple=True)
        weights = of_xs[:, i, j]
    else:  # symmetric, so one triangle will do
        i, j = torch.triu_indices(n, n, 1, device=of_xs.device)
        weights = 2 * of_xs[:, i, j]
    del of_xs
    entries = _unit_matrices(ys, measure, k).flatten(1).T.contiguous()

    step = (_ENTRIES_AT_ONCE if entries.is_cpu else 64 * _ENTRIES_AT_ONCE) // len(ys)
    parts = list(zip(i.split(step), j.split(step), weights.split(step, dim=1), strict=True))
    values = []
    while chunk := list(islice(orders, max(1, step // max(1, len(i))))):
        order, count = torch.stack(chunk).int(), len(chunk)
        total = weights.new_zeros(count, len(xs), len(ys))
        for rows, columns, weight in parts:
            places = (order * n).gather(1, rows.expand(count, -1))
            places += order.gather(1, columns.expand(count, -1))
            moved = entries.index_select(0, places.flatten()).view(count, len(rows), len(ys))
            total += torch.bmm(weight.expand(count, -1, -1), moved)
        values.append(total)
    return torch.cat(values)


def _unit_matrices(points: Sequence[Tensor], measure: Measure, k: int) -> Tensor:
    """[samples, n, n], each of norm 1, or all zero for a constant sample."""
    n = len(points[0])
    if measure == "mutual_knn":
        matrices = points[0].new_zeros(len(points), n, n)
        for matrix, neighbors in zip(matrices, nearest(points, k), strict=True):
            if neighbors is not None:
                matrix.scatter_(1, neighbors, (n * k) ** -0.5)
        return matrices
    covariance, tiles = centred_tiles(points, measure, tile=n)
    squared_norms = covariance.diagonal() * n * (n - 3)
    scales = torch.where(squared_norms > 0, squared_norms.rsqrt(), 0).to(tiles.dtype)
    return tiles.stack(slice(0, n), slice(0, n)).mul_(scales[:, None, None])
