"""Each statistic with its exact value without each row or group. Copies are found, and taken as groups."""

from dataclasses import replace

import torch
from torch import Tensor

from dcorlab.base.progress import progress_bar, reporting_to, steps
from dcorlab.specs.measures import MEASURES, Measure
from dcorlab.stats._blocks import block_mean, over_blocks, shuffled_blocks
from dcorlab.stats._cells import Cells, read_cells
from dcorlab.stats._copies import with_copies_grouped
from dcorlab.stats._covariance import TermWeights
from dcorlab.stats._dimensions import column_estimator, read_columns
from dcorlab.stats._estimate import Estimate
from dcorlab.stats._groups import Groups
from dcorlab.stats._inputs import SampleSet, read_inputs
from dcorlab.stats._metrics import Metrics
from dcorlab.stats._samples import INTERVAL_ROWS, Labels, Sample, SampleList
from dcorlab.stats._sweep import centred_tiles, normalize


@torch.no_grad()
def estimate_similarity(
    xs: SampleList,
    ys: SampleList | None = None,
    measure: Measure = "dcor",
    *,
    k: int = 10,
    groups: Labels = None,
    metric: Metrics = "euclidean",
    block: int | None = None,
    seed: int = 0,
    tile: int | None = None,
) -> Estimate:
    """`similarity_matrix`, whose arguments it takes, as an `Estimate` of shape [len(xs), len(ys)].

    Without `groups`, rows that are copies form groups; `groups=range(n)` declares all rows independent.

    Examples:
        >>> x = torch.linspace(-1, 1, 50)
        >>> low, high = estimate_similarity([x], [x.square(), x.sin()]).interval()
        >>> bool(high[0, 0] < low[0, 1])
        True
    """
    cells = read_cells(
        xs, ys, measure, groups, metric, k=k, block=block, seed=seed, tile=tile, min_rows=INTERVAL_ROWS
    )
    inputs = with_copies_grouped(cells.inputs)
    return _noting_copies(replace(cells, inputs=inputs).estimate(), inputs)


@torch.no_grad()
def estimate_correlation(
    x: Sample,
    y: Sample,
    z: Sample | None = None,
    semi: bool = False,
    *,
    groups: Labels = None,
    metric: Metrics = "euclidean",
    block: int | None = None,
    seed: int = 0,
) -> Estimate:
    """dCor² of x and y as a scalar `Estimate`; with `z`, their partial dCor².

    It takes the arguments of `partial_distance_correlation`. Without `groups`, rows that are copies form
    groups. A partial interval above zero is no evidence of conditional dependence: test that with
    `independence_test(x, y, given=z)`.

    Examples:
        >>> x = torch.linspace(-1, 1, 100)
        >>> bool(estimate_correlation(x, x.square()).interval().low > 0)
        True
    """
    named = {"x": x, "y": y} if z is None else {"x": x, "y": y, "z": z}
    inputs, all_of_them = with_copies_grouped(read_inputs(named, groups, metric, INTERVAL_ROWS)), [0, 1, 2]
    left, right = ([0], [1]) if z is None else (all_of_them, all_of_them)
    pairs = _noting_copies(
        Cells(inputs, left, right, MEASURES["dcor"], block=block, seed=seed).estimate(), inputs
    )
    return pairs[0, 0] if z is None else pairs.partial(0, 1, 2, semi)


@torch.no_grad()
def estimate_dimension_dependence(
    z: Sample,
    *,
    groups: Labels = None,
    metric: Metrics = "euclidean",
    block: int | None = None,
    seed: int = 0,
    tile: int | None = None,
) -> Estimate:
    """`dimension_dependence`, whose arguments it takes, as an `Estimate` of shape [d].

    Without `groups`, rows that are copies form groups.

    Examples:
        >>> estimate_dimension_dependence(torch.randn(50, 3)).left_out.shape
        torch.Size([50, 3])
    """
    inputs = with_copies_grouped(read_columns(z, groups, metric, INTERVAL_ROWS))
    blocks = shuffled_blocks(inputs.groups, block, seed)
    return _noting_copies(column_estimator(tile).estimate(inputs, blocks), inputs)


@torch.no_grad()
def correlation_shares(
    xs: SampleList,
    y: Sample,
    *,
    groups: Labels = None,
    metric: Metrics = "euclidean",
    block: int | None = None,
    seed: int = 0,
) -> Tensor:
    """Each row's part of the dCor² of each of `xs` with y, as float64 [n, len(xs)].

    A column sums to that dCor². The rows of a group share its part equally. The other arguments are those
    of `similarity_matrix`.

    Examples:
        >>> x = torch.linspace(-1, 1, 50)
        >>> round(correlation_shares([x], 2 * x).sum().item(), 4)
        1.0
    """
    cells = read_cells(xs, [y], "dcor", groups, metric, block=block)
    grouping, left, (right,) = cells.inputs.groups, cells.left, cells.right

    def covariance_and_shares(points: list[Tensor], groups: Groups) -> tuple[Tensor, Tensor]:
        with torch.autocast(groups.device.type, enabled=False), progress_bar("Distances") as advance:
            first, second = steps(advance, [1, 1.3])
            with reporting_to(first):
                covariance, tiles = centred_tiles(points, groups, "dcor")
            with reporting_to(second):
                shares, _ = tiles.shares(TermWeights.unbiased(groups.count).table)
        return covariance, shares[:, 0, left, right] * (groups.count / grouping.count)

    blocks = shuffled_blocks(grouping, block, seed)
    found, _ = over_blocks(cells.inputs, blocks, covariance_and_shares)
    variances = block_mean([covariance for covariance, _ in found], blocks).diagonal()
    shares = torch.cat([shares for _, shares in found])[torch.cat([b.members for b in blocks]).argsort()]
    return normalize(shares, variances[left], variances[right])[grouping.of_rows] * grouping.weights[:, None]


def _noting_copies(estimate: Estimate, inputs: SampleSet) -> Estimate:
    return replace(estimate, sampling=estimate.sampling._replace(copies=inputs.copies))
