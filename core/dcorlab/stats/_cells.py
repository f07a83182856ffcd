"""A map to be computed: which samples stand against which, and under what measure."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Protocol, Self, TypeVar

import torch
from torch import Tensor

from dcorlab.base.errors import InputError
from dcorlab.base.progress import progress_bar, reporting_to, steps
from dcorlab.specs.measures import Measure, Metric, SimilarityMeasure, measure_named
from dcorlab.stats._estimate import Estimate
from dcorlab.stats._inputs import SampleSet, read_inputs
from dcorlab.stats._metrics import Metrics, one_for_each
from dcorlab.stats._samples import UNBIASED_ROWS, Labels, Sample, SampleList

SMALLEST_BLOCK = 8


@dataclass(frozen=True, eq=False)
class Cells:
    """A measure's function takes this, and gives [1 + permutations, left, right] in float64.

    Each permutation moves the rows of all `right` samples together.
    """

    inputs: SampleSet
    left: list[int]
    right: list[int]
    measure: SimilarityMeasure
    k: int = 10
    block: int | None = None
    seed: int = 0
    tile: int | None = None
    permutations: int = 0

    def __post_init__(self) -> None:
        check_block(self.block)

    @property
    def is_shortened(self) -> bool:
        return self.measure.describe_shortcut(self.inputs.groups.n, self.block) is not None

    def values(self) -> Tensor:
        return resolve_name(f"dcorlab.stats.{self.measure.function}")(self)

    def estimate(self) -> Estimate:
        if self.measure.jackknife is None:
            raise InputError(
                f"{self.measure.name} has no interval. "
                "Read it beside shuffled_similarity, or use similarity_test."
            )
        return resolve_name(f"dcorlab.stats.{self.measure.jackknife}")(self)

    def on_independent_rows(self) -> Self:
        """Exact, on one row of each group; on a random sample of those if there is a `block`."""
        most = None if self.block is None else self.measure.sample_rows
        return replace(self, inputs=self.inputs.independent_rows(most), block=None)


class Reorderable(Protocol):
    """What a measure keeps of one sample."""

    def reordered(self, order: Tensor) -> Self: ...


S = TypeVar("S", bound=Reorderable)


@torch.no_grad()
def cell_by_cell(
    cells: Cells, summarize: Callable[[Tensor, float], S], compare: Callable[[S, S], Tensor]
) -> Tensor:
    """The function of a measure that takes one row of each group. A constant sample's cells are 0.

    `summarize` is given a sample's points and what they were divided by.
    """
    inputs, count = cells.on_independent_rows().inputs, 1 + cells.permutations
    groups, summaries = inputs.groups, {}
    values = torch.zeros(count, len(cells.left), len(cells.right), dtype=torch.float64, device=groups.device)
    with torch.autocast(groups.device.type, enabled=False), progress_bar(cells.measure.label) as advance:
        *summarizing, comparing = steps(advance, [*[3] * len(inputs.samples), values.numel()])
        for index, (sample, step) in enumerate(zip(inputs.samples, summarizing, strict=True)):
            with reporting_to(step):
                points, scale = sample.points()
                if points.any():
                    summaries[index] = summarize(points, scale)
        orders = groups.shuffles(cells.permutations, torch.Generator().manual_seed(cells.seed))
        for number, order in enumerate(orders):
            for column, y in enumerate(cells.right):
                if y in summaries:
                    moved = summaries[y].reordered(order) if number else summaries[y]
                    for row, x in enumerate(cells.left):
                        if x in summaries:
                            values[number, row, column] = compare(summaries[x], moved)
                comparing((number + (column + 1) / len(cells.right)) / count)
    return values.clamp(-1, 1)


def read_cells(
    xs: SampleList,
    ys: SampleList | None,
    measure: Measure,
    groups: Labels,
    metric: Metrics,
    *,
    k: int = 10,
    block: int | None = None,
    seed: int = 0,
    tile: int | None = None,
    min_rows: int = UNBIASED_ROWS,
) -> Cells:
    """A sample that is listed twice is read once."""
    record, left = measure_named(measure), _name_each(xs, "xs")
    listed = left if ys is None else [*left, *(left if ys is xs else _name_each(ys, "ys"))]
    metrics = one_for_each(metric, len(listed))
    if record.reads != "distances" and "precomputed" in metrics:
        raise InputError(f"{measure} needs the features themselves, not precomputed distances.")
    if record.reads == "directions":
        metrics = ["cosine"] * len(listed)
    distinct: dict[tuple[int, Metric], tuple[str, Sample]] = {}
    keys = [(id(sample), own) for (_, sample), own in zip(listed, metrics, strict=True)]
    for key, (name, sample) in zip(keys, listed, strict=True):
        is_taken = any(name == other for other, _ in distinct.values())
        distinct.setdefault(key, (f"{name} ({key[1]})" if is_taken else name, sample))
    places = [list(distinct).index(key) for key in keys]
    inputs = read_inputs(dict(distinct.values()), groups, [own for _, own in distinct], min_rows)
    return Cells(inputs, places[: len(left)], places[len(left) :] or places, record, k, block, seed, tile)


def check_block(block: int | None) -> None:
    if block is not None and (not hasattr(block, "__index__") or block < SMALLEST_BLOCK):
        raise InputError(f"block is {block!r}; it must be a whole number of at least {SMALLEST_BLOCK} rows.")


def _name_each(samples: SampleList, name: str) -> list[tuple[str, Sample]]:
    if len(getattr(samples, "shape", range(3))) < 3:
        raise InputError(f"{name} must be a list of samples. For a single one, write [{name}].")
    members = samples.items() if isinstance(samples, Mapping) else enumerate(samples)
    named = [(f"{name}[{key!r}]", sample) for key, sample in members]
    if not named:
        raise InputError(f"{name} is empty.")
    return named
