"""Tests of independence, for one pair or for a whole heatmap at once."""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias, get_args

import numpy as np
import torch
from torch import Tensor

from dcorlab.base.errors import InputError, did_you_mean
from dcorlab.base.progress import progress_bar, reporting_to, steps
from dcorlab.specs.measures import MEASURES, Measure
from dcorlab.stats._blocks import EXACT_ROWS, shuffled_blocks
from dcorlab.stats._cells import Cells, read_cells
from dcorlab.stats._conditional import ASSUMPTIONS, conditional_statistics
from dcorlab.stats._copies import with_copies_grouped
from dcorlab.stats._display import as_html, as_text, cells, copies_note
from dcorlab.stats._estimate import Estimate
from dcorlab.stats._groups import Groups
from dcorlab.stats._inputs import read_inputs
from dcorlab.stats._metrics import Metrics
from dcorlab.stats._samples import Labels, Sample, SampleList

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
        copies: How many rows were found to be copies, and grouped.

    Examples:
        >>> independence_test(range(20), range(20))
        IndependenceTest(1 (p = 0.001); 999 permutations)
    """

    statistic: Tensor
    p_value: Tensor
    method: Literal["permutation", "chi2", "residual"]
    permuted: Tensor | None = None
    assumptions: str = "Samples, or their groups, are independent."
    copies: int = 0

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
        return as_text("IndependenceTest", *self._entries_and_note())

    def _repr_html_(self) -> str:
        entries, note = self._entries_and_note()
        return as_html(entries, f"{note}. Assumptions: {self.assumptions}")

    def _entries_and_note(self) -> tuple[np.ndarray, str]:
        draws = "sign flips of residuals" if self.method == "residual" else "permutations"
        note = "chi-square test" if self.permuted is None else f"{len(self.permuted)} {draws}"
        corrected = f", corrected for {self.statistic.numel()} cells" if self.statistic.numel() > 1 else ""
        return cells(
            "{:.4g} (p = {:.2g})".format, self.statistic, self.p_value
        ), note + corrected + copies_note(self.copies)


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
    metric: Metrics = "euclidean",
    block: int | None = None,
) -> IndependenceTest:
    """Test whether x and y are independent, or with `given` whether they are once it is known.

    The statistic is dCor². With `given` it is the mean squared correlation of what regressions on `given`
    leave of x and y. That test refuses if the samples are too few for the regressions; see its `assumptions`.

    Args:
        x: [n] or [n, ...].
        y: The same, with paired rows.
        permutations: The smallest p-value is 1 / (permutations + 1).
        seed: It gives the same permutations and blocks on every device.
        method: `auto` permutes up to 1,000 rows. Beyond that, and in blocks, it uses `chi2` (Shen, Panda
            and Vogelstein 2022), which costs one sweep. Its small p-values err on the large side.
        given: [n] or [n, ...], to condition on.
        groups: [n] labels. Permutations then move whole groups, and `chi2` counts groups. Without them, rows
            that are copies form groups; `range(n)` declares all rows independent.
        metric: As in `distance_correlation_sq`.
        block: As in `distance_correlation_sq`. With `given`, at most 20,000 random rows are then used.

    Examples:
        >>> x = torch.linspace(-1, 1, 100)
        >>> independence_test(x, x.square()).p_value.item()
        0.001
    """
    _check(method, permutations)
    if given is not None and method == "chi2":
        raise InputError("There is no chi-square test with given=. Leave method at 'auto'.")
    named = {"x": x, "y": y} | ({} if given is None else {"given": given})
    inputs = with_copies_grouped(read_inputs(named, groups, metric))
    if given is None:
        test = _test(Cells(inputs, [0], [1], MEASURES["dcor"], block=block, seed=seed), permutations, method)
        permuted = None if test.permuted is None else test.permuted[:, 0, 0]
        return replace(test, statistic=test.statistic[0, 0], p_value=test.p_value[0, 0], permuted=permuted)
    inputs.refuse_precomputed("A conditional test")
    if block is not None and inputs.groups.n > EXACT_ROWS:
        inputs = inputs.independent_rows(EXACT_ROWS)
    (x, y, given), _ = inputs.points()
    found = conditional_statistics(x, y, given, inputs.groups.codes, permutations, seed)
    test = IndependenceTest.from_permutations(*(values.to(inputs.groups.device) for values in found))
    return replace(test, method="residual", assumptions=ASSUMPTIONS, copies=inputs.copies)


@torch.no_grad()
def similarity_test(
    xs: SampleList,
    ys: SampleList | None = None,
    measure: Measure = "dcor",
    *,
    permutations: int = 999,
    seed: int = 0,
    method: Method = "auto",
    k: int = 10,
    groups: Labels = None,
    metric: Metrics = "euclidean",
    block: int | None = None,
) -> IndependenceTest:
    """Test every cell of `similarity_matrix`, with p-values [len(xs), len(ys)] that hold for the whole map.

    It takes the arguments of `similarity_matrix` and `independence_test`. Each permutation moves the rows
    of all `ys` together. The chi-square test is Bonferroni-corrected.

    Examples:
        >>> x = torch.linspace(-1, 1, 100)
        >>> similarity_test([x], [x.square(), x.sin()]).p_value.tolist()
        [[0.001, 0.001]]
    """
    _check(method, permutations)
    given = read_cells(xs, ys, measure, groups, metric, k=k, block=block, seed=seed)
    return _test(replace(given, inputs=with_copies_grouped(given.inputs)), permutations, method)


def chi_square_test(estimate: Estimate) -> IndependenceTest:
    """The chi-square test of `similarity_test`, from an estimate and with no further sweep.

    Args:
        estimate: Of dCor² or CKA; not a partial value or a difference.

    Examples:
        >>> from dcorlab.stats import estimate_correlation
        >>> x = torch.linspace(-1, 1, 100)
        >>> bool(chi_square_test(estimate_correlation(x, x.square())).p_value < 0.001)
        True
    """
    if estimate._model is None or not torch.equal(estimate._model.plain, estimate.value):
        raise InputError("Only dCor² and CKA have a chi-square test; partial values have none.")
    p_values = chi_square_p_values(estimate.value, estimate.units, estimate.sampling.blocks)
    return IndependenceTest(estimate.value, p_values, "chi2", copies=estimate.sampling.copies)


def needs_permutations(rows: int, groups: int) -> bool:
    """Whether `method="auto"` permutes dCor² or CKA, because the chi-square test would be too rough.

    Args:
        rows: The number of rows.
        groups: The number of groups; that of the rows if there are none.

    Examples:
        >>> needs_permutations(500, 500), needs_permutations(5000, 5000)
        (True, False)
    """
    return rows <= PERMUTED_ROWS or groups < _CHI_SQUARE_GROUPS


def chi_square_p_values(statistic: Tensor, n: int, blocks: int = 1) -> Tensor:
    """Under independence the upper tail of n·dCor² + 1 is within that of χ²₁, and blocks add up."""
    # A block of b rows has the variance 2 / (b (b − 3)). With many blocks the bound is tight, and this shows.
    scale = n if blocks == 1 else math.sqrt(n * (n - 3 * blocks))
    total = (scale * statistic.cpu().double() + blocks).clamp(min=0)
    tail = torch.special.gammaincc(total.new_tensor(blocks / 2), total / 2).to(statistic.device)
    return _unless_constant((tail * statistic.numel()).clamp(max=1), statistic)


def _unless_constant(p_values: Tensor, statistic: Tensor) -> Tensor:
    """The statistic is exactly zero for a constant sample, which is independent of everything."""
    return torch.where(statistic == 0, 1, p_values)


def _test(given: Cells, permutations: int, method: Method) -> IndependenceTest:
    inputs, measure, groups = given.inputs, given.measure, given.inputs.groups
    if method == "chi2" and not measure.has_chi_square:
        raise InputError(f"{measure.name} has no chi-square test. Use the permutation test.")
    if method == "permutation" and measure.has_chi_square and given.is_shortened:
        raise InputError("Blocks have the chi-square test. Leave method at 'auto', or leave block out.")
    too_long = (
        method == "auto" and measure.has_chi_square and (groups.n > PERMUTED_ROWS or given.is_shortened)
    )
    if method == "chi2" or (too_long and groups.count >= _CHI_SQUARE_GROUPS):
        statistic = inputs.result(given.values()[0])
        p_values = chi_square_p_values(
            statistic, groups.count, len(shuffled_blocks(groups, given.block, given.seed))
        )
        return IndependenceTest(statistic, p_values, "chi2", copies=inputs.copies)

    def permute(permuted: Cells) -> IndependenceTest:
        values = inputs.result(replace(permuted, permutations=permutations).values())
        return replace(IndependenceTest.from_permutations(values[0], values[1:]), copies=inputs.copies)

    can_move = groups.codes is None or (not too_long and _can_trade_places(groups))
    if measure.shortcut == "sample" or (can_move and not given.is_shortened):
        return permute(given)
    with progress_bar("Permutations") as advance:
        observing, permuting = steps(advance, [1, 1])
        with reporting_to(observing):
            statistic = inputs.result(given.values()[0])
        with reporting_to(permuting):
            test = permute(replace(given.on_independent_rows(), k=min(given.k, groups.count // 2)))
    return replace(test, statistic=statistic)


def _can_trade_places(groups: Groups) -> bool:
    """Whether moving groups among those of their size leaves few of them in place."""
    return len(groups.sizes.unique()) <= groups.count / 4


def _check(method: Method, permutations: int) -> None:
    if method not in get_args(Method):
        raise InputError(f"Unknown method {method!r}.{did_you_mean(str(method), get_args(Method))}")
    if permutations < 1:
        raise InputError(f"permutations is {permutations}; it must be at least 1.")
