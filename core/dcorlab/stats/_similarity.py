"""Every sample of one list against every sample of another, under any measure."""

from dataclasses import replace

import torch
from torch import Tensor

from dcorlab.specs.measures import Measure
from dcorlab.stats._blocks import block_size
from dcorlab.stats._cells import Cells, read_cells
from dcorlab.stats._linear_cka import moments_cost_less
from dcorlab.stats._metrics import Metrics
from dcorlab.stats._nearest import check_k
from dcorlab.stats._samples import Labels, SampleList

_MOST_SHUFFLES = 20
_LEFT_OUT_ENTRIES = 2**24


def similarity_matrix(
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
) -> Tensor:
    """Every sample of `xs` against every sample of `ys`, as [len(xs), len(ys)]. A constant one scores 0.

    Args:
        xs: A list or mapping of samples [n, ...] with paired rows.
        ys: Another; by default `xs`.
        measure: dCor² (`dcor`) or unbiased CKA (`cka_linear`, `cka_rbf`), which have gradients; the overlap
            of each row's nearest neighbours (`mutual_knn`); or `cknna`, `procrustes`, `svcca`, `pwcca` or
            `rsa`, which take one row of each group, and are to be read beside `shuffled_similarity`.
        k: The number of neighbours. None comes from a row's own group.
        groups: As in `distance_correlation_sq`.
        metric: As in `distance_correlation_sq`: one, or one for each of `xs` and then of `ys`.
        block: For dCor² and CKA, the rows in each shuffled block. `mutual_knn` searches all rows for the
            neighbours of this many. The others then take at most 20,000 random rows; `rsa` 10,000.
        seed: For the blocks and the queries.
        tile: As in `distance_correlation_sq`.

    Examples:
        >>> x = torch.linspace(-1, 1, 50)
        >>> similarity_matrix([x], [2 * x, x.square()], "cka_linear").round().abs().tolist()
        [[1.0, 0.0]]
    """
    cells = read_cells(xs, ys, measure, groups, metric, k=k, block=block, seed=seed, tile=tile)
    return cells.inputs.result(cells.values()[0])


def shuffled_similarity(
    xs: SampleList,
    ys: SampleList | None = None,
    measure: Measure = "dcor",
    *,
    k: int = 10,
    groups: Labels = None,
    metric: Metrics = "euclidean",
    block: int | None = None,
    seed: int = 0,
) -> Tensor:
    """What `similarity_matrix`, whose arguments it takes, gives on average with the rows of `ys` shuffled.

    For `procrustes`, `svcca` and `pwcca` that is far from 0, and up to 20 shuffles from `seed` estimate it.

    Examples:
        >>> x = torch.randn(40, 30, generator=torch.Generator().manual_seed(0))
        >>> [shuffled_similarity([x], measure=measure).item() > 0.6 for measure in ("dcor", "svcca")]
        [False, True]
    """
    cells = read_cells(xs, ys, measure, groups, metric, k=k, block=block, seed=seed)
    is_found = cells.measure.chance == "shuffled"
    return cells.inputs.result(_by_shuffling(cells)[1] if is_found else _known_chance(cells))


def similarity_and_shuffled(
    xs: SampleList,
    ys: SampleList | None = None,
    measure: Measure = "dcor",
    *,
    k: int = 10,
    groups: Labels = None,
    metric: Metrics = "euclidean",
    block: int | None = None,
    seed: int = 0,
) -> tuple[Tensor, Tensor]:
    """`similarity_matrix`, whose arguments it takes, and `shuffled_similarity`, which share their work.

    Examples:
        >>> value, shuffled = similarity_and_shuffled([torch.randn(40, 3)], measure="svcca")
        >>> bool(value > shuffled)
        True
    """
    cells = read_cells(xs, ys, measure, groups, metric, k=k, block=block, seed=seed)
    is_found = cells.measure.chance == "shuffled"
    values, shuffled = _by_shuffling(cells) if is_found else (cells.values()[0], _known_chance(cells))
    return cells.inputs.result(values), cells.inputs.result(shuffled)


def similarity_block(
    xs: SampleList,
    ys: SampleList | None = None,
    measure: Measure = "dcor",
    *,
    groups: Labels = None,
    metric: Metrics = "euclidean",
) -> int | None:
    """The `block` that keeps `similarity_matrix`, whose arguments it takes, quick; None for exact.

    That is `block_size(n)`, unless linear CKA costs little more exactly, or the measure takes fewer rows.

    Examples:
        >>> x = torch.empty(40_000, 64)
        >>> similarity_block([x]), similarity_block([x], measure="cka_linear")
        (10000, None)
    """
    cells = read_cells(xs, ys, measure, groups, metric)
    inputs, n = cells.inputs, cells.inputs.groups.n
    block = block_size(n, cells.measure.sample_rows)
    if block and measure == "cka_linear" and n * len(inputs.samples) ** 2 <= _LEFT_OUT_ENTRIES:
        return None if moments_cost_less(inputs, min(n, 4 * block)) else block
    return block


def _by_shuffling(cells: Cells) -> tuple[Tensor, Tensor]:
    # A mean over many rows or directions hardly varies from one shuffle to the next, and costs the most.
    n, width = cells.inputs.groups.count, min(sample.width for sample in cells.inputs.samples)
    values = replace(cells, permutations=min(_MOST_SHUFFLES, max(1, 200 // width, 2000 // n))).values()
    return values[0], values[1:].mean(dim=0)


def _known_chance(cells: Cells) -> Tensor:
    groups = cells.inputs.groups
    if cells.measure.chance == "zero":
        return torch.zeros(len(cells.left), len(cells.right), dtype=torch.float64)
    check_k(cells.k, groups)
    varies = [any(part.any() for _, part in sample.parts(1024)) for sample in cells.inputs.samples]
    scales = torch.tensor(varies, dtype=torch.float64, device=groups.device)
    return (
        (cells.k / (groups.n - groups.sizes.double())).mean() * scales[cells.left, None] * scales[cells.right]
    )
