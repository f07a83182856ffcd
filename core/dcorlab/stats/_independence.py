"""Tests of independence, for one pair or for a whole heatmap at once."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self, TypeAlias, get_args

import torch
from torch import Tensor

from dcorlab.base.errors import InputError, did_you_mean
from dcorlab.stats._correlation import Measure, check_measure, similarity_values
from dcorlab.stats._groups import Groups
from dcorlab.stats._mutual_knn import permuted_overlaps
from dcorlab.stats._permutations import permuted_correlations, shuffles
from dcorlab.stats._repeats import warn_of_repeats
from dcorlab.stats._samples import Labels, Sample, Samples, Standardized, standardize, standardize_lists

Method: TypeAlias = Literal["auto", "permutation", "chi2"]

PERMUTED_ROWS = 1000  # up to here `auto` permutes
_CHI_SQUARE_GROUPS = 30  # and with fewer groups than this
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


@torch.no_grad()
def independence_test(
    x: Sample,
    y: Sample,
    permutations: int = 999,
    seed: int = 0,
    method: Method = "auto",
    *,
    groups: Labels = None,
) -> IndependenceTest:
    """Test whether x and y are independent. The statistic is the unbiased R².

    Args:
        x, y: [n] or [n, ...], with paired rows.
        permutations, seed: The smallest p-value is 1 / (permutations + 1). A seed gives the same
            permutations on every device.
        method: `auto` permutes up to 1,000 rows. Beyond that it uses `chi2`, the test of Shen, Panda and
            Vogelstein (2022), which costs one sweep. Its small p-values err on the large side.
        groups: [n] labels. Permutations then move whole groups, and `chi2` counts groups.

    >>> x = torch.linspace(-1, 1, 100)
    >>> independence_test(x, x.square()).p_value.item()
    0.001
    """
    samples = standardize({"x": x, "y": y}, groups=groups)
    warn_of_repeats(samples.points, groups)
    test = _test(samples, [0], [1], "dcor", 0, permutations, seed, method)
    permuted = None if test.permuted is None else test.permuted[:, 0, 0]
    return IndependenceTest(test.statistic[0, 0], test.p_value[0, 0], test.method, permuted)


@torch.no_grad()
def similarity_test(
    xs: Samples,
    ys: Samples | None = None,
    measure: Measure = "dcor",
    *,
    permutations: int = 999,
    seed: int = 0,
    method: Method = "auto",
    k: int = 10,
    groups: Labels = None,
) -> IndependenceTest:
    """Test every cell of `similarity_matrix`, with p-values [len(xs), len(ys)] that hold for the whole map.

    It takes the arguments of `similarity_matrix` and `independence_test`. Each permutation moves the rows
    of all `ys` together. The chi-square test is Bonferroni-corrected.

    >>> x = torch.linspace(-1, 1, 100)
    >>> similarity_test([x], [x.square(), x.sin()]).p_value.tolist()
    [[0.001, 0.001]]
    """
    check_measure(measure)
    samples, left, right = standardize_lists(xs, ys, groups=groups)
    warn_of_repeats(samples.points, groups)
    return _test(samples, left, right, measure, k, permutations, seed, method)


def chi_square_p_values(statistic: Tensor, n: int) -> Tensor:
    """Under independence, the upper tail of n·R² + 1 is within that of χ² with one degree of freedom."""
    tail = torch.special.erfc(((n * statistic.double() + 1).clamp(min=0) / 2).sqrt())
    return _unless_constant((tail * statistic.numel()).clamp(max=1), statistic)


def _unless_constant(p_values: Tensor, statistic: Tensor) -> Tensor:
    """The statistic is exactly zero for a constant sample, which is independent of everything."""
    return torch.where(statistic == 0, 1, p_values)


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
    if method == "chi2" and measure == "mutual_knn":
        raise InputError("mutual_knn has no chi-square test. Use the permutation test.")
    points, groups = samples.points, samples.groups
    generator = torch.Generator().manual_seed(seed)

    def observed() -> Tensor:
        return samples.result(similarity_values(points, groups, left, right, measure, k))

    def permute(points: list[Tensor], groups: Groups, k: int) -> IndependenceTest:
        with torch.autocast(groups.device.type, enabled=False):
            if measure == "mutual_knn":
                orders = shuffles(groups, permutations, generator)
                values = permuted_overlaps(points, groups, left, right, k, orders)
            else:
                values = permuted_correlations(points, groups, left, right, measure, permutations, generator)
        return IndependenceTest.from_permutations(samples.result(values[0]), samples.result(values[1:]))

    too_long = method == "auto" and groups.n > PERMUTED_ROWS and measure != "mutual_knn"
    if method == "chi2" or (too_long and groups.count >= _CHI_SQUARE_GROUPS):
        statistic = observed()
        p_values = chi_square_p_values(statistic.cpu(), groups.count)
        return IndependenceTest(statistic, p_values.to(samples.device), "chi2")
    if not too_long and _can_trade_places(groups):
        return permute(points, groups, k)
    drawn = _one_row_of_each(groups, generator)
    alone = Groups(groups.count, groups.device)
    test = permute([sample[drawn] for sample in points], alone, min(k, groups.count // 2))
    return replace(test, statistic=observed())


def _can_trade_places(groups: Groups) -> bool:
    """Whether moving groups among those of their size leaves few of them in place."""
    return groups.codes is None or len(groups.sizes.unique()) <= max(1, groups.count / 4)


def _one_row_of_each(groups: Groups, generator: torch.Generator) -> Tensor:
    strata = groups.by_size()
    picks = [
        rows.gather(1, torch.randint(rows.shape[1], (len(rows), 1), generator=generator)) for rows in strata
    ]
    return torch.cat(picks).flatten().to(groups.device)
