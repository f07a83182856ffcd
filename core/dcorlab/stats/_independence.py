"""Tests of independence, for one pair or for a whole heatmap at once."""

from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias, get_args

import numpy as np
import torch
from torch import Tensor

from dcorlab.base.errors import InputError, did_you_mean
from dcorlab.stats._clouds import is_kernel
from dcorlab.stats._conditional import ASSUMPTIONS, conditional_statistics
from dcorlab.stats._correlation import Measure, check_measure, one_row_of_each, similarity_values
from dcorlab.stats._display import as_html, as_text, cells
from dcorlab.stats._groups import Groups
from dcorlab.stats._permutations import permuted_values
from dcorlab.stats._repeats import warn_of_repeats
from dcorlab.stats._samples import Labels, Sample, Samples, Standardized, standardize, standardize_lists

Method: TypeAlias = Literal["auto", "permutation", "chi2"]

PERMUTED_ROWS = 1000  # up to here `auto` permutes
_CHI_SQUARE_GROUPS = 30  # and with fewer groups than this
_TIE = {torch.float32: 1e-6, torch.float64: 1e-12}


@dataclass(frozen=True, eq=False, repr=False)
class IndependenceTest:
    """A statistic and its p-value, of the same shape, with the method that gave it.

    Attributes:
        permuted: The statistic under each permutation, [permutations, ...]; None for the chi-square test.
        assumptions: What must hold for the p-value to be valid.

    >>> independence_test(range(20), range(20))
    IndependenceTest(1 (p = 0.001); 999 permutations)
    """

    statistic: Tensor
    p_value: Tensor
    method: Literal["permutation", "chi2", "residual"]
    permuted: Tensor | None = None
    assumptions: str = "Samples, or their groups, are independent."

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

    def __repr__(self) -> str:
        return as_text("IndependenceTest", *self._shown())

    def _repr_html_(self) -> str:
        entries, note = self._shown()
        return as_html(entries, f"{note}. Assumptions: {self.assumptions}")

    def _shown(self) -> tuple[np.ndarray, str]:
        draws = "sign flips of residuals" if self.method == "residual" else "permutations"
        note = "chi-square test" if self.permuted is None else f"{len(self.permuted)} {draws}"
        corrected = f", corrected for {self.statistic.numel()} cells" if self.statistic.numel() > 1 else ""
        return cells("{:.4g} (p = {:.2g})".format, self.statistic, self.p_value), note + corrected


@torch.no_grad()
def independence_test(
    x: Sample,
    y: Sample,
    permutations: int = 999,
    seed: int = 0,
    method: Method = "auto",
    *,
    given: Sample | None = None,
    groups: Labels = None,
) -> IndependenceTest:
    """Test whether x and y are independent, or with `given` whether they are once it is known.

    The statistic is the unbiased R². With `given` it is the mean squared correlation of what regressions on
    `given` leave of x and y. That test needs 20 independent samples, and assumes that the regressions capture
    how x or y depends on `given`; no such test is valid for every distribution. See its `assumptions`.

    Args:
        x, y, given: [n] or [n, ...], with paired rows.
        permutations, seed: The smallest p-value is 1 / (permutations + 1). A seed gives the same
            permutations on every device.
        method: `auto` permutes up to 1,000 rows. Beyond that it uses `chi2`, the test of Shen, Panda and
            Vogelstein (2022), which costs one sweep. Its small p-values err on the large side.
        groups: [n] labels. Permutations then move whole groups, and `chi2` counts groups.

    >>> x = torch.linspace(-1, 1, 100)
    >>> independence_test(x, x.square()).p_value.item()
    0.001
    """
    _check(method, permutations)
    if given is not None and method == "chi2":
        raise InputError("There is no chi-square test with given=. Leave method at 'auto'.")
    samples = standardize({"x": x, "y": y} | ({} if given is None else {"given": given}), groups=groups)
    warn_of_repeats(samples.points, groups)
    if given is not None:
        x, y, given = samples.points
        found = conditional_statistics(x, y, given, samples.groups.codes, permutations, seed)
        test = IndependenceTest.from_permutations(*(values.to(samples.groups.device) for values in found))
        return replace(test, method="residual", assumptions=ASSUMPTIONS)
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
    _check(method, permutations)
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
    if method == "chi2" and not is_kernel(measure):
        raise InputError(f"{measure} has no chi-square test. Use the permutation test.")
    points, groups = samples.points, samples.groups

    def observed() -> Tensor:
        return samples.result(similarity_values(points, groups, left, right, measure, k))

    def permute(points: list[Tensor], groups: Groups, k: int) -> IndependenceTest:
        values = samples.result(permuted_values(points, groups, left, right, measure, k, permutations, seed))
        return IndependenceTest.from_permutations(values[0], values[1:])

    too_long = method == "auto" and groups.n > PERMUTED_ROWS and is_kernel(measure)
    if method == "chi2" or (too_long and groups.count >= _CHI_SQUARE_GROUPS):
        statistic = observed()
        p_values = chi_square_p_values(statistic.cpu(), groups.count)
        return IndependenceTest(statistic, p_values.to(samples.device), "chi2")
    uses_all_rows = is_kernel(measure) or measure == "mutual_knn"
    if groups.codes is None or (uses_all_rows and not too_long and _can_trade_places(groups)):
        return permute(points, groups, k)
    test = permute(
        one_row_of_each(points, groups), Groups(groups.count, groups.device), min(k, groups.count // 2)
    )
    return replace(test, statistic=observed())


def _can_trade_places(groups: Groups) -> bool:
    """Whether moving groups among those of their size leaves few of them in place."""
    return len(groups.sizes.unique()) <= groups.count / 4


def _check(method: Method, permutations: int) -> None:
    if method not in get_args(Method):
        raise InputError(f"Unknown method {method!r}.{did_you_mean(str(method), get_args(Method))}")
    if permutations < 1:
        raise InputError(f"permutations is {permutations}; it must be at least 1.")
