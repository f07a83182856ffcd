"""Linear time: covariances within disjoint, shuffled blocks of rows, averaged before they are divided.

Each average is an incomplete U-statistic, and so unbiased. The exact value is the case of one block.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from dcorlab.base.allocator import reusing_memory
from dcorlab.base.progress import progress_bar, reporting_to, steps
from dcorlab.stats._cells import check_block
from dcorlab.stats._clouds import Kernel, median_distance
from dcorlab.stats._groups import Groups
from dcorlab.stats._inputs import SampleSet
from dcorlab.stats._samples import INTERVAL_ROWS

EXACT_ROWS = 20_000
_LEAST_USEFUL_BLOCK = 512
_GROUPS_IN_A_BLOCK = 32
_BANDWIDTH_ROWS = 2048

Found = TypeVar("Found")
Units = Sequence[float | Tensor]


def block_size(n: int, exact_rows: int = EXACT_ROWS) -> int | None:
    """The `block` at which `n` rows cost what `exact_rows` do exactly, but at least 512; None if n is within.

    Args:
        n: The number of rows.
        exact_rows: The most rows to take all pairs of.

    Examples:
        >>> [block_size(n) for n in (20_000, 100_000, 1_000_000)]
        [None, 4000, 512]
    """
    return None if n <= exact_rows else max(_LEAST_USEFUL_BLOCK, exact_rows**2 // n)


class ShuffledBlock(NamedTuple):
    rows: Tensor | None  # in order, which suits a disk; None for all
    groups: Groups
    members: Tensor  # which groups of the whole sample these are


def shuffled_blocks(groups: Groups, block: int | None, seed: int) -> list[ShuffledBlock]:
    """Equally many whole groups in each block."""
    check_block(block)
    if block is None or groups.n <= block:
        return [ShuffledBlock(None, groups, torch.arange(groups.count))]
    fewest = max(INTERVAL_ROWS, min(block // 2, _GROUPS_IN_A_BLOCK))
    count = max(1, min(math.ceil(groups.n / block), groups.count // fewest))
    block_of = torch.randperm(groups.count, generator=torch.Generator().manual_seed(seed)) % count
    codes, rows = groups.of_rows.cpu(), _within_budget(groups, block, count, seed)
    of_rows = block_of[codes[rows]]
    parts = rows[of_rows.argsort(stable=True)].split(of_rows.bincount().tolist())
    if groups.codes is None:
        return [ShuffledBlock(part, groups.of(part), part) for part in parts]
    return [ShuffledBlock(part, groups.of(part), codes[part].unique()) for part in parts]


def over_blocks(
    inputs: SampleSet,
    blocks: list[ShuffledBlock],
    work: Callable[[list[Tensor], Groups], Found],
    kernel: Kernel = "dcor",
) -> tuple[list[Found], Units]:
    """`work` on each block's points, which all have the same units; and those units."""
    units = bandwidths(inputs, kernel)

    def on(block: ShuffledBlock) -> Found:
        nonlocal units
        points, scales = inputs.points(block.rows)
        units = units or scales
        points = in_units(points, scales, units)
        return work(points, block.groups)

    if len(blocks) == 1:  # setting a bar up would be felt in a training step
        return [on(blocks[0])], units
    found = []
    with progress_bar("Blocks") as advance, reusing_memory():
        for block, step in zip(blocks, steps(advance, [b.groups.n**2 for b in blocks]), strict=True):
            with reporting_to(step):
                found.append(on(block))
    return found, units


def block_mean(values: list[Tensor], blocks: list[ShuffledBlock], power: int = 1) -> Tensor:
    """Weighted by each block's share of the groups. With `power` 2, variances give that of the mean."""
    if len(blocks) == 1:
        return values[0]
    counts = values[0].new_tensor([block.groups.count for block in blocks])
    return torch.tensordot((counts / counts.sum()) ** power, torch.stack(values), dims=1)


def bandwidths(inputs: SampleSet, kernel: Kernel) -> Units:
    """For the Gaussian kernel, each sample's median distance among a fixed draw of rows. Others have none."""
    if kernel != "cka_rbf":
        return []
    rows = torch.randperm(inputs.groups.n, generator=torch.Generator().manual_seed(0))[:_BANDWIDTH_ROWS]
    groups = inputs.groups.of(rows)
    with torch.autocast(groups.device.type, enabled=False):
        drawn = (sample.points(rows) for sample in inputs.samples)
        return [median_distance(points, groups).double() * scale for points, scale in drawn]


def in_units(points: list[Tensor], scales: list[float], units: Units) -> list[Tensor]:
    if not units or units is scales:
        return points
    factors = [scale / unit for scale, unit in zip(scales, units, strict=True)]
    return [p if isinstance(f, float) and f == 1 else p * f for p, f in zip(points, factors, strict=True)]


def _within_budget(groups: Groups, block: int, count: int, seed: int) -> Tensor:
    """All rows, unless large groups would make the blocks much dearer than `block` promises.

    Then a random part of each stands for it. The statistics average over draws from the groups anyway.
    """
    if groups.codes is None:
        return torch.arange(groups.n)
    sizes, budget = groups.sizes.cpu(), math.sqrt(2 * groups.n * block * count)
    each = bisect_right(range(1, block + 1), budget, key=lambda most: int(sizes.clamp(max=most).sum()))
    return groups.draw(max(each, 2), seed)
